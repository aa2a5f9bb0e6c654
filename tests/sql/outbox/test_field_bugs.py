"""Faults that other outboxes and queues have shipped in their storage, each by its name."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine, event

from duraspec.core import Data, Rejected
from duraspec.outbox import Acknowledged, Retryable, State, store
from duraspec.sql import Outbox, ScratchDatabase
from tests.sql.outbox.helpers import add, begun, drain, ids, states
from tests.support.databases import (
    PATIENCE,
    blocked_or_done,
    in_thread,
    kind_of,
    on,
    paused,
)

STALE = Rejected(store.Reason.STALE)
LAPSED = 30_000
WRITE = "UPDATE .* SET"


def test_big_integer_rounded(outbox):
    payload = {"id": 9007199254740993, "huge": -(10**30) - 1, "whole": 1.0}
    outbox.enqueue("hook", "paid", payload, now=0)
    (attempt,) = begun(outbox)
    assert repr(sorted(attempt.payload.items())) == repr(sorted(payload.items()))
    outbox.settle([(attempt, Acknowledged(Data.of(payload)))], now=0)
    assert "9007199254740993" in outbox.get(attempt.delivery_id).stage.evidence.text


def test_sweep_overwrites_finished(database, outbox):
    add(outbox, "a")
    (attempt,) = begun(outbox)
    with paused(database, lambda: outbox.sweep(now=LAPSED), before=WRITE):
        settling = in_thread(outbox.settle, [(attempt, Acknowledged())], now=LAPSED)
        assert blocked_or_done(database, settling)
    assert settling.result(PATIENCE) == [STALE]
    assert states(outbox) == {"a": State.UNKNOWN_OUTCOME}


def test_sweep_overwrites_finished_when_the_result_is_about_to_commit(database, outbox):
    add(outbox, "a")
    (attempt,) = begun(outbox)
    named = store.Attempt("a", attempt.attempt_token)
    with paused(database, lambda: outbox.settle([(named, Acknowledged())], now=1), before="COMMIT"):
        sweeping = in_thread(outbox.sweep, now=LAPSED)
        blocked_or_done(database, sweeping)
    assert sweeping.result(PATIENCE).events == ()
    assert states(outbox) == {"a": State.ACKNOWLEDGED}


def test_sweep_overwrites_finished_when_another_sweeps_and_claims(database, outbox):
    add(outbox, "a")
    outbox.claim(now=0)

    def recover():
        return outbox.sweep(now=LAPSED).events, outbox.claim(now=LAPSED + 1000)

    with paused(database, lambda: outbox.sweep(now=LAPSED), before=WRITE) as first:
        second = in_thread(recover)
        blocked_or_done(database, second)
    events, claimed = second.result(PATIENCE)
    assert len(first.result().events + events) == 1
    (attempt,) = claimed + outbox.claim(now=LAPSED + 1000)
    assert outbox.get("a") == attempt.delivery


def test_commit_order_gap(database, outbox):
    outbox.settings()
    with database.engine.begin() as slow:
        add(outbox, "slow", connection=slow)
        quick = in_thread(lambda: add(outbox, "quick") and drain(outbox))
        assert blocked_or_done(database, quick) == (kind_of(database) == "sqlite")
    assert sorted(quick.result(PATIENCE) + drain(outbox)) == ["quick", "slow"]


def test_sent_before_commit(database, orders, outbox):
    with database.engine.connect() as connection:
        connection.execute(orders.insert().values(id=1))
        add(outbox, "a", idempotency_key="k", connection=connection)
        early = in_thread(outbox.claim, now=0)
        blocked_or_done(database, early)
        connection.rollback()
        assert early.result(PATIENCE) == outbox.claim(now=0) == []
        assert connection.execute(orders.select()).all() == []
    assert add(outbox, "b", idempotency_key="k").created


def test_collation_folds_keys(database, outbox):
    keys = ["key", "KEY", "kéy", "key "]
    for key in keys:
        assert add(outbox, key, idempotency_key=key, ordering_key=key).created
    assert [Outbox(database, key).claim(now=0) for key in ("DEFAULT", "default ")] == [[], []]
    claimed = outbox.claim(attempt_tokens=["token"] * 4, now=0)
    assert ids(claimed) == sorted(keys, key=str.encode)
    for token in ("TOKEN", "token ", "tokén"):
        assert outbox.begin([store.Attempt("key", token)], now=0) == [STALE]


@on("mariadb")
@pytest.mark.parametrize("keys", [("key", "key"), ("key 1", "key 2")], ids=["same", "neighbours"])
def test_gap_lock_deadlock(database, outbox, keys):
    def enqueue(key):
        with database.engine.connect() as connection:
            connection.execution_options(isolation_level="REPEATABLE READ")
            enqueued = outbox.enqueue("hook", "paid", 1, idempotency_key=key, connection=connection)
            connection.commit()
            return enqueued.delivery_id

    # Whatever the first has read before it inserts, it holds no gap that the second needs.
    with paused(database, lambda: enqueue(keys[0]), before="INSERT") as first:
        second = in_thread(enqueue, keys[1])
        assert not blocked_or_done(database, second)
    assert {first.result(), second.result()} == set(states(outbox))
    assert len(states(outbox)) == len(set(keys))


@on("sqlite")
@pytest.mark.parametrize("whose", ["ours", "the caller's"])
def test_sqlite_deferred_upgrade(database, outbox, whose):
    add(outbox, "a")

    def cancel():
        if whose == "ours":
            return outbox.cancel("a", now=0)
        with database.engine.begin() as connection:
            return outbox.cancel("a", now=0, connection=connection)

    with paused(database, cancel, before=WRITE) as first:
        second = in_thread(add, outbox, "b")
        assert blocked_or_done(database, second)
    assert (first.result().state, second.result(PATIENCE).created) == (State.CANCELLED, True)


@pytest.fixture
def outbox_in_zone(database, monkeypatch):
    """Moves this process, and gives an outbox whose connections have moved too."""
    engines = []

    def move(zone, offset):
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        setting = {
            "sqlite": "SELECT 1",
            "postgresql": f"SET TIME ZONE '{zone}'",
            "mariadb": f"SET time_zone = '{offset}'",
        }[kind_of(database)]

        def set_zone(driver, _record):
            driver.cursor().execute(setting)
            driver.commit()

        engines.append(create_engine(database.engine.url))
        event.listen(engines[-1], "connect", set_zone)
        return Outbox(ScratchDatabase(engines[-1], join=database.prefix))

    yield move
    monkeypatch.undo()
    time.tzset()
    for engine in engines:
        engine.dispose()


def test_time_zone_shifts_due(database, outbox_in_zone):
    # Read as a local time, this does not exist in Los Angeles.
    due = int(datetime(2025, 3, 9, 2, 30, tzinfo=UTC).timestamp() * 1000)
    before = database.now()
    writer = outbox_in_zone("EET-2", "+02:00")
    add(writer, "gap", delay=timedelta(hours=1), now=due - 3_600_000)
    live = add(writer, "live", now=None).delivery.available_at
    reader = outbox_in_zone("PST8PDT", "-08:00")
    assert [ids(reader.claim(now=now)) for now in (due - 1, due)] == [[], ["gap"]]
    (attempt,) = reader.claim()
    assert before <= live <= attempt.receipt.claimed_at <= database.now()


def test_nul_in_error_text(outbox):
    outbox.enqueue("hook", "paid", {"\0": "\0"}, delivery_id="p\0", idempotency_key="\0", now=0)
    add(outbox, "q")
    poisoned, sound = begun(outbox)
    outbox.settle([(poisoned, Retryable("a\0b", Data.of("\0"))), (sound, Acknowledged())], now=0)
    assert states(outbox) == {"p\0": State.RETRY_SCHEDULED, "q": State.ACKNOWLEDGED}
    stored = outbox.get("p\0")
    assert (stored.stage.last_failure.message, stored.label.idempotency_key) == ("a\0b", "\0")
    assert stored.terms.payload.value.value == {"\0": "\0"}
    outbox.cancel("p\0", reason="\0", actor="\0", now=0)
    assert outbox.database.audit_trail(subject="p\0")[0].actor == "\0"
