"""A corrupt row is named and left as it is, and the others are processed."""

from datetime import timedelta

import pytest

from duraspec._internal import logs
from duraspec.outbox import Acknowledged, State
from duraspec.sql import CorruptRowError, Outbox
from tests.sql.outbox.helpers import add, begun, deliver, drain, edit, ids, rows
from tests.support.databases import on, table_of

LAPSED, YEAR = 30_000, 31_536_000_000


@pytest.fixture(autouse=True)
def _nothing_reported_yet():
    logs._once.cache_clear()


@pytest.mark.parametrize(
    "damage",
    [
        {"state": "sent"},
        {"state": "claimed"},
        {"payload": '"another"'},
        {"payload": None},
        {"attempt": -1},
        {"available_at": 5},
        {"unknown_outcome_policy": "never"},
    ],
    ids=str,
)
def test_a_claim_passes_over_it(database, outbox, damage, caplog):
    for name in "abc":
        add(outbox, name)
    edit(database, "a", **damage)
    damaged = rows(database)[0]
    assert ids(outbox.claim_from({"hook": 1}, now=0)) == ["b"]
    assert [deliver(outbox, limit=1) for _ in range(2)] == [["c"], []]
    assert outbox.next_due() is None
    assert [each.label.delivery_id for each in outbox.receipts().receipts] == ["b", "c"]
    assert "('default', 'a')" in caplog.text
    for operation in (outbox.get, outbox.cancel):
        with pytest.raises(CorruptRowError) as raised:
            operation("a")
        assert raised.value.key == ("default", "a")
    assert rows(database)[0] == damaged


def test_a_column_that_is_foreign_to_the_state_is_ignored(database, outbox):
    add(outbox, "a")
    edit(database, "a", attempt_token="left over", terminal_at=0)
    assert drain(outbox) == ["a"]


def test_a_sweep_neither_expires_nor_deletes_it(database, outbox):
    outbox.configure(maintenance_batch_size=1)
    for name in "abcd":
        add(outbox, name)
    deliver(outbox, limit=2)
    outbox.claim(now=0)
    edit(database, "a", evidence="{")
    edit(database, "c", attempt_deadline_at=1)
    before = rows(database)
    swept = outbox.sweep(now=YEAR)
    assert (ids(swept.events), swept.retired) == (["d"], 1)
    assert rows(database)[:2] == [before[0], before[2]]


def test_the_rest_of_a_batch_is_settled(database, outbox):
    for name in "ab":
        add(outbox, name)
    attempts = begun(outbox)
    edit(database, "a", generation=-1)
    corrupt, sound = outbox.settle([(each, Acknowledged()) for each in attempts], now=0)
    assert (corrupt.reason, sound.state) == ("corrupt_record", State.ACKNOWLEDGED)


def test_it_still_holds_its_ordering_key(database, outbox):
    for name in "ab":
        add(outbox, name, ordering_key="key")
    edit(database, "a", state="sent")
    damaged = rows(database)[0]
    assert drain(outbox) == []
    assert rows(database)[0] == damaged
    edit(database, "a", state="queued")
    assert drain(outbox) == ["a", "b"]


def test_a_corrupt_policy_is_named_and_can_be_replaced(database, outbox):
    outbox.configure(max_attempts=2)
    with database.engine.begin() as connection:
        connection.execute(table_of(database, "outboxes").update().values(policy="{"))
    with pytest.raises(CorruptRowError, match="outboxes"):
        add(Outbox(database), "a")
    assert add(Outbox(database).configure(max_attempts=3), "a").created


@on("sqlite")
@pytest.mark.parametrize("value", ["'text'", "x'ff'", "CAST(x'ff' AS TEXT)", "1.5"])
def test_sqlite_may_hold_anything_in_any_column(database, value):
    table = table_of(database, "outbox_deliveries")
    fixed = {"number", "store", "max_attempts", "attempt"}  # The database refuses these itself.
    for column in sorted(set(table.c.keys()) - fixed):
        outbox = Outbox(database, column).configure(terminal_retention=timedelta(seconds=1))
        for name in ("ended", "leased", "waiting"):
            add(outbox, name)
        deliver(outbox, limit=1)
        begun(outbox, 1)
        with database.engine.begin() as connection:
            update = f"UPDATE OR IGNORE {table.name} SET {column} = {value} WHERE store = ?"
            connection.exec_driver_sql(update, (column,))
        add(outbox, "z sound")
        outbox.sweep(now=LAPSED)
        outbox.receipts(), outbox.counts(), outbox.next_due(), outbox.due_in()
        claimed = [each for _ in range(2) for each in outbox.claim(1, now=LAPSED)]
        assert "z sound" in ids(outbox.begin(claimed, now=LAPSED)), column
