"""pgqueuer on asyncpg and uvloop, with its default, logged, tables."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from tests.benchmarks.queues import BATCH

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


def work(url):
    async def run():
        async with _queries(url) as queries:
            manager = QueueManager(queries)

            @manager.entrypoint("hook")
            async def handle(job):
                pass

            await manager.run(batch_size=BATCH, mode=QueueExecutionMode.drain)

    uvloop.run(run())
