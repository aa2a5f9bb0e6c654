"""What the store's callers were told, kept apart from the store so that it can be judged."""

from collections.abc import Iterator

from duraspec.core import Accepted, frozen, replace
from duraspec.saga import store
from duraspec.saga.store import Handled, Handling, Lease, Reply, Store

LEASE_MS = 60_000


@frozen
class Claim:
    lease: Lease
    until: int


@frozen
class History:
    now: int = 0
    claims_made: int = 0
    sagas_made: int = 0
    claims: tuple[Claim, ...] = ()
    """Oldest first: those that may still run, and the last one that is over."""
    actions: tuple[tuple[str, int], ...] = ()
    """The tenant and time of each operator's command since that tenant's limits were set."""


def firings(command: store.Command, replies: tuple[Reply, ...]) -> Iterator[tuple[Lease, Handling]]:
    leases = (command.lease,) if isinstance(command, store.FireTimer) else ()
    given = command.leases if isinstance(command, store.FireTimerBatch) else leases
    for lease, reply in zip(given, replies, strict=False):
        if isinstance(reply, Handled):
            yield lease, reply.handling


def is_applied(replies: tuple[Reply, ...]) -> bool:
    return any(isinstance(each, Handled) and each.handling == Handling.APPLIED for each in replies)


def after(
    history: History, before: Store | None, command: store.Command, result: Accepted[Store, Reply]
) -> History:
    now = max(history.now, getattr(command, "now", 0))
    leases = [reply for reply in result.effects if isinstance(reply, Lease)]
    known = {record.key for record in before.sagas} if before else set()
    return History(
        now,
        history.claims_made + bool(leases),
        history.sagas_made + sum(record.key not in known for record in result.state.sagas),
        _claims(history, command, result, now, leases),
        _actions(history, command, result),
    )


def _claims(
    history: History,
    command: store.Command,
    result: Accepted[Store, Reply],
    now: int,
    leases: list[Lease],
) -> tuple[Claim, ...]:
    fired = firings(command, result.effects)
    handed_back = [lease for lease, handling in fired if handling == Handling.DEFERRED]
    claims = [
        replace(each, until=now) if each.lease in handed_back else each for each in history.claims
    ]
    pending = {timer.timer_id for timer in result.state.timers}
    running = [each for each in claims if each.until > now and each.lease.timer_id in pending]
    over = [each for each in claims if each not in running]
    return (*over[-1:], *running, *(Claim(lease, now + LEASE_MS) for lease in leases))


def _actions(
    history: History, command: store.Command, result: Accepted[Store, Reply]
) -> tuple[tuple[str, int], ...]:
    if isinstance(command, store.SetLimits):
        return tuple(each for each in history.actions if each[0] != command.tenant_id)
    if isinstance(command, store.Operate) and is_applied(result.effects):
        found = next(each.saga for each in result.state.sagas if each.key == command.saga_id)
        return (*history.actions, (found.tenant_id, command.now))
    return history.actions
