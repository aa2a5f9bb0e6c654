"""`Completions` on every database: the caller's transaction, operators, corruption and plans."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from duraspec.completion import LEDGENCE, NEUTRAL, Confirmed, Scope, TryAgain
from duraspec.sql import Completions, CorruptRowError, StoreError
from tests.sql.populate import completion as populated
from tests.support.completions import (
    HOOK,
    NOW,
    RETIRABLE,
    configured,
    exhausted,
    leased_ids,
    pending,
    refusal,
    waiting,
)
from tests.support.databases import analyze, full_scans, on, run_async, table_of
from tests.support.work import rows_read


@pytest.fixture
def completions(database):
    return configured(database)


def rows(database, table):
    with database.engine.connect() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).mappings().all()


def spoil(database, name, where, **values):
    table = table_of(database, f"completion_{name}")
    with database.engine.begin() as connection:
        connection.execute(table.update().filter_by(**where).values(**values))
    return table


def test_the_library_supplies_ids_tokens_and_the_databases_time(database, completions):
    before = database.now()
    completions.track("report")
    subscription = completions.subscribe("report", "hook")
    completions.end("report", "failed", correlation_key="order 1")
    (lease,) = completions.lease(HOOK)
    assert json.loads(lease.delivery.body)["dsstate"] == "failed"
    assert lease.headers["completion-subscription-id"] == subscription.subscription_id
    (settled,) = completions.settle([lease.result(Confirmed())])
    assert before <= settled.created_at <= settled.delivered_at <= database.now()
    assert completions.subscribe("report", "hook") == settled


def test_rows_in_every_state_are_read_back(database):
    populated.populate(database)
    populated.check(database)


@pytest.mark.parametrize("begin", [lambda engine: engine.connect(), Session], ids=["core", "orm"])
def test_sent_before_commit(database, completions, orders, begin):
    """An end commits or rolls back with the caller's own rows, and is not leased before."""
    waiting(completions, "a")
    for finish, leased in (("rollback", []), ("commit", ["a", "b"])):
        with begin(database.engine) as caller:
            caller.execute(orders.insert().values(id=1))
            completions.track("b", connection=caller)
            completions.subscribe("b", "hook", subscription_id="b", now=NOW, connection=caller)
            for name in "ab":
                assert len(completions.end(name, now=NOW, connection=caller)) == 1
            assert completions.status("a").state == "waiting"
            if database.engine.name != "sqlite":  # There a lease waits for the only write lock.
                assert leased_ids(completions) == []
            getattr(caller, finish)()
        assert leased_ids(completions) == leased
        assert len(rows(database, orders)) == bool(leased)


def test_a_refusal_leaves_the_callers_transaction_usable(database, completions, orders):
    waiting(completions, "a")
    with database.engine.begin() as caller:
        caller.execute(orders.insert().values(id=1))
        taken = {"idempotency_key": "other", "subscription_id": "a", "connection": caller}
        assert refusal(completions.subscribe, "a", "hook", **taken) == "subscription_id_taken"
        assert refusal(completions.end, "unknown", connection=caller) == "target_not_found"
        completions.end("a", now=NOW, connection=caller)
    assert (len(rows(database, orders)), leased_ids(completions)) == (1, ["a"])


@on("postgresql")
@pytest.mark.parametrize("kind", ["connection", "session"])
def test_async_callers_keep_their_transaction(database, completions, orders, kind):
    async def scenario(engine):
        from sqlalchemy.ext.asyncio import AsyncSession

        seen = []
        for finish in ("rollback", "commit"):
            async with AsyncSession(engine) if kind == "session" else engine.connect() as caller:
                await caller.execute(orders.insert().values(id=1))
                await completions.track_async("a", connection=caller)
                await completions.subscribe_async("a", "hook", connection=caller)
                await completions.end_async("a", connection=caller)
                await getattr(caller, finish)()
            seen.append([each.state for each in completions.subscriptions()])
        return seen

    assert run_async(database, scenario) == [[], ["pending"]]
    assert len(rows(database, orders)) == 1


