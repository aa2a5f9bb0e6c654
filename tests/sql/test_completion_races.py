"""`Completions` against the faults of real stores, with each interleaving forced."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from duraspec.completion import Confirmed, TryAgain
from duraspec.sql import RetryableError, UnavailableError
from tests.support.completions import (
    HOOK,
    LEASE,
    NOW,
    RETIRABLE,
    configured,
    exhausted,
    leased_ids,
    pending,
    refusal,
    waiting,
)
from tests.support.databases import (
    PATIENCE,
    blocked_or_done,
    in_thread,
    kind_of,
    listening,
    on,
    on_servers,
    paused,
    table_of,
)

INSERT = r"INSERT INTO \S*completion_subscriptions"
UPDATE = r"UPDATE \S*completion_subscriptions"


@pytest.fixture
def completions(database):
    return configured(database)


def race(database, first, second, *, before):
    """Hold `first` at a statement until `second` has ended or waits for it. Gives both futures."""
    with paused(database, first, before=before) as one:
        other = in_thread(second)
        blocked_or_done(database, other)
    other.exception(PATIENCE)
    return one, other


def take_snapshot(database, connection):
    connection.execution_options(isolation_level="REPEATABLE READ")
    connection.execute(select(table_of(database, "completion_subscriptions")))


@pytest.mark.parametrize("held", ["subscriber", "finisher"])
def test_finished_before_subscribe(database, completions, held):
    """Each has read, and neither has committed."""
    completions.track("a")
    calls = [
        lambda: completions.subscribe("a", "hook", subscription_id="a", now=NOW),
        lambda: completions.end("a", now=NOW),
    ]
    if held == "subscriber":
        futures = race(database, *calls, before=INSERT)
    else:
        futures = race(database, *calls[::-1], before="COMMIT")
    assert [each.exception() for each in futures] == [None, None]
    assert leased_ids(completions) == ["a"]


@on_servers
@pytest.mark.parametrize("late", ["subscriber", "finisher"])
def test_finished_before_subscribe_behind_a_snapshot(database, completions, late):
    """The later of the two cannot see the other's commit by a plain read."""
    completions.track("a")
    calls = [
        lambda caller: completions.subscribe("a", "hook", now=NOW, connection=caller),
        lambda caller: completions.end("a", now=NOW, connection=caller),
    ]
    first, second = calls if late == "finisher" else calls[::-1]
    with database.engine.connect() as caller:
        take_snapshot(database, caller)
        first(None)
        try:
            second(caller)
        except RetryableError:
            caller.rollback()
            second(caller)
        caller.commit()
    assert len(leased_ids(completions)) == 1


@on("mariadb")
def test_a_replay_behind_a_snapshot_gives_the_current_status(database, completions):
    waiting(completions, "a")
    with database.engine.connect() as caller:
        take_snapshot(database, caller)
        completions.end("a", now=NOW)
        assert completions.subscribe("a", "hook", connection=caller).state == "pending"


def test_two_requests_with_one_key_make_one_subscription(database, completions):
    completions.track("a")
    calls = [lambda: completions.subscribe("a", "hook")] * 2
    one, other = race(database, *calls, before=INSERT)
    assert [one.result()] == [other.result()] == completions.subscriptions()


def test_two_requests_for_the_last_place_admit_one(database, completions):
    def subscribe(key):
        return completions.subscribe("a", "hook", idempotency_key=key)

    completions.track("a")
    for number in range(15):
        subscribe(str(number))
    _, other = race(database, lambda: subscribe("x"), lambda: subscribe("y"), before=INSERT)
    assert refusal(other.result) == "too_many_subscriptions"
    assert len(completions.subscriptions()) == 16


def test_sweep_overwrites_finished(database, completions):
    """A takeover has read an expired lease when its holder's confirmation arrives."""
    pending(completions, "a")
    (old,) = completions.lease(HOOK, now=NOW)
    takeover, settled = race(
        database,
        lambda: completions.lease(HOOK, now=NOW + LEASE),
        lambda: completions.settle([old.result(Confirmed())], now=NOW + LEASE - 1),
        before=UPDATE,
    )
    assert settled.result() == []
    assert completions.status("a") == takeover.result()[0].subscription


