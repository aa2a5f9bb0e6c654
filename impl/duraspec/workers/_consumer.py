"""The consumer of every broker: it fetches, hands over, and settles as the specification says.

A message is acknowledged once it is handled, or once its dead letter is stored. Any other is given
back, and if even that fails the broker brings it again by itself.
"""

import asyncio
import math
import sys
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from duraspec._internal.clock import current_clock
from duraspec._internal.errors import summary
from duraspec._internal.stepping import Step
from duraspec.core import DuraspecError
from duraspec.outbox import Acknowledged, Refused, Retryable, Unknown
from duraspec.participant import (
    Action,
    Disposition,
    Traffic,
    consumer_disposition,
    redelivery_delay,
)
from duraspec.workers import _incoming
from duraspec.workers._broker import Broker, Received
from duraspec.workers._isolation import Isolation
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._readiness import ProbedJob
from duraspec.workers._runtime import Runtime, Wakeup, log, retry_pauses
from duraspec.workers._sagas import Receiver
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import Message, Sent, Transport

_LATE = Unknown("deadline_elapsed")
_STORE_FAILURES = ("store_unavailable", "commit_uncertain")
_STORE_PAUSE_SECONDS = 1
_TRIM_SECONDS = 5
_LEAVING_SECONDS = 3
_BACKLOG_SECONDS = 15
_QUIET_ATTEMPTS = 2


@dataclass(frozen=True)
class Consumption:
    """The arguments of `Worker.consume`, checked."""

    broker: Broker
    receiver: Transport
    group: str
    concurrency: int
    deadline: float
    trim: bool
    max_retries: int | None


