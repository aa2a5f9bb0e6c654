"""Pauses, holds and rate limits. A destination that never had one has no row."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, fields

from duraspec.outbox.store import DestinationControl, Hold, rules
from duraspec.sql._errors import RetryableError
from duraspec.sql._outbox._deliveries import Deliveries
from duraspec.sql._statements import Row

Controls = dict[str, DestinationControl]

_FIELDS = tuple(field.name for field in fields(DestinationControl))


def read(rows: Deliveries, names: Collection[str] | None = None) -> Controls:
    """The controls of these destinations, or else of all, that differ from the default."""
    if names is not None and not names:
        return {}
    query = rows.queries.controls if names is None else rows.queries.named_controls
    found = rows.transaction.rows(query, {"store": rows.store, "names": list(names or ())})
    controls = sorted(map(_control_in, found), key=lambda each: each.destination)
    return {it.destination: it for it in controls if it != DestinationControl(it.destination)}


def opens_at(controls: Controls, destination: str) -> int | None:
    """`rules.opens_at`, also for a destination without a control."""
    return rules.opens_at(controls[destination]) if destination in controls else 0


def allowances(controls: Controls, now: int) -> dict[str, int]:
    """How many deliveries may be claimed now, for each destination that has a limit."""
    found = {name: rules.allowance(control, now) for name, control in controls.items()}
    return {name: most for name, most in found.items() if most is not None}


def spend(rows: Deliveries, controls: Controls, claimed: Iterable[str], now: int) -> None:
    """Count claims against their rates. The controls were not locked, so this may lose a race."""
    for name, count in sorted(Counter(each for each in claimed if each in controls).items()):
        before = controls[name]
        after = rules.after_claims(before, now, count)
        where = {"store": rows.store, **asdict(before)}
        if after != before and not rows.transaction.update(
            rows.queries.destinations, asdict(after), where=where
        ):
            raise RetryableError(f"another worker has claimed for {name!r}")


def change(rows: Deliveries, command: rules.Control, actor: str | None, why: Row) -> None:
    """Carry out a command. All but a hold, which receivers ask for routinely, are audited."""
    name, table = command.destination, rows.queries.destinations
    action = command.type.removeprefix("store_")
    rows.require_valid(command, f"{action} of the destination {name!r:.300}")
    key = {"store": rows.store, "destination": name}
    default = {**key, **asdict(DestinationControl(name))}
    before = _control_in(rows.transaction.lock_or_create(table, default))
    after = rules.control(before, command)
    if after == before:
        return
    rows.transaction.update(table, asdict(after), where=key)
    if not isinstance(command, Hold):
        rows.wake()
        details = {each: value for each, value in why.items() if value is not None}
        entry = ("destination", rows.store, name, action)
        rows.transaction.audit(*entry, at=command.now, actor=actor, details=details or None)


def _control_in(row: Row) -> DestinationControl:
    return DestinationControl(*(row[name] for name in _FIELDS))