@on("postgresql")
def test_a_committed_end_wakes_idle_dispatchers(database, completions):
    waiting(completions, "a")
    with database.listen() as listener:
        listener.wait(0)
        completions.end("a")
        assert "completion" in listener.wait(30)


def test_stores_and_profiles_share_tables_without_mixing(database, completions):
    other = configured(database, "other", profile=LEDGENCE)
    waiting(completions, "a")
    pending(other, "a")
    assert leased_ids(completions) == []
    # A late subscriber gets the event as it was built, whatever the profile is by then.
    reopened = Completions(database, "other", profile=NEUTRAL)
    reopened.subscribe("a", "hook", idempotency_key="late", now=NOW)
    first, late = reopened.lease(HOOK, now=NOW)
    assert (late.delivery.body, late.profile) == (first.delivery.body, LEDGENCE)


def test_an_operators_changes_are_audited_and_repeats_are_not(database, completions):
    exhausted(completions, "a")
    for _ in range(2):
        assert completions.retry("a", 1, actor="ops", now=NOW).generation == 2
    assert refusal(completions.retire, "a", now=RETIRABLE) == "still_retained"
    (lease,) = completions.lease(HOOK, now=NOW)
    completions.settle([lease.result(Confirmed())], now=NOW)
    longer = timedelta(days=92)
    assert refusal(completions.retire, "a", retain=longer, now=RETIRABLE) == "still_retained"
    assert completions.retire("a", actor="cron", now=RETIRABLE) == 1
    assert refusal(completions.status, "a") == "not_found"
    trail = database.audit_trail(machine="completion")
    assert [(each.action, each.actor, each.subject, each.at) for each in trail] == [
        ("retry", "ops", "a", NOW),
        ("retire", "cron", "a", RETIRABLE),
    ]


def test_listings_filter_and_page_in_byte_order(completions):
    names = ["B", "a", "a ", "a\N{FULLWIDTH TILDE}", "a\N{GRINNING FACE}"]
    waiting(completions, *names[::-1])
    completions.end("a", now=NOW)
    foreign = completions.configure(replace(HOOK, scope=Scope("Default", "default")))

    def listed(**filters):
        return [each.subscription_id for each in completions.subscriptions(**filters)]

    assert listed(limit=2) + listed(after="a") == names
    assert listed(state="pending") == listed(target="a") == listed(subscription_id="a") == ["a"]
    assert listed(scope=foreign.scope) == listed(destination="HOOK") == []
    first = completions.targets(limit=2)
    assert [each.target.id for each in first + completions.targets(after=first[-1])] == names
    assert completions.destinations() == [foreign, HOOK]
    assert completions.destinations(after=foreign) == [HOOK]


@on("sqlite")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each.lease("hook"), "destination should be"),
        (lambda each: each.lease(HOOK, 17), "hook.*invalid_command"),
        (lambda each: each.track(""), "invalid_command"),
        (lambda each: each.end("a", "done"), "a: not_terminal"),
        (lambda each: each.subscribe("a", "hook", idempotency_key="\ud800"), "invalid_command"),
        (lambda each: each.configure("hook", "http://127.0.0.1:9/"), "hook: binding_conflict"),
        (lambda each: each.retire("a", retain=90), "retain should be a timedelta"),
        (lambda each: each.retire("a", retain=timedelta(days=89)), "invalid_command"),
        (lambda each: each.subscriptions(state="done"), "state should be one of"),
        (lambda each: each.subscriptions(limit=0), "limit should be"),
    ],
)
def test_a_bad_argument_gets_a_clear_error(completions, call, message):
    with pytest.raises(StoreError, match=message):
        call(completions)


