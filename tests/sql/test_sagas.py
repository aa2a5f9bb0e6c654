"""`Sagas` as an application uses it, on every database. The model runs in the conformance tests."""

from datetime import timedelta

import pytest
from sqlalchemy.orm import Session

from duraspec import saga
from duraspec.core import Malformed, Rejected
from duraspec.saga import Authority, Status
from duraspec.saga.store import Handling
from duraspec.sql import Database, RejectedError, RetryableError, Sagas, StoreError
from tests.saga.scenarios import CHECKOUT, OPERATOR, TIMEOUT, answer, commands
from tests.support.databases import on, run_async, statements


@pytest.fixture
def sagas(database):
    made = Sagas(database)
    made.register(CHECKOUT)
    return made


def refused(reason):
    return pytest.raises(RejectedError, match=f"{reason}$")


def test_a_failed_step_undoes_the_earlier_ones_with_their_outputs(sagas):
    started = sagas.start(CHECKOUT, "order 1", input={"cents": 995}, traceparent="00-trace")
    told = []
    while sent := commands(sagas):
        ((_, command),) = sent
        told.append(
            (sent[0][0], command.phase, [each.output.value for each in command.outputs or ()])
        )
        assert command.input.value == {"cents": 995}
        status = "rejected" if command.step == "ship" else "succeeded"
        sagas.receive([answer(sent[0], status, output=command.step)])
    assert told == [
        ("stock", "execute", []),
        ("payments", "execute", ["reserve"]),
        ("shipping", "execute", ["reserve", "charge"]),
        ("payments", "compensate", ["reserve", "charge"]),
        ("stock", "compensate", ["reserve", "charge"]),
    ]
    assert sagas.get(started.saga_id).status == Status.COMPENSATED
    assert sagas.next_timer_due() is None
    causations = {each.label.causation for each in sagas.outbox.export().deliveries}
    assert [(each.correlation_id, each.traceparent) for each in causations] == [
        (started.saga_id, "00-trace")
    ]


@pytest.mark.parametrize("holder", ["connection", "session"])
def test_sent_before_commit(database, sagas, orders, holder):
    """A start commits with the caller's own rows, or not at all."""

    def place(commit):
        engine = database.engine
        with engine.connect() if holder == "connection" else Session(engine) as caller:
            caller.execute(orders.insert().values(id=1))
            assert sagas.start(CHECKOUT, "order 1", connection=caller).created
            assert sagas.find("checkout", "order 1", connection=caller)
            assert sagas.find("checkout", "order 1") is None
            caller.commit() if commit else caller.rollback()

    place(commit=False)
    assert (commands(sagas), sagas.next_timer_due()) == ([], None)
    place(commit=True)
    assert len(commands(sagas)) == 1


@on("postgresql")
def test_an_async_session_is_joined(database, sagas):
    from sqlalchemy.ext.asyncio import AsyncSession

    async def scenario(engine):
        theirs = Sagas(_twin(database, engine))
        for commit in (False, True):
            async with AsyncSession(engine) as session:
                pairs = [("a", 1), ("b", 2)]
                await theirs.start_batch_async(CHECKOUT, pairs, connection=session)
                await (session.commit() if commit else session.rollback())
            assert (await theirs.counts_async())["running"] == 2 * commit
        await theirs.receive_async(map(answer, commands(sagas)))
        return await theirs.summaries_async()

    assert [each.current_step for each in run_async(database, scenario)] == ["charge"] * 2


def _twin(database, engine):
    class Twin(Database):
        _PREFIX = ".*"

    return Twin(engine, prefix=database.prefix)


def test_a_repeated_start_keeps_its_first_deadline(sagas):
    first = sagas.start(CHECKOUT, "order", deadline=timedelta(hours=1), now=0)
    again = sagas.start(CHECKOUT, "order", deadline=timedelta(hours=1), now=5_000)
    assert (again.saga_id, again.created) == (first.saga_id, False)
    assert sagas.get(first.saga_id).deadline_at == 3_600_000
    with refused("request_conflict"):
        sagas.start(CHECKOUT, "order", deadline=timedelta(hours=1), input="another")


@pytest.mark.parametrize("cap", [None, 3])
def test_each_start_of_a_batch_has_its_own_answer(sagas, cap):
    sagas.set_limits(max_unfinished=cap)
    sagas.start(CHECKOUT, "a", input=1)
    pairs = [("a", 1), ("a", 2), ("b", 1), ("b", 1), ("", 1), ("c", 1), ("d", 1)]
    answers = sagas.start_batch(CHECKOUT, pairs)
    assert [each.reason if isinstance(each, Rejected) else each.created for each in answers] == [
        *(False, "request_conflict", True, False, "identifier_empty", True),
        "tenant_quota_exceeded" if cap else True,
    ]
    assert len(commands(sagas)) == sagas.counts()["running"] == (cap or 4)


