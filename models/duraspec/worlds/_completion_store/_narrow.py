"""The store's worlds for exhaustive search. Each varies one concern and keeps the others plain."""

from collections.abc import Hashable, Iterator

from duraspec._internal.completion_limits import MAX_ATTEMPTS, MAX_DELAY_MS
from duraspec.completion import Confirmed, Subscription, TryAgain, store
from duraspec.completion.store import Store, Tracked
from duraspec.core import replace
from duraspec.worlds._completion import _data as data
from duraspec.worlds._completion_store import _base as base
from duraspec.worlds._completion_store._base import HOOK, StoreWorld
from duraspec.worlds._completion_store._properties import FALSE_CLAIMS, LIVENESS, History
from duraspec.worlds._data import Pick

_TARGET = Tracked(data.SCOPE, data.TASK)
_OUTCOMES = (Confirmed(), TryAgain("http_500"))


def _end(now: int, tracked: Tracked) -> store.End:
    """A repeated end tells another story."""
    execution = data.execution(tracked.scope, tracked.target, Pick())
    outcome = "failed" if tracked.event else "succeeded"
    return store.End(now, replace(execution, outcome=outcome, terminal_at=now))


class Deliveries(StoreWorld):
    """One target's whole life. Each command comes now, or after every deadline has passed."""

    false_claims = FALSE_CLAIMS

    def __init__(self, subscriptions: int, most_leases: int) -> None:
        self._ids = [f"s{number + 1}" for number in range(subscriptions)]
        self._most_leases = most_leases
        if most_leases >= MAX_ATTEMPTS:  # With fewer, the bound would cut waits short.
            self.liveness = LIVENESS
        self.bounds = (
            f"one target, {subscriptions} subscription{'s' * (subscriptions > 1)}, "
            f"{most_leases} leases of each, every command"
        )

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        now = ghost.now
        yield store.Configure(HOOK)
        yield store.Track(data.SCOPE, data.TASK)
        if state is None or not state.targets:
            return
        tracked, rows = state.targets[0], state.subscriptions
        for each in self._ids[: len(rows) + 1][-1:]:
            yield base.subscribe(now, each, tracked, HOOK.destination, each)
        yield _end(now, tracked)
        for time in (now, now + MAX_DELAY_MS + 1):
            yield from (base.lease(time, HOOK, limit + 1, ghost) for limit in range(len(rows)))
        for row in rows:
            yield from self._changes(row, now)
        if len(rows) > 1:
            yield store.SettleBatch(now, tuple(base.report(row, _OUTCOMES[1]) for row in rows))
        yield from base.retirements(state, tracked)

    def _changes(self, row: Subscription, now: int) -> Iterator[store.Command]:
        reports = [base.report(row, outcome) for outcome in _OUTCOMES]
        for each in (*reports, replace(reports[0], lease_token=data.token(0))):
            yield store.SettleBatch(now, (each,))
        yield base.retry(now, row, row.generation)
        yield store.GetStatus(data.SCOPE, row.subscription_id)

    def reduce(self, state: Store | None, ghost: History) -> Hashable:
        """Of times, only what is left to wait stays, and who is next in line.

        What is overdue differs from what is due just now, which ties with a newcomer.
        """
        if state is None:
            return None
        dues = [data.deadline(each) or 0 for each in state.subscriptions]
        rows = tuple(
            (row.state, row.generation, row.attempts, sorted(dues).index(due), wait)
            for row, due in zip(state.subscriptions, dues, strict=True)
            for wait in [max(due - ghost.now, -1)]
        )
        targets = tuple((each.event is None, each.retired) for each in state.targets)
        return len(state.destinations), targets, rows

    def is_cut_off(self, state: Store | None, ghost: History) -> bool:
        rows = state.subscriptions if state else ()
        # One that was just rearmed is about to take another lease.
        return any(each.total_attempts + (not each.attempts) > self._most_leases for each in rows)


class Admissions(StoreWorld):
    """Targets whose names nearly coincide, sharing one idempotency key and two aliases."""

    def __init__(self, *differences: str) -> None:
        parts = ("id", "kind", "tenant", "namespace")
        others = dict(zip(parts, data.neighbours(data.SCOPE, data.TASK), strict=True))
        self._targets = [_TARGET, *(Tracked(*others[each]) for each in differences)]
        scopes = dict.fromkeys(each.scope for each in self._targets)
        self._destinations = (
            *(replace(HOOK, scope=each) for each in scopes),
            replace(HOOK, destination="HOOK"),
        )
        self.bounds = f"targets that differ in {' or '.join(differences)}, one key, no leases"

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        now = ghost.now
        yield from map(store.Configure, self._destinations)
        yield from (store.Track(each.scope, each.target) for each in self._targets)
        if state is None:
            return
        yield from (store.Configure(replace(each, binding="new")) for each in state.destinations)
        for number, tracked in enumerate(self._targets):
            for alias in ("hook", "HOOK"):
                yield base.subscribe(now, f"s{number + 1}", tracked, alias, "key")
            yield store.GetStatus(tracked.scope, "s1")
        yield from (_end(now, each) for each in state.targets)


class FullTarget(StoreWorld):
    bounds = "one target that fills up, and may end at any point"

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        if state is None or not state.targets:
            yield store.Track(data.SCOPE, data.TASK) if state else store.Configure(HOOK)
            return
        for number in (len(state.subscriptions) + 1, 1):
            yield base.subscribe(ghost.now, f"s{number}", _TARGET, "hook", f"key{number}")
        yield _end(ghost.now, state.targets[0])
