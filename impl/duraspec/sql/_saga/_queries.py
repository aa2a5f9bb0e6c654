"""The sagas' tables, and the statements on them, each built once and each tied to one index.

Starts share the rows of their definition and tenant. PostgreSQL grants a shared row lock even while
a writer waits for that row, so starts that overlap would keep the writer out for ever. Its advisory
locks go in order of arrival, so both sides take one first. MariaDB's row locks are fair already.
"""

import zlib
from functools import cache, cached_property, lru_cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Integer,
    Select,
    Table,
    bindparam,
    func,
    literal_column,
    select,
    union_all,
)

from duraspec.saga import Definition, Status
from duraspec.saga.store import CatalogEntry, PendingTimer
from duraspec.saga.store.rules import TERMINAL, is_sound
from duraspec.sql._hints import led_by, through_index
from duraspec.sql._rows import RowMapping
from duraspec.sql._saga._rows import SUMMARY_COLUMNS
from duraspec.sql._schema._builder import Schema
from duraspec.sql._statements import Names, Row
from duraspec.sql._transaction import Transaction

UNFINISHED = tuple(status for status in Status if status not in TERMINAL)
_ADVISORY_LOCKS = 1_024  # Rows share them, because the server has room for only so many.


def _given(table: Table, *names: str) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(name) for name in names]


def _all_of(table: Table) -> Select[Any]:
    return select(table).where(*_given(table, "store")).order_by(*table.primary_key)


