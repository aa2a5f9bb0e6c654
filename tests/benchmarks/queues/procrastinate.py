"""procrastinate on psycopg and uvloop. It has no batch claim, so it runs jobs side by side."""

from contextlib import contextmanager

import uvloop
from procrastinate import App, PsycopgConnector, SyncPsycopgConnector

CONCURRENCY = 10

EMPTY = "TRUNCATE procrastinate_jobs CASCADE"
FINISHED = """
    SELECT count(*) FILTER (WHERE type = 'succeeded'), extract(epoch FROM max(at) - min(at))
    FROM procrastinate_events WHERE type <> 'deferred'
"""


async def _handle(**payload):
    pass


def _app(connector):
    app = App(connector=connector)
    return app, app.task(name="hook")(_handle)


def install(url):
    app, _ = _app(SyncPsycopgConnector(conninfo=url))
    with app.open():
        app.schema_manager.apply_schema()


@contextmanager
def producer(url):
    app, task = _app(SyncPsycopgConnector(conninfo=url))
    with app.open():
        yield lambda batches: [task.batch_defer(*payloads) for payloads in batches]


def work(url):
    async def run():
        app, _ = _app(PsycopgConnector(conninfo=url, max_size=CONCURRENCY + 2))
        async with app.open_async():
            await app.run_worker_async(concurrency=CONCURRENCY, wait=False)

    uvloop.run(run())
