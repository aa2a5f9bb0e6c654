"""The adapter's side of the protocol, for an implementation in Python.

An adapter is an object with `machines`, as in the reply to `hello`, and a method for each request
that it supports. Any of them may be `async`.

    step(machine, state, command)  -> {"ok": True, "state": ..., "effects": [...]} or a rejection
    call(machine, function, input) -> {"ok": True, "value": ...} or a rejection
    reset()
    apply(machine, key, command)   -> {"ok": True, "effects": [...]} or a rejection
    read(machine, key)             -> the state, or None

A rejection is `{"ok": False, "reason": ...}`. `NotImplementedError` means "unsupported".
`name`, `version` and `close()` are optional. For the level `guarantees`, see that package.
"""

import asyncio
import inspect
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from threading import Barrier
from typing import IO, Any

from duraspec._internal.adapter_session import message_line
from duraspec._internal.decoding import MAX_LINE_CHARACTERS
from duraspec._internal.features import EVERY_ADDITION, EXACT_NUMBERS
from duraspec._internal.messages import OF_GUARANTEES, REQUESTS, read_message
from duraspec.core import DuraspecError, Json, Machine
from duraspec.guarantees import Dispatcher, Queue, Workers
from duraspec.wire import (
    MACHINE_NAMES,
    PROTOCOL_VERSION,
    MachineCodec,
    WireError,
    machine_codec,
    machine_named,
    parse_json,
)

_GUARANTEE_OPS = frozenset({"reset", *OF_GUARANTEES})


class Responder:
    """Turns requests into calls of an adapter's methods."""

    def __init__(self, factory: Callable[[], object]) -> None:
        self._runner = asyncio.Runner()  # one event loop for the adapter's whole life
        self._adapter = self._finished(factory())
        self._guarantees = _GuaranteeResponder(self._adapter, self._finished)

    def reply(self, request: Json) -> str:
        """One line. Whatever goes wrong becomes an `error`."""
        number = request.get("id") if isinstance(request, dict) else None
        try:
            return message_line({**self._answer(request), "id": number})
        except NotImplementedError:
            return message_line({"id": number, "unsupported": True})
        except Exception as error:
            return message_line({"id": number, "error": _described(error)})

    def close(self) -> None:
        try:
            if hasattr(self._adapter, "close"):
                self._finished(self._adapter.close())
        finally:
            self._runner.close()

    def _answer(self, request: Json) -> Json:
        if not isinstance(request, dict) or not isinstance(op := request.get("op"), str):
            raise WireError("a request should be an object with an op")
        if op == "hello":
            return self._hello()
        has_verbs = isinstance(self._adapter, Queue | Dispatcher | Workers) and op in _GUARANTEE_OPS
        if op not in REQUESTS or not (has_verbs or hasattr(self._adapter, op)):
            raise NotImplementedError
        arguments = _arguments(request)
        if has_verbs:
            return self._guarantees.answer(op, arguments)
        result = self._finished(getattr(self._adapter, op)(*arguments))
        if op == "read":
            return {"state": result}
        if not isinstance(result, dict | None):
            raise WireError(f"{op} should return a dictionary, not {type(result).__name__}")
        return {"ok": True} if op == "reset" else result or {}

    def _hello(self) -> Json:
        return {
            "protocol": PROTOCOL_VERSION,
            "name": getattr(self._adapter, "name", type(self._adapter).__name__),
            "version": getattr(self._adapter, "version", ""),
            "machines": self._adapter.machines,
        }

    def _finished(self, result: Any) -> Any:
        return self._runner.run(_awaited(result)) if inspect.isawaitable(result) else result


