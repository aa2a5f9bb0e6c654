"""One run of a worker: what its jobs share, and how they call the stores."""

import asyncio
import itertools
import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from duraspec._internal.connections import ConnectionReserve
from duraspec._internal.errors import summary
from duraspec._internal.stepping import Step
from duraspec._internal.topics import kind_of
from duraspec.sql import CommitUnknownError, Database, RetryableError, UnavailableError
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._threads import in_thread

Result = TypeVar("Result")

log = logging.getLogger("duraspec.workers")

TRANSIENT_ERRORS = (UnavailableError, CommitUnknownError, RetryableError)
"""What a store raises when the trouble is the database's, and may go away."""

_CALLS_FOR_ONE_PURPOSE = 2

current_runtime: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)


@dataclass(frozen=True)
class Options:
    """A worker's options, with times in seconds."""

    batch_size: int
    max_in_flight: int
    poll_interval: float | None
    sweep_interval: float
    shutdown_timeout: float
    jitter: float
    heartbeats: bool = True


class StoppingError(Exception):
    """The worker was told to stop while it waited for a chance to take new work."""


class Job(ABC):
    """One kind of work. A worker runs all of its jobs side by side."""

    database: Database | None = None
    topic: str | None = None
    """What the database announces when there is work for this job."""

    @abstractmethod
    async def run(self) -> None:
        """Work until the runtime stops, then finish what is in flight."""

    @abstractmethod
    async def is_drained(self) -> bool:
        """Whether nothing is left to do, now or later, without new input."""

    @abstractmethod
    def steps(self) -> list[Step]:
        """What `run` does, in parts that a simulation calls one at a time."""

    @property
    def is_busy(self) -> bool:
        """Whether a crash now would interrupt work that this job has taken."""
        return False

    def is_busy_with_work_since(self, instant: float) -> bool:
        """Whether some of that work may have been taken after this time of the loop."""
        return self.is_busy

    def wake(self) -> None:  # noqa: B027
        """Look for work."""

    def abort(self) -> None:  # noqa: B027
        """Give up on what is in flight: the time for finishing is up."""

    async def measure(self, metrics: Metrics) -> None:  # noqa: B027
        """Bring the gauges up to date."""


class Runtime:
    """The state of a running worker."""

    def __init__(self, options: Options, metrics: Metrics | None = None) -> None:
        self.options = options
        self.metrics = metrics
        self.loop = asyncio.get_running_loop()
        self.reserve = ConnectionReserve()
        self.listening: set[Database] = set()
        """The databases that announce new work at this moment."""
        self.jobs: list[Job] = []
        self.tasks: set[asyncio.Task[None]] = set()
        self.failure: BaseException | None = None
        self.stopped = asyncio.Event()
        self.aborted = asyncio.Event()
        """Set when the time for finishing is up, or a second signal cuts it short."""
        self.activity = 0
        """Rises whenever work is taken or done."""
        self._call_limits: dict[tuple[Database, str], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CALLS_FOR_ONE_PURPOSE)
        )

    @property
    def stopping(self) -> bool:
        return self.stopped.is_set()

    def stop(self, failure: BaseException | None = None) -> None:
        """Take no new work."""
        self.failure = self.failure or failure
        self.stopped.set()
        self.wake()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that ends with the worker at the latest. An error in it stops the worker."""
        task = self.loop.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, StoppingError):
            self.stop(error)

    def wake(self, database: Database | None = None, topics: frozenset[str] = frozenset()) -> None:
        """Wake every job, or those that a database has announced work for."""
        for job in self.jobs:
            # Release 0.1.0 announces only the kind of store.
            is_named = job.topic and not topics.isdisjoint((job.topic, kind_of(job.topic)))
            if database is None or (job.database is database and is_named):
                job.wake()

    def work_done(self) -> None:
        """Note that a handler has ended. It may have left new work, which needs announcing."""
        self.activity += 1
        for job in self.jobs:
            if job.topic and job.database and job.database not in self.listening:
                job.wake()

    def poll_seconds(self, database: Database) -> float:
        return self.options.poll_interval or (1.0 if database in self.listening else 0.25)

    async def sleep(self, seconds: float) -> None:
        """Sleep, but no longer than the worker runs."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.stopped.wait()

    async def call(self, database: Database, purpose: str, call: Callable[[], Result]) -> Result:
        """Call a store once, on a thread, with a connection that no handler can take.

        Each `purpose` has connections of its own, so that a slow claim delays no heartbeat.
        """
        async with self._call_limits[database, purpose]:
            with self.reserve.use():
                return await in_thread(call)

    async def retry_transient(
        self,
        database: Database,
        purpose: str,
        call: Callable[[], Result],
        *,
        finishing: bool = False,
    ) -> Result:
        """Call a store until it answers. Only what is `finishing` outlasts an order to stop."""
        pauses, failed = retry_pauses(), False
        while True:
            try:
                result = await self.call(database, purpose, call)
            except TRANSIENT_ERRORS as error:
                failed, pause = True, next(pauses)
                self.report_failure(purpose, error, pause)
            else:
                if failed:
                    log.warning("%s works again", purpose)
                return result
            await (asyncio.sleep(pause) if finishing else self.sleep(pause))
            if self.stopping and not finishing:
                raise StoppingError

    def report_failure(self, purpose: str, error: Exception, pause: float) -> None:
        """Log and count a call that a database or a broker has failed."""
        log.warning("%s failed, and is tried again in %g s: %s", purpose, pause, summary(error))
        self.count_failure(error)

    def count_failure(self, error: Exception) -> None:
        if self.metrics:
            self.metrics._of(Measure.STORE_FAILURES, type(error).__name__).inc()


class Wakeup:
    """A signal that one task waits for. It is remembered until that task has seen it."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set = self._event.set

    async def wait(self, until: float = math.inf) -> None:
        """Wait for the signal, or until this time of the loop."""
        loop = asyncio.get_running_loop()
        timer = None if until == math.inf else loop.call_at(max(until, loop.time()), self.set)
        try:
            await self._event.wait()
            self._event.clear()
        finally:
            if timer:
                timer.cancel()


def reserved_connections() -> AbstractContextManager[None]:
    """In a worker, stores that are called in this block take nothing from the application's pool.

    A handler that holds one of its connections would otherwise wait for a second.
    """
    runtime = current_runtime.get()
    return runtime.reserve.use() if runtime else nullcontext()


def retry_pauses() -> Iterator[float]:
    """The seconds between tries at a server that is away."""
    return itertools.chain((1, 2, 4), itertools.repeat(5))