def test_each_result_of_a_batch_has_its_own_answer(sagas):
    sagas.start(CHECKOUT, "order")
    (sent,) = commands(sagas)
    sound = answer(sent)
    batch = [("stranger", sound[1]), ("stock", Malformed()), answer(sent, "maybe"), sound, sound]
    assert [each.reason or each.handling for each in sagas.receive(batch)] == [
        *("producer_unauthorized", "payload_undecodable", "contract_invalid"),
        *("applied", "replayed"),
    ]


def test_a_paused_saga_keeps_its_result_and_the_resume_beats_the_overdue_timer(database, sagas):
    saga_id = sagas.start(CHECKOUT, "order", now=0).saga_id
    (sent,) = commands(sagas)
    sagas.operate(saga_id, "pause", **OPERATOR)
    kept = sagas.receive([answer(sent, output="r-1"), answer(sent, "rejected")])
    handed_back = sagas.fire_timers(sagas.claim_timers(now=TIMEOUT), now=TIMEOUT)
    assert {each.handling for each in (*kept, *handed_back)} == {Handling.DEFERRED}
    assert (commands(sagas), sagas.next_timer_due()) == ([], TIMEOUT + 30_000)

    Sagas(database).operate(saga_id, "resume", now=TIMEOUT + 1, **OPERATOR)
    ((_, command),) = commands(sagas)
    assert (command.step, command.outputs[0].output.value) == ("charge", "r-1")
    assert sagas.claim_timers(now=TIMEOUT + 1) == []


def test_operators_are_audited_once_and_a_rollback_is_a_dry_run(database, sagas):
    saga_id = sagas.start(CHECKOUT, "order").saga_id
    with database.engine.connect() as connection:
        sagas.operate(saga_id, "pause", connection=connection, **OPERATOR)
        assert sagas.get(saga_id, connection=connection).is_paused
    for _ in range(2):
        sagas.operate(saga_id, "pause", operation_id="op", **OPERATOR)
    sagas.register(CHECKOUT)
    sagas.advance("checkout", 1, "deprecated", actor="bob")
    sagas.set_limits(max_actions=1, actor="bob")
    assert [(each.action, each.actor) for each in database.audit_trail(machine="saga")] == [
        *(("publish", None), ("advance", None)),
        *(("pause", "ada"), ("advance", "bob"), ("set_limits", "bob")),
    ]
    assert sagas.register(CHECKOUT).lifecycle == "deprecated"


def test_an_authority_that_lapses_before_the_commit_undoes_everything(database, sagas):
    def lapsing():
        grants = iter([Authority(1, 1, 2**53), Authority(1, 2, 2**53)])
        return lambda: next(grants)

    with refused("authority_unavailable"):
        sagas.start(CHECKOUT, "order", authority=lapsing())
    assert sagas.start(CHECKOUT, "order").created
    result = answer(*commands(sagas))
    with refused("authority_unavailable"):
        sagas.receive([result], authority=lapsing())
    with pytest.raises(RetryableError), database.engine.begin() as connection:
        sagas.receive([result], authority=lapsing(), connection=connection)
    assert sagas.receive([result])[0].handling == Handling.APPLIED


def test_the_id_of_a_purged_saga_is_refused_and_leaves_nothing(database, sagas):
    sagas.start(CHECKOUT, "order", saga_id="once", now=0)
    sagas.receive([answer(*commands(sagas), "rejected")], now=1)
    assert sagas.purge(timedelta.max) == []
    assert sagas.purge(timedelta(days=1), actor="cron") == ["once"]
    entry = sagas.database.audit_trail(machine="saga")[-1]
    assert (entry.action, entry.actor, entry.details.value["deleted"]) == ("purge", "cron", 1)
    with database.engine.begin() as connection, refused("request_conflict"):
        sagas.start(CHECKOUT, "order", saga_id="once", connection=connection)
    assert (sagas.summaries(), sagas.next_timer_due()) == ([], None)


def test_the_largest_outputs_fit_into_a_command(database):
    long = saga.workflow("long", *(saga.Step(f"step-{number}") for number in range(6)))
    sagas, largest = Sagas(database), "x" * (saga.MAX_DATA_BYTES - 2)
    sagas.outbox.configure(retry_for=timedelta(hours=1))
    sagas.register(long)
    saga_id = sagas.start(long, "key", input=largest).saga_id
    while sent := commands(sagas):
        sagas.receive([answer(*sent, output=largest)])
    assert sagas.get(saga_id).status == Status.COMPLETED


