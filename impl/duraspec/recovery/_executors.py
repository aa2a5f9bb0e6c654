"""Blocking and async calls. All other code is written once, as coroutines over an `Executor`.

With the blocking executor those coroutines never suspend, so they need no event loop.
"""

import asyncio
import inspect
import sys
from asyncio import CancelledError
from collections.abc import Callable
from typing import Any, Protocol

from duraspec._internal.clock import current_clock
from duraspec.recovery._errors import RecoveryError


class AsyncFunctionError(RecoveryError):
    """A blocking run was given an async function, which must not pass for a failed call."""


class Executor(Protocol):
    async def call(
        self, function: Callable[..., Any], *arguments: object, timeout: float | None = None
    ) -> Any: ...

    async def call_method(self, owner: object, name: str, *arguments: object) -> Any: ...

    async def sleep(self, seconds: float) -> None: ...


class BlockingExecutor:
    async def call(
        self, function: Callable[..., Any], *arguments: object, timeout: float | None = None
    ) -> Any:
        """A blocking function cannot be interrupted, so it must keep to its own timeout."""
        result = function(*arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise AsyncFunctionError(f"{result.__qualname__} is async: await run_async instead")
        return result

    async def call_method(self, owner: object, name: str, *arguments: object) -> Any:
        return await self.call(getattr(owner, name), *arguments)

    async def sleep(self, seconds: float) -> None:
        current_clock().sleep(seconds)


class AsyncExecutor:
    async def call(
        self, function: Callable[..., Any], *arguments: object, timeout: float | None = None
    ) -> Any:
        task = asyncio.current_task()
        assert task is not None
        requests = task.cancelling()
        try:
            async with asyncio.timeout(timeout):
                if inspect.iscoroutinefunction(function):
                    return await function(*arguments)
                result = await asyncio.to_thread(function, *arguments)
                return await result if inspect.isawaitable(result) else result
        finally:
            # A client may turn its cancellation into an error, which would be tried again.
            if task.cancelling() > requests and not isinstance(sys.exception(), CancelledError):
                raise CancelledError

    async def call_method(self, owner: object, name: str, *arguments: object) -> Any:
        return await self.call(getattr(owner, f"{name}_async", getattr(owner, name)), *arguments)

    async def sleep(self, seconds: float) -> None:
        await current_clock().sleep_async(seconds)
