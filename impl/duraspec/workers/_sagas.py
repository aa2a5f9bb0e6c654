"""A worker's part in sagas: commands at a participant, and results at the orchestrator.

The receivers are transports. Route an outbox to one, and its messages never leave the process; or
put one behind an `HttpReceiver` or a broker.
"""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from duraspec import participant as protocol
from duraspec._internal.clock import current_clock
from duraspec._internal.handlers import BatchWatch, GateBusyError, NotHandledError, active_watch
from duraspec._internal.logs import once_a_minute
from duraspec.core import DuraspecError, Malformed
from duraspec.outbox import Outcome, Refused, Retryable, Unknown
from duraspec.participant import Action, CommandEnvelope, Disposition, ResultEnvelope
from duraspec.saga import Authority, Definition, Phase
from duraspec.saga.store import Handled, Handling
from duraspec.sql import (
    CommitUnknownError,
    Database,
    Participant,
    RejectedError,
    RetryableError,
    Sagas,
    SchemaError,
    StoreError,
    UnavailableError,
)
from duraspec.wire import WireError, codec
from duraspec.workers import _options
from duraspec.workers._authority import freeze, weakest
from duraspec.workers._batcher import Batcher
from duraspec.workers._metrics import Measure
from duraspec.workers._runtime import current_runtime, log
from duraspec.workers._threads import user_code
from duraspec.workers._tracing import continuing, current_traceparent, sound_traceparent
from duraspec.workers._transactions import Transactions
from duraspec.workers._transport import ACKNOWLEDGED, DUPLICATE, Message, Transport, report_raised

Decorated = TypeVar("Decorated")
Result = TypeVar("Result")

_UNCERTAIN = Unknown("commit_uncertain")
_UNAVAILABLE = Retryable("store_unavailable")
_UNDECODABLE = "payload_undecodable"
_AUTHORITY_LOST = "authority_unavailable"
_APART = Retryable("retried_apart")
_NOT_REACHED = Retryable("batch_ended")
DEFERRALS = {
    "gate_busy": "a handler is still at work on its step",
    "version_unknown": "the participant that got it lacks its version of the workflow",
    _AUTHORITY_LOST: "the orchestrator's keys or settings changed while it was handled",
}
_STUCK_SECONDS = 2.0
_SLOW_SECONDS = 0.02
_APART_FOR_SECONDS = 600


class Receiver(Transport):
    """Takes the messages of one `producer`: the name that the way they came by vouches for."""

    _kind: ClassVar[str]
    _fails_with_codes = True

    def __init__(self, database: Database, producer: str, batch_size: int) -> None:
        _options.require(producer, str, "producer")
        self.producer = producer
        self._database = database
        size = _options.count(batch_size, "batch_size", 1_000)
        self._batcher = Batcher(self._receive, size) if size > 1 else None
        self._transactions = Transactions(database)
        # One at a time, each holds a connection. In batches, the next gathers while one runs.
        self.concurrency = 2 * size if size > 1 else 4

    async def send(self, message: Message) -> Outcome:
        """Store a message, and say whether the sender may forget it."""
        while self._batcher and self._may_share(message):
            outcome = await self._batcher.submit(message)
            if outcome is _APART:
                break
            if outcome is not _NOT_REACHED:
                return outcome
        # A worker bounds its sends, but not the transactions of a batch that fell apart.
        is_bounded = current_runtime.get() and not self._batcher
        async with nullcontext() if is_bounded else self._transactions.slot():
            return (await self._receive([message]))[0]

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the receiver's database failed, and not the message."""
        return outcome in (_UNCERTAIN, _UNAVAILABLE)

    def _is_deferral(self, outcome: Outcome) -> bool:
        return is_deferral(outcome)

    @abstractmethod
    def _store(self, messages: Sequence[Message]) -> list[Outcome]:
        """In one transaction."""

    @abstractmethod
    def _disposition(self, error: str) -> Disposition:
        """The sender's outbox or a broker's consumer counts the attempts, so each is a first."""

    def _may_share(self, message: Message) -> bool:
        """Whether the message may go in a batch."""
        return True

    def _needs_the_loop(self) -> bool:
        return False

    async def _receive(self, messages: Sequence[Message]) -> list[Outcome]:
        try:
            return await self._call(user_code(self._store, messages))
        except CommitUnknownError:
            return [_UNCERTAIN] * len(messages)
        except (Exception, SystemExit) as error:
            if len(messages) > 1:  # One may have spoiled the transaction, so each is judged alone.
                return [_APART] * len(messages)
            if isinstance(error, UnavailableError | RetryableError | SchemaError):
                log.warning("handling %r failed: %s", messages[0].id, error)
                return [_UNAVAILABLE]
            return [self._failed(messages[0], error)]

    async def _call(self, store: Callable[[], Result]) -> Result:
        return await self._transactions.run(store, needs_the_loop=self._needs_the_loop())

    def _failed(self, message: Message, error: BaseException) -> Outcome:
        if isinstance(error, NotHandledError):
            return _NOT_REACHED
        if isinstance(error, GateBusyError):
            return put_off(message, "gate_busy")
        if isinstance(error, RejectedError) and error.reason.value in DEFERRALS:
            return put_off(message, error.reason.value)
        if isinstance(error, RejectedError):
            return self._refusal(error.reason.value)
        report_raised(error, "handling %r raised", message.id)
        return Retryable(f"handling raised {type(error).__name__}")

    def _refusal(self, error: str) -> Outcome:
        if error == _UNDECODABLE:
            return Refused(f"{self._kind}_{error}")
        verdict = self._disposition(error)
        is_final = verdict.disposition is Action.DEAD_LETTER
        return Refused(verdict.reason) if is_final else Retryable(error)


