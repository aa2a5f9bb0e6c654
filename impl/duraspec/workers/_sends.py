"""Attempts from their `begin` to their settlement: the send, and the timers of its lease."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import cast

from duraspec._internal.clock import clock_of
from duraspec._internal.outbox_limits import YEAR_MS
from duraspec.core import replace
from duraspec.outbox import (
    Ended,
    Lease,
    Leased,
    Outcome,
    Retryable,
    State,
    Unknown,
    retry_backoff,
)
from duraspec.outbox.store import Policy
from duraspec.sql import Attempt, Outbox
from duraspec.workers._lease_writer import Answer, LeaseWriter
from duraspec.workers._metrics import Measure
from duraspec.workers._routes import Destination
from duraspec.workers._runtime import Runtime, log
from duraspec.workers._transport import Message, send_safely

_DEFERRAL_MS = 1_000
_ROUTINE_ATTEMPTS = 2
"""A message that has failed more often than this keeps failing, which is worth a warning."""


@dataclass(slots=True, eq=False)
class Send:
    attempt: Attempt
    destination: Destination
    message: Message
    begun_at: float
    renewed_at: float
    """The loop's time just before the store was last asked to extend the lease."""
    is_running: bool = True
    is_deferred: bool = False
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None
    outcome: Outcome = Unknown()  # noqa: RUF009 (it is frozen)