def test_sweep_overwrites_finished_in_the_other_order(database, completions):
    pending(completions, "a")
    (old,) = completions.lease(HOOK, now=NOW)
    _, takeover = race(
        database,
        lambda: completions.settle([old.result(Confirmed())], now=NOW + LEASE - 1),
        lambda: completions.lease(HOOK, now=NOW + LEASE),
        before=UPDATE,
    )
    assert (takeover.result(), completions.status("a").state) == ([], "delivered")


@on_servers
def test_dispatchers_pass_over_each_others_rows(database, completions):
    pending(completions, *"abc")
    with paused(database, lambda: leased_ids(completions, 1), before=UPDATE) as first:
        assert leased_ids(completions) == ["b", "c"]
    assert first.result() == ["a"]


def test_a_rearm_that_commits_first_protects_its_target(database, completions):
    exhausted(completions, "a")
    _, retirement = race(
        database,
        lambda: completions.retry("a", 1, now=RETIRABLE),
        lambda: completions.retire("a", now=RETIRABLE),
        before="COMMIT",
    )
    assert refusal(retirement.result) == "still_retained"
    assert completions.status("a").state == "pending"


def test_a_retirement_that_commits_first_leaves_nothing_to_rearm(database, completions):
    exhausted(completions, "a")
    retirement, rearm = race(
        database,
        lambda: completions.retire("a", now=RETIRABLE),
        lambda: completions.retry("a", 1, now=RETIRABLE),
        before="DELETE",
    )
    assert (retirement.result(), refusal(rearm.result)) == (1, "not_found")


@on_servers
def test_commit_order_gap(database, completions):
    waiting(completions, "a", "b")
    with database.engine.begin() as slow:
        completions.end("a", now=NOW, connection=slow)
        completions.end("b", now=NOW + 1)
        assert leased_ids(completions, now=NOW + 1) == ["b"]
    assert leased_ids(completions, now=NOW + 1) == ["a"]


@on_servers
def test_gap_lock_deadlock(database, completions):
    """Callers that begin neighbouring targets neither wait for each other nor deadlock."""

    def begin(name):
        with database.engine.connect() as caller:
            take_snapshot(database, caller)
            completions.track(name, connection=caller)
            completions.subscribe(name, "hook", subscription_id=name, now=NOW, connection=caller)
            completions.end(name, now=NOW, connection=caller)
            caller.commit()

    with paused(database, lambda: begin("a"), before=INSERT) as first:
        second = in_thread(begin, "b")
        assert not blocked_or_done(database, second)
    assert (first.result(), second.result(), leased_ids(completions)) == (None, None, ["a", "b"])


def test_gap_lock_deadlock_on_one_new_key(database, completions):
    futures = race(database, *[lambda: completions.track("a")] * 2, before="COMMIT")
    assert [each.result() for each in futures] == [None, None]
    assert len(completions.targets()) == 1


@on("sqlite")
def test_sqlite_deferred_upgrade(database, completions):
    """The first has only read when the second comes, in a transaction that we cannot retry."""
    waiting(completions, "a", "b")

    def end(name):
        with database.engine.begin() as caller:
            return completions.end(name, now=NOW, connection=caller)

    futures = race(database, lambda: end("a"), lambda: end("b"), before="UPDATE")
    assert [len(each.result()) for each in futures] == [1, 1]


def test_collation_folds_keys(completions):
    keys = ("key", "KEY", "k\N{LATIN SMALL LETTER E WITH ACUTE}y", "key ")
    pending(completions, *keys)
    for key in keys:
        completions.subscribe("key", "hook", idempotency_key=key, now=NOW + 1)
    assert (len(completions.targets()), len(completions.subscriptions())) == (4, 8)
    assert refusal(completions.subscribe, "key", "HOOK") == "unknown_destination"
    (lease,) = completions.lease(HOOK, lease_tokens=["token"], now=NOW)
    for token in ("TOKEN", "token "):
        wrong = replace(lease.result(Confirmed()), lease_token=token)
        assert completions.settle([wrong], now=NOW) == []


