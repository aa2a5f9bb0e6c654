"""The loop: run every duty, hear the databases, and end in good order."""

import asyncio
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from duraspec.sql import Database, Listener
from duraspec.workers._metrics import Metrics
from duraspec.workers._shift import Shift, StoppingError, announces
from duraspec.workers._virtual import VirtualLoop

_LAST_WRITES_SECONDS = 5
_GAUGES_SECONDS = 15
_DRAIN_CHECK_SECONDS = 0.02


async def supervise(shift: Shift, grace: float) -> None:
    """After the order to stop, what is in flight has `grace` seconds to finish."""
    duties = [asyncio.create_task(duty.run()) for duty in shift.duties]
    helpers = [asyncio.create_task(_measure(shift, shift.metrics))] if shift.metrics else []
    for task in duties + helpers:
        task.add_done_callback(shift.task_ended)
    finished = asyncio.create_task(asyncio.wait(duties))
    hurried = asyncio.create_task(shift.hurried.wait())
    try:
        with _hearing(shift, {duty.database for duty in shift.duties if duty.database}):
            await shift.stopped.wait()
        await asyncio.wait([finished, hurried], timeout=grace, return_when=asyncio.FIRST_COMPLETED)
    finally:
        try:
            shift.stop()
            for duty in shift.duties:
                duty.abort()
            await asyncio.wait([finished], timeout=_LAST_WRITES_SECONDS)
        finally:
            for left in (*duties, *helpers, finished, hurried):
                left.cancel()
    if shift.failure:
        raise shift.failure


async def until_drained(shift: Shift) -> bool:
    """One duty makes work for another, so all must be found drained twice with nothing between."""
    pause, clear = _DRAIN_CHECK_SECONDS, 0
    while clear < 2:
        before = shift.activity
        if await _is_drained(shift) and shift.activity == before:
            clear += 1
            continue
        clear = 0
        await asyncio.sleep(pause)
        longest = max(shift.pace.poll or 0, 0.5)
        pause = _DRAIN_CHECK_SECONDS if shift.activity != before else min(2 * pause, longest)
    return True


async def _is_drained(shift: Shift) -> bool:
    for duty in shift.duties:
        if any(each.is_busy for each in shift.duties) or not await duty.is_drained():
            return False
    return True


async def _measure(shift: Shift, metrics: Metrics) -> None:
    with suppress(StoppingError):
        while not shift.stopping:
            for duty in shift.duties:
                await duty.measure(metrics)
            await shift.rest(_GAUGES_SECONDS)


@contextmanager
def _hearing(shift: Shift, databases: Iterable[Database]) -> Iterator[None]:
    with ExitStack() as stack:
        for database in filter(announces, databases):
            if not isinstance(shift.loop, VirtualLoop):
                stack.callback(_Ear(shift, database).close)
        yield


class _Ear:
    """A thread that waits on PostgreSQL's LISTEN."""

    def __init__(self, shift: Shift, database: Database) -> None:
        self._shift = shift
        self._database = database
        self._listener: Listener | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._listen, name="duraspec-listen", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        if self._listener:
            self._listener.interrupt()

    def _listen(self) -> None:
        shift = self._shift
        # `RuntimeError`: the loop has closed.
        with self._database.listen() as self._listener, suppress(RuntimeError):
            shift.loop.call_soon_threadsafe(shift.wake)  # For what came before it listened.
            while not self._closed:
                if topics := self._listener.wait(5):
                    shift.loop.call_soon_threadsafe(shift.wake, self._database, topics)
