"""duraspec conform --python examples.queues.for_procrastinate:Adapter

Each verb makes the call that procrastinate's own worker makes at that point. `lapse` follows its
manual's recipe for stalled jobs.
"""

import procrastinate
import psycopg
from procrastinate.jobs import Job, Status

from duraspec.guarantees import Queue
from examples.queues.postgres import URL, Schema

STATES = {"todo": "waiting", "doing": "held", "succeeded": "done"}
AGEING = "UPDATE procrastinate_workers SET last_heartbeat = last_heartbeat - %s * interval '1 hour'"


class Adapter(Queue):
    name, version = "procrastinate", procrastinate.__version__
    claims = """no_loss one_holder redelivery bounded_attempts payloads_survive keys_deduplicate
                heartbeat_keeps_lease cancel_stops transactional_enqueue"""
    max_attempts, concurrent, app = 3, True, None

    async def reset(self) -> None:
        if self.app is None:
            self.schema = Schema()
            path = {"options": self.schema.options}
            connector = procrastinate.PsycopgConnector(conninfo=URL, kwargs=path)
            self.app = await procrastinate.App(connector=connector).open_async()
            await self.app.schema_manager.apply_schema_async()
            self.task = self.app.task(name="job", retry=2)(lambda payload: None)
            self.jobs = self.app.job_manager
        self.schema.execute("DELETE FROM procrastinate_jobs; DELETE FROM procrastinate_workers")

    async def close(self) -> None:
        if self.app is not None:
            await self.app.close_async()
            self.schema.drop()

    async def enqueue(self, payload: str, **options: object) -> int:
        return await self.task.configure(**options).defer_async(payload=payload)

    async def claim(self) -> tuple[int, str, Job] | None:
        job = await self.jobs.fetch_job(None, await self.jobs.register_worker())
        return job and (job.id, job.task_kwargs["payload"], job)

    async def lapse(self, hours: int = 4) -> None:
        self.schema.execute(AGEING, [hours])
        for job in await self.jobs.get_stalled_jobs(seconds_since_heartbeat=3 * 3_600):
            await self.jobs.retry_job(job)

    async def settle(self, job: Job, outcome: str, error: str) -> None:
        if outcome == "retry" and self.task.get_retry_exception(RuntimeError(error), job):
            await self.jobs.retry_job(job)
        else:
            status = Status.SUCCEEDED if outcome == "success" else Status.FAILED
            await self.jobs.finish_job(job, status, delete_job=False)

    async def observe(self, job: int) -> str:
        found = await self.jobs.list_jobs_async(id=job)
        return next((STATES.get(each.status, "dead") for each in found), "gone")

    # The rest is optional.

    async def heartbeat(self, job: Job) -> None:
        await self.jobs.update_heartbeat(job.worker_id)

    async def linger(self) -> None:
        await self.lapse(hours=2)

    async def cancel(self, job: int) -> None:
        await self.jobs.cancel_job_by_id_async(job)

    async def enqueue_once(self, payload: str, key: str) -> int:
        return await self.enqueue(payload, queueing_lock=key)

    async def enqueue_in_transaction(self, payload: str, commit: bool) -> int:
        async with (
            await psycopg.AsyncConnection.connect(URL, options=self.schema.options) as connection,
            connection.transaction(force_rollback=not commit),
        ):
            return await self.enqueue(payload, connection=connection)
