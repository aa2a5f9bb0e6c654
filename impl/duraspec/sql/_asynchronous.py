"""The async form of an operation: the same code, run so that it does not block the event loop."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from sqlalchemy.util.concurrency import greenlet_spawn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def asynchronous(
    method: Callable[Arguments, Result],
) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """For a method of a store, as in `enqueue_async = asynchronous(enqueue)`."""

    @wraps(method)
    async def awaited(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        import asyncio

        caller: Any = keywords.get("connection")
        if hasattr(caller, "run_sync"):

            def joined(connection: object) -> Result:
                keywords["connection"] = connection
                return method(*arguments, **keywords)

            result: Result = await caller.run_sync(joined)
            return result
        store: Any = arguments[0]
        if caller is None and store._backend.engine.dialect.is_async:
            return await greenlet_spawn(method, *arguments, **keywords)
        return await asyncio.to_thread(method, *arguments, **keywords)

    return awaited
