"""Scenarios run on an event loop of their own, while the calling thread talks to the adapter.

So the proxies go on while an adapter blocks, an adapter is only ever called on one thread, and
Ctrl-C reaches a thread that can still clean up.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from duraspec.core import Json

Value = TypeVar("Value")
_POLL_SECONDS = 0.05
_TICK_SECONDS = 0.25


class ScenarioLoop:
    def __init__(self, client: Callable[..., Json], stall_seconds: float) -> None:
        self._client = client
        self._stall_seconds = stall_seconds
        self.stalls = 0
        """How often the machine has kept the loop, and so the proxies, waiting for that long."""
        self._requests: SimpleQueue[tuple[str, Json, Future[Json]]] = SimpleQueue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing: Future[asyncio.Event] = Future()
        self._thread = Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        self._closing.result()

    async def ask(self, op: str, **members: Json) -> Json:
        """For scenarios: a request to the adapter."""
        reply: Future[Json] = Future()
        self._requests.put((op, members, reply))
        return await asyncio.wrap_future(reply)

    def start(self, work: Coroutine[Any, Any, Value]) -> Future[Value]:
        return asyncio.run_coroutine_threadsafe(self._tracked(work), self._loop)

    def run(self, work: Coroutine[Any, Any, Value]) -> Value:
        result = self.start(work)
        self.answer_until(result.done)
        return result.result()

    def answer_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            with suppress(Empty):
                self._answer(*self._requests.get(timeout=_POLL_SECONDS))

    def close(self) -> None:
        """Scenarios are cancelled, and may still ask the adapter to clean up."""
        self._loop.call_soon_threadsafe(self._closing.result().set)
        self.answer_until(lambda: not self._thread.is_alive())

    def _answer(self, op: str, members: Json, reply: Future[Json]) -> None:
        if not reply.set_running_or_notify_cancel():
            return
        try:
            reply.set_result(self._client(op, **members))
        except Exception as error:
            reply.set_exception(error)
        except BaseException:
            reply.set_exception(InterruptedError())
            raise

    async def _tracked(self, work: Coroutine[Any, Any, Value]) -> Value:
        self._tasks.add(task := asyncio.ensure_future(work))
        return await task

    def _tick(self, due: float) -> None:
        now = time.monotonic()
        self.stalls += now - due > self._stall_seconds
        self._loop.call_later(_TICK_SECONDS, self._tick, now + _TICK_SECONDS)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tick(time.monotonic())
        self._closing.set_result(closing := asyncio.Event())
        await closing.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