class Consumer(ProbedJob):
    def __init__(self, terms: Consumption, runtime: Runtime, isolation: Isolation) -> None:
        self._terms = terms
        self._runtime = runtime
        self._isolation = isolation
        self._source = terms.broker.name
        self._subscription = terms.broker.subscribe(
            terms.group, concurrency=terms.concurrency, deadline=terms.deadline
        )
        receiver = terms.receiver
        self._traffic = Traffic(receiver._kind if isinstance(receiver, Receiver) else "message")
        self._handling: set[asyncio.Task[None]] = set()
        self._suspects: list[Received] = []
        self._retrying_suspects: asyncio.Task[None] | None = None
        self._room = Wakeup()
        self._fetch_at = self._trim_at = self._last_due_at = 0.0
        self._found_nothing = False
        self._has_fetched = asyncio.Event()
        self._trouble: str | None = "it has not answered yet"

    async def run(self) -> None:
        fetching = self._runtime.spawn(self._fetch_until_stopped())
        metrics = self._runtime.metrics
        measuring = metrics and self._runtime.spawn(self._measure_backlog(metrics))
        await self._runtime.stopped.wait()
        if measuring:
            measuring.cancel()
        await _wait_briefly(fetching)
        while self._suspects:
            self._start(self._give_back(self._suspects.pop(), Action.DEFER))
        await asyncio.gather(*self._handling, return_exceptions=True)
        await _wait_briefly(self._runtime.spawn(self._leave()))

    def steps(self) -> list[Step]:
        raise DuraspecError("a broker cannot be simulated: route the outbox to the receiver")

    def wake(self) -> None:
        self._room.set()

    def abort(self) -> None:
        for task in self._handling:
            task.cancel()

    @property
    def is_busy(self) -> bool:
        return bool(self._handling)

    async def is_drained(self) -> bool:
        try:
            backlog = await self._subscription.backlog()
        except Exception:  # Fetching reports what is wrong.
            return False
        if backlog is None:
            return self._found_nothing and not self._suspects and not self._handling
        return backlog == 0

    def obstacle(self) -> str | None:
        return self._trouble and f"{self._source!r} cannot be read: {self._trouble}"

    async def _measure_backlog(self, metrics: Metrics) -> None:
        """Apart from the other gauges, which a broker that hangs must not hold up."""
        gauge = metrics._of(Measure.BROKER_BACKLOG, self._source, self._terms.group)
        gauge.set(math.nan)
        await self._has_fetched.wait()
        while not self._runtime.stopping:
            try:
                async with asyncio.timeout(_BACKLOG_SECONDS):
                    backlog = await self._subscription.backlog()
            except Exception:  # Fetching reports what is wrong.
                backlog = None
            gauge.set(math.nan if backlog is None else backlog)
            await self._runtime.sleep(_BACKLOG_SECONDS)

    async def _fetch_until_stopped(self) -> None:
        runtime, pauses = self._runtime, retry_pauses()
        while not runtime.stopping:
            room = self._terms.concurrency - len(self._handling) - len(self._suspects)
            if room <= 0:
                await self._room.wait()
            elif (wait := self._fetch_at - runtime.loop.time()) > 0:
                await runtime.sleep(wait)
            else:
                try:
                    await self._take(await self._fetch(room))
                    pauses = retry_pauses()
                except Exception as error:
                    self._found_nothing, self._trouble, pause = False, summary(error), next(pauses)
                    runtime.report_failure(f"reading {self._source!r}", error, pause)
                    await runtime.sleep(pause)

    async def _fetch(self, room: int) -> Sequence[Received]:
        started = self._runtime.loop.time()
        if self._terms.trim and started >= self._trim_at:
            self._trim_at = started + _TRIM_SECONDS
            await self._subscription.trim()
        found = await self._subscription.fetch(room)
        self._found_nothing, self._trouble = not found and started > self._last_due_at, None
        self._has_fetched.set()
        await asyncio.sleep(0)  # A fetch that never waits must not keep the loop to itself.
        return found

    async def _take(self, found: Sequence[Received]) -> None:
        if found:
            await self._isolation.wait_until_over()
        for received in found:
            if is_suspect(received.interrupted, received.failures):
                self._suspects.append(received)
            else:
                self._start(self._handle(received))
        if self._suspects and not self._retrying_suspects:
            self._retrying_suspects = self._runtime.spawn(self._retry_apart())

    async def _retry_apart(self) -> None:
        """In a random order, or those behind a deadly message would fail as often as it does."""

        async def handle_one(_size: int) -> bool:
            place = int(current_clock().uniform(0, len(self._suspects))) % len(self._suspects)
            await asyncio.wait([self._start(self._handle(self._suspects.pop(place)))])
            return True

        while self._suspects and not self._runtime.stopping:
            await self._isolation.take_turn(handle_one)
        self._retrying_suspects = None

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._runtime.spawn(work)
        self._handling.add(task)
        task.add_done_callback(self._handled)
        return task

    def _handled(self, task: asyncio.Task[None]) -> None:
        self._handling.discard(task)
        self._runtime.work_done()
        self._room.set()

    async def _handle(self, received: Received) -> None:
        message = self._message_in(received)
        if isinstance(message, Message):
            sent = await self._hand_over(message)
        else:
            sent = Sent(message, is_outage=isinstance(message, Retryable))
            _incoming.count(message, self._source, self._runtime.metrics)
        await self._settle(received, sent)

    def _message_in(self, received: Received) -> Message | Refused | Retryable:
        """The message, or what keeps it from the receiver."""
        if received.verdict:
            return received.verdict
        if received.interrupted:  # It may be what kills the process, so it gets no further turn.
            verdict = self._disposition("interrupted", received.failures)
            if verdict.disposition is Action.DEAD_LETTER:
                return Refused(verdict.reason)
        if (data := _incoming.data_in(received.body)) is None:
            verdict = self._disposition("payload_undecodable", received.failures + 1)
            return Refused(self._subscription._undecodable or verdict.reason)
        trace = sound_traceparent(received.traceparent)
        return Message(
            received.id,
            self._source,
            received.kind,
            data,
            received.attempt,
            traceparent=trace,
            authority=received.authority,
        )

    async def _hand_over(self, message: Message) -> Sent:
        handing = asyncio.create_task(
            _incoming.hand_over(self._terms.receiver, message, self._source, self._runtime.metrics)
        )
        try:
            await asyncio.wait([handing], timeout=self._terms.deadline)
        finally:
            message.aborted = not handing.done()
            handing.cancel()
        if message.aborted:
            log.warning("handling %r passed its deadline", message.id)
        return Sent(_LATE) if message.aborted else handing.result()

    async def _settle(self, received: Received, sent: Sent) -> None:
        """Every delivery ends here."""
        outcome = sent.outcome
        if isinstance(outcome, Acknowledged):
            await self._tell(received, self._subscription.acknowledge(received))
            return
        if isinstance(outcome, Refused):
            verdict = Disposition(Action.DEAD_LETTER, outcome.message or "refused")
        else:
            verdict = self._disposition(self._error_in(outcome, sent), received.failures + 1)
            self._note_failure(received, outcome)
        if verdict.reason is None:
            asked_ms = outcome.retry_after_ms if isinstance(outcome, Retryable) else None
            await self._give_back(received, verdict.disposition, asked_ms or 0)
        elif await self._tell(received, self._subscription.dead_letter(received, verdict.reason)):
            log.warning(
                "%.200r of %r is a dead letter: %r", received.id, self._source, verdict.reason
            )
            if self._runtime.metrics:
                self._runtime.metrics._of(Measure.DEAD_LETTERS, self._source).inc()
        else:
            await self._give_back(received, Action.DEFER)

    def _error_in(self, outcome: Retryable | Unknown, sent: Sent) -> str:
        """The failure's name in the specification. An application's own text decides nothing."""
        if sent.is_outage or self._is_deferral(outcome):
            return "receiver_unavailable"
        has_code = outcome is _LATE or self._traffic is not Traffic.MESSAGE
        return (has_code and outcome.message) or "handler_failed"

    def _is_deferral(self, outcome: Retryable | Unknown) -> bool:
        return isinstance(outcome, Retryable) and self._terms.receiver._is_deferral(outcome)

    def _disposition(self, error: str, failures: int) -> Disposition:
        most = sys.maxsize if self._terms.max_retries is None else self._terms.max_retries
        return consumer_disposition(self._traffic, error, failures, most)

    def _note_failure(self, received: Received, outcome: Retryable | Unknown) -> None:
        if outcome.message in _STORE_FAILURES:  # Or the whole backlog would fail in turn.
            self._fetch_at = self._runtime.loop.time() + _STORE_PAUSE_SECONDS
        if not self._is_deferral(outcome):  # The receiver has logged that.
            report = log.info if received.attempt <= _QUIET_ATTEMPTS else log.warning
            why = ascii(outcome.message) if outcome.message else outcome.status.value
            report(
                "attempt %d at %.200r of %r: %s", received.attempt, received.id, self._source, why
            )

    async def _give_back(self, received: Received, action: Action, asked_ms: int = 0) -> None:
        failed = action is Action.RETRY
        count = received.failures + 1 if failed else received.attempt
        delay = redelivery_delay(action, count, asked_ms, int(self._terms.deadline * 1000)) / 1000
        await self._tell(received, self._subscription.give_back(received, delay, failed=failed))
        self._last_due_at = max(self._last_due_at, self._runtime.loop.time() + delay)
        self._found_nothing = False

    async def _tell(self, received: Received, settling: Coroutine[Any, Any, None]) -> bool:
        try:
            await settling
        except Exception as error:
            text = "%.200r of %r will come again, since settling it failed: %s"
            log.warning(text, received.id, self._source, summary(error))
            self._runtime.count_failure(error)
            return False
        return True

    async def _leave(self) -> None:
        try:
            await self._subscription.aclose()
        except Exception as error:
            log.warning("leaving %r failed: %s", self._source, summary(error))


def is_suspect(interrupted: bool, failures: int) -> bool:
    """Whether a delivery is retried apart from all other work: it may be what killed a process."""
    return interrupted and failures > 1


async def _wait_briefly(task: asyncio.Task[None]) -> None:
    """A broker that is away must not keep the worker from stopping."""
    await asyncio.wait([task], timeout=_LEAVING_SECONDS)
    task.cancel()
