"""Commands on named deliveries, and the sweep."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import compress, islice
from typing import NamedTuple

from duraspec._internal.outbox_limits import MOST_IN_A_BATCH
from duraspec.core import Accepted, Rejected
from duraspec.outbox import Attempting, Delivery, Ended, Event, State
from duraspec.outbox.store import OperatorResend, OperatorRetry, OperatorRetryNow, Reason, rules
from duraspec.outbox.store.rules import Change, id_of
from duraspec.sql._errors import CorruptRowError, RejectedError, RetryableError, accepted
from duraspec.sql._outbox import _admission, _history, _messages, _reading
from duraspec.sql._outbox._deliveries import Deliveries, Stored
from duraspec.sql._outbox._results import Changed

_MOST_TRIES = 25


class Contention(StrEnum):
    ROW_LOCKED = "row_locked"


class Decided(NamedTuple):
    number: int
    verdict: rules.Verdict | Rejected[Contention] | CorruptRowError


def advance(
    rows: Deliveries,
    commands: Sequence[Change],
    remembered: Mapping[str, Stored],
    skip_locked: bool,
) -> list[Decided]:
    """Carry out the commands of those who hold leases."""
    # Commands differ only in id and token, and those of a remembered attempt are ours.
    doubtful = commands[:1] if len(remembered) == len(commands) else commands
    if not (
        len(commands) <= MOST_IN_A_BATCH
        and all(rules.is_valid(command, rows.settings.policy) for command in doubtful)
        and len({command.delivery_id for command in commands}) == len(commands)
    ):
        subject = f"a batch of up to {MOST_IN_A_BATCH} attempts, each at another delivery"
        raise RejectedError(Reason.INVALID_INPUT, subject)
    return change(rows, commands, remembered, skip_locked=skip_locked)


def change(
    rows: Deliveries,
    commands: Sequence[Change],
    remembered: Mapping[str, Stored],
    open_count: int = 0,
    *,
    skip_locked: bool = False,
) -> list[Decided]:
    """Each command names another delivery.

    A remembered record may be out of date. A change to it counts if the swap succeeds; any other
    verdict is reached again from the row, or with `skip_locked` put off if that row is locked.
    """
    decided: dict[str, Decided] = {}
    known, fresh, pending = remembered, False, commands
    for _ in range(_MOST_TRIES):
        swaps = []
        for command in pending if fresh or known else ():
            stored = known.get(command.delivery_id)
            before = stored.delivery if stored else None
            verdict = rules.change(rows.settings.policy, before, command, open_count)
            if stored and isinstance(verdict, Accepted) and verdict.state is not before:
                swaps.append((stored, verdict))
            elif fresh:
                decided.setdefault(
                    command.delivery_id, Decided(stored.number if stored else 0, verdict)
                )
        swaps.sort(key=lambda swap: swap[0].number)  # Two batches then lock in the same order.
        now, skipping = commands[0].now if swaps else 0, skip_locked and not fresh
        written = rows.write(swaps, now, remembered=not fresh, skip_locked=skipping)
        for stored, verdict in compress(swaps, written):
            decided[id_of(stored.delivery)] = Decided(stored.number, verdict)
        if skipping:
            decided |= _put_off(rows, {it: known[it].number for it in known if it not in decided})
        pending = [command for command in pending if command.delivery_id not in decided]
        if not pending:
            return [decided[command.delivery_id] for command in commands]
        known, fresh = _locked(rows, [each.delivery_id for each in pending], decided), True
    raise RetryableError(f"other writers keep changing the delivery {pending[0].delivery_id!r}")


def _put_off(rows: Deliveries, numbers: Mapping[str, int]) -> dict[str, Decided]:
    locked = rows.transaction.lock_unless_locked(rows.queries.table, list(numbers.values()))
    skipped = Decided(0, Rejected(Contention.ROW_LOCKED))
    return {name: skipped for name, number in numbers.items() if number in locked}


def _locked(rows: Deliveries, ids: Sequence[str], decided: dict[str, Decided]) -> dict[str, Stored]:
    found = {}
    for delivery_id, row in rows.by_ids(ids, lock=True).items():
        try:
            found[delivery_id] = rows.read(row)
        except CorruptRowError as error:
            decided[delivery_id] = Decided(row["number"], error)
    return found


def operate(rows: Deliveries, command: Change, actor: str | None) -> Changed:
    """Carry out an operator's command, and audit it."""
    transaction = rows.transaction
    action = command.type.removeprefix("store_").removeprefix("operator_")
    subject = f"{action} of the delivery {command.delivery_id!r}"
    rows.require_valid(command, subject)
    reopens = isinstance(command, OperatorRetry | OperatorResend)
    outbox = _admission.lock_backlog(rows) if reopens else None
    open_before = _admission.open_count(rows, outbox, 1) if outbox else 0
    ((_, verdict),) = change(rows, [command], {}, open_before)
    if isinstance(verdict, CorruptRowError):
        raise verdict
    done = accepted(verdict, subject)
    if outbox:
        outbox.open_at_most = open_before + 1
        rows.settings_table.save_counters(transaction, outbox)
    if reopens or isinstance(command, OperatorRetryNow):
        rows.wake()
    for event in done.effects:
        details = {"from": event.previous_state, "to": event.state}
        details |= {"reason": why} if (why := getattr(command, "reason", None)) else {}
        entry = ("outbox", rows.store, command.delivery_id, action)
        transaction.audit(*entry, at=command.now, actor=actor, details=details)
    return Changed(done.state, done.effects)


