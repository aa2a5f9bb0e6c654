"""No recurring operation reads the finished rows, however many there are."""

from datetime import timedelta

from sqlalchemy import String, cast, func, select

from duraspec.outbox import Acknowledged, Retryable, store
from duraspec.sql import Outbox
from tests.sql.outbox.helpers import add, begun, drain, rows
from tests.support.databases import analyze, full_scans, table_of
from tests.support.work import rows_read

HISTORY, BACKLOG = 2**17, 2**14
DELIVERIES = "outbox_deliveries"


def multiply(outbox, count):
    """Double its one row again and again, within the database."""
    table = table_of(outbox.database, DELIVERIES)
    (first,) = rows(outbox.database)
    copied = {name: table.c[name] for name in first if first[name] is not None}
    copied["delivery_id"] = cast(copied.pop("number"), String) + "."
    with outbox.database.engine.begin() as connection:
        for doubling in range(count.bit_length() - 1):
            columns = {**copied, "delivery_id": copied["delivery_id"] + str(doubling)}
            connection.execute(table.insert().from_select(list(columns), select(*columns.values())))
        assert connection.scalar(select(func.count()).select_from(table)) == count


def busy_day(outbox):
    for number in range(10):
        add(outbox, f"due {number}", idempotency_key=f"{number}", ordering_key=f"{number % 5}")
    assert not add(outbox, "due 0", idempotency_key="0").created
    first, second, third = begun(outbox, 3)
    named = store.Attempt(second.delivery_id, second.attempt_token)
    outbox.settle([(first, Acknowledged()), (named, Retryable())], now=0)
    outbox.claim(except_destinations=["down"], now=0)
    swept = outbox.sweep(now=60_000)
    assert (len(swept.events), swept.retired) == (4, 20)
    outbox.retry(third.delivery_id, now=60_000)
    outbox.cancel(third.delivery_id, now=60_000)
    outbox.due_in(), outbox.claim_from({"hook": 1}, now=60_000)
    outbox.get("due 0"), outbox.next_due(), outbox.counts(), outbox.capacity()
    outbox.receipts(limit=5), outbox.receipts(states=["queued", "dead_lettered"])


def test_history_slows_upkeep(database):
    options = {"terminal_retention": timedelta(seconds=1), "maintenance_batch_size": 20}
    outbox = Outbox(database).configure(**options)
    add(outbox, "done")
    drain(outbox)
    multiply(outbox, HISTORY)
    analyze(database, DELIVERIES)
    with rows_read(database, DELIVERIES) as read:
        assert full_scans(database, lambda: busy_day(outbox), DELIVERIES) == []
    assert read() < HISTORY / 20

    # The count does notice a filter that has no index.
    with rows_read(database, DELIVERIES) as read:
        outbox.receipts(kind="rare")
    assert read() > HISTORY / 2


def test_a_backlog_costs_nothing_to_claims_from_it_or_past_it(database, outbox):
    # The statistics are from a quiet time, when nothing waited.
    add(outbox, "done")
    drain(outbox)
    multiply(outbox, 2**10)
    analyze(database, DELIVERIES)
    database.empty()
    outbox.enqueue("down", "paid", 1, now=0)
    multiply(outbox, BACKLOG)
    for fresh_statistics in (False, True):
        if fresh_statistics:
            analyze(database, DELIVERIES)
        with rows_read(database, DELIVERIES) as read:
            for number in range(12):  # Enough for PostgreSQL to settle on a generic plan.
                add(outbox, f"{fresh_statistics} {number}", now=1)
                assert outbox.due_in(now=1) == {"down": -1, "hook": 0}
                attempts = outbox.claim_from({"hook": 5}, now=1) + outbox.claim(1, now=1)
                assert [each.destination for each in attempts] == ["hook", "down"]
                begins = outbox.begin(attempts, now=1)
                outbox.settle([(each, Acknowledged()) for each in begins], now=1)
        assert read() < BACKLOG / 2, fresh_statistics
