"""Messages, the interface of a transport, and the guard around every send."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, TypeAlias

from duraspec._internal.observer import current_observer
from duraspec.core import Data, DuraspecError, Json
from duraspec.outbox import (
    Acknowledged,
    Inline,
    Outcome,
    Reference,
    Retryable,
    Unknown,
    normalize_outcome,
)
from duraspec.saga import Authority
from duraspec.sql import Attempt
from duraspec.wire import codec
from duraspec.workers import _django
from duraspec.workers._runtime import log, reserved_connections
from duraspec.workers._threads import start_in_thread, user_code
from duraspec.workers._tracing import continuing, sound_traceparent

ACKNOWLEDGED = Acknowledged()
DUPLICATE = Acknowledged()
"""Equal to any other acknowledgement. Whatever reports duplicates compares with `is`."""


@dataclass(slots=True)
class Message:
    """A message as a transport or a handler gets it."""

    id: str
    """The same in every attempt: the key to deduplicate by."""
    destination: str
    kind: str
    data: Data = field(repr=False)
    """The payload as JSON text. A payload kept elsewhere is `{"form": "reference", ...}`."""
    attempt: int = 1
    enqueued_at: int | None = None
    """Milliseconds since 1970."""
    traceparent: str | None = None
    credential_ref: str | None = field(default=None, repr=False)
    aborted: bool = False
    """Becomes true when the send should stop. A coroutine is cancelled as well."""
    authority: Callable[[], Authority] | None = field(default=None, repr=False, compare=False)
    """The grant that was frozen when the sender's key was checked, as it stands at each call."""
    ordering_key: str | None = None
    """The key that it was enqueued with. A consumer's handler does not get it."""

    @property
    def payload(self) -> Json:
        """A fresh copy of the value that was enqueued."""
        return self.data.value

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        """Make the message for an attempt that `Outbox.begin` has given."""
        terms = attempt.delivery.terms
        label, payload = terms.label, terms.payload
        return cls(
            label.external_idempotency_key or label.delivery_id,
            label.destination_ref,
            label.kind,
            payload.value
            if isinstance(payload, Inline)
            else Data.of(codec(Reference).encode(payload)),
            attempt.delivery.attempt,
            label.enqueued_at,
            label.causation.traceparent if label.causation else None,
            terms.credential_ref,
            ordering_key=label.ordering_key,
        )


Handler: TypeAlias = Callable[[Message], Outcome | Awaitable[Outcome | None] | None]


class Transport(ABC):
    """A way to take a message somewhere, once, and learn what came of it. The worker retries."""

    concurrency: int = 10
    """Sends at once for each destination, unless the route says otherwise."""

    _fails_with_codes = False
    """Whether a failure's message begins with one of a few codes, and so can label a metric."""
    _starts_slowly = False
    """Whether each send at once needs a connection of its own, which is costly to open."""

    @abstractmethod
    async def send(self, message: Message) -> Outcome:
        """Send a message. `Retryable` only if it certainly had no effect; raising is `Unknown`."""

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the outcome speaks against the destination, and not just this message."""
        return isinstance(outcome, Retryable | Unknown)

    def _is_deferral(self, outcome: Retryable) -> bool:
        """Whether the receiver only cannot take the message yet, which spends no attempt."""
        return False

    def _restriction(self, outcome: Retryable) -> Literal["pause", "hold"] | None:
        """What the receiver asks for all of its messages. A hold lasts for `retry_after_ms`."""
        return None

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections. A worker calls this as it stops, and may send again later."""


