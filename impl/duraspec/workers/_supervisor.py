"""The life of a run: start every job, listen to the databases, and end in good order."""

import asyncio
import re
import threading
from contextlib import ExitStack, suppress
from functools import partial

from duraspec._internal.topics import kind_of
from duraspec.sql import Database, Listener, StoreError
from duraspec.workers._metrics import Metrics
from duraspec.workers._runtime import Runtime, StoppingError, current_runtime, log

_LAST_WRITES_SECONDS = 5
_GAUGES_SECONDS = 15
_DRAIN_CHECK_SECONDS = 0.02
_BLOCKED_LOOP_SECONDS = 2
_NEEDED_TO_CLAIM = re.compile(
    r"GRANT .*(SELECT|UPDATE).* ON \S*(schema_version|deliveries|subscriptions|saga_timers) "
)


async def supervise(runtime: Runtime) -> None:
    """Run the jobs until the order to stop, and then give them the shutdown time-out to finish."""
    outer = current_runtime.set(runtime)
    jobs = [runtime.spawn(job.run()) for job in runtime.jobs]
    runtime.spawn(_report_a_blocked_loop(runtime))
    if runtime.metrics:
        runtime.spawn(_measure(runtime, runtime.metrics))
    current_runtime.reset(outer)
    finished = asyncio.create_task(asyncio.wait(jobs))
    aborted = asyncio.create_task(runtime.aborted.wait())
    try:
        with ExitStack() as listeners:
            for database in databases_of(runtime):
                runtime.spawn(_check_rights(runtime, database))
                if database.engine.dialect.driver == "psycopg":
                    listeners.callback(_ListenerThread(runtime, database).close)
            await runtime.stopped.wait()
        await asyncio.wait(
            [finished, aborted],
            timeout=runtime.options.shutdown_timeout,
            return_when=asyncio.FIRST_COMPLETED,
        )
    finally:
        try:
            runtime.stop()
            runtime.aborted.set()
            for job in runtime.jobs:
                job.abort()
            await asyncio.wait([finished], timeout=_LAST_WRITES_SECONDS)
        finally:
            for left in (*runtime.tasks, finished, aborted):
                left.cancel()
    if runtime.failure:
        raise runtime.failure


def databases_of(runtime: Runtime) -> list[Database]:
    return list(dict.fromkeys(job.database for job in runtime.jobs if job.database))


async def until_drained(runtime: Runtime) -> bool:
    """Wait until nothing is left. False if the worker stopped while the database was away.

    One job makes work for another, so all must be found drained twice with nothing between.
    """
    pause, clear = _DRAIN_CHECK_SECONDS, 0
    with suppress(StoppingError):
        while clear < 2:
            before = runtime.activity
            if await _is_drained(runtime) and runtime.activity == before:
                clear += 1
                continue
            clear = 0
            await asyncio.sleep(pause)
            longest = max(runtime.options.poll_interval or 0, 0.5)
            pause = _DRAIN_CHECK_SECONDS if runtime.activity != before else min(2 * pause, longest)
    return clear == 2


async def _is_drained(runtime: Runtime) -> bool:
    for job in runtime.jobs:
        if any(each.is_busy for each in runtime.jobs) or not await job.is_drained():
            return False
    return True


async def _check_rights(runtime: Runtime, database: Database) -> None:
    """Stop if a job could take no work at all. Warn of any other right that is missing."""
    machines = {kind_of(job.topic or "saga") for job in runtime.jobs if job.database is database}
    ask = partial(database.missing_grants, machines)
    if grants := await runtime.retry_transient(database, "checking rights", ask):
        log.warning("the database role lacks rights, which these give: %s", " ".join(grants))
        if needed := " ".join(filter(_NEEDED_TO_CLAIM.match, grants)):
            raise StoreError(f"the database role can take no work without: {needed}")


async def _measure(runtime: Runtime, metrics: Metrics) -> None:
    while not runtime.stopping:
        for job in runtime.jobs:
            await job.measure(metrics)
        await runtime.sleep(_GAUGES_SECONDS)


async def _report_a_blocked_loop(runtime: Runtime) -> None:
    while not runtime.stopping:
        expected = runtime.loop.time() + _BLOCKED_LOOP_SECONDS
        await runtime.sleep(_BLOCKED_LOOP_SECONDS)
        if (late := runtime.loop.time() - expected) > _BLOCKED_LOOP_SECONDS:
            log.warning(
                "the event loop stood still for over %d s, and renewed no lease meanwhile. "
                "If an `async def` handler blocks, make it a plain function",
                late,
            )


class _ListenerThread:
    """A thread that waits on PostgreSQL's LISTEN, and wakes the jobs."""

    def __init__(self, runtime: Runtime, database: Database) -> None:
        self._runtime = runtime
        self._database = database
        self._listener: Listener | None = None
        self._closed = False
        threading.Thread(target=self._listen, name="duraspec-listen", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        if self._listener:
            self._listener.interrupt()

    def _listen(self) -> None:
        runtime = self._runtime
        # `RuntimeError`: the loop has closed.
        with self._database.listen() as self._listener, suppress(RuntimeError):
            runtime.loop.call_soon_threadsafe(runtime.wake)  # For what came before it listened.
            while not self._closed:
                if self._listener.is_listening:
                    runtime.listening.add(self._database)
                else:
                    runtime.listening.discard(self._database)
                if topics := self._listener._wait_for_topics(5):
                    runtime.loop.call_soon_threadsafe(runtime.wake, self._database, topics)