class Sends:
    """The attempts that a worker holds in one outbox."""

    def __init__(
        self,
        outbox: Outbox,
        runtime: Runtime,
        on_room: Callable[[Destination], None],
        on_settled: Callable[[bool], None],
    ) -> None:
        """`on_settled` is told whether a delivery may have become claimable."""
        self._outbox = outbox
        self._runtime = runtime
        self._loop = runtime.loop
        self._on_room = on_room
        self._on_settled = on_settled
        self._settlements = LeaseWriter(
            outbox, runtime, "settling", self._write_settlements, self._settled
        )
        self._deferrals = LeaseWriter(
            outbox, runtime, "deferring", self._write_deferrals, self._settled
        )
        self._heartbeats = LeaseWriter(
            outbox, runtime, "renewing leases", self._write_heartbeats, self._renewed
        )
        self._released = asyncio.Event()
        self._policy: Policy | None = None
        self._policy_read_at = 0.0
        self.held: dict[str, Send] = {}
        """By attempt token, until the outcome is written or the lease given up."""

    def start(
        self, attempts: Iterable[Attempt], destinations: Mapping[str, Destination], begun_at: float
    ) -> None:
        """Send messages. `begun_at` is the loop's time just before the store was asked."""
        started = []
        for attempt in attempts:
            message = Message.of(attempt)
            send = Send(attempt, destinations[message.destination], message, begun_at, begun_at)
            self.held[attempt.attempt_token] = send
            send.destination.sending += 1
            if self._runtime.aborted.is_set():  # A claim outlasted the shutdown: spend no attempt.
                send.is_deferred, why = True, "the worker stopped before the send could start"
                self._end(send, Retryable(why, retry_after_ms=0))
            elif self._loop.time() < begun_at + _visible_seconds(_lease_of(attempt)):
                send.task = self._loop.create_task(self._send(send))
                started.append(send)
            else:  # The process was frozen, and another may have the delivery by now.
                self._end(send, Retryable("the lease ran out before the send could start"))
        self._loop.call_soon(self._set_first_timers, started)  # Some will have ended by then.

    async def finished(self, attempts: Iterable[Attempt] | None = None) -> None:
        """Wait until these attempts, or else all, are no longer held."""
        for token in list(self.held) if attempts is None else [it.attempt_token for it in attempts]:
            while token in self.held:
                self._released.clear()
                await self._released.wait()

    def abort(self) -> None:
        for send in [each for each in self.held.values() if each.is_running]:
            self._interrupt(send)
            kind = Retryable if send.destination.route.deduplicates else Unknown
            self._end(send, kind("the worker stopped during the send"))

    async def _send(self, send: Send) -> None:
        started, route = self._loop.time(), send.destination.route
        sent = await send_safely(route.transport, send.message)
        ended = self._loop.time()
        if metrics := self._runtime.metrics:
            metrics._of(Measure.SEND_SECONDS, *self._labels(send)).observe(ended - started)
        if not send.is_running:
            return
        outcome = sent.outcome
        if not sent.is_outage:
            send.destination.answered_at = ended
        if isinstance(outcome, Retryable) and route.transport._is_deferral(outcome):
            send.is_deferred = True
            outcome = replace(outcome, retry_after_ms=outcome.retry_after_ms or _DEFERRAL_MS)
        else:
            self._count_failure(send, sent.cause)
            send.destination.circuit.record(send.message.id, sent.outage, ended)
        if isinstance(outcome, Retryable) and (how := route.transport._restriction(outcome)):
            send.task = None  # The send is over, so there is nothing left to interrupt.
            await self._restrict(send.destination, how, outcome)
        if send.is_running:
            self._end(send, outcome)

    async def _restrict(self, destination: Destination, how: str, outcome: Retryable) -> None:
        """Tell all workers that a destination must wait. Until then this one holds it back."""
        outbox, name = self._outbox, destination.name
        write = partial(outbox.hold, name, timedelta(milliseconds=outcome.retry_after_ms or 0))
        if how == "pause":
            log.warning("pausing %r until it is resumed (%s)", name, outcome.message)
            write = partial(outbox.pause, name, reason=outcome.message, actor="worker")
        destination.restrictions_unwritten += 1
        try:
            await self._runtime.retry_transient(
                outbox.database, "holding a destination", write, finishing=True
            )
        except Exception as error:
            self._runtime.stop(error)
        finally:
            destination.restrictions_unwritten -= 1

    def _end(self, send: Send, outcome: Outcome | None) -> None:
        """Without an outcome nothing is written, and a sweep applies the delivery's policy."""
        if send.timer:
            send.timer.cancel()
        send.is_running, send.task, send.timer = False, None, None
        send.destination.sending -= 1
        if outcome is None:
            self._release(send)
        else:
            send.outcome = outcome
            is_deferred = send.is_deferred and isinstance(outcome, Retryable)
            (self._deferrals if is_deferred else self._settlements).add(send)
        self._on_room(send.destination)

    def _interrupt(self, send: Send) -> None:
        send.message.aborted = True
        if send.task:
            send.task.cancel()

    def _release(self, send: Send) -> None:
        del self.held[send.attempt.attempt_token]
        self._released.set()

    # The lease.

    def _set_first_timers(self, sends: list[Send]) -> None:
        for send in sends:
            if send.is_running:
                self._set_timer(send)

    def _set_timer(self, send: Send) -> None:
        """Set the timer for the next heartbeat, or else for the deadline."""
        lease = _lease_of(send.attempt)
        deadline = send.renewed_at + (lease.attempt_deadline_at - lease.last_activity_at) / 1000
        # The first is sent even if it extends nothing: by it a sweep tells a hang from a crash.
        is_first = send.timer is None
        can_extend = lease.visibility_expires_at < lease.attempt_deadline_at
        if send.timer:
            send.timer.cancel()
        if self._runtime.options.heartbeats and (is_first or can_extend):
            half_way = send.renewed_at + _visible_seconds(lease) / 2
            send.timer = self._loop.call_at(half_way, self._ask_renewal, send, deadline)
        else:
            send.timer = self._loop.call_at(deadline, self._overran, send)

    def _ask_renewal(self, send: Send, deadline: float) -> None:
        send.timer = self._loop.call_at(deadline, self._overran, send)
        self._heartbeats.add(send)

    def _write_heartbeats(self, sends: list[Send], skip_locked: bool) -> list[Answer]:
        for send in sends:
            send.renewed_at = self._loop.time()
        return self._outbox.heartbeat([send.attempt for send in sends], skip_locked=skip_locked)

    def _renewed(self, answers: list[tuple[Send, Answer | None]]) -> None:
        for send, answer in answers:
            if isinstance(answer, Attempt):
                send.attempt = answer
            if not send.is_running:
                continue
            if not isinstance(answer, Attempt):
                why = answer.reason.value if answer else "it cannot be renewed"
                log.warning("the lease on %r was lost: %s", send.message.id, why)
                self._interrupt(send)
                self._end(send, None)
                continue
            self._set_timer(send)
            if answer.state is State.CANCELLATION_REQUESTED and not send.message.aborted:
                self._interrupt(send)

    def _overran(self, send: Send) -> None:
        message = send.message
        log.warning("sending %r to %r passed its deadline", message.id, message.destination)
        self._count_failure(send, "deadline")
        send.destination.circuit.record(message.id, "a send hung", self._loop.time())
        self._interrupt(send)
        self._end(send, None)

    # The settlement.

    def _write_settlements(self, sends: list[Send], skip_locked: bool) -> list[Answer]:
        outcomes = [(send.attempt, send.outcome) for send in sends]
        if self._runtime.options.jitter and any(isinstance(it, Retryable) for _, it in outcomes):
            policy = self._recent_policy()
            outcomes = [(send.attempt, self._jittered(send, policy)) for send in sends]
        return self._outbox.settle(outcomes, skip_locked=skip_locked)

    def _recent_policy(self) -> Policy:
        """It only sizes the jitter, so it may be a sweep's interval old."""
        now = self._loop.time()
        if (
            self._policy is None
            or now > self._policy_read_at + self._runtime.options.sweep_interval
        ):
            self._policy, self._policy_read_at = self._outbox.settings().policy, now
        return self._policy

    def _write_deferrals(self, sends: list[Send], skip_locked: bool) -> list[Answer]:
        deferrals = [(send.attempt, cast(Retryable, send.outcome)) for send in sends]
        return self._outbox.defer(deferrals, skip_locked=skip_locked)

    def _jittered(self, send: Send, policy: Policy) -> Outcome:
        """The specification's backoff is exact, so the spread is asked for as a longer delay."""
        if not isinstance(send.outcome, Retryable):
            return send.outcome
        limits = policy.retry_backoff_ms, policy.max_retry_backoff_ms
        backoff = retry_backoff(send.attempt.delivery.attempt, *limits)
        spread = clock_of(self._outbox.database).uniform(0, self._runtime.options.jitter * backoff)
        delay = max(backoff, send.outcome.retry_after_ms or 0) + spread
        return replace(send.outcome, retry_after_ms=min(int(delay), YEAR_MS))

    def _settled(self, answers: list[tuple[Send, Answer | None]]) -> None:
        for send, answer in answers:
            self._release(send)
            self._report(send, answer if isinstance(answer, Attempt) else None)
        self._on_settled(any(_leaves_work(answer) for _, answer in answers))

    def _report(self, send: Send, settled: Attempt | None) -> None:
        if settled and settled.state is State.ACKNOWLEDGED and not self._runtime.metrics:
            return
        message, state = send.message, settled.state.value if settled else "stale"
        state = "deferred" if send.is_deferred and state == State.RETRY_SCHEDULED else state
        if state != State.ACKNOWLEDGED:
            why = getattr(send.outcome, "message", None)
            is_routine = state in ("deferred", State.CANCELLED) or (
                state == State.RETRY_SCHEDULED and message.attempt <= _ROUTINE_ATTEMPTS
            )
            (log.info if is_routine else log.warning)(
                "attempt %d at %r for %r: %s (%s)",
                *(message.attempt, send.attempt.delivery_id, message.destination, state),
                ascii(why) if why else send.outcome.status.value,
            )
        if metrics := self._runtime.metrics:
            metrics._of(Measure.DELIVERIES, *self._labels(send), state).inc()
            stage = settled.delivery.stage if settled else None
            if isinstance(stage, Ended) and stage.state is State.ACKNOWLEDGED:
                waited = max(stage.terminal_at - send.attempt.delivery.label.enqueued_at, 0)
                metrics._of(Measure.DELIVERY_SECONDS, *self._labels(send)).observe(waited / 1000)

    def _count_failure(self, send: Send, cause: str | None) -> None:
        if cause and (metrics := self._runtime.metrics):
            metrics._of(Measure.SEND_FAILURES, *self._labels(send), cause).inc()

    def _labels(self, send: Send) -> tuple[str, str]:
        return self._outbox.name, send.destination.route.name


def _lease_of(attempt: Attempt) -> Lease:
    return cast(Leased, attempt.delivery.stage).lease


def _visible_seconds(lease: Lease) -> float:
    return (lease.visibility_expires_at - lease.last_activity_at) / 1000


def _leaves_work(answer: Answer | None) -> bool:
    """Whether it will be tried again, or has made way for the next of its ordering key."""
    return isinstance(answer, Attempt) and (
        answer.state is State.RETRY_SCHEDULED or answer.delivery.label.ordering_key is not None
    )
