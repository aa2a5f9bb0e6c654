"""`FaultBudgets` on every database: the caller's transaction, restarts, races and corruption."""

import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from threading import Event

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from duraspec import fault
from duraspec.fault import Category, Disposition, Failure, Outcome, Phase, Rule, Status
from duraspec.sql import (
    AttemptEndedError,
    CorruptRowError,
    FaultBudgets,
    RejectedError,
    StoreError,
)
from tests.support import ROOT
from tests.support.databases import (
    analyze,
    full_scans,
    on,
    paused,
    run_async,
    statements,
    table_of,
)

POLICY = FaultBudgets.policy(
    [
        Rule(Phase.PROCESS, Category.TIMEOUT, retry=True, skip=None),
        Rule(Phase.PROCESS, Category.USER_COMPONENT, False, Disposition.COMMIT_SAFE_SKIP),
        Rule(Phase.WRITE, Category.USER_COMPONENT, False, Disposition.ROLLBACK),
    ],
    retry_limit=2,
    skip_limit=2,
    first_delay=timedelta(0),
)
START = fault.Start(POLICY, fault.DeliveryMode.ATOMIC_SAME_RESOURCE)
PROOF = fault.Evidence(True, True, True)
TIMEOUT = (Phase.PROCESS, 7, Category.TIMEOUT)
BAD_ITEM = (Phase.PROCESS, 8, Category.USER_COMPONENT, PROOF)


@pytest.fixture
def budgets(database):
    return FaultBudgets(database)


def stored(database, orders):
    with database.engine.connect() as connection:
        return connection.scalars(select(orders.c.id)).all()


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_a_chunk_commits_with_the_callers_rows_or_not_at_all(database, budgets, orders, kind):
    attempt = budgets.begin("import", POLICY)
    with database.engine.connect() if kind == "connection" else Session(database.engine) as caller:
        caller.execute(orders.insert().values(id=1))
        attempt.fault(*BAD_ITEM, connection=caller)
        attempt.commit({"line": 9}, connection=caller)
        assert budgets.find("import").budget.commits == 0
        caller.rollback()
        assert (budgets.find("import").checkpoint, stored(database, orders)) == (None, [])

        caller.execute(orders.insert().values(id=1))
        attempt.commit({"line": 9}, connection=caller)
        caller.commit()
    record = attempt.complete()
    assert (record.checkpoint.value, stored(database, orders)) == ({"line": 9}, [1])
    assert (record.budget.commits, record.budget.skips.process) == (1, 1)


def test_a_retry_is_reserved_after_the_rollback_and_before_the_wait(database, budgets, orders):
    seen = []

    class Watching(Event):
        def wait(self, timeout):
            seen.append((timeout, budgets.find("import").budget, caller.in_transaction()))

    slow = replace(POLICY, backoff=fault.Fixed(2_500_000_000))
    with database.engine.connect() as caller:
        attempt = budgets.begin("import", slow, stop=Watching())
        caller.execute(orders.insert().values(id=1))
        assert attempt.fault(*TIMEOUT, connection=caller) == fault.Retry(1, 2_500_000_000)
        caller.commit()
    ((seconds, waiting, was_open),) = seen
    assert (seconds, waiting.status, was_open) == (2.5, Status.BACKING_OFF, False)
    assert waiting.reservations == (fault.Reservation(*TIMEOUT, 1),)
    assert (budgets.find("import").budget.status, stored(database, orders)) == (Status.STARTED, [])


def test_a_commit_safe_skip_keeps_the_transaction_and_outlives_a_retry(database, budgets, orders):
    with budgets.begin("import", POLICY) as attempt, database.engine.connect() as caller:
        caller.execute(orders.insert().values(id=1))
        attempt.fault(*BAD_ITEM, connection=caller)
        assert caller.scalars(select(orders.c.id)).all() == [1]
        attempt.fault(*TIMEOUT, connection=caller)
        attempt.commit(9, connection=caller)
        caller.commit()
    budget = budgets.find("import").budget
    assert (budget.status, budget.skips.process, budget.no_rollback_count) == (Status.STOPPED, 1, 1)