class Tables:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.known_definitions: dict[str, Definition] = {}
        self.sagas = schema["sagas"]
        self.quotas = schema["saga_quotas"]
        self.timers = RowMapping(PendingTimer, schema["saga_timers"], extra=("store",))
        self.definitions = RowMapping(
            CatalogEntry,
            schema["saga_definitions"],
            paths={
                "workflow": "definition.name",
                "version": "definition.version",
                "steps": "definition.steps",
            },
            extra=("store",),
            check=is_sound,
        )
        self.tenants = schema["saga_tenants"]
        self.terms_of_a_start = cache(self._terms_of_a_start)
        self.page = cache(self._page)
        self.all_of = cache(_all_of)
        self.unfinished_by = cache(self._unfinished_by)

    def _through(self, table: Table, index: str, *conditions: ColumnElement[bool]) -> Select[Any]:
        query = through_index(table, self._schema.name(index))
        return query.where(*_given(table, "store"), *conditions)

    def _terms_of_a_start(self, dialect: str) -> Select[Any]:
        """Starts share these two rows. A change of lifecycle or limits waits for all of them."""
        definitions, tenants = self.definitions.table, self.tenants
        locked = (definitions, tenants) if dialect == "postgresql" else ()
        locks = [func.pg_advisory_xact_lock_shared(*_advisory_lock(table)) for table in locked]
        return (
            select(definitions, tenants.c.max_unfinished)
            .join(tenants, tenants.c.tenant_id == definitions.c.tenant_id)
            .where(*_given(definitions, "store", "tenant_id", "workflow", "version"))
            .where(*_given(tenants, "store"))
            .where(*(select(lock).scalar_subquery().is_not(None) for lock in locks))
            .with_for_update(read=True)
        )

    @cached_property
    def unfinished(self) -> Select[Any]:
        is_unfinished = self.sagas.c.status.in_([status.value for status in UNFINISHED])
        return self._through(self.sagas, "sagas_by_status", is_unfinished)

    def _unfinished_by(self, name: str) -> Select[Any, int]:
        column = self.sagas.c[name]
        counts = self.unfinished.with_only_columns(column, func.count().label("sagas"))
        return counts.group_by(column)

    @cached_property
    def unfinished_count(self) -> Select[Any]:
        own = self.unfinished.where(*_given(self.sagas, "tenant_id"))
        return own.with_only_columns(func.count())

    @cached_property
    def user_of_a_definition(self) -> Select[Any]:
        conditions = _given(self.sagas, "definition_digest", "tenant_id")
        query = self._through(self.sagas, "sagas_by_definition", *conditions)
        # Given an order that only the index has, no planner bets on a lucky scan.
        column = self.sagas.c.definition_digest
        return query.with_only_columns(column).order_by(column).limit(1)

    @cached_property
    def ended(self) -> Select[Any]:
        is_old = self.sagas.c.ended_at < bindparam("before")
        return self._through(self.sagas, "sagas_ended", is_old).with_for_update()

    @cached_property
    def claimable(self) -> Select[Any]:
        """Mirrors the specification's `is_claimable`, and the index mirrors `PendingTimer.key`."""
        column, now = self.timers.table.c, bindparam("now", type_=BigInteger)
        query = self._through(
            self.timers.table, "saga_timers_due", column.due_at <= now, column.available_at <= now
        )
        return query.with_for_update(skip_locked=True)

    @cached_property
    def next_available(self) -> Select[Any]:
        """Two times, of which the lesser counts: the first untouched timer's, and any before it.

        No timer is available before it is due, so none after that one matters.
        """
        column = self.timers.table.c
        every = self._through(self.timers.table, "saga_timers_due")
        untouched = every.where(column.available_at == column.due_at).order_by(column.due_at)
        first = untouched.with_only_columns(column.due_at).limit(1).correlate(None)
        earlier = every.where(column.due_at < func.coalesce(first.scalar_subquery(), 2**63 - 1))
        # Without the order, PostgreSQL expects a third of all timers here, and scans the table.
        times = earlier.with_only_columns(column.available_at).order_by(column.due_at).subquery()
        return select(func.min(times.c.available_at), first.scalar_subquery())

    def _page(self, status: Status | None, paused: bool | None, given: Names) -> Select[Any]:
        """By id. One statement merges a walk for each status, so that no saga slips between.

        `given` names the other filters that have a value.
        """
        column = self.sagas.c
        conditions = [column.saga_id > bindparam("after")]
        conditions += _given(self.sagas, *(name for name in given if name in column))
        if "started_before" in given:  # A saga without a time is from before the upgrade.
            conditions.append(func.coalesce(column.started_at, -1) < bindparam("started_before"))
        if paused is False:
            conditions.append(column.paused.is_(None))
        statuses = [each.value for each in Status if status in (None, each)]
        if "business_key" in given:
            only_paused = [column.paused.is_not(None)] if paused else []
            walk = self._through(self.sagas, "sagas_by_key", column.status.in_(statuses))
            walks = [walk.where(*only_paused)]
        elif paused:
            walk = self._through(self.sagas, "sagas_paused", column.status.in_(statuses))
            walks = [led_by(walk, column.paused, True)]
        else:
            walk = self._through(self.sagas, "sagas_by_status")
            walks = [led_by(walk, column.status, each) for each in statuses]
        shown, limit = [column[name] for name in SUMMARY_COLUMNS], bindparam("limit", type_=Integer)
        pages = (
            walk.where(*conditions).with_only_columns(*shown).order_by(column.saga_id).limit(limit)
            for walk in walks
        )
        merged = union_all(*(select(page.subquery()) for page in pages)).subquery()
        return select(merged).order_by(merged.c.saga_id).limit(limit)


def lock_fairly(transaction: Transaction, table: Table, key: Row) -> Row | None:
    """Lock a row, behind the starts that are open and ahead of those that come later."""
    if transaction.dialect == "postgresql":
        lock = func.pg_advisory_xact_lock(*_advisory_lock(table))
        transaction.execute(select(lock), advisory_keys(key, table))
    return transaction.find(table, key, lock=True)


def advisory_keys(key: Row, *tables: Table) -> Row:
    """The parameters that choose the advisory lock of a row in each table."""
    return {
        f"lock_{table.name}": _hash(*(key[column.name] for column in table.primary_key))
        % _ADVISORY_LOCKS
        for table in tables
    }


def _advisory_lock(table: Table) -> tuple[ColumnElement[int], ColumnElement[int]]:
    """The comment tells whoever reads `pg_stat_activity` what is being waited for."""
    number = literal_column(f"{_hash(table.name) >> 1} /* {table.name} */", Integer)
    return number, bindparam(f"lock_{table.name}", type_=Integer)


def _hash(*parts: object) -> int:
    return zlib.crc32(" ".join(map(str, parts)).encode(errors="surrogatepass"))


tables_for = lru_cache(maxsize=64)(Tables)
