"""What each operation costs as the history, the backlog and the number of sagas grow."""

import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from itertools import count

import pytest
from sqlalchemy import String, cast, func, literal, select

from duraspec.outbox import Acknowledged
from duraspec.sql import Outbox, ScratchDatabase
from duraspec.workers import Worker
from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import Lap, scaled
from tests.benchmarks.postgres import own_database, sql
from tests.benchmarks.queues import batches
from tests.benchmarks.queues import ours as queue
from tests.benchmarks.workflows import ours as workflow
from tests.support.databases import KINDS, analyze, server_url, table_of

DELIVERIES = "outbox_deliveries"
MOST_GROWTH = 1.3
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


@contextmanager
def operating(operations, repeats):
    """The lap's result is the median seconds of each operation."""

    def run():
        seconds = defaultdict(list)

        def timed(operation, *arguments, **keywords):
            started = time.perf_counter()
            result = operation(*arguments, **keywords)
            seconds[operation.__name__].append(time.perf_counter() - started)
            return result

        for _ in range(repeats):
            operations(timed)
        return {name: statistics.median(each) for name, each in seconds.items()}

    yield Lap(run, repeats)


def report_the_worst(contest, name, large, small):
    growth = {
        operation: [
            a.result[operation] / b.result[operation] for a, b in zip(large, small, strict=True)
        ]
        for operation in large[0].result
    }
    for operation, ratios in growth.items():
        usual = statistics.median(lap.result[operation] for lap in large) * 1e6
        contest.note(f"{operation:<24}{usual:>10,.0f} us  {statistics.median(ratios):.2f}x")
    contest.report(name, max(growth.values(), key=statistics.median), at_most=MOST_GROWTH)


def deliver_one(outbox, timed):
    key = str(next(_FRESH))
    added = timed(outbox.enqueue, "hook", "order.paid", {"order": 1}, idempotency_key=key)
    assert "hook" in timed(outbox.due_in)
    (attempt,) = timed(outbox.begin, timed(outbox.claim_from, {"hook": 1}))
    (settled,) = timed(outbox.settle, [(attempt, Acknowledged())])
    assert settled.state == "acknowledged"
    timed(outbox.get, added.delivery_id)
    timed(outbox.sweep)


@pytest.mark.parametrize("kind", KINDS)
def test_history(contest, kind):
    with ExitStack() as stack:
        contenders = {}
        for finished in (scaled(1_000_000), 1_000):
            url = None if kind == "sqlite" else server_url(kind)
            outbox = Outbox(stack.enter_context(ScratchDatabase(url)))
            for _ in range(10):
                deliver_one(outbox, lambda operation, *given, **named: operation(*given, **named))
            multiply(outbox.database, DELIVERIES, finished, "delivery_id", "idempotency_key")
            operations = partial(deliver_one, outbox)
            contenders[f"{finished:,} finished"] = partial(operating, operations, 10)
        laps = contest.run(contenders, rounds=15)
    report_the_worst(contest, f"1000x history on {kind}", *laps.values())


@contextmanager
def working_off(url, backlog, most):
    """A new worker each time, for its peak memory. What it finished is then put back."""
    waiting = sql(url, queue.WAITING)[0]
    with queue.producer(url) as enqueue:
        enqueue(batches(backlog - waiting, 1_000))
    sql(url, "DELETE FROM duraspec_outbox_deliveries WHERE state = 'acknowledged'")
    sql(url, "VACUUM ANALYZE")
    with Crew(queue.work) as crew, crew.lap(most, url, most) as lap:
        yield lap
    lap.count, seconds = sql(url, queue.FINISHED)
    lap.seconds = float(seconds)
    assert lap.count >= most


def test_backlog(contest):
    with ExitStack() as stack:
        contenders = {}
        for backlog in (scaled(100_000), scaled(10_000)):
            queue.install(url := stack.enter_context(own_database()))
            contenders[f"{backlog:,} waiting"] = partial(working_off, url, backlog, scaled(9_000))
        large, small = contest.run(contenders, rounds=5).values()
    contest.report("10x backlog", small.rate_over(large), at_most=MOST_GROWTH)
    contest.report("10x backlog: memory", large.memory_over(small), at_most=1.1)


def run_one_saga(sagas, participants, timed):
    number = next(_FRESH)
    started = timed(sagas.start, workflow.ORDER, f"order-{number}", input={"order": number})
    for participant in participants:
        (attempt,) = sagas.outbox.begin(sagas.outbox.claim_from({participant.name: 1}))
        result = timed(participant.handle, attempt.payload, producer="orchestrator").result
        sagas.outbox.settle([(attempt, Acknowledged())])
        timed(sagas.receive, [(participant.name, result)])
    assert timed(sagas.get, started.saga_id).status == "completed"
    timed(sagas.claim_timers)
    timed(sagas.next_timer_due)
    timed(sagas.purge, older_than=timedelta(days=1))


def fill_with_sagas(database, total):
    """Half are finished, and half await their first result under an armed timer."""
    sagas, participants = workflow.services(database)
    workflow.start(sagas, range(5))
    assert Worker().orchestrate(sagas, *participants).drain()
    workflow.start(sagas, range(5, 10))
    sagas.outbox.settle((each, Acknowledged()) for each in sagas.outbox.begin(sagas.outbox.claim()))
    multiply(database, "sagas", total, "saga_id", "business_key")
    multiply(database, "saga_timers", total // 2, "timer_id", "saga_id")
    for name in ("participant_gates", "participant_inbox"):
        multiply(database, name, total // 2 * len(participants), "saga_id")
    return sagas, participants


def test_saga_count(contest, postgres):
    with ExitStack() as stack:
        contenders = {}
        for total in (scaled(100_000), scaled(10_000)):
            services = fill_with_sagas(stack.enter_context(ScratchDatabase(postgres)), total)
            contenders[f"{total:,} sagas"] = partial(operating, partial(run_one_saga, *services), 5)
        laps = contest.run(contenders, rounds=15)
    report_the_worst(contest, "10x sagas", *laps.values())