def test_nul_in_error_text(completions):
    """It is refused by name before any driver sees it, and both leases can still be settled."""
    pending(completions, "p", "q")
    failing, fine = completions.lease(HOOK, now=NOW)
    spoiled = [failing.result(TryAgain("a\0")), fine.result(Confirmed())]
    assert refusal(completions.settle, spoiled, now=NOW) == "invalid_command"
    assert refusal(completions.subscribe, "p", "hook", idempotency_key="a\0") == "invalid_command"
    assert refusal(completions.end, "p", correlation_key="a\0") == "invalid_execution"
    assert completions.subscriptions(subscription_id="p\0") == []
    settled = completions.settle([failing.result(TryAgain("a")), spoiled[1]], now=NOW)
    assert [each.state for each in settled] == ["retrying", "delivered"]


@pytest.fixture
def in_zone(database, monkeypatch):
    """Moves the process and every connection to an offset from UTC, in hours."""
    setting = {
        "postgresql": "SET TIME ZONE INTERVAL '{:+03}:00' HOUR TO MINUTE",
        "mariadb": "SET time_zone = '{:+03}:00'",
        "sqlite": "SELECT {}",
    }[kind_of(database)]
    offset = [0]

    def move(hours):
        offset[0] = hours
        monkeypatch.setenv("TZ", f"AAA{-hours:+}")
        time.tzset()
        database.engine.dispose()

    def connected(connection, _record):
        connection.cursor().execute(setting.format(offset[0]))
        connection.commit()

    with listening(database.engine, "connect", connected):
        yield move
    monkeypatch.undo()
    time.tzset()
    database.engine.dispose()


def test_time_zone_shifts_due(completions, in_zone):
    gap = 1_711_848_600_000  # 01:30 UTC on 31 March 2024, as Europe's clocks skip an hour
    in_zone(2)
    waiting(completions, "live", "past")
    completions.end("past", now=gap)
    (live,) = completions.end("live")
    in_zone(-8)
    assert leased_ids(completions, now=gap - 1) == []
    (lease,) = completions.lease(HOOK, now=gap)
    assert lease.subscription.event.value["time"] == "2024-03-31T01:30:00Z"
    completions.settle([lease.result(Confirmed())], now=gap)
    (lease,) = completions.lease(HOOK)
    assert 0 <= lease.subscription.lease_expires_at - LEASE - live.activated_at < 3_600_000


def test_a_settlement_behind_a_lock_gives_up_at_its_deadline(database, completions):
    pending(completions, "a")
    (lease,) = completions.lease(HOOK, now=NOW)
    results, soon = [lease.result(Confirmed())], timedelta(milliseconds=100)
    with database.engine.connect() as holder:
        holder.execute(table_of(database, "completion_subscriptions").update().values(attempts=1))
        waiting_call = in_thread(lambda: completions.settle(results, deadline=soon, now=NOW))
        assert isinstance(waiting_call.exception(PATIENCE), UnavailableError)
    assert completions.status("a").state == "delivering"
    (status,) = completions.settle(results, deadline=timedelta(days=99), now=NOW)
    assert status.state == "delivered"


def test_a_lease_that_is_late_spends_no_attempt_and_leaves_no_setting(database, completions):
    pending(completions, "a")
    setting = {
        "sqlite": "PRAGMA busy_timeout",
        "postgresql": "SHOW statement_timeout",
        "mariadb": "SELECT @@innodb_lock_wait_timeout",
    }[kind_of(database)]

    def settings():
        with database.engine.connect() as one, database.engine.connect() as other:
            return {each.exec_driver_sql(setting).scalar() for each in (one, other)}

    def slowly(_connection, _cursor, statement, *_rest):
        time.sleep(0.3 if "UPDATE " in statement[:20] else 0)

    before = settings()
    slow = listening(database.engine, "after_cursor_execute", slowly)
    with slow, pytest.raises(UnavailableError):
        completions.lease(HOOK, deadline=timedelta(seconds=0.25), now=NOW)
    assert (completions.status("a").attempts, settings()) == (0, before)