def test_a_fault_can_be_reported_from_a_broken_transaction(database, budgets, orders):
    with budgets.begin("import", POLICY) as attempt, database.engine.connect() as caller:
        with pytest.raises(IntegrityError):
            caller.execute(orders.insert(), [{"id": 1}, {"id": 1}])
        skip = attempt.fault(Phase.WRITE, 0, Category.USER_COMPONENT, PROOF, connection=caller)
        assert skip == fault.Skip(Disposition.ROLLBACK)


@on("sqlite")
def test_skips_that_are_not_yet_stored_count_against_the_limit(budgets):
    attempt = budgets.begin("import", POLICY)
    for _ in range(2):
        attempt.fault(*BAD_ITEM, connection=None)
    with pytest.raises(RejectedError, match="uncommitted_skips"):
        attempt.complete()
    with pytest.raises(AttemptEndedError, match=r"attempt 1 of 'import' .* failed \(processor\)"):
        attempt.fault(*BAD_ITEM, connection=None)


def test_a_restart_resumes_with_what_is_left_and_fences_the_old_attempt(database, budgets):
    old = budgets.begin("import", POLICY)
    with database.engine.begin() as caller:
        old.commit([2**53 + 1, "\0"], connection=caller)
    old.fault(*TIMEOUT, connection=None)
    with pytest.raises(RejectedError, match="not_restartable"):
        budgets.begin("import", POLICY)

    new = budgets.begin("import", POLICY, take_over=True)
    assert (new.number, new.resume_from) == (2, [2**53 + 1, "\0"])
    with pytest.raises(AttemptEndedError, match="superseded"), old, database.engine.begin() as late:
        old.commit(99, connection=late)
    with pytest.raises(AttemptEndedError, match="superseded"):
        budgets.apply("import", fault.Crash(), attempt=1)
    assert new.fault(*TIMEOUT, connection=None).ordinal == 2
    with pytest.raises(AttemptEndedError):
        new.fault(*TIMEOUT, connection=None)
    endings = [(each.budget.attempt, each.budget.failure) for each in budgets.attempts("import")]
    assert endings == [(1, Failure.CRASHED), (2, Failure.PROCESSOR)]


def test_leaving_with_the_chunk_still_open_does_not_wait_for_itself(database, budgets):
    def die_before_committing():
        with budgets.begin("import", POLICY) as attempt:
            attempt.commit(1, connection=caller)
            raise ZeroDivisionError

    with database.engine.connect() as caller:
        with pytest.raises(ZeroDivisionError):
            die_before_committing()
        with budgets.begin("import", POLICY) as attempt:
            attempt.commit(2, connection=caller)
        caller.commit()
    crashed, stopped = budgets.attempts("import")
    assert (crashed.budget.failure, crashed.checkpoint) == (Failure.CRASHED, None)
    assert (stopped.budget.status, stopped.checkpoint.value) == (Status.STOPPED, 2)


def test_of_two_writers_reserving_one_ordinal_one_is_stale(database, budgets):
    attempt = budgets.begin("import", POLICY)

    def retry():
        return attempt.fault(*TIMEOUT, connection=None)

    with paused(database, retry, before="FOR UPDATE|BEGIN IMMEDIATE") as slower:
        assert retry().ordinal == 1
    assert slower.exception().reason == fault.Reason.STALE_RESERVATION
    budget = budgets.find("import").budget
    assert (budget.retries.process, budget.rollback_count) == (1, 1)


def test_of_two_first_attempts_one_starts(database, budgets):
    def start():
        return budgets.apply("import", START)

    with paused(database, start, before="INSERT|BEGIN IMMEDIATE") as slower:
        start()
    assert slower.exception().reason == fault.Reason.ALREADY_STARTED