class CommandReceiver(Receiver):
    """A transport that runs a participant's handlers.

    With a `batch_size` above 1, commands share a transaction, which is several times faster. A
    step whose handler proves slow is taken out of the batches, and one that hangs is left behind.
    """

    _kind = "saga_command"

    def __init__(
        self, participant: Participant, *, producer: str = "orchestrator", batch_size: int = 1
    ) -> None:
        _options.require(participant, Participant, "participant")
        super().__init__(participant.database, producer, batch_size)
        self._participant = participant
        self._announced = False
        self._sagas: Sagas | None = None
        self._watches: set[BatchWatch] = set()
        # Both by workflow and step.
        self._mean_seconds: dict[tuple[str, ...], float] = {}
        self._apart_until: dict[tuple[str, ...], float] = {}

    async def send(self, message: Message) -> Outcome:
        """Run a command, or put it off if a handler is at work behind its gate."""
        running = (watch.running for watch in list(self._watches))
        busy = {(each.saga_id, each.step) for each in running if each}
        if busy and _members(message, "saga_id", "step") in busy:
            return put_off(message, "gate_busy")
        return await super().send(message)

    def _answer_directly(self, sagas: Sagas) -> None:
        """Apply each result in its command's transaction, if the sagas are within its reach."""
        self._sagas = sagas if sagas.database is self._database else None

    def _may_share(self, message: Message) -> bool:
        slow = {step for step, mean in list(self._mean_seconds.items()) if mean > _SLOW_SECONDS}
        slow |= {step for step, at in list(self._apart_until.items()) if at > time.monotonic()}
        return not (slow and _members(message, "workflow", "step") in slow)

    def _needs_the_loop(self) -> bool:
        return self._participant.is_async

    async def _receive(self, messages: Sequence[Message]) -> list[Outcome]:
        """Watch the handlers, wherever one could hold up other sagas."""
        watch, on_sqlite = BatchWatch(), self._database.engine.dialect.name == "sqlite"
        with watch.use():
            if len(messages) == 1 and not on_sqlite:
                return await super()._receive(messages)
            work = asyncio.create_task(super()._receive(messages))
        try:
            while stuck := await _stuck_in(watch, work):
                self._report(stuck, on_sqlite)
                if on_sqlite:  # Nothing can take the lock from it.
                    break
                if watch.give_up(stuck):
                    until = time.monotonic() + _APART_FOR_SECONDS
                    self._apart_until[stuck.workflow, stuck.step] = until
                    with suppress(StoreError):  # The others then wait for its locks.
                        await self._call(watch.disconnect)
                    return [_APART] * len(messages)
            return await work
        finally:
            work.cancel()

    def _report(self, stuck: CommandEnvelope, on_sqlite: bool) -> None:
        log.warning(
            "the handler to %s %s for the saga %r has held %s for over %g s",
            *(stuck.phase, stuck.step, stuck.saga_id),
            "SQLite's only write lock" if on_sqlite else "up its batch, which goes on without it,",
            _STUCK_SECONDS,
        )
        if (runtime := current_runtime.get()) and runtime.metrics:
            runtime.metrics._of(Measure.SLOW_HANDLERS, self._participant.name, stuck.step).inc()

    def _store(self, messages: Sequence[Message]) -> list[Outcome]:
        """The watch is kept by this thread, which may outlive whoever waits for it."""
        watch = active_watch.get() or BatchWatch()
        self._watches.add(watch)
        try:
            return self._handle(messages, watch)
        finally:
            self._watches.discard(watch)
            for each, taken in watch.timings:  # A moving mean, so that one pause decides nothing.
                mean = self._mean_seconds.get((each.workflow, each.step), 0)
                self._mean_seconds[each.workflow, each.step] = mean + (taken - mean) / 20

    def _handle(self, messages: Sequence[Message], watch: BatchWatch) -> list[Outcome]:
        if not self._announced:
            self._participant.announce()
            self._announced = True
        traced = (each for each in messages if each.traceparent)
        traces = {_members(each, "command_id")[0]: each.traceparent for each in traced}
        if traces and not current_traceparent():
            watch.in_trace = lambda name: (
                continuing(it) if (it := sound_traceparent(traces.get(name))) else nullcontext()
            )
        envelopes = [message.payload for message in messages]
        handled = self._participant.handle_batch(
            envelopes,
            producer=self.producer,
            sagas=self._sagas,
            traceparents=traces,
        )
        return [
            self._failed(message, each)
            if isinstance(each, Exception)
            else (DUPLICATE if each.handled is protocol.Handled.DUPLICATE else ACKNOWLEDGED)
            for message, each in zip(messages, handled, strict=True)
        ]

    def _disposition(self, error: str) -> Disposition:
        return protocol.command_disposition(error, 1)


