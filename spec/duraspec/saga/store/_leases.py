"""Rules of timers: a worker claims one for a while, and only that claim can fire it."""

from dataclasses import replace

from duraspec.core import Accepted, Rejected
from duraspec.saga._commands import Policy, TimerFired
from duraspec.saga._effects import Effect, ScheduleTimer
from duraspec.saga._ids import derive_timer_id
from duraspec.saga._reasons import Reason as SagaReason
from duraspec.saga._state import Saga, Timer, TimerState
from duraspec.saga._step import step
from duraspec.saga.store._commands import Lease, Reason
from duraspec.saga.store._state import PendingTimer

LEASE_MS = 60_000
DEFERRAL_MS = 30_000


def is_claimable(timer: PendingTimer, now: int) -> bool:
    return timer.available_at <= now


def claimed(timer: PendingTimer, now: int, token: str) -> PendingTimer:
    return replace(timer, available_at=now + LEASE_MS, token=token)


def holds(lease: Lease, timer: PendingTimer, now: int) -> bool:
    same = (timer.saga_id, timer.token) == (lease.saga_id, lease.token)
    return same and now < timer.available_at


def fire(
    saga: Saga | None, timer: PendingTimer | None, lease: Lease, now: int, policy: Policy | None
) -> Accepted[Saga, Effect] | PendingTimer | Rejected[Reason | SagaReason]:
    """The saga after the timer. Or, if it is paused, the timer as it is handed back."""
    if saga is None or timer is None or not holds(lease, timer, now):
        return Rejected(Reason.LEASE_LOST)
    armed = next((each for each in saga.timers if _id_of(saga, each) == timer.timer_id), None)
    if armed is None:
        return Rejected(Reason.LEASE_LOST)
    result = step(saga, TimerFired(now, armed.kind, armed.step, armed.attempt, policy))
    if result == Rejected(SagaReason.PAUSED):
        return replace(timer, available_at=now + DEFERRAL_MS, token=None)
    return result


def resumed(timer: PendingTimer) -> PendingTimer:
    """A resume ends a deferral. It leaves a claim alone."""
    return timer if timer.token else replace(timer, available_at=timer.due_at)


def timers_armed(accepted: Accepted[Saga, Effect]) -> list[PendingTimer]:
    return [
        PendingTimer(accepted.state.saga_id, each.timer_id, each.due_at, each.due_at, None)
        for each in accepted.effects
        if isinstance(each, ScheduleTimer)
    ]


def timers_ended(before: Saga | None, after: Saga) -> list[str]:
    """The ids of those that fired or were cancelled. Their leases end with them."""
    return [
        _id_of(after, new)
        for old, new in zip(before.timers if before else (), after.timers, strict=False)
        if old.state == TimerState.PENDING and new.state != TimerState.PENDING
    ]


def _id_of(saga: Saga, timer: Timer) -> str:
    return derive_timer_id(saga.saga_id, timer.step, timer.kind, timer.attempt)