@on("sqlite")
@pytest.mark.parametrize(("during_the_wait", "spent"), [(False, 0), (True, 1)])
def test_a_stop_spends_a_retry_only_once_it_is_reserved(budgets, during_the_wait, spent):
    class Stop(Event):
        def is_set(self):
            return not during_the_wait

        def wait(self, timeout):
            return True

    with pytest.raises(AttemptEndedError, match="stopped"):
        budgets.begin("import", POLICY, stop=Stop()).fault(*TIMEOUT, connection=None)
    assert budgets.find("import").budget.retries.total == spent


@pytest.mark.parametrize(("applied", "resumed"), [(True, 20), (False, 10)])
def test_a_commit_in_doubt_waits_for_an_operator(database, budgets, applied, resumed):
    def begin():
        policy, mode = replace(POLICY, rules=()), fault.DeliveryMode.AT_LEAST_ONCE
        return budgets.begin("export", policy, delivery_mode=mode, take_over=True)

    with begin() as attempt:
        attempt.commit(10)
        with pytest.raises(AttemptEndedError, match="unknown"):
            attempt.commit(20, outcome=Outcome.UNKNOWN)
    with pytest.raises(RejectedError, match="not_restartable"):
        begin()
    budgets.recover("export", applied=applied, actor="ops")
    assert begin().resume_from == resumed
    (entry,) = database.audit_trail(machine="fault")
    assert (entry.subject, entry.actor) == ("export", "ops")


@on("sqlite")
@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda budgets, _: budgets.begin("a", replace(POLICY, skip_limit=9)), "another policy"),
        (lambda budgets, _: budgets.begin("b", replace(POLICY, skip_limit=-1)), "skip_limit"),
        (lambda budgets, _: budgets.begin("b", replace(POLICY, revision="")), "empty_token"),
        (lambda budgets, _: budgets.begin("b", replace(POLICY, backoff=7)), "well-formed"),
        (lambda budgets, _: budgets.find("x" * 257), "256 bytes"),
        (lambda budgets, _: budgets.apply("a", fault.Crash(), checkpoint=1), "with a commit"),
        (lambda budgets, _: budgets.policy([], first_delay=5), "timedelta"),
        (lambda _, attempt: attempt.commit(1), "connection="),
        (lambda _, attempt: attempt.commit({1}, outcome=Outcome.UNKNOWN), "checkpoint"),
        (lambda _, attempt: attempt.fault("read", -1, "timeout", connection=None), "position"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(budgets, misuse, complaint):
    attempt = budgets.begin("a", POLICY)
    before = budgets.find("a")
    with pytest.raises(StoreError, match=complaint):
        misuse(budgets, attempt)
    assert (budgets.find("a"), budgets.find("b")) == (before, None)


def test_names_are_compared_byte_for_byte(database):
    names = ("key", "KEY", "kéy", "key ", "key\0")
    for store in ("one", "ONE"):
        for name in names:
            assert FaultBudgets(database, store).begin(name, POLICY).number == 1


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"format": 2}, "format 2"),
        ({"reservations": "[]"}, "checksum"),
        ({"process_retries": 0}, "checksum"),
        ({"failure": "gremlins"}, "failure"),
        ({"policy": "{"}, "Expecting"),
    ],
)
def test_a_corrupt_row_is_named_and_left_alone(database, budgets, damage, complaint):
    attempt = budgets.begin("import", POLICY)
    attempt.fault(*TIMEOUT, connection=None)
    with database.engine.begin() as connection:
        connection.execute(table_of(database, "fault_budgets").update().values(damage))
    with statements(database) as sent:
        for use in (attempt.complete, lambda: budgets.begin("import", POLICY, take_over=True)):
            with pytest.raises(CorruptRowError, match=f"'import'.*{complaint}"):
                use()
    assert not [sql for sql, _ in sent if sql.startswith(("UPDATE", "DELETE"))]
    assert budgets.begin("another", POLICY).complete().budget.status == Status.COMPLETED


