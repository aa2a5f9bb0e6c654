"""duraspec conform --python examples.queues.for_pgqueuer:Adapter

Each verb makes the call that pgqueuer's own worker makes at that point.
"""

from datetime import timedelta
from importlib import metadata
from uuid import uuid4

import asyncpg
from pgqueuer import Job, Queries
from pgqueuer.models import TracebackRecord
from pgqueuer.ports.repository import EntrypointExecutionParameter

from duraspec.guarantees import Queue
from examples.queues.postgres import URL, Schema

STATES = {"queued": "waiting", "picked": "held", "successful": "done"}
LATEST = """SELECT status, traceback->>'exception_message' FROM pgqueuer_log
            WHERE job_id = %s ORDER BY id DESC"""


class Adapter(Queue):
    name, version = "pgqueuer", metadata.version("pgqueuer")
    claims = """no_loss one_holder redelivery bounded_attempts payloads_survive keys_deduplicate
                keys_last heartbeat_keeps_lease cancel_stops transactional_enqueue"""
    max_attempts, concurrent, pool = 3, True, None

    async def reset(self) -> None:
        if self.pool is None:
            self.schema = Schema()
            path = {"search_path": self.schema.name}
            self.pool = await asyncpg.create_pool(URL, min_size=4, server_settings=path)
            self.queries = Queries.from_asyncpg_pool(self.pool)
            await self.queries.install()
        self.schema.execute("DELETE FROM pgqueuer; DELETE FROM pgqueuer_log")

    async def close(self) -> None:
        if self.pool is not None:
            await self.pool.close()
            self.schema.drop()

    async def enqueue(self, payload: str, key: str | None = None) -> int:
        return (await self.queries.enqueue("job", payload.encode(), dedupe_key=key))[0]

    async def claim(self) -> tuple[int, str, Job] | None:
        entrypoints = {"job": EntrypointExecutionParameter(concurrency_limit=0)}
        jobs = await self.queries.dequeue(1, entrypoints, uuid4(), None, timedelta(hours=3))
        return next(((job.id, job.payload.decode(), job) for job in jobs), None)

    def lapse(self, hours: int = 4) -> None:
        self.schema.execute(f"UPDATE pgqueuer SET heartbeat = heartbeat - interval '{hours} h'")

    async def settle(self, job: Job, outcome: str, error: str) -> None:
        record = TracebackRecord.from_exception(RuntimeError(error), job.id)
        if outcome == "success":
            await self.queries.log_jobs([(job, "successful", None)])
        elif outcome == "retry" and job.attempts < 2:  # as DatabaseRetryEntrypointExecutor decides
            await self.queries.retry_job(job, timedelta(0), record)
        else:
            await self.queries.log_jobs([(job, "exception", record)])

    def observe(self, job: int) -> tuple[str, str | None]:
        row = self.schema.execute(LATEST, [job]).fetchone()
        return (STATES.get(row[0], "dead"), row[1]) if row else ("gone", None)

    # The rest is optional.

    enqueue_once = enqueue

    async def heartbeat(self, job: Job) -> None:
        await self.queries.update_heartbeat([job.id])

    def linger(self) -> None:
        self.lapse(hours=2)

    async def cancel(self, job: int) -> None:
        await self.queries.mark_job_as_cancelled([job])

    async def enqueue_in_transaction(self, payload: str, commit: bool) -> int:
        async with self.pool.acquire() as connection:
            await connection.execute("BEGIN")
            jobs = await Queries.from_asyncpg_connection(connection).enqueue(
                "job", payload.encode()
            )
            await connection.execute("COMMIT" if commit else "ROLLBACK")
            return jobs[0]
