"""The async form of an operation: the same code, run so that it does not block the event loop."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from sqlalchemy.util.concurrency import greenlet_spawn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_async_scoped(caller: object) -> bool:
    """By name, because importing the class needs greenlet. Calling one gives its session."""
    return any(each.__name__ == "async_scoped_session" for each in type(caller).__mro__)


def asynchronous(
    method: Callable[Arguments, Result],
) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """For a method of a store, as in `enqueue_async = asynchronous(enqueue)`."""

    @wraps(method)
    async def awaited(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        import asyncio

        caller: Any = keywords.get("connection")
        if is_async_scoped(caller):
            caller = caller()
        if hasattr(caller, "run_sync"):

            def joined(connection: object) -> Result:
                keywords["connection"] = connection
                return method(*arguments, **keywords)

            result: Result = await caller.run_sync(joined)
            return result
        store: Any = arguments[0]
        if caller is None and store._backend.engine.dialect.is_async:
            return await greenlet_spawn(partial(method, *arguments, **keywords))
        return await asyncio.to_thread(method, *arguments, **keywords)

    return awaited
