"""Deliveries of one ordering key leave in the order in which their transactions committed."""

import threading
from datetime import timedelta

import pytest

from duraspec.outbox import Acknowledged, Refused, Retryable, Unknown
from duraspec.sql import Outbox, RetryableError
from tests.sql.outbox.helpers import add, begun, deliver, drain, ids, states
from tests.support.databases import (
    PATIENCE,
    blocked_or_done,
    in_thread,
    on,
    on_servers,
    paused,
    statements,
)


def test_shipped_never_overtakes_a_retrying_paid(outbox):
    add(outbox, "paid", ordering_key="order 1")
    add(outbox, "a shipped", ordering_key="order 1")
    assert deliver(outbox, Retryable()) == ["paid"]
    add(outbox, "other", ordering_key="Order 1")
    add(Outbox(outbox.database, "elsewhere"), "free", ordering_key="order 1")
    assert drain(Outbox(outbox.database, "elsewhere")) == ["free"]
    assert drain(outbox, now=999) == ["other"]
    assert outbox.next_due() == 1000
    assert drain(outbox, now=1000) == ["paid", "a shipped"]


@pytest.mark.parametrize("outcome", [Refused(), Unknown()], ids=["rejected", "parked"])
def test_a_failure_holds_its_line_until_an_operator_acts(outbox, outcome):
    for name in "abcd":
        add(outbox, name, ordering_key="key")
    deliver(outbox, outcome)
    assert (drain(outbox), outbox.next_due()) == ([], None)
    outbox.cancel("b", now=0)
    assert drain(outbox) == []
    outbox.skip("a", now=0)
    assert drain(outbox) == ["c", "d"]


@pytest.mark.parametrize("commits", [True, False])
def test_overlapping_transactions_of_one_key_take_turns(database, outbox, commits):
    outbox.settings()
    with database.engine.connect() as first:
        add(outbox, "z first", ordering_key="key", connection=first)
        second = in_thread(add, outbox, "second", ordering_key="key")
        assert blocked_or_done(database, second)
        add(outbox, "z first again", ordering_key="key", connection=first)
        first.commit() if commits else first.rollback()
    second.result(PATIENCE)
    assert drain(outbox) == (["z first", "z first again"] if commits else []) + ["second"]


@on_servers
def test_an_open_transaction_does_not_hold_up_the_earlier_ones_of_its_key(database, outbox):
    for name in "ab":
        add(outbox, name, ordering_key="key")
    with database.engine.begin() as connection:
        add(outbox, "c", ordering_key="key", connection=connection)
        worker = in_thread(drain, outbox)
        assert not blocked_or_done(database, worker)
    assert (worker.result(), drain(outbox)) == (["a", "b"], ["c"])


@on_servers
def test_a_second_worker_does_not_take_the_one_behind_a_locked_row(database, outbox):
    for name in "ab":
        add(outbox, name, ordering_key="key")
    with paused(database, lambda: outbox.claim(1, now=0), before="UPDATE .* SET") as first:
        assert outbox.claim(now=0) == []
    assert ids(first.result()) == ["a"]


@on_servers
@pytest.mark.parametrize("held", ["claim", "settle"])
@pytest.mark.parametrize("before", ["UPDATE .* SET", "COMMIT"])
def test_a_delivery_set_aside_while_its_holder_settles_is_not_lost(database, outbox, held, before):
    add(outbox, "a", ordering_key="key")
    (attempt,) = begun(outbox)
    add(outbox, "b", ordering_key="key")
    calls = {
        "claim": lambda: ids(outbox.claim(now=0)),
        "settle": lambda: outbox.settle([(attempt, Acknowledged())], now=0) and [],
    }
    with paused(database, calls.pop(held), before=before) as first:
        second = in_thread(*calls.values())
        blocked_or_done(database, second)
    claimed = first.result() + second.result(PATIENCE)
    assert claimed + ids(outbox.claim(now=0)) == ["b"]


@on_servers
def test_nor_is_one_that_arrives_after_its_holder_has_looked_for_the_next(database, outbox):
    add(outbox, "a", ordering_key="key")
    (attempt,) = begun(outbox)
    with paused(
        database, lambda: outbox.settle([(attempt, Acknowledged())], now=0), before="COMMIT"
    ):
        add(outbox, "b", ordering_key="key")
        assert outbox.claim(now=0) == []
    assert drain(outbox) == ["b"]


@on("postgresql")
def test_a_snapshot_from_before_a_line_was_set_aside_cannot_release_it(database, outbox):
    add(outbox, "a", ordering_key="key")
    deliver(outbox, Refused())
    with database.engine.connect() as connection:
        connection.execution_options(isolation_level="REPEATABLE READ")
        connection.exec_driver_sql("SELECT 1")
        add(outbox, "b", ordering_key="key")
        assert drain(outbox) == []
        with pytest.raises(RetryableError):
            outbox.skip("a", now=0, connection=connection)
    outbox.skip("a", now=0)
    assert drain(outbox) == ["b"]


@on("sqlite")
def test_a_long_line_behind_one_failure_is_read_only_once(database, outbox):
    line = [outbox.message("hook", "paid", number, ordering_key="key") for number in range(500)]
    outbox.enqueue_batch(line, now=0)
    deliver(outbox, Refused())
    add(outbox, "free", now=1)
    with statements(database) as sent:
        assert ids(outbox.claim(1, now=1)) == ["free"]
    assert sum("due_at <=" in statement for statement, _ in sent) == 1


def test_busy_writers_and_workers_keep_each_keys_order_and_send_once(outbox):
    outbox.configure(retry_backoff=timedelta(milliseconds=1), max_attempts=5)
    sent, all_written = [], threading.Event()

    def write(writer):
        for number in range(12):
            key = None if number % 4 == 3 else f"key {number % 2}"
            outbox.enqueue("hook", "paid", [writer, number], ordering_key=key)

    def work():
        while not all_written.wait(0.002) or outbox.capacity().open:
            attempts = outbox.begin(outbox.claim(3))
            lucky = [it for it in attempts if it.delivery.attempt > 1 or it.payload[1] % 3]
            sent.extend(each.delivery.label for each in lucky)
            outbox.settle((it, Acknowledged() if it in lucky else Retryable()) for it in attempts)

    workers = [in_thread(work) for _ in range(3)]
    try:
        for writer in [in_thread(write, writer) for writer in range(3)]:
            writer.result(PATIENCE)
    finally:
        all_written.set()
    for worker in workers:
        worker.result(PATIENCE)
    assert sorted(ids(sent)) == sorted(states(outbox))
    assert len(sent) == 36
    for key in ("key 0", "key 1"):
        sequences = [label.sequence for label in sent if label.ordering_key == key]
        assert sequences == sorted(sequences)
