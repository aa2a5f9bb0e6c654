"""The statements on the table of deliveries, each built once and each tied to one index.

These indexes mirror a rule, so that a query finds its rows. The rule still judges each row found.

    outbox_due, outbox_due_by_destination   `claim_order`
    outbox_holders                          `is_claimable`
    outbox_by_phase, with a time            `lease_expired`
    outbox_retention                        `retires_at`
"""

from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Executable,
    Select,
    bindparam,
    case,
    func,
    or_,
    select,
)
from sqlalchemy.dialects import sqlite

from duraspec.sql._hints import led_by, led_by_until, through_index
from duraspec.sql._outbox._mapping import WAITING_COLUMNS
from duraspec.sql._schema._builder import Schema
from duraspec.sql._statements import Names


class PagedQuery(NamedTuple):
    """A query that is read in pages of `limit`. `rest` goes on after the row `after_<column>`."""

    first: Select[Any]
    rest: Select[Any]
    order: Names


def listed(name: str) -> Any:
    return bindparam(name, expanding=True)


class Queries:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.table = schema["outbox_deliveries"]
        self.column = self.table.c
        self.attempts = schema["outbox_attempts"]
        self.destinations = destinations = schema["outbox_destinations"]
        self.controls = select(destinations).where(destinations.c.store == bindparam("store"))
        self.named_controls = self.controls.where(destinations.c.destination.in_(listed("names")))
        self.turns = schema["outbox_turns"]
        suspect_at, due_at = self.column.suspect_at, self.column.due_at
        self.is_no_suspect = suspect_at.is_distinct_from(due_at)
        # Spelled so that it gives a planner no reason to use an index on `due_at`.
        self.is_due_suspect = (suspect_at <= bindparam("now")) & ~self.is_no_suspect
        self.due = cache(self._due)
        self.due_for_destination = cache(self._due_for_destination)
        self.by_ids = cache(self._by_ids)

    def through(self, index: str, *conditions: ColumnElement[bool]) -> Select[Any]:
        query = through_index(self.table, self._schema.name(index))
        return query.where(self.column.store == bindparam("store"), *conditions)

    def paged(self, query: Select[Any], *order: str) -> PagedQuery:
        columns = [self.column[name] for name in order]
        starts = [column >= bindparam(f"after_{column.name}") for column in columns[:1]]
        passed = or_(*(column > bindparam(f"after_{column.name}") for column in columns))
        first = query.order_by(*columns).limit(bindparam("limit"))
        return PagedQuery(first, first.where(*starts, passed), order)

    def _waiting(self, index: str, *conditions: ColumnElement[bool]) -> Select[Any]:
        """Without the columns that no waiting delivery has, which would slow every claim."""
        wanted = (self.column[name] for name in WAITING_COLUMNS)
        return self.through(index, *conditions).with_only_columns(*wanted)

    def _due(self, *, claiming: bool, excepting: bool) -> PagedQuery:
        query = self._waiting("outbox_due", self.column.due_at <= bindparam("now"))
        if excepting:
            query = query.where(self.column.destination_ref.not_in(listed("excepted")))
        if claiming:
            query = query.with_for_update(skip_locked=True)
        return self.paged(query, "due_at", "delivery_id")

    def _due_for_destination(self, dialect: str, *, with_suspects: bool) -> PagedQuery:
        destination, due_at = self.column.destination_ref, self.column.due_at
        query = led_by_until(
            self._waiting("outbox_due_by_destination"),
            (destination, bindparam("destination", type_=destination.type)),
            (due_at, bindparam("now", type_=due_at.type)),
            dialect,
        )
        if not with_suspects:
            query = query.where(self.is_no_suspect)
        return self.paged(query.with_for_update(skip_locked=True), "due_at", "delivery_id")

    @cached_property
    def due_suspects(self) -> PagedQuery:
        wanted = self.column.destination_ref.in_(listed("destinations"))
        query = self._waiting("outbox_suspects", self.is_due_suspect, wanted)
        return self.paged(query.with_for_update(skip_locked=True), "suspect_at", "delivery_id")

    def _by_ids(self, *, lock: bool) -> Select[Any]:
        query = self.through("outbox_by_id", self.column.delivery_id.in_(listed("ids")))
        return query.with_for_update() if lock else query

    @cached_property
    def lapsed(self) -> Select[Any]:
        """Visibility never outlasts the deadline, so it alone says whether a lease has run out."""
        leased, ran_out = self.column.phase == "leased", self.column.visibility_expires_at
        query = self.through("outbox_by_phase", leased, ran_out <= bindparam("now"))
        return query.with_for_update(skip_locked=True)

    @cached_property
    def retiring(self) -> PagedQuery:
        query = self.through(
            "outbox_retention",
            self.column.retention == bindparam("retention"),
            self.column.terminal_at < bindparam("before"),
        )
        return self.paged(query.with_for_update(skip_locked=True), "terminal_at", "delivery_id")

    @cached_property
    def first_holder(self) -> Select[Any]:
        """Of the ordering key `key`, after the row `after`."""
        number = self.column.number
        holders = led_by(self.through("outbox_holders"), self.column.held_key, bindparam("key"))
        first = holders.where(number > bindparam("after")).order_by(number).limit(1)
        return first.with_only_columns(number, self.column.phase, self.column.due_at)

    @cached_property
    def next_holder(self) -> Select[Any]:
        return self.first_holder.with_for_update()

    @cached_property
    def pin_holder(self) -> Select[Any]:
        number = self.column.number
        query = select(number, self.column.held_key).where(number == bindparam("number"))
        return query.with_for_update(skip_locked=True)

    @cached_property
    def set_aside(self) -> Executable:
        """The holder is rewritten too, so that a repeatable read from before now fails on it."""
        number = self.column.number
        due_at = case((number == bindparam("holder"), self.column.due_at))
        return self.table.update().where(number.in_(listed("numbers"))).values(due_at=due_at)

    @cached_property
    def bring_back(self) -> Executable:
        chosen = self.column.number == bindparam("chosen")
        return self.table.update().where(chosen).values(due_at=self.column.available_at)

    @cached_property
    def open_count(self) -> Select[Any]:
        is_open = self.column.phase.in_(("waiting", "leased"))
        return self.through("outbox_by_phase", is_open).with_only_columns(func.count())

    @cached_property
    def everything(self) -> Select[Any]:
        """In one statement, and so from one moment."""
        in_store = self.column.store == bindparam("store")
        return select(self.table).where(in_store).order_by(self.column.number)

    @cached_property
    def last_number(self) -> Select[Any]:
        in_phase = self.through("outbox_by_phase", self.column.phase == bindparam("phase"))
        return in_phase.with_only_columns(func.max(self.column.number))

    @cached_property
    def insert_each(self) -> Executable:
        """SQLite: insert those of a list of rows that conflict with nothing."""
        insert = sqlite.insert(self.table).on_conflict_do_nothing()
        return insert.returning(self.column.delivery_id, self.column.number)


queries_for = lru_cache(maxsize=64)(Queries)