def resend_as_new(rows: Deliveries, delivery_id: str, now: int, actor: str | None) -> Changed:
    """Enqueue a copy of an acknowledged delivery, which its receiver will not know."""
    original = _reading.get(rows, delivery_id).delivery
    if original.state is not State.ACKNOWLEDGED:
        raise RejectedError(Reason.NOT_APPLICABLE, f"resend of the delivery {delivery_id!r}")
    (copy,) = _admission.enqueue(rows, (_messages.copy_of(original),), now, None)
    entry = ("outbox", rows.store, delivery_id, "resend")
    rows.transaction.audit(*entry, at=now, actor=actor, details={"as": copy.delivery_id})
    return Changed(copy.delivery, copy.events)


def expire(rows: Deliveries, now: int, except_tokens: Container[str] = ()) -> tuple[Event, ...]:
    """End the leases that have run out. Rows that others have locked are left to the next time."""
    found = rows.transaction.rows(rows.queries.lapsed, {"store": rows.store, "now": now})
    wanted = (row for row in found if row["attempt_token"] not in except_tokens)
    lapsed = sorted(rows.sound(wanted), key=lambda stored: id_of(stored.delivery))
    expired = [
        (stored, accepted(rules.expire(rows.settings.policy, stored.delivery, now), "sweep"))
        for stored in lapsed
    ]
    suspects = {stored.number for stored in lapsed if _was_cut_off(stored.delivery)}
    rows.write(expired, now, suspects=suspects)
    return tuple(event for _, verdict in expired for event in verdict.effects)


def unpark(
    rows: Deliveries, expired: Sequence[Event], deduplicates: Callable[[str], bool], now: int
) -> tuple[Event, ...]:
    """Retry, as an operator would, what was just parked on its way to an inbox."""
    events: list[Event] = []
    for name in (it.delivery_id for it in expired if it.state is State.UNKNOWN_OUTCOME):
        parked = _reading.get(rows, name).delivery
        assert isinstance(parked.stage, Ended)
        is_wanted = parked.stage.cancellation is None and parked.attempt < parked.max_attempts
        if is_wanted and deduplicates(parked.label.destination_ref):
            with suppress(RejectedError):  # The backlog is full.
                events += operate(rows, OperatorRetry(now, name), "inbox").events
    return tuple(events)


def _was_cut_off(lapsed: Delivery) -> bool:
    """Whether its holder fell silent in the send. One that only hung sent heartbeats to the end."""
    if not isinstance(lapsed.stage, Attempting):
        return False
    lease = lapsed.stage.lease
    was_renewed = lease.last_activity_at > lapsed.stage.attempt_started_at
    return not (was_renewed and lease.visibility_expires_at == lease.attempt_deadline_at)


def retire(rows: Deliveries, now: int) -> int:
    """Delete one batch of the deliveries that are past retention, and say how many."""
    policy = rows.settings.policy
    most, before = policy.maintenance_batch_size, now - policy.terminal_retention_ms
    oldest: dict[str, Stored] = {}
    for retention in ("resolved",) if policy.keep_unresolved else ("resolved", "unresolved"):
        found = rows.scan(rows.queries.retiring, most, retention=retention, before=before)
        oldest |= {id_of(stored.delivery): stored for stored in islice(rows.sound(found), most)}
    retired = rules.select_retired(policy, (stored.delivery for stored in oldest.values()), now)
    gone = [oldest[delivery_id] for delivery_id in retired]
    with_history = [each.number for each in gone if _history.may_have_rows(each.delivery)]
    rows.delete([each.number for each in gone], with_history)
    return len(retired)