@pytest.mark.parametrize(
    "damage",
    [{"event": "{"}, {"event": "{}"}, {"profile": "[]"}, {"kind": "job"}, {"last_failure": ""}],
    ids=str,
)
def test_a_corrupt_row_is_named_left_alone_and_stops_no_other(database, completions, damage):
    pending(completions, "a", "b", "c")
    table = spoil(database, "subscriptions", {"subscription_id": "a"}, **damage)
    spoiled = rows(database, table)[0]
    with pytest.raises(CorruptRowError) as raised:
        completions.status("a")
    assert raised.value.key == ("default", "a")
    (lease,) = completions.lease(HOOK, 1, now=NOW)
    result = lease.result(Confirmed())
    settled = completions.settle([replace(result, subscription_id="a"), result], now=NOW)
    assert [each.subscription_id for each in settled] == ["b"]
    assert [each.subscription_id for each in completions.subscriptions(limit=2)] == ["b", "c"]
    assert rows(database, table)[0] == spoiled


def test_a_corrupt_subscription_is_logged_and_an_end_activates_it_once_mended(
    database, completions, caplog
):
    name = f"spoiled on {database.engine.name}"  # The log names each row only once a minute.
    waiting(completions, name)
    completions.subscribe(name, "hook", idempotency_key="b", subscription_id="b", now=NOW)
    spoil(database, "subscriptions", {"subscription_id": name}, destination="")
    assert [each.subscription_id for each in completions.end(name, now=NOW)] == ["b"]
    assert name in caplog.text
    spoil(database, "subscriptions", {"subscription_id": name}, destination="hook")
    (mended,) = completions.end(name, "failed", now=NOW)
    assert mended.event == completions.status("b").event


def test_a_corrupt_target_is_named_and_gives_out_no_event(database, completions):
    pending(completions, "a", "b")
    foreign = completions.status("b").event.text
    for event in ("{}", foreign):
        spoil(database, "targets", {"target_id": "a"}, event=event)
        with pytest.raises(CorruptRowError, match="'a'"):
            completions.subscribe("a", "hook", idempotency_key="late")
    assert leased_ids(completions) == ["a", "b"]


@pytest.mark.parametrize(
    "damage",
    [
        {"state": "delivered"},
        {"attempts": 9},
        {"event": None},
        {"due_at": 0},
        {"created_at": 2_000},
    ],
    ids=str,
)
def test_constraints_refuse_a_row_that_fits_no_state(database, completions, damage):
    pending(completions, "a")
    with pytest.raises(DBAPIError, match="completion_check"):
        spoil(database, "subscriptions", {"subscription_id": "a"}, **damage)


def test_history_slows_upkeep(database, completions):
    """No operation reads the finished rows."""
    pending(completions, "old")
    completions.settle([completions.lease(HOOK, now=NOW)[0].result(Confirmed())], now=NOW)
    names = "completion_subscriptions", "completion_targets"
    for table in (table_of(database, name) for name in names):
        (model,) = rows(database, table)
        columns = {"subscription_id", "target_id", "event"} & model.keys()
        copies = [
            {**model, **{name: model[name].replace("old", f"old-{each}") for name in columns}}
            for each in range(2_000)
        ]
        with database.engine.begin() as connection:
            connection.execute(table.insert(), copies)
    analyze(database, *names)

    def work():
        exhausted(completions, "new")
        completions.retry("new", 1, now=NOW)
        completions.settle([completions.lease(HOOK, now=NOW)[0].result(TryAgain("no"))], now=NOW)
        completions.status("new")
        completions.subscriptions(state="exhausted")
        completions.subscriptions(scope=HOOK.scope, target="new")
        completions.subscriptions(after="old-5", limit=10)
        assert completions.retire("old", now=RETIRABLE) == 1

    with rows_read(database, names[0]) as read:
        assert full_scans(database, work, *names) == []
    with rows_read(database, names[0]) as walked:
        completions.subscriptions(destination="without an index")
    assert read() < walked()
    assert walked() >= 2_000
