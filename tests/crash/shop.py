"""The application that each worker process runs: orders that send webhooks, and a checkout saga."""

import json
import os
import secrets
import signal
import threading
from contextlib import suppress
from datetime import timedelta
from http.client import HTTPConnection, HTTPException

from sqlalchemy import Column, Integer, MetaData, String, Table

from duraspec import saga
from duraspec.sql import Completions, Inbox, Participant, RejectedError, Sagas, UnavailableError
from duraspec.workers import (
    Breaker,
    CommandReceiver,
    InboxReceiver,
    ResultReceiver,
    Webhook,
    Webhooks,
    Worker,
)
from tests.support.transports import InProcess

STOCK = 1_000_000
PRICE = 450
SECOND = timedelta(seconds=1)

# Short time-outs, so that faults also set off cancels and queries.
_RESERVE = saga.Step("reserve", timeout=4 * SECOND, timeout_policy="compensate_late_success")
_CHARGE = saga.Step("charge", cancel_mode="resolve_only", timeout=20 * SECOND)
_SHIP = saga.Step("ship", compensation="non_compensable", timeout=4 * SECOND)
CHECKOUT = saga.workflow("checkout", _RESERVE, _CHARGE, _SHIP)
# What the deploy brings.
APPROVED_CHECKOUT = saga.workflow(
    "checkout",
    *(_RESERVE, saga.Wait("approval", timeout=10 * SECOND), _CHARGE, _SHIP),
    saga.Step("email", owner="ship", compensation="retriable", timeout=4 * SECOND),
    version=2,
)

CHANNELS = [f"{it.name}.{what}" for it in CHECKOUT.steps for what in ("commands", "results")]


class Service(Participant):
    is_away = False

    def handle_batch(self, *arguments, **keywords):
        if self.is_away:
            raise UnavailableError("the service is away")
        return super().handle_batch(*arguments, **keywords)


