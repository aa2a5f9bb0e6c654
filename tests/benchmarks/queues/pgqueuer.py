"""pgqueuer on asyncpg and uvloop, with its default, logged, tables."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, contextmanager

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from tests.benchmarks.queues import BATCH, OWN_WRITE

EMPTY = "TRUNCATE pgqueuer, pgqueuer_log, pgqueuer_statistics"
WAITING = "SELECT count(*) FROM pgqueuer WHERE status = 'queued'"
FINISHED = """
    SELECT count(*) FILTER (WHERE status = 'successful'),
        extract(epoch FROM max(created) - min(created))
    FROM pgqueuer_log WHERE status <> 'queued'
"""


@asynccontextmanager
async def _queries(url):
    connection = await asyncpg.connect(url)
    try:
        yield Queries(AsyncpgDriver(connection))
    finally:
        await connection.close()


def install(url):
    async def run():
        async with _queries(url) as queries:
            await queries.install()

    uvloop.run(run())


@contextmanager
def producer(url):
    async def enqueue(batches):
        for payloads in batches:
            encoded = [json.dumps(each).encode() for each in payloads]
            await queries.enqueue(["hook"] * len(encoded), encoded, [0] * len(encoded))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        connection = runner.run(asyncpg.connect(url))
        queries = Queries(AsyncpgDriver(connection))
        yield lambda batches: runner.run(enqueue(batches))
        runner.run(connection.close())


@contextmanager
def writers(url, size):
    async def write(connection, payloads):
        queries = Queries(AsyncpgDriver(connection))
        for each in payloads:
            async with connection.transaction():
                await connection.execute(OWN_WRITE)
                await queries.enqueue("hook", json.dumps(each).encode())

    async def write_all(payloads):
        await asyncio.gather(*(write(each, payloads) for each in connections))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        connections = [runner.run(asyncpg.connect(url)) for _ in range(size)]
        yield lambda payloads: runner.run(write_all(payloads))
        for each in connections:
            runner.run(each.close())


def time_each(url, count):
    async def run():
        async with _queries(url) as queries:
            manager = QueueManager(queries)

            @manager.entrypoint("hook")
            async def handle(job):
                waits.append(time.monotonic() - json.loads(job.payload))
                if len(waits) == count:
                    manager.shutdown.set()

            await manager.run()

    waits = []
    uvloop.run(run())
    return waits


def work(url):
    async def run():
        async with _queries(url) as queries:
            manager = QueueManager(queries)

            @manager.entrypoint("hook")
            async def handle(job):
                pass

            await manager.run(batch_size=BATCH, mode=QueueExecutionMode.drain)

    uvloop.run(run())
