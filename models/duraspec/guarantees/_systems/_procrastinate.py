"""procrastinate, with its manual's recipe for stalled jobs."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import procrastinate
import psycopg
from procrastinate.exceptions import ProcrastinateException

from duraspec.guarantees._handler import handle
from duraspec.guarantees._systems import _shipped
from duraspec.guarantees._systems._shipped import ATTEMPTS, LEASE_SECONDS, Shipped

_STATES = {"todo": "waiting", "doing": "held", "succeeded": "done"}


class Adapter(Shipped):
    name, version = "procrastinate", procrastinate.__version__
    note = "two retries; stalled jobs are retried every second; time-outs are shortened"
    at_once = 6

    def __init__(self, broker: str = _shipped.POSTGRES, **settings: Any) -> None:
        super().__init__(broker, ["postgresql"], _shipped.with_defaults(settings, concurrency=1))
        self._apps: dict[str, procrastinate.App] = {}
        # The producers' pools would warn on the terminal of every fault that we bring about.
        logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())

    def prepare(self, broker: str, namespace: str) -> None:
        schema = procrastinate.schema.SchemaManager.get_schema()
        _execute(broker, namespace, f"CREATE SCHEMA {namespace}; {schema}")

    def enqueue(self, payload: str, broker: str, namespace: str) -> int:
        if namespace not in self._apps:
            connector = procrastinate.SyncPsycopgConnector(**_pool(broker, namespace))
            self._apps[namespace] = _app(connector, namespace).open()
        return self._apps[namespace].tasks["job"].defer(payload=payload)

    def observe(self, job: Any, broker: str, namespace: str) -> str:
        query = f"SELECT status FROM procrastinate_jobs WHERE id = {job:d}"
        rows = _execute(broker, namespace, query)
        return _STATES.get(rows[0][0], "dead") if rows else "gone"

    def clean(self, broker: str, namespace: str) -> None:
        if app := self._apps.pop(namespace, None):
            app.close()
        _execute(broker, namespace, f"DROP SCHEMA IF EXISTS {namespace} CASCADE")


def _execute(broker: str, namespace: str, statements: str) -> list[Any]:
    with psycopg.connect(broker, options=f"-csearch_path={namespace}") as connection:
        cursor = connection.execute(statements)
        return cursor.fetchall() if cursor.description else []


def _pool(broker: str, namespace: str) -> dict[str, Any]:
    options = {"options": f"-csearch_path={namespace}", "sslmode": "disable"}
    return {"conninfo": broker, "kwargs": options, "min_size": 1, "max_size": 2}


def _app(connector: procrastinate.BaseConnector, namespace: str) -> procrastinate.App:
    app = procrastinate.App(connector=connector)
    app.task(name="job", queue=namespace, retry=ATTEMPTS - 1)(handle)
    return app


async def _retry_stalled_jobs(app: procrastinate.App) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(ProcrastinateException):
            stalled = await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=LEASE_SECONDS)
            for job in stalled:
                await app.job_manager.retry_job(job)


async def _work(broker: str, namespace: str, settings: dict[str, Any]) -> None:
    app = _app(procrastinate.PsycopgConnector(**_pool(broker, namespace)), namespace)
    async with app.open_async():
        recovery = asyncio.create_task(_retry_stalled_jobs(app))
        try:
            await app.run_worker_async(queues=[namespace], update_heartbeat_interval=1, **settings)
        finally:
            recovery.cancel()


if __name__ == "__main__":
    asyncio.run(_work(*_shipped.worker_arguments()))