class Shop:
    def __init__(self, database, outside_port, is_new=True):
        self._checkouts = [CHECKOUT, APPROVED_CHECKOUT] if is_new else [CHECKOUT]
        self.database, self._port = database, outside_port
        self.webhooks = Webhooks(database)
        self.completions = Completions(database)
        self.sagas = Sagas(database)
        self.services = [Service(database, step.name) for step in CHECKOUT.steps]
        self.outboxes = [self.webhooks, *(each.outbox for each in (self.sagas, *self.services))]
        self.unhang = threading.Event()
        self.tables = MetaData()
        # No unique keys: whatever is done twice must show.
        self.orders, self.movements = (
            Table(
                database.prefix + name,
                self.tables,
                Column("id", String(80)),
                Column("kind", String(20)),
            )
            for name in ("orders", "movements")
        )
        self.shelf = Table(f"{database.prefix}shelf", self.tables, Column("units", Integer))

    def open(self):
        self.tables.create_all(self.database.engine)
        with self.database.engine.begin() as connection:
            connection.execute(self.shelf.insert().values(units=STOCK))
        for outbox in self.outboxes:
            outbox.configure(
                max_attempts=100,
                retry_backoff=SECOND / 10,
                max_retry_backoff=SECOND,
                visibility_timeout=2 * SECOND,
            )
        self.completions.configure("partner", f"http://127.0.0.1:{self._port}/hooks")
        for each in self._checkouts:
            self.sagas.register(each)

    def worker(self, batch_size, way, stack, *, results_by_outbox):
        reserve, charge, ship = self.services
        for each in self._checkouts:
            reserve.register(each, "reserve", execute=self._reserve, compensate=self._release)
            charge.register(
                each, "charge", execute=self._charge, compensate=self._refund, resolve=self._find
            )
            ship.register(each, "ship", execute=self._ship)
        for each in self._checkouts[1:]:
            ship.register(each, "email", execute=lambda call: self._move(call, "email"))
        worker = Worker(sweep_interval=SECOND / 2, shutdown_timeout=2 * SECOND)
        hooks = Webhook(f"http://127.0.0.1:{self._port}/hooks")
        worker.route(self.webhooks, "*", hooks, breaker=Breaker(longest_pause=2 * SECOND))
        worker.route(self.webhooks, "poison", lambda _: os.kill(os.getpid(), signal.SIGKILL))
        worker.route(self.webhooks, "hung", lambda it: self.unhang.wait() and hooks.send(it))
        worker.route(self.webhooks, "inbox", InboxReceiver(Inbox(self.database), self._receive))
        worker.send_completions(self.completions)
        if isinstance(way, InProcess) and not results_by_outbox:
            return worker.orchestrate(self.sagas, *self.services, batch_size=batch_size)
        for each in self.services:
            commands = CommandReceiver(each, batch_size=batch_size)
            results = ResultReceiver(self.sagas, producer=each.name)
            for channel, outbox, destination, receiver in (
                (f"{each.name}.commands", self.sagas.outbox, each.name, commands),
                (f"{each.name}.results", each.outbox, "orchestrator", results),
            ):
                way.listen(channel, receiver, self.database, worker, stack, reclaim_after=4)
                worker.route(outbox, destination, way.sender(channel, receiver))
        return worker.orchestrate(self.sagas)

    def take_orders(self, kind, count, random):
        """One transaction, of which one in ten is rolled back. `orders` says which committed."""
        batch = secrets.token_hex(8)
        names = [f"{batch}.{position:04}" for position in range(count)]
        with self.database.engine.connect() as connection:
            connection.execute(self.orders.insert(), [{"id": it, "kind": kind} for it in names])
            if kind in ("saga", "hung saga"):
                for name in names:
                    fate = random.choices(["fine", "declined", "lost"], [8, 1, 1])[0]
                    fate = "hung" if kind == "hung saga" else fate
                    self._start(name, fate, connection)
            elif kind == "completion":
                for name in names:
                    self._complete(name, connection)
            else:
                messages = [self._webhook(kind, name) for name in names]
                self.webhooks.enqueue_batch(messages, connection=connection)
            if random.random() < 0.1:
                return
            connection.commit()
        for name in names if kind == "saga" else ():
            self._decide(name, random.random())

    def _start(self, name, fate, connection):
        checkout = self._checkouts[-1]
        self.sagas.start(checkout, name, saga_id=name, input=fate, connection=connection)
        if checkout is APPROVED_CHECKOUT:
            self._note(connection, name, "needs approval")

    def _decide(self, name, luck):
        """The customer cancels, or a person approves, while the saga is on its way."""
        with self.database.engine.begin() as connection, suppress(RejectedError):
            if luck < 0.1:
                self.sagas.abort(name, actor="customer", reason="cancelled", connection=connection)
                self._note(connection, name, "abort")
            elif luck < 0.95 and APPROVED_CHECKOUT in self._checkouts:
                self.sagas.signal(name, "approval", connection=connection)
                self._note(connection, name, "signal")

    def _note(self, connection, name, kind):
        connection.execute(self.movements.insert().values(id=name, kind=kind))

    def _receive(self, message, transaction):
        self._note(transaction.connection, message.id, "received")

    def _webhook(self, kind, name):
        return self.webhooks.message(
            kind,
            "order.placed",
            name,
            delivery_id=name,
            unknown_outcome_policy="park" if kind == "park" else None,
            max_attempts=3 if kind == "poison" else None,
            attempt_timeout=30 * SECOND if kind == "hung" else None,
            ordering_key=name.partition(".")[0] if kind == "ordered" else None,
        )

    def _complete(self, name, connection):
        self.completions.track(name, connection=connection)
        self.completions.subscribe(name, "partner", subscription_id=name, connection=connection)
        self.completions.end(name, connection=connection)

    def _move(self, call, kind, units=0):
        self._note(call.connection, call.saga_id, kind)
        if units:
            call.connection.execute(self.shelf.update().values(units=self.shelf.c.units + units))

    def _reserve(self, call):
        if call.input == "hung":
            self.unhang.wait()
        self._move(call, "reserve", -1)

    def _release(self, call):
        self._move(call, "release", +1)

    def _ship(self, call):
        return call.rejected("no_address") if call.input == "lost" else self._move(call, "ship")

    def _charge(self, call):
        return self._bank(call, "/pay", cents=PRICE, declined=call.input == "declined")

    def _refund(self, call):
        answer = self._bank(call, "/pay", cents=-PRICE)
        return answer if answer == call.succeeded() else call.retryable()

    def _find(self, call):
        return self._bank(call, "/find")

    def _bank(self, call, path, **fields):
        body = json.dumps({"key": call.effect_id, "saga": call.saga_id, **fields})
        connection = HTTPConnection("127.0.0.1", self._port, timeout=1)
        try:
            connection.request("POST", path, body)
            status = connection.getresponse().status
        except (OSError, HTTPException):
            status = None
        finally:
            connection.close()
        answers = {204: call.succeeded(), 402: call.rejected("declined"), 503: call.retryable()}
        return answers.get(status, call.unknown("no_reply"))
