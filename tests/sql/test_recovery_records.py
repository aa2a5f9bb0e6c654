"""`RecoveryRecords` on every database: races, the caller's transaction, corruption and upkeep."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from duraspec import exact
from duraspec.core import DuraspecError
from duraspec.exact import Outcome
from duraspec.recovery import ConflictError, UnfinishedError
from duraspec.sql import (
    CommitUnknownError,
    CorruptRowError,
    KeyedRecord,
    RecoveryRecords,
    RejectedError,
    ScratchDatabase,
    StoreError,
)
from tests.support.databases import (
    PATIENCE,
    analyze,
    blocked_or_done,
    full_scans,
    in_thread,
    listening,
    on,
    on_servers,
    paused,
    run_async,
    statements,
    table_of,
)
from tests.support.recovering import DAY, NO_WAIT, Provider, history, write
from tests.support.work import rows_read

RECORDS = history()
OPEN = exact.Open(RECORDS[0].intent)
APPLIED = exact.GenericResult(Outcome.APPLIED, "applied")


@pytest.fixture
def records(database):
    return RecoveryRecords(database)


@pytest.fixture
def table(database):
    return table_of(database, "recovery_records")


def observed_by(function, *arguments):
    with pytest.raises(ConflictError) as caught:
        function(*arguments)
    return caught.value.observed


def test_big_integer_rounded_and_nul_in_error_text(records):
    """Every version of records that hold U+0000, emoji and numbers up to 2^64-1 reads back."""
    written = ""
    for kind in exact.Kind:
        for flavour in range(8):
            store = records.open(f"{kind}-{flavour}")
            for record in history(kind, flavour):
                write(store, [record])
                assert store.load() == record
            written += repr(record)
    assert all(each in written for each in ("\\u0000", str(2**53 + 1), str(2**64 - 1)))


def test_collation_folds_keys(database):
    provider, keys = Provider(), ("key", "KEY", "kéy", "key ", "key\0")
    for store in ("one", "ONE"):
        for key in keys:
            provider.once(RecoveryRecords(database, store), operation=store).run(key, [store, key])
    assert len(provider.charges) == 10
    assert [each.key for each in RecoveryRecords(database, "one").records()] == sorted(keys)


def test_a_stale_write_is_shown_the_record(records):
    assert observed_by(records.compare_and_swap, "a", 0, RECORDS[1]) is None
    write(records.open("a"), RECORDS[:3])
    assert observed_by(records.compare_and_swap, "a", None, RECORDS[0]) == RECORDS[2]
    assert observed_by(records.compare_and_swap, "a", 1, RECORDS[3]) == RECORDS[2]


@on_servers
@pytest.mark.parametrize(("stored", "statement"), [(0, "INSERT"), (3, "UPDATE")])
def test_of_two_writes_of_one_revision_exactly_one_wins(database, records, stored, statement):
    store, contested = records.open("a"), RECORDS[stored : stored + 1]
    write(store, RECORDS[:stored])
    with paused(database, lambda: observed_by(write, store, contested), before=statement) as loser:
        write(store, contested)
    assert loser.result() == RECORDS[stored]


def test_sweep_overwrites_finished_and_sqlite_deferred_upgrade(database, records):
    """A command that has read the record holds it, so a racing answer is not overwritten."""
    write(records.open("a"), RECORDS[:3])
    with paused(database, lambda: records.apply("a", exact.SubmissionStarted()), before="^UPDATE"):
        finishing = in_thread(records.finish, "a", APPLIED)
        assert blocked_or_done(database, finishing)
    assert finishing.result(PATIENCE) == records.find("a")
    assert records.find("a").revision == 4


@on_servers
@pytest.mark.parametrize("other_key", ["a", "b"])
def test_gap_lock_deadlock(database, records, other_key):
    def opening(key):
        with database.engine.connect() as connection:
            connection.execution_options(isolation_level=isolation)
            record = records.apply(key, OPEN, connection=connection)
            connection.commit()
            return record

    isolation = "READ COMMITTED" if database.engine.name == "postgresql" else "REPEATABLE READ"
    with paused(database, lambda: opening("a"), before="INSERT") as first:
        assert in_thread(opening, other_key).result(PATIENCE) == RECORDS[0]
    assert first.result() == RECORDS[0]
    assert records.counts()["unfinished"] == len({"a", other_key})


@pytest.mark.parametrize("joining", [lambda engine: engine.connect(), Session])
def test_sent_before_commit(database, records, orders, joining):
    with joining(database.engine) as caller:
        for end, expected in ((caller.rollback, None), (caller.commit, RECORDS[0])):
            caller.execute(orders.insert().values(id=1))
            records.apply("a", OPEN, connection=caller)
            assert (records.find("a", connection=caller), records.find("a")) == (RECORDS[0], None)
            end()
            assert records.find("a") == expected


@on_servers
def test_time_zone_shifts_due(database, records):
    def shift(connection):
        is_postgres = connection.dialect.name == "postgresql"
        setting = "TIME ZONE 'America/Los_Angeles'" if is_postgres else "time_zone = '-08:00'"
        connection.connection.cursor().execute(f"SET {setting}")
        connection.connection.commit()

    before = database.now()
    with ScratchDatabase(database.url, join=database.prefix) as elsewhere:  # noqa: SIM117
        with listening(elsewhere.engine, "engine_connect", shift):
            Provider().once(RecoveryRecords(elsewhere)).run("a")
    assert before <= records.find("a").effect_deadline_unix_millis - 3_600_000 <= database.now()


def test_racing_replicas_get_one_answer_for_one_charge(records):
    provider = Provider((True, TimeoutError()), (False, TimeoutError()))
    once = provider.once(records)
    replicas = [in_thread(once.run, "order", patience=DAY) for _ in range(6)]
    assert len({each.result(PATIENCE) for each in replicas}) == 1
    assert len(provider.charges) == 1


@pytest.mark.parametrize("landed", [False, True])
def test_a_start_in_doubt_sends_nothing_until_it_is_read(records, monkeypatch, landed):
    def doubtful(key, expected, record, sound=records.compare_and_swap):
        if landed or record.phase != "submission_started":
            sound(key, expected, record)
        if record.phase == "submission_started":
            raise CommitUnknownError("no answer")

    provider = Provider()
    with monkeypatch.context() as patch:
        patch.setattr(records, "compare_and_swap", doubtful)
        with pytest.raises(UnfinishedError, match="store_unavailable"):
            provider.once(records).run("order", patience=NO_WAIT)
    assert provider.requests == []
    assert provider.once(records).run("order", patience=DAY).state == "applied"


@pytest.mark.parametrize(
    ("damage", "complaint", "error"),
    [
        ({"format_version": 3}, "format 3", "store_unsupported_format"),
        ({"preparation": None}, "phase_mismatch", "store_malformed"),
        ({"preparation": "{"}, "Expecting", "store_malformed"),
        ({"mutation_kind": "gremlin"}, "mutation_kind", "store_malformed"),
        ({"finished_at": 0}, "disagrees", "store_malformed"),
    ],
)
def test_a_corrupt_row_is_named_left_alone_and_passed_over(
    database, records, table, caplog, damage, complaint, error
):
    write(records.open("bad"), RECORDS[:4])
    with database.engine.begin() as connection:
        connection.execute(table.update().values(damage))
    write(records.open("good"), RECORDS)
    provider = Provider()
    with statements(database) as sent:
        with pytest.raises(CorruptRowError, match=f"'bad'.*{complaint}"):
            records.finish("bad", APPLIED)
        with pytest.raises(UnfinishedError, match=f"{error}.*'bad'"):
            provider.once(records).run("bad", patience=DAY)
    assert not [sql for sql, _ in sent if sql.startswith(("UPDATE", "DELETE"))]
    assert provider.requests == []
    assert records.records(limit=1) == [KeyedRecord("good", RECORDS[-1])]
    assert records.purge(DAY, limit=1, now=2**50) == ["good"]
    assert (records.find("good"), records.counts()["unfinished"]) == (None, 1)
    assert "'bad'" in caplog.text


def test_an_operator_lists_finishes_and_purges_with_a_trail(database, records):
    for key in "abc":
        write(records.open(key), RECORDS[:4])
    expired = replace(APPLIED, outcome=Outcome.EFFECT_DEADLINE_EXPIRED)
    with pytest.raises(StoreError, match="may have been sent"):
        records.finish("b", expired)
    records.finish("b", APPLIED, actor="ops", now=5_000)
    with pytest.raises(RejectedError, match="already_terminal"):
        records.finish("b", APPLIED)

    assert [each.key for each in records.records(outcome="unfinished", after="a")] == ["c"]
    assert [each.key for each in records.records(outcome=Outcome.APPLIED)] == ["b"]
    counted = {name: count for name, count in records.counts().items() if count}
    assert counted == {"unfinished": 2, "applied": 1}
    assert records.purge(timedelta(seconds=1), now=6_000) == []
    assert len(records.purge(timedelta(seconds=1), now=6_001, actor="cron")) == 1
    assert [each.key for each in records.records()] == ["a", "c"]
    trail = [(each.actor, each.action) for each in database.audit_trail(machine="exact")]
    assert trail == [("ops", "finish"), ("cron", "purge")]


@on("sqlite")
@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda records: records.find(""), "key is text"),
        (lambda records: records.open("k" * 257), "key is text"),
        (lambda records: records.apply("a", "open"), "command should be an Open"),
        (lambda records: records.finish("a", "applied"), "result should be"),
        (lambda records: records.finish("b", APPLIED), "not_open"),
        (lambda records: records.compare_and_swap("a", 0, RECORDS[0]), "cannot follow"),
        (lambda records: records.compare_and_swap("a", 0, {}), "should be a Record, not dict"),
        (
            lambda records: write(records.open("a"), [replace(RECORDS[2], preparation=None)]),
            "phase",
        ),
        (lambda records: records.records(outcome="open"), "outcome should be"),
        (lambda records: records.purge(-DAY), "negative"),
        (lambda records: records.purge(30), "timedelta"),
    ],
)
def test_misuse_is_named_and_changes_nothing(records, misuse, complaint):
    records.apply("a", OPEN)
    with pytest.raises(DuraspecError, match=complaint):
        misuse(records)
    assert records.records() == [KeyedRecord("a", RECORDS[0])]


def test_history_slows_upkeep(database, records, table):
    write(records.open("done"), RECORDS)
    with database.engine.begin() as connection:
        row = connection.execute(select(table)).mappings().one()
        copies = [{**row, "record_key": f"old-{n}", "finished_at": n} for n in range(3_000)]
        connection.execute(table.insert(), copies)
    analyze(database, "recovery_records")

    def work():
        Provider().once(records).run("order")
        records.apply("open", OPEN)
        assert len(records.records(outcome="unfinished")) == 1
        assert len(records.records(after="old-5", limit=5)) == 5
        assert len(records.purge(NO_WAIT, limit=10, now=100)) == 10

    assert full_scans(database, work, "recovery_records") == []
    with rows_read(database, "recovery_records") as count:
        work()
    assert count() < 1_000


@on("postgresql")
def test_async_transactions_and_runs_share_the_code(database):
    provider = Provider((True, TimeoutError()))

    async def scenario(engine):
        records = RecoveryRecords(ScratchDatabase(engine, join=database.prefix))
        async with engine.connect() as caller:
            await records.apply_async("a", OPEN, connection=caller)
            await caller.rollback()
            await records.apply_async("b", OPEN, connection=caller)
            await caller.commit()
        once = provider.once(records)
        answers = await asyncio.gather(*(once.run_async("c", patience=DAY) for _ in range(4)))
        return set(answers), [each.key for each in await records.records_async()]

    answers, keys = run_async(database, scenario)
    assert (len(answers), len(provider.charges), keys) == (1, 1, ["b", "c"])
