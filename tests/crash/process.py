"""A worker process. It takes orders when told to, and signals itself at an armed commit."""

import logging
import os
import queue
import random
import signal
import threading
from contextlib import ExitStack, suppress

from sqlalchemy import event
from sqlalchemy.exc import SQLAlchemyError

from duraspec.outbox import Retryable
from duraspec.sql import Completions, Inbox, Outbox, Participant, Sagas, ScratchDatabase, StoreError
from duraspec.workers._consumer import Consumer
from duraspec.workers._http import _client, _connections
from tests.crash.shop import Shop

BOUNDARIES = {
    "enqueue": (Shop, "take_orders"),
    "claim": (Outbox, "claim_from"),
    "heartbeat": (Outbox, "heartbeat"),
    "settle": (Outbox, "settle"),
    "sweep": (Outbox, "expire"),
    "handle": (Participant, "handle_batch"),
    "receive": (Sagas, "receive"),
    "inbox": (Inbox, "handle"),
    "claim timers": (Sagas, "claim_timers"),
    "fire timers": (Sagas, "fire_timers"),
    "lease events": (Completions, "lease"),
    "settle events": (Completions, "settle"),
}


class Trap:
    def __init__(self, pipe, engine):
        self.armed = []
        self._pipe, self._inside, self._lock = pipe, threading.local(), threading.Lock()
        for boundary, (owner, method) in BOUNDARIES.items():
            setattr(owner, method, self._watched(boundary, getattr(owner, method)))
        event.listen(engine, "after_cursor_execute", self._note_writes)
        event.listen(engine, "commit", lambda _connection: self._reach("before"))

    def _watched(self, boundary, method):
        def call(*arguments, **keywords):
            if keywords.get("connection") is not None:  # It is part of another's transaction.
                return method(*arguments, **keywords)
            self._inside.boundary, self._inside.wrote = boundary, False
            result = method(*arguments, **keywords)
            self._reach("after")
            self._inside.wrote = False
            return result

        return call

    def _note_writes(self, _connection, cursor, statement, *_rest):
        """A commit of nothing is no boundary."""
        if statement.startswith(("INSERT", "UPDATE", "WITH")) and cursor.rowcount:
            self._inside.wrote = True

    def _reach(self, side):
        with self._lock:
            here = vars(self._inside)
            place = here.get("wrote") and (here.get("boundary"), side)
            if not (armed := next((each for each in self.armed if each[:2] == place), None)):
                return
            self.armed = []
            self._pipe.send(armed)
        os.kill(os.getpid(), getattr(signal, armed[2]))


def _guess_that_a_lost_reply_was_not_sent():
    honest = _client.outcome_of
    _client.outcome_of = lambda answer, *limits: (
        Retryable() if isinstance(answer, _client.NoResponse) else honest(answer, *limits)
    )


def _acknowledge_before_handling():
    honest = Consumer._handle

    async def hasty(self, received):
        await self._subscription.acknowledge(received)
        await honest(self, received)

    async def settled_already(self, received, sent):
        pass

    Consumer._handle, Consumer._settle = hasty, settled_already


PLANTED = {
    "": lambda: None,
    "blind_retry": _guess_that_a_lost_reply_was_not_sent,
    "early_acknowledgement": _acknowledge_before_handling,
}

_connections.default_tls_context()  # Once, before the forks.


def main(pipe, url, prefix, outside_port, way, is_new, seed, plant):
    logging.disable(logging.ERROR)
    PLANTED[plant]()
    chance, database = random.Random(seed), ScratchDatabase(url, join=prefix)
    shop = Shop(database, outside_port, is_new)
    trap, orders = Trap(pipe, database.engine), queue.Queue()
    servers = ExitStack()
    worker = shop.worker(
        chance.choice([1, 1, 20]), way, servers, results_by_outbox=chance.random() < 0.5
    )

    def obey():
        with suppress(EOFError, OSError):
            while True:
                verb, what = pipe.recv()
                if verb == "traps":
                    trap.armed, hangs_are_over, shop.services[-1].is_away = what
                    if hangs_are_over:
                        shop.unhang.set()
                else:
                    orders.put(what)
        os._exit(1)  # The campaign has gone.

    def take_orders():
        while True:
            pipe.send("idle")
            for kind, count in orders.get():
                with suppress(StoreError, SQLAlchemyError):
                    shop.take_orders(kind, count, chance)

    for work in (obey, take_orders):
        threading.Thread(target=work, daemon=True).start()
    with servers:
        worker.run()
