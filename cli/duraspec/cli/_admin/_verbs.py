"""The verbs. Each gives a result as JSON, and the same as lines of text."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from duraspec.cli._admin import _text
from duraspec.cli._admin._desk import PAGE, Desk, Order, Row, Selection, each_or_any, paged
from duraspec.core import DuraspecError, Json
from duraspec.sql import AuditEntry, CorruptRowError, Database, RejectedError
from duraspec.sql._transaction import Transaction
from duraspec.wire import codec


class Result(NamedTuple):
    document: Json
    lines: list[str]
    exit_status: int = 0


def status(desks: Sequence[Desk]) -> Result:
    counts = [
        {"machine": desk.machine, "store": desk.store, "state": state, "count": count}
        for desk in desks
        for state, count in desk.counts().items()
        if count
    ]
    lines = _text.table(counts) or ["nothing is unfinished, and nothing needs an operator"]
    return Result({"kind": "admin_status", "counts": counts}, lines)


def listing(desks: Sequence[Desk], selection: Selection, limit: int) -> Result:
    found = list(islice(_selected(desks, selection), limit + 1))
    shown, more = found[:limit], len(found) > limit
    records = [
        {"store": desk.store, "id": row.id, "record": desk.listed(row)} for desk, row in shown
    ]
    lines = _text.table(
        [
            {"store": desk.store, "id": row.id, "state": row.state, **row.cells}
            for desk, row in shown
        ]
    )
    summary = f"{len(shown):,} listed" + ("; there are more, so raise --limit" if more else "")
    return Result({"kind": "admin_list", "records": records, "more": more}, [*lines, summary])


def show(desks: Sequence[Desk], names: Sequence[str], *, with_data: bool) -> Result:
    records, lines = [], []
    for name in names:
        for desk, row in _named(desks, name):
            trail = list(
                _trail(desk.database, machine=desk.machine, store=desk.store, subject=name)
            )
            record = desk.details(row, with_data=with_data)
            audit = [codec(AuditEntry).encode(entry) for entry in trail]
            records.append({"store": desk.store, "id": name, "record": record, "audit": audit})
            lines += _text.outline({"store": desk.store, **record}) + _text.table(audit) + [""]
    return Result({"kind": "admin_show", "records": records}, lines[:-1])


def audit(database: Database, names: Sequence[str], limit: int, **filters: str | None) -> Result:
    """The latest entries, oldest first."""
    latest: list[AuditEntry] = []
    for subject in each_or_any(names):
        for entry in _trail(database, subject=subject, **filters):
            latest.append(entry)
            del latest[:-limit]
    entries = [codec(AuditEntry).encode(entry) for entry in latest]
    lines = [*_text.table(entries), f"{len(entries):,} listed"]
    return Result({"kind": "admin_audit", "entries": entries}, lines)


def act(
    desks: Sequence[Desk],
    order: Order,
    chosen: Sequence[str] | Selection,
    limit: int | None,
    *,
    dry_run: bool,
) -> Result:
    """Each record has a transaction of its own. A dry run does the same, and rolls it back."""
    if isinstance(chosen, Selection):
        targets = _selected(desks, chosen)
    else:  # A mistyped id stops the command before it changes anything.
        targets = iter([_the_one(desks, name) for name in dict.fromkeys(chosen)])
    results = [_apply(desk, order, row, dry_run) for desk, row in islice(targets, limit)]
    refused = sum("refused" in each for each in results)
    done = f"{len(results) - refused:,} {'would be changed' if dry_run else 'changed'}"
    document = {"kind": "admin_action", "verb": order.verb, "dry_run": dry_run, "results": results}
    summary = f"{order.verb}: {done}, {refused:,} refused"
    return Result(document, [*_text.table(results), summary], 1 if refused else 0)


class _RollBackError(Exception):
    """Ends the transaction of a dry run."""


def _apply(desk: Desk, order: Order, row: Row, dry_run: bool) -> Json:
    result = {"store": desk.store, "id": row.id, "from": row.state}

    def operation(transaction: Transaction) -> None:
        result["to"] = desk.act(order, row, transaction.connection)
        if dry_run:
            raise _RollBackError

    try:
        with suppress(_RollBackError):
            desk.database._backend.run(operation)
    except RejectedError as error:
        result["refused"] = error.reason.value
    except CorruptRowError:
        result["refused"] = "corrupt_record"
    return result


def _selected(desks: Sequence[Desk], selection: Selection) -> Iterator[tuple[Desk, Row]]:
    return ((desk, row) for desk in desks for row in desk.rows(selection))


def _named(desks: Sequence[Desk], name: str) -> list[tuple[Desk, Row]]:
    found = [(desk, row) for desk in desks if (row := desk.find(name))]
    if not found:
        raise DuraspecError(f"there is no record {name!r}")
    return found


def _the_one(desks: Sequence[Desk], name: str) -> tuple[Desk, Row]:
    first, *others = found = _named(desks, name)
    if others:
        stores = " and ".join(repr(desk.store) for desk, _ in found)
        raise DuraspecError(f"{name!r} is in the stores {stores}: choose with --store")
    return first


def _trail(database: Database, **filters: Json) -> Iterator[AuditEntry]:
    return paged(
        lambda last: database.audit_trail(after=last.number if last else 0, limit=PAGE, **filters)
    )
