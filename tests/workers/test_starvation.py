"""A worker's own writes wait behind nothing, and whatever keeps failing is told."""

import asyncio
import logging
import threading
from datetime import timedelta

import pytest
from sqlalchemy import create_engine, event

from duraspec._internal.clock import current_clock
from duraspec.outbox import Retryable
from duraspec.sql import Completions, Database, Due, Outbox, StoreError, UnavailableError
from duraspec.workers import Metrics, Worker
from tests.support import require_module
from tests.support.databases import on_servers
from tests.support.work import rows_read
from tests.workers.support import (
    PATIENCE,
    SOON,
    START,
    drain_virtually,
    eventually,
    fill,
    now,
    run_virtually,
    states,
)

SECOND = timedelta(seconds=1)


async def accept(message):
    pass


@pytest.fixture
def registry():
    require_module("prometheus_client")
    from prometheus_client import CollectorRegistry

    return CollectorRegistry()


def test_leases_are_renewed_and_settled_while_handlers_hold_the_whole_pool(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db", pool_size=1, max_overflow=0)
    with Database(engine.url) as watching:
        watching.upgrade()
        outbox, release = Outbox(watching), threading.Event()
        (slow,) = fill(outbox, "slow", 1, now=None, visibility_timeout=SECOND)

        def hold_the_pool(message):
            with engine.connect():
                release.wait()

        served = Outbox(Database(engine))
        with Worker().route(served, "slow", hold_the_pool).route(served, "other", accept):
            try:
                eventually(lambda: outbox.get(slow).generation > 3)
                fill(outbox, "other", 3, now=None)
                eventually(lambda: states(outbox).get("acknowledged") == 3)
            finally:
                release.set()
        assert states(outbox) == {"acknowledged": 4}
    engine.dispose()


@on_servers
def test_a_row_that_the_application_has_locked_holds_up_no_other(database):
    outbox, release = Outbox(database), threading.Event()
    locked, other, _ = fill(outbox, "a", 3, now=None, visibility_timeout=SECOND)
    with Worker().route(outbox, "a", lambda message: release.wait() and None):
        eventually(lambda: states(outbox) == {"attempting": 3})
        with database.engine.connect() as connection:
            try:
                outbox.cancel(locked, connection=connection)
                renewals = outbox.get(other).generation
                eventually(lambda: outbox.get(other).generation > renewals + 2)
            finally:
                release.set()
            eventually(lambda: states(outbox) == {"attempting": 1, "acknowledged": 2})
            connection.rollback()
    assert states(outbox) == {"acknowledged": 3}


@on_servers
def test_a_row_that_is_locked_briefly_does_not_wait_for_one_that_is_locked_for_long(database):
    outbox, settle, tried = Outbox(database), Outbox.settle, set()
    long, brief = fill(outbox, "a", 2, now=None)
    ends = {long: threading.Event(), brief: threading.Event()}

    def noting_what_was_tried(outcomes, **options):
        answers = settle(outbox, outcomes, **options)
        tried.update(attempt.delivery_id for attempt, _ in outcomes)
        return answers

    outbox.settle = noting_what_was_tried
    with Worker().route(outbox, "a", lambda message: ends[message.id].wait() and None):
        eventually(lambda: states(outbox) == {"attempting": 2})
        with database.engine.connect() as first, database.engine.connect() as second:
            for name, connection in ((long, first), (brief, second)):
                outbox.cancel(name, connection=connection)
                ends[name].set()
                eventually(lambda name=name: name in tried)
            second.rollback()
            eventually(lambda: states(outbox) == {"attempting": 1, "acknowledged": 1})
    assert states(outbox) == {"acknowledged": 2}


def test_a_coroutine_that_blocks_the_loop_is_reported_and_parks_nothing(outbox, caplog):
    fill(outbox, "a", 5)

    async def handler(message):
        await asyncio.sleep(1)
        current_clock().sleep(45 if message.payload == 0 else 0)
        await asyncio.sleep(1)

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert states(outbox) == {"acknowledged": 5}
    assert "the event loop stood still" in caplog.text


def test_destinations_that_hang_leave_room_for_another(outbox):
    for number in range(3):
        fill(outbox, f"hung {number}", 20)
    fill(outbox, "healthy", 10, delay=SECOND)
    worker = Worker(max_in_flight=20, shutdown_timeout=0).route(outbox, "healthy", accept)
    assert not drain_virtually(worker.route(outbox, "hung *", lambda _: asyncio.sleep(999)), 5)
    assert states(outbox)["acknowledged"] == 10


@pytest.mark.parametrize("error", [UnavailableError, StoreError])
def test_leases_end_whatever_becomes_of_deleting(outbox, monkeypatch, caplog, registry, error):
    def refuse(*arguments):
        raise error("permission denied for table")

    monkeypatch.setattr("duraspec.sql._outbox._deliveries.Deliveries.delete", refuse)
    fill(outbox, "a", 2)
    outbox.begin(outbox.claim(1, now=START), now=START)
    with pytest.raises(error):
        outbox.sweep(now=START + 30_000)
    assert states(outbox) == {"queued": 1, "unknown_outcome": 1}

    outbox.begin(outbox.claim(1, now=START), now=START)
    assert drain_virtually(Worker(metrics=Metrics(registry)).route(outbox, "a", accept))
    assert states(outbox) == {"unknown_outcome": 2}
    assert "deleting old deliveries failed" in caplog.text
    assert "permission denied for table" in caplog.text
    assert registry.get_sample_value("duraspec_store_failures_total", {"error": error.__name__})


def test_a_message_that_keeps_failing_is_a_warning_and_is_counted_by_cause(
    outbox, caplog, registry
):
    fill(outbox, "a", 1, unknown_outcome_policy="retry_with_idempotency")

    async def handler(message):
        if message.attempt == 1:
            raise KeyError("order 4711")
        return Retryable("order 4711 is locked") if message.attempt <= 3 else None

    assert drain_virtually(Worker(metrics=Metrics(registry)).route(outbox, "a", handler))
    (warning,) = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    assert warning.startswith("attempt 3 ")
    assert "order 4711 is locked" in warning
    labels = {"outbox": "default", "route": "a"}
    for cause, count in {"KeyError": 1, "retryable": 2}.items():
        found = registry.get_sample_value("duraspec_send_failures_total", labels | {"cause": cause})
        assert found == count


def statements_in_ten_idle_seconds(worker, database):
    async def idle():
        async with worker:
            await asyncio.sleep(10)

    def note(*_):
        statements.append(None)

    statements = []
    event.listen(database.engine, "before_cursor_execute", note)
    run_virtually(idle(), database)
    event.remove(database.engine, "before_cursor_execute", note)
    return len(statements)


def test_idle_destinations_of_completions_cost_no_statements(memory):
    completions = Completions(memory)
    worker = Worker().send_completions(completions)
    with_none = statements_in_ten_idle_seconds(worker, memory)
    for number in range(50):
        completions.configure(f"hook{number}", "http://127.0.0.1/")
    assert statements_in_ten_idle_seconds(worker, memory) <= with_none


def test_a_poll_reads_nothing_that_waits_for_later(database):
    outbox = Outbox(database, "many destinations")
    later = [outbox.message(f"to {n}", "test", n, delay=(n + 1) * SECOND) for n in range(1000)]
    outbox.enqueue_batch(later, now=0)
    fill(outbox, "now", 2, now=0)
    with rows_read(database, "outbox_deliveries") as read:
        due = outbox.due(now=0)
    assert due == Due(("now",), True, (), 1000, "to 0")
    assert read() < 100


def test_a_destination_is_found_behind_the_backlog_of_one_without_a_route(outbox):
    fill(outbox, "served", 1, now=START - 1)
    fill(outbox, "elsewhere", 300)
    sent_at = []
    assert drain_virtually(Worker().route(outbox, "served", lambda _: sent_at.append(now())))
    assert sent_at == [START]


def test_a_handler_s_blocking_calls_do_not_fill_the_loop_s_executor(outbox):
    fill(outbox, "a", 50, now=None)
    together = threading.Barrier(50, timeout=PATIENCE.total_seconds())

    async def handler(message):
        await asyncio.to_thread(together.wait)

    assert Worker(sweep_interval=SOON).route(outbox, "a", handler).drain(PATIENCE)
    assert states(outbox) == {"acknowledged": 50}


def test_handlers_that_hold_the_whole_pool_can_still_call_a_store(tmp_path):
    with Database(f"sqlite:///{tmp_path}/shop.db?pool_size=3&max_overflow=0") as database:
        database.upgrade()
        outbox, together = Outbox(database), threading.Barrier(3, timeout=60)
        fill(outbox, "a", 3, now=None)

        def handler(message):
            with database.engine.connect():
                together.wait()
                outbox.enqueue("b", "test", message.payload)

        assert Worker().route(outbox, "a", handler).route(outbox, "b", accept).drain(PATIENCE)
        assert states(outbox) == {"acknowledged": 6}


def test_an_outcome_that_the_database_refuses_takes_no_other_with_it(outbox, caplog):
    with outbox.database.engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER picky BEFORE UPDATE ON duraspec_outbox_deliveries"
            " WHEN new.failure_message = 'unwritable' BEGIN SELECT raise(ABORT, 'no'); END"
        )
    bad, *_ = fill(outbox, "a", 5)

    async def handler(message):
        return Retryable("unwritable") if message.payload == 0 else None

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert states(outbox) == {"acknowledged": 4, "unknown_outcome": 1}
    assert f"settling failed for '{bad}'" in caplog.text
