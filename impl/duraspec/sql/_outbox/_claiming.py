"""Taking due deliveries, in claim order, past whatever other workers have locked.

A delivery that waits behind its ordering key is met once and *set aside*: it leaves the index of
due rows until the holder before it lets go. So a long line behind one failure costs nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

from duraspec.core import MAX_SAFE_INTEGER, Accepted
from duraspec.outbox import Delivery, Event
from duraspec.outbox.store import ClaimAndBegin, ClaimBatch, rules
from duraspec.sql._errors import accepted
from duraspec.sql._outbox import _destinations
from duraspec.sql._outbox._deliveries import Deliveries, Stored
from duraspec.sql._outbox._queries import PagedQuery
from duraspec.sql._statements import Row

Claim: TypeAlias = tuple[int, Accepted[Delivery, Event]]
"""A row's number, and the verdict that was written to it."""

_MOST_AT_ONCE = 1_000


def claim(rows: Deliveries, command: ClaimBatch) -> list[Claim]:
    order, controls = _ClaimOrder(rows), _destinations.read(rows)
    left = _destinations.allowances(controls, command.now)
    due: dict[int, Stored] = {}
    while True:  # Once more for each destination that uses up its allowance on the way.
        excepted = [*command.except_destinations, *(name for name in left if not left[name])]
        paged = rows.queries.due(claiming=True, excepting=bool(excepted))
        values = {"now": command.now, "excepted": excepted}
        for stored in order.take(paged, len(command.attempt_tokens), **values):
            name = stored.delivery.label.destination_ref
            if stored.number in due or len(due) == len(command.attempt_tokens):
                continue
            if left.get(name) == 0:
                break
            due[stored.number] = stored
            if name in left:
                left[name] -= 1
        else:
            return _lease(rows, order, controls, list(due.values()), command)


def claim_from(
    rows: Deliveries, command: ClaimBatch, quotas: Mapping[str, int], suspects: bool | None
) -> list[Claim]:
    """For each destination in turn, the claim that excepts all the others."""
    order, controls = _ClaimOrder(rows), _destinations.read(rows, quotas)
    allowed = _destinations.allowances(controls, command.now)
    left = {name: min(most, allowed.get(name, most)) for name, most in quotas.items()}
    left = {name: most for name, most in left.items() if most}
    due: list[Stored] = []
    if suspects and left:
        due = _group_of_suspects(rows, order, left, command.now)
    elif not suspects:
        dialect = rows.transaction.dialect
        paged = rows.queries.due_for_destination(dialect, with_suspects=suspects is None)
        for destination, most in left.items():
            due += order.take(paged, most, now=command.now, destination=destination)
    return _lease(rows, order, controls, due, command)


def _group_of_suspects(
    rows: Deliveries, order: "_ClaimOrder", left: dict[str, int], now: int
) -> list[Stored]:
    """Suspects that can afford to meet in another crash, or else one that cannot, alone."""
    group: list[Stored] = []
    values = {"now": now, "destinations": list(left)}
    for stored in order.take(rows.queries.due_suspects, sum(left.values()), **values):
        delivery = stored.delivery
        if delivery.attempt > 1 or delivery.max_attempts <= 2:
            return group or [stored]
        if left[delivery.label.destination_ref]:
            left[delivery.label.destination_ref] -= 1
            group.append(stored)
    return group


def _lease(
    rows: Deliveries,
    order: "_ClaimOrder",
    controls: _destinations.Controls,
    due: list[Stored],
    command: ClaimBatch,
) -> list[Claim]:
    now, begin = command.now, isinstance(command, ClaimAndBegin)
    leased = [
        (stored, accepted(rules.claim(stored.delivery, now, token, begin=begin), "claim"))
        for stored, token in zip(due, command.attempt_tokens, strict=False)
    ]
    served = (stored.delivery.label.destination_ref for stored in due)
    _destinations.spend(rows, controls, served, now)
    rows.write(leased, now)
    for holder, blocked in order.blocked.items():
        _set_aside(rows, holder, blocked)
    return [(stored.number, verdict) for stored, verdict in leased]


def next_due(rows: Deliveries, excepted: Sequence[str]) -> int | None:
    """The first delivery in claim order decides, unless its destination opens later."""
    order, controls, instants = _ClaimOrder(rows), _destinations.read(rows), list[int]()
    passed = [*excepted, *(name for name in controls if controls[name].paused)]
    while True:
        paged = rows.queries.due(claiming=False, excepting=bool(passed))
        for _, first in order.take(paged, 1, now=MAX_SAFE_INTEGER, excepted=passed):
            opens_at = _destinations.opens_at(controls, first.label.destination_ref) or 0
            instants.append(max(first.available_at, opens_at))
            if opens_at > first.available_at:
                passed.append(first.label.destination_ref)
                break
        else:
            return min(instants, default=None)


class _ClaimOrder:
    """`rules.is_claimable`, asked of an index: the first holder of a key blocks all the others."""

    def __init__(self, rows: Deliveries) -> None:
        self._rows = rows
        self._first_holders: dict[str, int | None] = {}
        self.blocked: dict[int, list[int]] = {}

    def take(self, paged: PagedQuery, most: int, **values: object) -> list[Stored]:
        candidates = self._rows.scan(paged, most, **values)
        return list(islice(self._rows.sound(self._unblocked(candidates)), most))

    def _unblocked(self, candidates: Iterable[Row]) -> Iterator[Row]:
        for row in candidates:
            holder = None if row["held_key"] is None else self._first_holder(row["held_key"])
            if holder is None or holder >= row["number"]:
                yield row
            else:
                self.blocked.setdefault(holder, []).append(row["number"])

    def _first_holder(self, key: str) -> int | None:
        if key not in self._first_holders:
            rows = self._rows
            values = {"store": rows.store, "key": key, "after": 0}
            first = rows.transaction.execute(rows.queries.first_holder, values).scalar()
            self._first_holders[key] = first
        return self._first_holders[key]


def _set_aside(rows: Deliveries, holder: int, blocked: Sequence[int]) -> None:
    """Only with the holder locked: it then lets go after this commits, and finds them."""
    pinned = rows.transaction.execute(rows.queries.pin_holder, {"number": holder}).first()
    if pinned is None or pinned.held_key is None:
        return
    for start in range(0, len(blocked), _MOST_AT_ONCE):
        numbers = [holder, *blocked[start : start + _MOST_AT_ONCE]]
        rows.transaction.execute(rows.queries.set_aside, {"holder": holder, "numbers": numbers})