def _require_one_parameter(handler: Handler) -> None:
    """Otherwise every call would raise, and every message would be parked."""
    try:
        signature = inspect.signature(handler, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return
    try:
        signature.bind(None)
    except TypeError as error:
        raise DuraspecError(
            f"a handler is called with just the message, unless it has an inbox=: {error}"
        ) from None


class InProcess(Transport):
    """Calls a handler: a coroutine on the worker's loop, any other function on a thread."""

    def __init__(self, handler: Handler) -> None:
        if not callable(handler):
            raise DuraspecError(f"expected a Transport or a function, not {type(handler).__name__}")
        _require_one_parameter(handler)
        self._handler = handler
        self._is_async = inspect.iscoroutinefunction(handler)
        if self._is_async:
            self.concurrency = 100

    async def send(self, message: Message) -> Outcome:
        answer = self._handler(message) if self._is_async else await self._on_a_thread(message)
        if inspect.isawaitable(answer):
            try:
                answer = await answer
            except Exception:
                await _django.close_async_connections()  # A broken one would fail every handler.
                raise
        return ACKNOWLEDGED if answer is None else answer

    async def _on_a_thread(self, message: Message) -> Outcome | Awaitable[Outcome | None] | None:
        with reserved_connections():
            running = start_in_thread(user_code(self._handler, message))
        try:
            return (await asyncio.shield(running)).unwrap()
        except asyncio.CancelledError:  # A thread cannot be stopped, so hear how it ends.
            return (await running).unwrap()

    async def aclose(self) -> None:
        if self._is_async:
            await _django.close_async_connections()


def as_transport(given: Transport | Handler) -> Transport:
    return given if isinstance(given, Transport) else InProcess(given)


class Sent(NamedTuple):
    outcome: Outcome
    cause: str | None = None
    """Why it failed, as a code or an exception's type. Never the user's text."""
    is_outage: bool = False

    @property
    def outage(self) -> str | None:
        """What to log about the failure, if it speaks against the destination."""
        return (getattr(self.outcome, "message", None) or self.cause) if self.is_outage else None


async def send_safely(transport: Transport, message: Message) -> Sent:
    """Send a message. Whatever the transport does, the answer is one that a store can write."""
    try:
        if message.traceparent and sound_traceparent(message.traceparent):
            with continuing(message.traceparent):
                outcome = await transport.send(message)
        else:
            outcome = await transport.send(message)
        if outcome is ACKNOWLEDGED:
            return Sent(outcome)
        if is_sound(outcome):
            return Sent(outcome, _cause(transport, outcome), transport.is_outage(outcome))
    except GeneratorExit:
        raise
    except BaseException as error:
        if message.aborted and isinstance(error, asyncio.CancelledError):
            return Sent(Unknown("the send was aborted"), "aborted")
        report_raised(error, "sending %r to %r raised", message.id, message.destination)
        kind = type(error).__name__  # Only the type is stored: the text may quote a secret.
        return Sent(Unknown(f"the send raised {kind}"), kind, _is_about_io(error))
    problem = f"the send returned {type(outcome).__name__}, and no valid outcome"
    log.error("%r to %r: %s", message.id, message.destination, problem)
    return Sent(Unknown(problem), "invalid_outcome")


def report_raised(error: BaseException, text: str, *values: object) -> None:
    """Log an error of the user's code, which the worker outlives."""
    log.error(text, *values, exc_info=error)
    if observer := current_observer():
        observer.raised(error)


def _cause(transport: Transport, outcome: Outcome) -> str | None:
    if isinstance(outcome, Acknowledged):
        return None
    code = (outcome.message or "").partition(" (")[0] if transport._fails_with_codes else ""
    return code or outcome.status.value


def is_sound(outcome: Outcome) -> bool:
    if not isinstance(outcome, Outcome):
        return False
    data = getattr(outcome, "evidence", getattr(outcome, "details", None))
    try:
        if data is not None and not (isinstance(data, Data) and Data.of(data.value) == data):
            return False
    except (ValueError, TypeError):
        return False
    return normalize_outcome(outcome).status is outcome.status


def _is_about_io(error: BaseException) -> bool:
    """Client libraries wrap the `OSError` of a refused connection or a time-out in their own."""
    return any(isinstance(each, OSError) for each in causes(error))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then up to ten that led to it."""
    for _ in range(11):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__