@on("sqlite")
def test_a_row_beyond_its_limits_is_corrupt_even_with_a_right_checksum(budgets):
    record = budgets.apply("import", START).state
    overspent = replace(record.budget, reservations=(fault.Reservation(*TIMEOUT, 3),))
    budgets._run(lambda each: budgets._rows.save(each, replace(record, budget=overspent)))
    with pytest.raises(CorruptRowError, match="limits"):
        budgets.find("import")


def test_no_operation_scans_the_finished_steps(database, budgets):
    names = ("fault_budgets", "fault_attempts")
    budgets.begin("done", POLICY).complete()
    with database.engine.begin() as connection:
        row = connection.execute(select(table_of(database, names[0]))).mappings().one()
        for name in names:
            copies = [{**row, "step": f"old-{number}"} for number in range(1_000)]
            connection.execute(table_of(database, name).insert(), copies)
    analyze(database, *names)

    def work():
        budgets.begin("import", POLICY).fault(*TIMEOUT, connection=None)
        budgets.begin("import", POLICY, take_over=True).complete()
        budgets.attempts("import")

    assert full_scans(database, work, *names) == []


@on("postgresql")
def test_a_chunk_joins_an_async_transaction(database, budgets):
    budgets.apply("import", START)

    async def scenario(engine):
        commit = fault.Commit(Outcome.COMMITTED)
        async with engine.connect() as caller:
            await budgets.apply_async("import", commit, checkpoint=1, connection=caller)
            await caller.rollback()
            await budgets.apply_async("import", commit, checkpoint=2, connection=caller)
            await caller.commit()
        return await budgets.find_async("import")

    record = run_async(database, scenario)
    assert (record.budget.commits, record.checkpoint.value) == (1, 2)


def test_the_example_retries_skips_and_restarts():
    example = ROOT / "examples" / "batch_import.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert lines[-4:] == [
        "attempt 2 begins after line 6",
        "  retry 2 of jam,4",
        "  committed up to line 8",
        "completed: 7 rows, 4 retries, 1 skip",
    ]
    assert "  skipped oil,oops" in lines


@pytest.mark.parametrize("phase", [Phase.PROCESS, Phase.WRITE])
def test_what_a_skip_listener_writes_commits_once_with_the_skip(database, budgets, orders, phase):
    heard = []

    def reject(skipped):
        heard.append((skipped.phase, skipped.position))
        skipped.connection.execute(orders.insert().values(id=skipped.item))

    attempt = budgets.begin("import", POLICY, on_skip=reject)
    with attempt, database.engine.connect() as connection:
        attempt.fault(phase, 8, Category.USER_COMPONENT, PROOF, connection=connection, item=8)
        attempt.fault(*TIMEOUT, connection=connection)
        assert heard == []
        for end in (connection.rollback, connection.commit, connection.commit):
            attempt.commit(1, connection=connection)
            end()
    assert (heard, stored(database, orders)) == ([(phase, 8)] * 2, [8])
    assert getattr(budgets.find("import").budget.skips, phase) == 1


def test_a_skip_listener_that_raises_fails_the_step_and_loses_its_chunk(database, budgets, orders):
    attempt = budgets.begin("import", POLICY, on_skip=lambda skipped: 1 / 0)
    with database.engine.connect() as connection:
        attempt.fault(*BAD_ITEM, connection=connection)
        connection.execute(orders.insert().values(id=7))
        with pytest.raises(ZeroDivisionError), attempt:
            attempt.commit(1, connection=connection)
    record = budgets.find("import")
    assert (record.budget.status, record.checkpoint) == (Status.FAILED, None)
    assert (record.budget.skips.process, stored(database, orders)) == (0, [])


@on("sqlite")
def test_an_attempt_that_was_taken_over_tells_of_no_skip(database, budgets):
    heard = []
    attempt = budgets.begin("import", POLICY, on_skip=heard.append)
    attempt.fault(*BAD_ITEM, connection=None)
    budgets.begin("import", POLICY, take_over=True)
    with database.engine.connect() as connection, pytest.raises(AttemptEndedError):
        attempt.commit(1, connection=connection)
    assert heard == []
