"""How each of a delivery's last attempts ended.

An acknowledgement needs no row while the delivery's own row tells of it. The others lie in a ring
of slots, so that recording one never needs the right to delete.
"""

from collections.abc import Sequence

from sqlalchemy import Table, select

from duraspec.outbox import Delivery, Ended, Leased, Queued, State
from duraspec.sql._outbox._results import PastAttempt
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

MOST_KEPT = 20


def ended_attempt(before: Delivery, after: Delivery, now: int) -> PastAttempt | None:
    """The attempt that needs a row because of this change, if one does."""
    stage = after.stage
    if isinstance(stage, Queued):  # If it was acknowledged, it is being sent again.
        return _acknowledgement(before)
    failure, was_given_back = after.failure, after.attempt < before.attempt
    if failure is None or was_given_back or not isinstance(before.stage, Leased):
        return None
    return PastAttempt(after.attempt, now, stage.state, failure.message)


def record(
    transaction: Transaction, table: Table, ended: Sequence[tuple[int, PastAttempt]]
) -> None:
    """Store attempts, each with the row number of another delivery."""
    rows: list[Row] = [
        {"number": number, "slot": it.attempt % MOST_KEPT, "attempt": it.attempt, "at": it.at}
        | {"status": str(it.status), "cause": it.cause}
        for number, it in ended
    ]
    inserted = set(transaction.insert_absent(table, rows))
    transaction.update_many(table, [row for row in rows if row["number"] not in inserted])


def read(
    transaction: Transaction, table: Table, number: int, delivery: Delivery
) -> list[PastAttempt]:
    rows = transaction.rows(select(table).where(table.c.number == number))
    found = [PastAttempt(it["attempt"], it["at"], State(it["status"]), it["cause"]) for it in rows]
    found += filter(None, [_acknowledgement(delivery)])
    return sorted(found, key=lambda each: each.attempt)[-MOST_KEPT:]


def may_have_rows(delivery: Delivery) -> bool:
    return delivery.attempt > (delivery.state is State.ACKNOWLEDGED)


def _acknowledgement(delivery: Delivery) -> PastAttempt | None:
    stage = delivery.stage
    if isinstance(stage, Ended) and stage.state is State.ACKNOWLEDGED:
        return PastAttempt(delivery.attempt, stage.terminal_at, stage.state, None)
    return None
