"""Rules of timers: a worker claims one for a while, and only that claim can fire it."""

from duraspec.core import Rejected, replace
from duraspec.saga._commands import TimerFired
from duraspec.saga._ids import derive_timer_id
from duraspec.saga._reasons import Reason as SagaReason
from duraspec.saga._state import Timer, TimerState
from duraspec.saga._step import step
from duraspec.saga.store._commands import FireTimer, Lease, Reason
from duraspec.saga.store._progress import Progress, Refusal, progress
from duraspec.saga.store._state import PendingTimer, Record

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
    found: Record | None, timer: PendingTimer | None, command: FireTimer
) -> Progress | PendingTimer | Refusal:
    """The saga after the timer. Or, if it is paused, the timer as it is handed back."""
    if found is None or timer is None or not holds(command.lease, timer, command.now):
        return Rejected(Reason.LEASE_LOST)
    armed = pending_timers(found).get(timer.timer_id)
    if armed is None:
        return Rejected(Reason.LEASE_LOST)
    fired = TimerFired(command.now, armed.kind, armed.step, armed.attempt, command.policy)
    result = step(found.saga, fired)
    if result == Rejected(SagaReason.PAUSED):
        return replace(timer, available_at=command.now + DEFERRAL_MS, token=None)
    return result if isinstance(result, Rejected) else progress(found, result, command.now)


def resumed(timer: PendingTimer) -> PendingTimer:
    """A resume ends a deferral. It leaves a claim alone."""
    return timer if timer.token else replace(timer, available_at=timer.due_at)


def timer_changes(before: Record | None, after: Record) -> tuple[list[PendingTimer], list[str]]:
    """The new timers, and the ids of those that fired or were cancelled, whose leases end too."""
    old, new = pending_timers(before) if before else {}, pending_timers(after)
    armed = [
        PendingTimer(after.key, timer_id, timer.due_at, timer.due_at, None)
        for timer_id, timer in new.items()
        if timer_id not in old
    ]
    return armed, [timer_id for timer_id in old if timer_id not in new]


def pending_timers(record: Record) -> dict[str, Timer]:
    """By id."""
    return {
        derive_timer_id(record.key, timer.step, timer.kind, timer.attempt): timer
        for timer in record.saga.timers
        if timer.state == TimerState.PENDING
    }