def _arguments(request: Json) -> list[Any]:
    message = read_message(REQUESTS[request["op"]], request)
    unwanted = {"id", "op"} | ({"broker", "namespace"} - message.model_fields_set)
    return [value for name, value in message if name not in unwanted]


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _described(error: Exception) -> str:
    if isinstance(error, DuraspecError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"


def serve(
    factory: Callable[[], object],
    requests: IO[bytes] | None = None,
    replies: IO[bytes] | None = None,
) -> None:
    """Run a Python adapter on stdin and stdout until the input ends. Its prints go to stderr."""
    requests, replies = requests or sys.stdin.buffer, replies or sys.stdout.buffer
    with redirect_stdout(sys.stderr):
        responder = Responder(factory)
        try:
            while line := requests.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise WireError(f"a request is longer than {MAX_LINE_CHARACTERS:,} bytes")
                if line.strip():
                    replies.write(f"{_reply_to(line, responder)}\n".encode())
                    replies.flush()
        finally:
            responder.close()


def _reply_to(line: bytes, responder: Responder) -> str:
    try:
        request = parse_json(line.decode("utf-8-sig"))
    except (WireError, UnicodeError) as error:
        return message_line({"id": None, "error": str(error)})
    return responder.reply(request)


class _GuaranteeResponder:
    def __init__(
        self, adapter: Queue | Dispatcher | Workers, finished: Callable[[Any], Any]
    ) -> None:
        """`finished` awaits a result that needs it."""
        self._adapter = adapter
        self._finished = finished
        self._claims: list[object] = []
        """They stay here, so they need not be JSON. Their positions travel instead."""

    def answer(self, op: str, arguments: list[Any]) -> Json:
        if op == "claim_together":
            return {"claims": [self._claimed(each) for each in self._race(*arguments)]}
        if op == "together":
            return {"replies": self._together(*arguments)}
        if op == "reset":
            self._claims.clear()
        return self._reply(op, self._finished(self._call(op, arguments)()))

    def _call(self, op: str, arguments: list[Any]) -> Callable[[], Any]:
        if op not in _GUARANTEE_OPS or not hasattr(self._adapter, op):
            raise NotImplementedError
        if op in ("settle", "heartbeat"):
            arguments[0] = self._claims[arguments[0]]
        return partial(getattr(self._adapter, op), *arguments)

    def _reply(self, op: str, result: Any) -> Json:
        if op == "claim":
            return self._claimed(result)
        if op == "observe":
            state, error = result if isinstance(result, tuple | list) else (result, None)
            return {"state": state, "error_text": error}
        if op in ("worker", "server"):
            return {
                "command": list(map(str, result)) if isinstance(result, list | tuple) else result
            }
        if op.startswith("enqueue") and not isinstance(self._adapter, Dispatcher):
            return {"job": result}
        return {}

    def _claimed(self, result: object) -> Json:
        match result:
            case None:
                return {"job": None}
            case (job, str(payload), claim):
                self._claims.append(claim)
                return {"job": job, "payload": payload, "claim": len(self._claims) - 1}
        raise WireError("claim should return None, or a job's id, its payload as text, and a claim")

    def _race(self, workers: int) -> list[object]:
        """A claim that loses with an error, as under a serializable transaction, got nothing."""
        queue = self._adapter
        if not (isinstance(queue, Queue) and queue.concurrent):
            raise NotImplementedError
        results = self._at_once([queue.claim] * workers)
        errors = [each for each in results if isinstance(each, BaseException)]
        if len(errors) == workers:
            raise errors[0]
        return [each for each in results if not isinstance(each, BaseException)]

    def _together(self, requests: list[Json], delays: list[float]) -> list[Json]:
        if getattr(self._adapter, "concurrent", False) != "all":
            raise NotImplementedError
        calls = [self._call(each["op"], _arguments({**each, "id": 0})) for each in requests]
        calls[: len(delays)] = map(_delayed, calls, delays)
        return [
            {"error": repr(it)} if isinstance(it, BaseException) else self._reply(each["op"], it)
            for each, it in zip(requests, self._at_once(calls), strict=True)
        ]

    def _at_once(self, calls: list[Callable[[], Any]]) -> list[object]:
        """What each call returned or raised."""
        if any(map(inspect.iscoroutinefunction, calls)):
            return list(self._finished(_in_tasks(calls)))
        return _in_threads(calls)


def _delayed(call: Callable[[], Any], seconds: float) -> Callable[[], Any]:
    async def in_a_task() -> Any:
        await asyncio.sleep(seconds)
        return await call()

    def in_a_thread() -> Any:
        time.sleep(seconds)
        return call()

    return in_a_task if inspect.iscoroutinefunction(call) else in_a_thread


async def _in_tasks(calls: list[Callable[[], Any]]) -> list[object]:
    started = (it() if inspect.iscoroutinefunction(it) else asyncio.to_thread(it) for it in calls)
    return list(await asyncio.gather(*started, return_exceptions=True))


def _in_threads(calls: list[Callable[[], Any]]) -> list[object]:
    start = Barrier(len(calls))

    def work(call: Callable[[], Any]) -> object:
        start.wait()
        return call()

    pool = ThreadPoolExecutor(len(calls))
    try:
        futures = [pool.submit(work, call) for call in calls]
        return [each.exception() or each.result() for each in futures]
    finally:
        pool.shutdown(wait=False)  # A claim that hangs must not outlast the request's deadline.


class Specification:
    """An adapter that answers at level `transition` as these machines do: by default, ours."""

    name = "duraspec specification"

    def __init__(self, *machines: Machine[Any, Any]) -> None:
        self._given = {machine.name: machine for machine in machines}
        self.version = version("duraspec")
        self.machines: dict[str, Json] = {
            name: {"levels": ["transition"], "features": [EVERY_ADDITION, EXACT_NUMBERS]}
            for name in self._given or MACHINE_NAMES
        }

    def step(self, machine: str, state: Json, command: Json) -> Json:
        return self._codec(machine).step(state, command)

    def call(self, machine: str, function: str, arguments: Json) -> Json:
        return self._codec(machine).call(function, arguments)

    def _codec(self, name: str) -> MachineCodec[Any, Any]:
        if name not in self.machines:
            raise NotImplementedError
        return machine_codec(self._given.get(name) or machine_named(name))
