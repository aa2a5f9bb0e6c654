"""An orchestrator and a participant, each with a database, and any way between them."""

import multiprocessing
import os
import signal
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from sqlalchemy import text

from duraspec import saga
from duraspec.sql import Database, Participant, Sagas
from duraspec.workers import CommandReceiver, ResultReceiver, Worker
from tests.workers.support import SOON, eventually

# No step times out, so nothing that a transport loses is made good by the saga.
DAY = timedelta(days=1)
ORDER = saga.workflow(
    "order",
    saga.Step("reserve", owner="depot", timeout=DAY),
    saga.Step("ship", owner="depot", timeout=DAY),
)
HURRIED = {
    "max_attempts": 17,
    "retry_backoff": SOON,
    "max_retry_backoff": 10 * SOON,
    "visibility_timeout": timedelta(seconds=3),
}
CHANNELS = "commands", "results"
SHIPPED, TURNED_BACK = (
    ["execute reserve", "execute ship"],
    ["execute reserve", "compensate reserve"],
)

# Forked from a process that has imported everything, a child starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "sqlalchemy.dialects.sqlite"])


class Depot:
    """Shipping is refused for the input "nowhere", and always fails for "poison"."""

    def __init__(self, folder):
        self.folder = folder
        self.databases = [Database(f"sqlite:///{folder}/{name}.db") for name in ("shop", "depot")]
        for each in self.databases:
            each.upgrade()
        self.sagas, self.depot = Sagas(self.databases[0]), Participant(self.databases[1], "depot")
        self.sagas.register(ORDER)
        for step in ORDER.steps:
            self.depot.register(ORDER, step.name, execute=self._handle, compensate=self._handle)
        with self.depot.database.engine.begin() as connection:  # No key: a repeat must show.
            connection.execute(text("CREATE TABLE IF NOT EXISTS effects (saga TEXT, what TEXT)"))
        self.outboxes = dict(zip(CHANNELS, (self.sagas.outbox, self.depot.outbox), strict=True))
        for each in self.outboxes.values():
            each.configure(**HURRIED)
        self.receivers = {
            "commands": CommandReceiver(self.depot),
            "results": ResultReceiver(self.sagas, producer="depot"),
        }
        self.runs = Counter()
        self.before = lambda call: None

    def close(self):
        for each in self.databases:
            each.close()

    @contextmanager
    def running(self, way, wrap=lambda sender: sender, **options):
        worker = Worker(poll_interval=0.05, sweep_interval=0.2)
        with ExitStack() as stack:
            for channel, destination in zip(CHANNELS, ("depot", "orchestrator"), strict=True):
                receiver = self.receivers[channel]
                way.listen(channel, receiver, receiver._database, worker, stack, **options)
                sender = wrap(way.sender(channel, receiver))
                worker.route(self.outboxes[channel], destination, sender, breaker=None)
            yield stack.enter_context(worker)

    def start(self, name, **options):
        self.sagas.start(ORDER, name, saga_id=name, input=name, **options)

    def ending(self, name):
        """Waits for the saga to end, and gives what the handlers committed for it."""
        eventually(lambda: self.sagas.get(name).status in ("completed", "compensated"))
        return self.effects(name)

    def effects(self, name):
        with self.depot.database.engine.connect() as connection:
            query = text("SELECT what FROM effects WHERE saga = :name ORDER BY rowid")
            return connection.scalars(query, {"name": name}).all()

    def after_each_commit(self, channel, then):
        """`then()` runs between a receiver's commit and its answer, and may raise."""
        receiver = self.receivers[channel]
        store = receiver._store
        receiver._store = lambda messages: (store(messages), then())[0]

    def _handle(self, call):
        self.before(call)
        what = f"{call.phase} {call.envelope.step}"
        self.runs[call.saga_id, what] += 1
        if what == "execute ship" and call.input in ("nowhere", "poison"):
            return call.rejected("no_such_place") if call.input == "nowhere" else call.retryable()
        insert = text("INSERT INTO effects VALUES (:saga, :what)")
        call.connection.execute(insert, {"saga": call.saga_id, "what": what})
        return None


def die_after_a_commit(folder, way):
    depot = Depot(folder)
    depot.after_each_commit("commands", lambda: os.kill(os.getpid(), signal.SIGKILL))
    with depot.running(way):
        eventually(lambda: False)
