"""For each store, one record's life as named operations, and a way to give it a long past.

`timed(operation, ...)` makes the call, and may note how long it took.
"""

from datetime import timedelta
from functools import partial
from itertools import count

from sqlalchemy import String, cast, func, literal, select

from duraspec.completion import Confirmed
from duraspec.fault import Category, Phase, Rule
from duraspec.outbox import Acknowledged
from duraspec.recovery import Answer, IdempotencyKey, Once
from duraspec.sql import Completions, FaultBudgets, Outbox, RecoveryRecords
from duraspec.workers import Worker
from tests.benchmarks.postgres import sql
from tests.benchmarks.workflows import ours as workflow
from tests.support.databases import analyze, table_of

DAY = timedelta(days=1)
_FRESH = count(1_000_000_000)


def multiply(database, name, total, *keys):
    """Copy the table's rows within the database, under new keys, until it has so many."""
    table = table_of(database, name)
    copied = {column.name: column for column in table.c if column.name != "number"}
    with database.engine.begin() as connection:
        while (rows := connection.scalar(select(func.count()).select_from(table))) < total:
            suffix = cast(literal(f".{rows.bit_length()}"), String)
            columns = copied | {key: cast(table.c[key], String) + suffix for key in keys}
            copies = select(*columns.values()).limit(total - rows)
            connection.execute(table.insert().from_select(list(columns), copies))
    if database.engine.dialect.name == "postgresql":
        sql(database.url.replace("+psycopg", ""), f"VACUUM {table.name}")
    analyze(database, name)


def _with_a_past(routine, database, total, **keys_by_table):
    for _ in range(10):
        routine(lambda operation, *arguments, **keywords: operation(*arguments, **keywords))
    for name, keys in keys_by_table.items():
        multiply(database, name, total, *keys)
    return routine


def outbox(database, finished):
    routine, keys = partial(_deliver, Outbox(database)), ["delivery_id", "idempotency_key"]
    return _with_a_past(routine, database, finished, outbox_deliveries=keys)


def _deliver(outbox, timed):
    key = str(next(_FRESH))
    added = timed(outbox.enqueue, "hook", "order.paid", {"order": 1}, idempotency_key=key)
    assert "hook" in timed(outbox.due_in)
    (attempt,) = timed(outbox.begin, timed(outbox.claim_from, {"hook": 1}))
    (settled,) = timed(outbox.settle, [(attempt, Acknowledged())])
    assert settled.state == "acknowledged"
    timed(outbox.get, added.delivery_id)
    timed(outbox.sweep)


def completions(database, finished):
    def routine(timed):
        name = str(next(_FRESH))
        timed(store.track, name)
        subscription = timed(store.subscribe, name, "hook")
        timed(store.end, name)
        timed(store.settle, [lease.result(Confirmed()) for lease in timed(store.lease, hook)])
        assert timed(store.status, subscription.subscription_id).state == "delivered"

    store = Completions(database)
    hook = store.configure("hook", "http://127.0.0.1:9/never-called")
    keys = {
        "completion_targets": ["target_id"],
        "completion_subscriptions": ["target_id", "subscription_id"],
    }
    return _with_a_past(routine, database, finished, **keys)


def budgets(database, finished):
    def routine(timed):
        name = str(next(_FRESH))
        with timed(store.begin, name, policy) as attempt:
            timed(attempt.complete)
        assert timed(store.find, name).budget.status == "completed"

    store = FaultBudgets(database)
    policy = store.policy([Rule(Phase.PROCESS, Category.TIMEOUT, retry=True, skip=None)])
    return _with_a_past(routine, database, finished, fault_budgets=["step"])


def recovery(database, finished):
    def routine(timed):
        assert timed(once.run, str(next(_FRESH)), {"cents": 5}).state == "applied"
        assert not timed(store.records, outcome="unfinished")
        timed(store.purge, older_than=DAY)

    store = RecoveryRecords(database)
    api = IdempotencyKey(lambda action: Answer("applied", {"charge": 1}), retention=DAY)
    once = Once(store, api, provider="acme", operation="charge")
    return _with_a_past(routine, database, finished, recovery_records=["record_key"])


def sagas(database, total):
    """Half are finished, and half await their first result under an armed timer."""
    store, participants = workflow.services(database)
    workflow.start(store, range(5))
    assert Worker().orchestrate(store, *participants).drain()
    workflow.start(store, range(5, 10))
    store.outbox.settle((each, Acknowledged()) for each in store.outbox.begin(store.outbox.claim()))
    multiply(database, "sagas", total, "saga_id", "business_key")
    multiply(database, "saga_timers", total // 2, "timer_id", "saga_id")
    for name in ("participant_gates", "participant_inbox"):
        multiply(database, name, total // 2 * len(participants), "saga_id")
    return partial(_run_a_saga, store, participants)


def _run_a_saga(store, participants, timed):
    number = next(_FRESH)
    started = timed(store.start, workflow.ORDER, f"order-{number}", input={"order": number})
    for participant in participants:
        (attempt,) = store.outbox.begin(store.outbox.claim_from({participant.name: 1}))
        result = timed(participant.handle, attempt.payload, producer="orchestrator").result
        store.outbox.settle([(attempt, Acknowledged())])
        timed(store.receive, [(participant.name, result)])
    assert timed(store.get, started.saga_id).status == "completed"
    timed(store.claim_timers)
    timed(store.next_timer_due)
    timed(store.purge, older_than=DAY)
