"""What outside APIs offer, translated into the `generic` kind's prepare, submit and resolve."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, field
from datetime import timedelta
from threading import Event
from typing import Any, Literal, TypeAlias

from duraspec import exact
from duraspec.core import Data, Json, frozen
from duraspec.exact import Disposition, Reply
from duraspec.recovery._errors import RecoveryError
from duraspec.recovery._executors import Executor
from duraspec.recovery._runner import Request


@frozen
class Action:
    """The effect that `Once` asks one of your functions to make or to look up."""

    key: str
    payload: Json
    idempotency_key: str
    """64 hexadecimal digits, the same for every try and replica. Send it with every request."""
    timeout: float
    """Seconds that this call may take."""
    created: Json = None
    """For `confirm` and `fetch`: what `create` returned."""
    cancelled: Event = field(default_factory=Event, compare=False, repr=False)
    """Set when `run_async` gives this call up, because it was cancelled or `timeout` has passed."""


@frozen
class Answer:
    """What an outside API said. A final `value` is stored, so keep secrets out of it."""

    state: Literal["applied", "failed", "pending", "prepared", "expired_unknown"]
    value: Json = None


ApiFunction: TypeAlias = Callable[[Action], Answer | Awaitable[Answer]]
Invoke: TypeAlias = Callable[[Callable[[Action], Any]], Awaitable[Any]]
"""Calls one of the user's functions with the action at hand."""


@frozen
class IdempotencyKey:
    """An API that makes one effect for each key, and remembers a key for `retention`."""

    send: ApiFunction
    _: KW_ONLY
    retention: timedelta
    query: Callable[[Action], Answer | Awaitable[Answer | None] | None] | None = None
    """Asks about a key without sending anything. `None` is "not found"."""

    def __post_init__(self) -> None:
        _require_functions(send=self.send, **({} if self.query is None else {"query": self.query}))


@frozen
class CreateAndConfirm:
    """An API whose objects have no effect until they are confirmed, however often."""

    create: Callable[[Action], Json]
    confirm: ApiFunction
    fetch: ApiFunction
    """Says `prepared` of an unconfirmed object, and `expired_unknown` of a forgotten one."""

    def __post_init__(self) -> None:
        _require_functions(create=self.create, confirm=self.confirm, fetch=self.fetch)


Api: TypeAlias = IdempotencyKey | CreateAndConfirm


def _require_functions(**given: object) -> None:
    """Found only when it was called, a mistake would be recorded as an effect in doubt."""
    for name, value in given.items():
        if not callable(value):
            raise RecoveryError(f"{name} should be a function, not {type(value).__name__}")


def in_milliseconds(duration: timedelta, name: str) -> int:
    if not isinstance(duration, timedelta) or duration < timedelta(0):
        raise RecoveryError(f"{name} should be a timedelta that is not negative, not {duration!r}")
    return duration // timedelta(milliseconds=1)


async def ask(api: Api, key: str, payload: Data, executor: Executor, request: Request) -> Reply:
    pinned = request.record.preparation
    prepared = pinned.value.value if pinned and isinstance(pinned.value, Data) else None
    created = prepared if isinstance(api, CreateAndConfirm) else None
    action = Action(key, payload.value, request.record.caller_action_id, request.timeout, created)

    async def call(function: Callable[[Action], Any]) -> Any:
        try:
            return await executor.call(function, action, timeout=action.timeout)
        except (CancelledError, TimeoutError):
            action.cancelled.set()  # A thread cannot be interrupted, but it can be told.
            raise

    if isinstance(api, IdempotencyKey):
        return await _ask_by_key(api, call, request, prepared)
    if isinstance(request.call, exact.Prepare):
        return Reply(Data.of(await call(api.create)))
    return _reply(await call(api.confirm if isinstance(request.call, exact.Submit) else api.fetch))


async def _ask_by_key(api: IdempotencyKey, call: Invoke, request: Request, prepared: Json) -> Reply:
    now, record = request.now, request.record
    if isinstance(request.call, exact.Prepare):
        # No submit is earlier than this, so the key is retained at least until then.
        retained_until = now + in_milliseconds(api.retention, "retention")
        return Reply(Data.of({"key": record.caller_action_id, "retained_until": retained_until}))
    if isinstance(request.call, exact.Submit):
        answer = await call(api.send)
        if api.query is None and isinstance(answer, Answer) and answer.state == "pending":
            # Storing "submitted" would bar the resend, which is the only way to hear the end.
            return Reply(error="failed", disposition=Disposition.INDETERMINATE)
        return _reply(answer)
    if api.query is None:
        in_time = now < record.effect_deadline_unix_millis
        return _reply_of("resend" if in_time else "expired_unknown")
    if (answer := await call(api.query)) is not None:
        return _reply(answer)
    return _reply_of("prepared" if now < prepared["retained_until"] else "expired_unknown")


def _reply(answer: object) -> Reply:
    if not isinstance(answer, Answer):
        return Reply(None)  # The driver ends with `authority_shape`.
    return _reply_of(answer.state, answer.value)


def _reply_of(state: str, value: Json = None) -> Reply:
    return Reply(exact.GenericAnswer(state, None if value is None else Data.of(value)))
