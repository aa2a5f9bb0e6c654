"""The worker, and the ways to run it."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from datetime import timedelta
from typing import Any, Self, TypeVar
from weakref import WeakSet

from duraspec._internal.collecting import seldom_collecting
from duraspec._internal.connections import running_loop
from duraspec._internal.stepping import SendHook, Step, Steppable
from duraspec.core import DuraspecError
from duraspec.workers import _options
from duraspec.workers._metrics import Metrics
from duraspec.workers._readiness import Readiness
from duraspec.workers._registry import Registry
from duraspec.workers._runtime import Options, Runtime, log
from duraspec.workers._stepping import steps
from duraspec.workers._supervisor import supervise, until_drained
from duraspec.workers._threads import THREADS

Result = TypeVar("Result")

_OBJECTS_IN_FLIGHT = 50_000


class Worker(Registry, Steppable):
    """A worker, which serves outboxes, completions, sagas and streams on one event loop.

    Say what it serves with `route`, `handler`, `send_completions`, `orchestrate` and `consume`.
    Then call `run` or `drain`, or keep it running for the length of a `with` or an `async with`.
    Start as many as you like. A length of time is a `timedelta`, or a number of seconds.
    """

    def __init__(
        self,
        *,
        batch_size: int = 100,
        max_in_flight: int = 1_000,
        poll_interval: timedelta | float | None = None,
        sweep_interval: timedelta | float = timedelta(seconds=1),
        shutdown_timeout: timedelta | float = timedelta(seconds=20),
        jitter: float = 0.25,
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__()
        if type(jitter) not in (int, float) or not 0 <= jitter <= 1:
            raise DuraspecError(f"jitter should be from 0 to 1, not {jitter!r:.60}")
        if metrics is not None:
            _options.require(metrics, Metrics, "metrics")
        self.metrics = metrics
        self._options = Options(
            _options.count(batch_size, "batch_size", 1_000),
            _options.count(max_in_flight, "max_in_flight", 100_000),
            None if poll_interval is None else _options.seconds(poll_interval, "poll_interval"),
            _options.seconds(sweep_interval, "sweep_interval"),
            _options.seconds(shutdown_timeout, "shutdown_timeout", may_be_zero=True),
            jitter,
        )
        self._runs: dict[int, Runtime] = {}
        """By process id, since a forked child inherits the object and not the run."""
        self._readiness: Readiness | None = None
        self._told_to_stop: WeakSet[object] = WeakSet()
        self._in_task: asyncio.Task[None] | None = None
        self._on_thread: Future[None] | None = None

    def run(self) -> None:
        """Work until `stop`, SIGTERM or SIGINT, and then until the sends end or a second signal."""
        self._block_on(self.run_async())

    async def run_async(self) -> None:
        """Work until `stop`, on your event loop. Signals are left to you."""
        await self._serve(self._begin())

    def drain(self, timeout: timedelta | float | None = None) -> bool:
        """Work until nothing is left, later retries included. False if it was stopped first."""
        return self._block_on(self.drain_async(timeout))

    async def drain_async(self, timeout: timedelta | float | None = None) -> bool:
        """Work until nothing is left, on your event loop. False if it was stopped first."""
        limit = None if timeout is None else _options.seconds(timeout, "timeout")
        runtime, drained = self._begin(), False

        async def stop_when_drained() -> None:
            nonlocal drained
            with suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    drained = await until_drained(runtime)
            runtime.stop()

        runtime.spawn(stop_when_drained())
        await self._serve(runtime)
        return drained

    def stop(self) -> None:
        """Take no new work, and end once what is in flight has. Safe from any thread.

        It also ends a run whose thread or task has been started, but has not got as far as `run`.
        """
        loop = running_loop()
        others = {*threading.enumerate(), *(asyncio.all_tasks(loop) if loop else ())}
        self._told_to_stop = WeakSet(others - _this_thread_and_task())
        self._tell(Runtime.stop)

    def wake(self) -> None:
        """Look for work now, instead of at the next poll. Safe from any thread."""
        self._tell(Runtime.wake)

    @property
    def is_running(self) -> bool:
        """Whether the worker has started, and has neither been told to stop nor failed."""
        runtime = self._runs.get(os.getpid())
        return runtime is not None and not runtime.stopping

    def check_ready(self) -> None:
        """Raise `DuraspecError` with the causes, unless the worker can do all of its work now.

        It asks each database, and takes at most 3 s. Call it on another thread than the worker's.
        """
        if running_loop():
            raise DuraspecError("an event loop is running: await check_ready_async")
        asyncio.run(self.check_ready_async())

    async def check_ready_async(self) -> None:
        """As `check_ready`, on any event loop."""
        readiness = self._readiness
        found = await readiness.obstacles() if readiness and self.is_running else []
        if not self.is_running:
            found = ["it is not running"]
        if found:
            raise DuraspecError(f"the worker is not ready: {'; '.join(found)}")

    async def __aenter__(self) -> Self:
        self._told_to_stop.clear()
        self._in_task = asyncio.create_task(self._serve(self._begin(), unwatched=True))
        return self

    async def __aexit__(self, *_error: object) -> None:
        self._tell(Runtime.stop)
        task, self._in_task = self._in_task, None
        if task:
            await task

    def __enter__(self) -> Self:
        begun: Future[None] = Future()
        ended: Future[None] = Future()

        async def serve() -> None:
            runtime = self._begin()
            begun.set_result(None)
            await self._serve(runtime, unwatched=True)

        def work() -> None:
            try:
                self._block_on(serve())
                ended.set_result(None)
            except BaseException as error:
                (ended if begun.done() else begun).set_exception(error)

        threading.Thread(target=work, name="duraspec-worker", daemon=True).start()
        begun.result()
        self._on_thread = ended
        return self

    def __exit__(self, *_error: object) -> None:
        is_ours = os.getpid() in self._runs
        self._tell(Runtime.stop)
        ended, self._on_thread = self._on_thread, None
        if ended and (is_ours or not self._runs):
            ended.result()

    def _begin(self) -> Runtime:
        self._require_not_running()
        runtime = Runtime(self._options, self.metrics)
        self._add_jobs(runtime)
        self._readiness = Readiness(runtime, self._transports)
        self._runs = {os.getpid(): runtime}
        if any(each in self._told_to_stop for each in _this_thread_and_task()):
            runtime.stop()
        return runtime

    async def _serve(self, runtime: Runtime, *, unwatched: bool = False) -> None:
        try:
            await supervise(runtime)
        except Exception as error:
            if unwatched:  # Nobody would hear of it before the end of the block.
                log.critical("the worker has stopped", exc_info=error)
            raise
        finally:
            self._runs, self._readiness = {}, None
            self._told_to_stop.clear()
            closing = [transport.aclose() for transport in self._transports]
            await asyncio.gather(*closing, runtime.reserve.close_async(), return_exceptions=True)

    def _steps(self, around: SendHook | None) -> list[Step]:
        return steps(self, self._options, around)

    def _stores(self) -> list[Any]:
        return list(self._served)

    def _require_not_running(self) -> None:
        if os.getpid() in self._runs:
            raise DuraspecError("this worker is running already")

    def _tell(self, order: Callable[[Runtime], None]) -> None:
        if runtime := self._runs.get(os.getpid()):
            with suppress(RuntimeError):  # The loop has closed.
                runtime.loop.call_soon_threadsafe(order, runtime)

    def _block_on(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Not `asyncio.run`, which would wait for ever for a handler that will not be cancelled."""
        if running_loop():
            work.close()
            raise DuraspecError("an event loop is running: await run_async or drain_async")
        loop = asyncio.new_event_loop()
        loop.set_default_executor(THREADS)  # A few hung name lookups would fill the standard one.
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        before = {number: signal.signal(number, self._signalled) for number in numbers}
        try:
            with seldom_collecting(_OBJECTS_IN_FLIGHT) if on_main_thread else nullcontext():
                return loop.run_until_complete(work)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            for task in (left := asyncio.all_tasks(loop)):
                task.cancel()
            if left:
                loop.run_until_complete(asyncio.wait(left, timeout=1))
            loop.close()

    def _signalled(self, _number: int, _frame: object) -> None:
        self._told_to_stop.add(threading.current_thread())  # In case the run has yet to begin.
        self._tell(_stop_or_abort)


def _stop_or_abort(runtime: Runtime) -> None:
    if runtime.stopping:
        runtime.aborted.set()
    else:
        runtime.stop()
        log.info("stopping once the sends in flight have ended; another signal aborts them")


def _this_thread_and_task() -> set[object]:
    task = asyncio.current_task() if running_loop() else None
    return {threading.current_thread(), *([task] if task else [])}