def test_collation_folds_keys(sagas):
    keys = ("key", "KEY", "k\N{LATIN SMALL LETTER E WITH ACUTE}y")
    assert all(sagas.start(CHECKOUT, key, saga_id=key, now=0).created for key in keys)
    with refused("identifier_untrimmed"):
        sagas.start(CHECKOUT, "key ")
    assert sagas.find("checkout", "key ") is None
    assert [each.saga_id for each in sagas.summaries()] == sorted(keys)
    lease = sagas.claim_timers(1, token="token", now=TIMEOUT)[0]
    shouted = type(lease)(lease.saga_id, lease.timer_id, "TOKEN")
    assert sagas.fire_timers([shouted], now=TIMEOUT)[0].reason == "lease_lost"


def test_big_integer_rounded_and_nul_in_error_text(sagas):
    awkward = {"id": 9007199254740993, "text": "a\0b\x01\ud800"}
    sagas.start_batch(CHECKOUT, [("a", awkward), ("b", awkward)])
    first, second = commands(sagas)
    batch = [answer(first, "rejected", reason_code="a\0b"), answer(second, output=awkward)]
    assert [each.reason for each in sagas.receive(batch)] == ["contract_invalid", None]
    ((_, command),) = commands(sagas)
    assert command.input.value == command.outputs[0].output.value == awkward
    with refused("not_found"):
        sagas.get("a\0b")


def test_time_zone_shifts_due(database, sagas):
    in_a_gap = 1_711_848_600_000  # 02:30 did not exist in Berlin that night.
    zones = {"postgresql": "SET TIME ZONE 'Europe/Berlin'", "mariadb": "SET time_zone = '+02:00'"}
    with database.engine.begin() as connection:
        if statement := zones.get(connection.dialect.name):
            connection.exec_driver_sql(statement)
        sagas.start(CHECKOUT, "order", connection=connection, now=in_a_gap - TIMEOUT)
    database.engine.dispose()
    assert [len(sagas.claim_timers(now=now)) for now in (in_a_gap - 1, in_a_gap)] == [0, 1]


@on("sqlite")
def test_a_scheduled_task_stops_with_its_leadership_and_goes_on_later(sagas):
    objects, leading = [(f"invoice {n}", {"n": n}) for n in range(3)], iter([True, False])
    first = sagas.start_scheduled(CHECKOUT, "nightly", 0, objects, is_leader=lambda: next(leading))
    second = sagas.start_scheduled(CHECKOUT, "nightly", 0, objects)
    assert (first.started, first.unprocessed, second.started, second.duplicates) == (1, 2, 2, 1)


@on("sqlite")
def test_mistakes_are_named(sagas):
    changed = saga.workflow("checkout", saga.Step("reserve"))
    sagas.start(CHECKOUT, "order")
    for mistake, words in [
        (lambda: sagas.register(changed), "version 1 of the workflow 'checkout' .* other steps"),
        (lambda: sagas.start(changed, "a"), "was registered with other steps"),
        (lambda: sagas.start(("checkout", 2**70), "a"), "is not registered"),
        (lambda: sagas.start("checkout", "a"), "workflow should be a Definition or"),
        (lambda: sagas.start(CHECKOUT, 17), "business_key should be text, not int"),
        (lambda: sagas.start(CHECKOUT, "a", input={1, 2}), "input .the value is not JSON"),
        (lambda: sagas.start(CHECKOUT, "a", deadline="soon"), "deadline should be"),
        (lambda: sagas.check_ready([changed]), "checkout version 1: definition_changed"),
        (lambda: sagas.operate("a", "stop", **OPERATOR), "action should be one of pause, resume"),
        (lambda: sagas.operate("a", "pause", **OPERATOR), "the saga 'a': not_found"),
        (lambda: sagas.receive([("stock", {"saga_id": "a"})]), "each is .text, a ResultEnvelope"),
        (lambda: sagas.summaries(limit=0), "1 to 1,000 rows"),
        (lambda: sagas.purge(7), "should be a timedelta"),
        (lambda: sagas.purge(-timedelta(days=1)), "cannot be negative"),
    ]:
        with pytest.raises(StoreError, match=words):
            mistake()


@on("postgresql")
def test_a_batch_costs_as_many_statements_as_one_result(database, sagas):
    with statements(database) as starting:
        sagas.start_batch(CHECKOUT, [(f"order {n}", None) for n in range(50)], now=0)
    results = list(map(answer, commands(sagas)))
    with statements(database) as receiving:
        sagas.receive(results, now=1)
    # The outbox's settings, the catalog, the clock and the wake-up are needed only now and then.
    rare = (f"{database.prefix}outboxes \n", "pg_notify", "clock_timestamp")
    catalog = f"{database.prefix}saga_definitions \n"
    counts = [
        [sql[:40] for sql, _ in sent if not any(each in sql for each in skipped)]
        for sent, skipped in ((starting, rare), (receiving, (*rare, catalog)))
    ]
    assert list(map(len, counts)) == [4, 5], counts
