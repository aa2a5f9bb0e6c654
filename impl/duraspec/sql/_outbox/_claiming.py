"""Taking due deliveries, in claim order, past whatever other workers have locked.

A delivery that waits behind its ordering key is met once and *set aside*: it leaves the index of
due rows until the holder before it lets go. So a long line behind one failure costs nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from duraspec.core import MAX_SAFE_INTEGER, Accepted
from duraspec.outbox import Delivery, Event
from duraspec.outbox.store import ClaimBatch
from duraspec.outbox.store import _rules as rules
from duraspec.sql._errors import accepted
from duraspec.sql._outbox._deliveries import Deliveries, Stored
from duraspec.sql._statements import Row

_MOST_AT_ONCE = 1_000


def claim(rows: Deliveries, command: ClaimBatch) -> list[tuple[int, Accepted[Delivery, Event]]]:
    tokens, excepted = command.attempt_tokens, command.except_destinations
    line = _Line(rows)
    walk = rows.queries.due(claiming=True, excepting=bool(excepted))
    candidates = rows.walk(walk, len(tokens), now=command.now, excepted=excepted)
    due = list(islice(rows.sound(line.unblocked(candidates)), len(tokens)))
    verdicts = [
        accepted(rules.claim(stored.delivery, command.now, token), "claim")
        for stored, token in zip(due, tokens, strict=False)
    ]
    pairs: list[tuple[Stored, Accepted[Delivery, Event]]] = list(zip(due, verdicts, strict=True))
    rows.write([(stored, verdict.state) for stored, verdict in pairs])
    for holder, blocked in line.blocked.items():
        _set_aside(rows, holder, blocked)
    return [(stored.number, verdict) for stored, verdict in pairs]


def next_due(rows: Deliveries, excepted: Sequence[str]) -> int | None:
    walk = rows.queries.due(claiming=False, excepting=bool(excepted))
    candidates = rows.walk(walk, 1, now=MAX_SAFE_INTEGER, excepted=excepted)
    first = next(rows.sound(_Line(rows).unblocked(candidates)), None)
    return first.delivery.available_at if first else None


class _Line:
    """`rules.is_claimable`, asked of an index: the first holder of a key blocks all the others."""

    def __init__(self, rows: Deliveries) -> None:
        self._rows = rows
        self._first_holders: dict[str, int | None] = {}
        self.blocked: dict[int, list[int]] = {}

    def unblocked(self, candidates: Iterable[Row]) -> Iterator[Row]:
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
