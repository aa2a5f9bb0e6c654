"""The outbox and its worker, with their defaults but for more sends at once, as pgqueuer has."""

from contextlib import contextmanager

from duraspec.sql import Database, Outbox
from duraspec.workers import Worker
from tests.benchmarks.queues import BATCH

EMPTY = "TRUNCATE duraspec_outbox_deliveries"
WAITING = "SELECT count(*) FROM duraspec_outbox_deliveries WHERE state = 'queued'"
FINISHED = """
    SELECT count(*), (max(terminal_at) - min(first_claimed_at)) / 1000.0
    FROM duraspec_outbox_deliveries WHERE state = 'acknowledged'
"""


def install(url):
    with Database(url) as database:
        database.upgrade()


@contextmanager
def producer(url):
    def enqueue(batches):
        for payloads in batches:
            outbox.enqueue_batch([outbox.message("hook", "order.paid", each) for each in payloads])

    with Database(url) as database:
        outbox = Outbox(database)
        yield enqueue


def work(url, most=None):
    worker, handled = Worker(batch_size=BATCH), 0

    async def handle(message):
        nonlocal handled
        handled += 1
        if handled == most:
            worker.stop()

    with Database(url) as database:
        worker.route(Outbox(database), "hook", handle, concurrency=1_000).drain()
