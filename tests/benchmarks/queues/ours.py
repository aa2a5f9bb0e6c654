"""The outbox and its worker, with their defaults but for more sends at once, as pgqueuer has."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from duraspec.sql import Database, Outbox
from duraspec.workers import Worker
from tests.benchmarks.queues import BATCH, OWN_WRITE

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


@contextmanager
def writers(url, size):
    """Gives `write(payloads)`, in which each writer commits one transaction for each payload."""

    def write(payloads):
        with database.engine.connect() as connection:
            for each in payloads:
                with connection.begin():
                    connection.exec_driver_sql(OWN_WRITE)
                    outbox.enqueue("hook", "order.paid", each, connection=connection)

    with Database(f"{url}?pool_size={size}") as database, ThreadPoolExecutor(size) as threads:
        outbox = Outbox(database)
        yield lambda payloads: list(threads.map(write, [payloads] * size))


def time_each(url, count):
    """The seconds from each payload, a time, to its handler."""
    worker, waits = Worker(), []

    async def handle(message):
        waits.append(time.monotonic() - message.payload)
        if len(waits) == count:
            worker.stop()

    with Database(url) as database:
        worker.route(Outbox(database), "hook", handle).run()
    return waits


def work(url, most=None):
    worker, handled = Worker(batch_size=BATCH), 0

    async def handle(message):
        nonlocal handled
        handled += 1
        if handled == most:
            worker.stop()

    with Database(url) as database:
        worker.route(Outbox(database), "hook", handle, concurrency=1_000).drain()