class ResultReceiver(Receiver):
    """A transport that applies results to sagas. One for a paused saga is stored until later.

    A result is put off if the keys that vouched for it change before its commit, or if the grant
    is lost that the function `authority` gave when it arrived.
    """

    _kind = "saga_result"

    def __init__(
        self,
        sagas: Sagas,
        *,
        producer: str,
        batch_size: int = 100,
        authority: Callable[[], Authority] | None = None,
    ) -> None:
        _options.require(sagas, Sagas, "sagas")
        if authority is not None and not callable(authority):
            raise DuraspecError("authority should be a function that gives a saga.Authority")
        super().__init__(sagas.database, producer, batch_size)
        self._sagas = sagas
        self._authority = authority

    async def send(self, message: Message) -> Outcome:
        """Apply a result, under the authority that holds now and not when its turn comes."""
        if self._authority:
            grants = freeze(self._authority), message.authority
            message = replace(message, authority=weakest(grants))
        return await super().send(message)

    def _store(self, messages: Sequence[Message]) -> list[Outcome]:
        results = [(self.producer, _result_in(message)) for message in messages]
        authority = weakest(message.authority for message in messages)
        answers = self._sagas.receive(results, authority=authority)
        if len(messages) > 1 and any(each.reason == _AUTHORITY_LOST for each in answers):
            return [_APART] * len(messages)  # Some of their grants may still hold.
        return [self._outcome(*pair) for pair in zip(messages, answers, strict=True)]

    def _outcome(self, message: Message, answer: Handled) -> Outcome:
        if answer.handling is not Handling.REFUSED:
            return DUPLICATE if answer.handling is Handling.REPLAYED else ACKNOWLEDGED
        if answer.reason == _AUTHORITY_LOST:
            return put_off(message, _AUTHORITY_LOST)
        return self._refusal(answer.reason or "")

    def _disposition(self, error: str) -> Disposition:
        return protocol.result_disposition(error, 1)


async def _stuck_in(watch: BatchWatch, work: asyncio.Task[Any]) -> CommandEnvelope | None:
    """Wait until the work has ended, or one of its handlers has run for too long."""
    while not (await asyncio.wait([work], timeout=_STUCK_SECONDS / 8))[0]:
        if (running := watch.running) and time.monotonic() - watch.since > _STUCK_SECONDS:
            return running
    return None


def _members(message: Message, *names: str) -> tuple[str, ...]:
    """Of a command's envelope, which nobody has checked yet."""
    envelope = message.payload
    return tuple(str(envelope.get(name)) if isinstance(envelope, dict) else "" for name in names)


def _result_in(message: Message) -> ResultEnvelope | Malformed:
    try:
        envelope: ResultEnvelope = codec(ResultEnvelope).decode(message.payload)
    except WireError:
        return Malformed()
    return envelope


def put_off(message: Message, code: str) -> Retryable:
    """Ask for a message again later, at no cost to its attempts."""
    route = _members(message, "step", "workflow", "definition_version")
    text = "a message for %.130r of %.130r version %.20r is put off: %s"
    once_a_minute(log.warning, text, *route, DEFERRALS[code])
    return Retryable(code, retry_after_ms=deferral_ms(message))


def deferral_ms(message: Message) -> int:
    """A tenth of the message's age, from half a second up to half a minute."""
    now = current_clock().now()
    return min(max((now - (message.enqueued_at or now)) // 10, 500), 30_000)


def is_deferral(outcome: Outcome) -> bool:
    """Whether a receiver has only put the message off, so that it spends no attempt."""
    return isinstance(outcome, Retryable) and outcome.message in DEFERRALS


def is_dead_letter_code(reason: str) -> bool:
    """No other text from a receiver may end a message."""
    kind, _, error = reason.removeprefix("saga_").partition("_")
    dispose = {"command": protocol.command_disposition, "result": protocol.result_disposition}
    return kind in dispose and reason in (
        dispose[kind](error, 1).reason,
        f"saga_{kind}_{_UNDECODABLE}",
    )


def handles(
    participant: Participant, definition: Definition, step: str, *, producer: str = "orchestrator"
) -> Callable[[Decorated], Decorated]:
    """Register a function as a step's `execute`, or a class that has a method for each phase."""

    def register(decorated: Decorated) -> Decorated:
        handlers = {"execute": decorated}
        if isinstance(decorated, type):
            instance = decorated()
            handlers = {each: getattr(instance, each, None) for each in map(str, Phase)}  # type: ignore[misc]
        participant.register(definition, step, producer=producer, **handlers)  # type: ignore[arg-type]
        return decorated

    return register
