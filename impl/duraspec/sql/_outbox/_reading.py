"""Listing and counting."""

import heapq
from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import func

from duraspec.outbox import State, receipt
from duraspec.sql._outbox._deliveries import Deliveries
from duraspec.sql._outbox._mapping import PHASES
from duraspec.sql._outbox._results import ReceiptPage
from duraspec.sql._statements import Row


def in_order(
    rows: Deliveries,
    page: int,
    states: Collection[State] = tuple(State),
    after: int = 0,
    **equal: str | None,
) -> Iterator[Row]:
    """By sequence: one walk along the index for each phase, merged."""
    queries, walks = rows.queries, []
    column = queries.column
    wanted = [column[name] == value for name, value in equal.items() if value is not None]
    if len(set(states)) < len(State):
        wanted.append(column.state.in_([state.value for state in states]))
    for phase in sorted({PHASES[state] for state in states}):
        query = queries.through("outbox_by_phase", column.phase == phase, column.number > after)
        walks.append(rows.walk(queries.walk(query.where(*wanted), "number"), page))
    previous = None
    for row in heapq.merge(*walks, key=lambda row: row["number"]):
        if row["number"] != previous:  # It may have changed phase between two queries.
            yield row
        previous = row["number"]


def page_of(rows: Deliveries, found: Iterator[Row], limit: int) -> ReceiptPage:
    listed = list(islice(rows.sound(found), limit + 1))
    after = listed[limit - 1].number if len(listed) > limit else None
    return ReceiptPage(tuple(receipt(stored.delivery) for stored in listed[:limit]), after)


def counts(rows: Deliveries, states: Collection[State]) -> dict[State, int]:
    column = rows.queries.column
    query = rows.queries.through("outbox_by_phase", column.phase.in_({PHASES[s] for s in states}))
    by_state = query.with_only_columns(column.state, func.count()).group_by(column.state)
    found = {each[0]: each[1] for each in rows.transaction.execute(by_state, {"store": rows.store})}
    return {state: found.get(state.value, 0) for state in states}


def last_number(rows: Deliveries) -> int | None:
    """Of the newest delivery that the outbox still holds."""
    found = [
        rows.transaction.execute(
            rows.queries.last_number, {"store": rows.store, "phase": phase}
        ).scalar()
        for phase in sorted(set(PHASES.values()))
    ]
    return max((number for number in found if number is not None), default=None)
