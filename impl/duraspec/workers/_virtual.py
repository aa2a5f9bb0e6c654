"""An event loop on which waiting takes no time, for conformance runs and simulated outages."""

import asyncio
import selectors
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


class _Skipping(selectors.SelectSelector):
    """Instead of sleeping until the next timer, moves the time there."""

    elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("everything waits, and no timer is set")
        if timeout > 0:  # A little further, so that rounding never leaves a timer just ahead.
            self.elapsed += timeout + 1e-7
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Stores are called in place and told this loop's time. Threads and sockets are not heard."""

    def __init__(self, start_ms: int) -> None:
        self._start_ms = start_ms
        self._skipping = _Skipping()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.elapsed

    def now(self) -> int:
        return self._start_ms + round(self.time() * 1000)


def run_virtually(work: Coroutine[Any, Any, Result], *, start_ms: int) -> Result:
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(start_ms)) as runner:
        return runner.run(work)


def given_now() -> int | None:
    """The `now` to pass to a store: `None`, for the database's clock, unless time is virtual."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # On a thread, and a virtual loop uses none.
        return None
    return loop.now() if isinstance(loop, VirtualLoop) else None
