"""The store as tables in memory: finding rows, and writing what a saga's step changed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from duraspec.core import Accepted
from duraspec.saga._effects import Effect
from duraspec.saga._state import Saga
from duraspec.saga.store._leases import timers_armed, timers_ended
from duraspec.saga.store._rules import outgoing
from duraspec.saga.store._state import PendingTimer, Record, Store, Tenant


class Keyed(Protocol):
    @property
    def key(self) -> Any: ...


Row = TypeVar("Row", bound=Keyed)


def find(rows: Iterable[Row], key: object) -> Row | None:
    return next((row for row in rows if row.key == key), None)


def put(rows: Iterable[Row], *changed: Row) -> tuple[Row, ...]:
    by_key = {row.key: row for row in (*rows, *changed)}
    return tuple(by_key[key] for key in sorted(by_key))


def saga_in(store: Store, saga_id: str) -> Saga | None:
    record = find(store.sagas, saga_id)
    return record.saga if record else None


def tenant_in(store: Store, tenant_id: str) -> Tenant:
    return find(store.tenants, tenant_id) or Tenant(tenant_id)


def timer_in(store: Store, timer_id: str) -> PendingTimer | None:
    return next((timer for timer in store.timers if timer.timer_id == timer_id), None)


def committed(store: Store, accepted: Accepted[Saga, Effect], now: int) -> Store:
    """One transaction: the saga, its timers, its tenant's count and its command."""
    after = accepted.state
    record = find(store.sagas, after.saga_id)
    before, ended_at = (record.saga, record.ended_at) if record else (None, None)
    if after is before:
        return store
    ends = after.is_terminal and ended_at is None
    tenant = tenant_in(store, after.tenant_id)
    unfinished = tenant.unfinished + (before is None) - ends
    ended = timers_ended(before, after)
    kept = (timer for timer in store.timers if timer.timer_id not in ended)
    return Store(
        catalog=store.catalog,
        tenants=put(store.tenants, replace(tenant, unfinished=unfinished)),
        sagas=put(store.sagas, Record(after, now if ends else ended_at)),
        timers=put(kept, *timers_armed(accepted)),
        outbox=put(store.outbox, *outgoing(accepted)),
    )
