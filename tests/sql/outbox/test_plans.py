"""No recurring operation reads the finished rows, however many there are."""

from datetime import timedelta

import pytest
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
    outbox.due(), outbox.claim_from({"hook": 1}, suspects=True, now=60_000)
    outbox.due_in(), outbox.claim_from({"hook": 1}, now=60_000)
    outbox.get("due 0"), outbox.next_due(), outbox.counts(), outbox.capacity()
    outbox.receipts(limit=5), outbox.receipts(states=["queued", "dead_lettered"])


def test_history_slows_upkeep(database):
    options = {"terminal_retention": timedelta(seconds=1), "maintenance_batch_size": 20}
    outbox = Outbox(database, "history").configure(**options)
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


@pytest.mark.parametrize("analyzed", ["when empty", "with one row", "now"])
def test_a_backlog_costs_nothing_to_claims_from_it_or_past_it(database, analyzed):
    def analyze_if(moment):
        if moment == analyzed:
            analyze(database, DELIVERIES)

    # Each has a name of its own: until a vacuum, passing a deleted row counts as reading it.
    earlier, outbox = Outbox(database, "earlier"), Outbox(database, f"analyzed {analyzed}")
    add(earlier, "deleted")
    multiply(earlier, 2**10)
    database.empty()  # The table keeps its pages, and so looks large and idle.
    analyze_if("when empty")
    outbox.enqueue("down", "paid", 1, now=0)
    analyze_if("with one row")
    multiply(outbox, BACKLOG)
    analyze_if("now")
    with rows_read(database, DELIVERIES) as read:
        for number in range(12):  # Enough for PostgreSQL to settle on a generic plan.
            add(outbox, f"new {number}", ordering_key="key", idempotency_key="k" * (number + 1))
            assert (outbox.due_in(now=0), outbox.next_due()) == ({"down": 0, "hook": 0}, 0)
            assert outbox.due(now=0).with_suspects == ()
            assert outbox.claim_from({"down": 5}, suspects=True, now=0) == []
            attempts = outbox.claim_from({"hook": 5}, suspects=False, now=0) + outbox.claim(
                1, now=0
            )
            assert [each.destination for each in attempts] == ["hook", "down"]
            outcomes = [(it, Acknowledged()) for it in outbox.begin(attempts, now=0)]
            outbox.settle(outcomes, skip_locked=True, now=0)
        assert outbox.sweep(now=0).events == ()
    assert read() < BACKLOG
