"""`simulate`: which runs it makes, what each fault does, and what it says of them."""

import asyncio
import contextlib
import itertools
import json
import os
import sqlite3
from datetime import timedelta
from functools import partial
from unittest.mock import Mock

import httpx
import pytest
from sqlalchemy import create_engine, text

from duraspec import saga
from duraspec.outbox import Retryable
from duraspec.recovery import Answer, IdempotencyKey, Once
from duraspec.sql import Database, Inbox, Outbox, Participant, RecoveryRecords, Sagas
from duraspec.testing import SimulationError, simulate
from duraspec.testing._simulator import _messages, _search
from duraspec.workers import InboxReceiver, Webhook, WebhookReceiver, Webhooks, Worker
from tests.support import duraspec
from tests.testing import bugs
from tests.testing.bugs import execute


class Log:
    """A fake that notes what reaches it, and when."""

    def __init__(self, sim):
        self.sim, self.start, self.entries, self.times = sim, sim.now(), [], []

    def add(self, entry):
        self.entries.append(entry)
        self.times.append(self.sim.now() - self.start)
        return self.entries

    async def add_async(self, entry):
        await asyncio.sleep(0)
        return self.add(entry)

    def decline(self):
        raise LookupError("declined")

    def insist(self):
        raise AssertionError("a fake's own rule")


def observing(job, replay=None, **options):
    """Simulate `job(log, notes)`, and give the result and each run's entries and notes."""
    seen = []

    def scenario(sim):
        log, notes = sim.outside(Log(sim)), []
        sim.job(partial(job, log, notes))
        sim.at_rest(lambda: seen.append((log.entries, notes, log.times)))

    return simulate(scenario, replay=replay, processes=1, **options), seen


def add_once(log, notes):
    try:
        log.add("a")
    except OSError as error:
        notes.append(type(error))


async def add_once_async(log, notes):
    try:
        await log.add_async("a")
    except OSError as error:
        notes.append(type(error))


@pytest.mark.parametrize("job", [add_once, add_once_async])
def test_a_call_meets_each_fault_once(job):
    result, seen = observing(job, faults=1)
    assert seen == [
        (["a"], [], [0]),
        ([], [ConnectionRefusedError], []),
        ([], [TimeoutError], []),
        (["a"], [TimeoutError], [0]),
        (["a"], [TimeoutError], [600_000]),
        (["a", "a"], [], [0, 0]),
    ]
    assert (bool(result), result.held, result.runs, result.handed_over) == (True, True, 6, 0)
    assert (result.faults, result.replay, result.error) == ([], None, None)
    assert "every way to place up to 1 fault" in repr(result)


def test_a_late_call_lands_after_any_later_call_for_no_further_fault():
    def job(log, notes):
        add_once(log, notes)
        log.add("b"), log.add("c")

    orders = {"".join(entries) for entries, notes, _ in observing(job, faults=1)[1] if notes}
    assert orders == {"bc", "abc", "bac", "bca"}


def test_arguments_and_answers_are_copied_and_a_fakes_errors_pass():
    def job(log, notes):
        order = {"cents": 5}
        with contextlib.suppress(TimeoutError):
            log.add(order)
        order["cents"] = 0
        log.add("b").clear()
        with pytest.raises(LookupError, match="declined"):
            log.decline()

    result, [(entries, _, _)] = observing(job, "Log.add@1:late")
    assert result.held
    assert entries == ["b", {"cents": 5}]


def test_the_set_up_checks_and_attributes_go_straight_through():
    def scenario(sim):
        log = sim.outside(Log(sim))
        assert isinstance(log, Log)
        log.add("set-up")
        sim.job(lambda: log.entries.append("attribute"))
        sim.at_rest(lambda: log.add("check"))

    assert simulate(scenario).runs == 1


def test_a_mock_is_a_fake_with_nested_methods():
    def scenario(sim):
        stripe = sim.outside(Mock())
        stripe.refunds.create.return_value = "re_1"
        sim.job(lambda: stripe.refunds.create("ch_1"))
        sim.at_rest(lambda: stripe.refunds.create.assert_called_once_with("ch_1"))

    [fault] = simulate(scenario).faults
    assert fault.startswith("reply lost: Mock.refunds.create('ch_1') returns 're_1'")


@pytest.mark.parametrize("has_a_table", [False, True])
def test_every_run_begins_with_the_same_empty_database(has_a_table):
    dumps = set()

    def scenario(sim):
        with contextlib.closing(sqlite3.connect(sim.database.engine.url.database)) as connection:
            dumps.add(tuple(connection.iterdump()))
        if has_a_table:
            execute(sim, "CREATE TABLE rows AS SELECT 1")
        return mail(sim, lambda _: None)

    assert simulate(scenario, faults=1).runs > 2
    assert len(dumps) == 1


def test_an_assertion_in_a_fake_fails_the_run_even_if_it_is_caught():
    def job(log, _):
        with contextlib.suppress(Exception):
            log.insist()

    result, _ = observing(job)
    assert (result.held, result.runs, str(result.error)) == (False, 1, "a fake's own rule")


@pytest.mark.parametrize("isolation", ["SERIALIZABLE", "AUTOCOMMIT"])
def test_a_dead_process_can_neither_commit_nor_call(isolation):
    rows = []

    def scenario(sim):
        log, tries = sim.outside(Log(sim)), itertools.count()
        execute(sim, "CREATE TABLE rows (name)")

        def insert(name):
            with sim.database.engine.connect() as connection:
                connection.execution_options(isolation_level=isolation)
                connection.execute(text(f"INSERT INTO rows VALUES ('{name}')"))
                connection.commit()

        @sim.job
        def stubborn():
            for act in () if next(tries) else (insert, log.add, insert):
                with contextlib.suppress(BaseException):
                    act("once")

        sim.at_rest(lambda: rows.append((len(execute(sim, "SELECT * FROM rows")), log.entries)))

    assert simulate(scenario, replay="commit@1:crash")
    assert rows == [(1, [])]


def test_a_crash_rolls_back_what_is_open_and_a_commit_of_nothing_is_no_place():
    counts = []

    def scenario(sim):
        log, kept_open = sim.outside(Log(sim)), []
        execute(sim, "CREATE TABLE rows (name)")

        @sim.job
        def careless():
            execute(sim, "DELETE FROM rows")
            kept_open.append(connection := sim.database.engine.connect())
            connection.execute(text("INSERT INTO rows VALUES (1)"))
            log.add("a")
            connection.commit()

        sim.at_rest(lambda: counts.append(len(execute(sim, "SELECT * FROM rows"))))

    assert simulate(scenario, faults=1).runs == 8
    assert counts == [1] * 8


def mail(sim, handler, policy="retry_with_idempotency", **options):
    outbox = Outbox(sim.database).configure(unknown_outcome_policy=policy, **options)
    outbox.enqueue("mail", "welcome", {})
    return Worker().route(outbox, "mail", handler)


@pytest.mark.parametrize(
    ("policy", "expected", "handed_over"),
    [
        ("retry_with_idempotency", [[0], [60_000], [31_000], [0, 1_000]], 0),
        ("park", [[0], [60_000]], 1),
    ],
)
def test_a_message_is_delayed_waits_for_its_lease_or_comes_twice(policy, expected, handed_over):
    seen = []

    def scenario(sim):
        start, times = sim.now(), []
        sim.at_rest(lambda: seen.append(times))
        return mail(sim, lambda _: times.append(sim.now() - start), policy)

    result = simulate(scenario, faults=1)
    assert (seen, result.handed_over) == (expected, handed_over)


def test_a_delayed_command_is_overtaken_by_what_its_time_out_sends():
    phases = []

    def scenario(sim):
        def cancel(call):
            phases.append(call.phase)
            return call.cancel_confirmed()

        bank = sim.outside(bugs.Bank())
        return bugs.paying_saga(sim, bank, "externally_cancellable", cancel=cancel)

    result = simulate(scenario, replay="message@1:delayed")
    assert phases == ["cancel"]
    assert "Bank.charge" not in result.story
    assert "order-1 is compensated" in result.story


def test_faults_that_an_inbox_absorbs_add_nothing_to_other_faults(monkeypatch):
    def endings():
        seen = set()

        def scenario(sim):
            log, order = sim.outside(Log(sim)), saga.workflow("order", saga.Step("pay"))
            sagas = Sagas(sim.database)
            sagas.register(order)
            saga_id = sagas.start(order, "order-1").saga_id
            sim.at_rest(lambda: seen.add((*log.times, sagas.get(saga_id).status)))
            pay = Participant(sim.database, "pay")
            pay.register(order, "pay", execute=lambda _: log.add("paid"), compensate=print)
            return Worker().orchestrate(sagas, pay)

        return simulate(scenario, processes=1).runs, seen

    fewer, seen = endings()
    monkeypatch.setattr(_messages, "CommandReceiver", None)
    more, seen_in_all = endings()
    assert fewer < more
    assert seen == seen_in_all


@pytest.mark.parametrize("over_http", [False, True])
def test_an_inbox_takes_a_message_once_in_the_worker_or_as_a_signed_webhook(over_http):
    def scenario(sim):
        webhooks, inbox, secret = Webhooks(sim.database), Inbox(sim.database, "shop"), b"k" * 32
        execute(sim, "CREATE TABLE orders (id)")
        webhooks.enqueue("shop", "paid", {})

        def record(_message, transaction):
            transaction.connection.execute(text("INSERT INTO orders VALUES (7)"))

        @sim.at_rest
        def recorded_once():
            assert execute(sim, "SELECT * FROM orders") == [(7,)]

        if not over_http:
            return Worker().route(webhooks, "shop", InboxReceiver(inbox, record))
        application = WebhookReceiver(inbox, record, secret=secret)
        sim.serve("https://shop.example", httpx.ASGITransport(application).handle_async_request)
        return Worker().route(webhooks, "shop", Webhook("https://shop.example/", secret=secret))

    result = simulate(scenario, faults=1)
    assert (result.held, result.handed_over) == (True, 0), result.story


def test_always_is_checked_even_when_work_is_left_with_an_operator():
    def scenario(sim):
        log = sim.outside(Log(sim))

        @sim.always
        def on_time():
            assert log.times in ([], [0], [60_000])

        return mail(sim, lambda message: log.add("a") and None, "park")

    result = simulate(scenario, faults=1)
    assert result.faults[0].startswith("late")


def test_a_function_is_called_again_after_each_crash():
    starts = []

    def scenario(sim):
        worker = mail(sim, lambda _: None)
        return lambda: starts.append(1) or worker

    simulate(scenario, replay="message.before@1:crash,message.after@1:crash")
    assert len(starts) == 3


def never_rests(sim):
    outbox = Outbox(sim.database)
    outbox.enqueue("echo", "again", {})
    return Worker().route(outbox, "echo", lambda _: outbox.enqueue("echo", "again", {}) and None)


def never_returns(sim):
    sim.job(lambda: {}["missing"])


def never_ends(sim):
    log = sim.outside(bugs.Bank())
    sim.job(lambda: any(iter(lambda: log.find("key"), True)))


def dead_letter(sim):
    return mail(sim, lambda _: Retryable(), max_attempts=2)


def once_in_a_step(sim):
    api = IdempotencyKey(lambda _: Answer("applied"), retention=timedelta(days=1))
    once = Once(RecoveryRecords(sim.database), api, provider="bank", operation="charge")
    order = saga.workflow("order", saga.Step("pay", compensation="non_compensable"))
    sagas = Sagas(sim.database)
    sagas.register(order)
    sagas.start(order, "order-1")
    pay = Participant(sim.database, "pay")
    pay.register(order, "pay", execute=lambda call: once.run(call.effect_id).state)
    return Worker().orchestrate(sagas, pay)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (never_rests, "never comes to rest"),
        (never_returns, "never returns: KeyError"),
        (never_ends, "never returns"),
        (dead_letter, "dead-lettered"),
        (once_in_a_step, "SQLite has one writer"),
    ],
)
def test_a_run_fails_by_itself(scenario, words):
    result = simulate(scenario, max_steps=50)
    assert (result.held, result.runs, result.faults) == (False, 1, [])
    assert words in result.story
    assert isinstance(result.error, Exception)
    assert not simulate(scenario, max_steps=50, replay=result.replay)


def test_a_dead_letter_that_faults_explain_is_left_with_an_operator():
    def scenario(sim):
        log = sim.outside(Log(sim))
        sim.always(lambda: None)
        return mail(sim, lambda _: log.add("a") and None, "dead_letter")

    result = simulate(scenario, faults=1)
    assert result.held
    assert result.handed_over == 6


def test_work_that_another_engine_enqueues_is_seen():
    def scenario(sim):
        outbox, seen = Outbox(sim.database), []

        @sim.job
        def request():
            engine = create_engine(sim.database.engine.url)
            with engine.begin() as connection:
                outbox.enqueue("mail", "welcome", {}, connection=connection)
            engine.dispose()

        sim.at_rest(lambda: seen[0])
        return Worker().route(outbox, "mail", seen.append)

    assert simulate(scenario, faults=0)


def test_a_scenario_that_is_not_deterministic_is_told_where():
    runs = itertools.count()

    def job(log, _):
        log.add("a")
        if next(runs):
            log.add("b")
        else:
            asyncio.run(log.add_async("b"))

    with pytest.raises(SimulationError, match=r"not deterministic.*Log.add_async@1.*Log.add@2"):
        observing(job, faults=1)


def test_a_fake_that_outlives_its_run_is_no_bug_in_the_handlers():
    mailer = bugs.Mailer()

    def scenario(sim):
        outside = sim.outside(mailer)

        @sim.at_rest
        def mailed_once():
            assert len(mailer.sent) == 1

        return mail(sim, lambda _: outside.send("welcome"))

    with pytest.raises(SimulationError, match="make it in the scenario"):
        simulate(scenario)


def test_a_story_is_in_the_users_terms_and_replays():
    result = simulate(bugs.refund_without_a_key)
    story = repr(result)
    undo = "pay is sent 'compensate pay' of order-1"
    parts = ["refunded twice", undo, "reply lost: Bank.refund(None)", f"{undo} (attempt 2)"]
    assert [story.index(part) for part in parts] == sorted(story.index(part) for part in parts)
    again = simulate(bugs.refund_without_a_key, replay=result.replay)
    assert (again.runs, again.events, again.replay) == (1, result.events, result.replay)
    assert simulate(partial(bugs.refund_without_a_key, fixed=True), replay=result.replay)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"replay": "Log.add"}, "is no replay"),
        ({"replay": "Log.add@9:late"}, "never comes to Log.add@9"),
        ({"faults": -1}, "faults should be"),
        ({"max_runs": 0}, "max_runs should be"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(SimulationError, match=words):
        observing(add_once, **options)


def test_a_search_that_was_cut_short_or_had_no_check_is_inconclusive():
    assert observing(add_once, faults=1, max_runs=6)[0].verdict == "held"
    cut, _ = observing(add_once, faults=1, max_runs=5)
    assert (cut.held, cut.verdict, cut.runs) == (True, "inconclusive", 5)
    assert "max_runs" in cut.story
    assert simulate(lambda sim: None).verdict == "inconclusive"


def test_a_handler_that_never_works_is_warned_of():
    def scenario(sim):
        sim.always(lambda: None)
        return mail(sim, lambda message: message.payload["missing"], "park")

    assert "even without faults" in simulate(scenario, faults=1).story
    assert "raises KeyError" in simulate(scenario, replay="no-faults").story


def gives_up_after_three_tries(sim):
    mailer = sim.outside(bugs.Mailer())

    @sim.job
    def welcome():
        for _ in range(3):
            with contextlib.suppress(OSError):
                return mailer.send("welcome", key="user-1")
        return None

    @sim.at_rest
    def mailed():
        assert mailer.sent


def test_seeded_samples_find_what_lies_beyond_the_bound():
    assert simulate(gives_up_after_three_tries, faults=2)
    found = [simulate(gives_up_after_three_tries, samples=200, seed=7) for _ in range(2)]
    assert len(found[0].faults) == 3
    assert found[0].sampled > 0
    assert found[0].story == found[1].story


@pytest.fixture
def at_once_in_parallel(monkeypatch):
    monkeypatch.setattr(_search, "_LONG_SECONDS", 0)
    monkeypatch.setattr(_search, "usable_cores", lambda: 2)


@pytest.mark.usefixtures("at_once_in_parallel")
@pytest.mark.parametrize("faults", [2, 3])
def test_other_processes_give_the_same_result(faults, tmp_path):
    def scenario(sim):
        (tmp_path / str(os.getpid())).touch()
        gives_up_after_three_tries(sim)

    alone = simulate(scenario, faults=faults, processes=1)
    assert len(list(tmp_path.iterdir())) == 1
    together = simulate(scenario, faults=faults)
    assert len(list(tmp_path.iterdir())) > 1
    assert (together.story, type(together.error)) == (alone.story, type(alone.error))


@pytest.mark.usefixtures("at_once_in_parallel")
def test_a_scenario_that_works_in_one_process_only_is_searched_there():
    home = os.getpid()

    def scenario(sim):
        gives_up_after_three_tries(sim)
        assert os.getpid() == home

    assert simulate(scenario).runs == simulate(scenario, processes=1).runs


def test_the_command_gives_the_usual_statuses_and_json(tmp_path):
    name, file = "tests.testing.bugs:no_ordering_key", tmp_path / "result.json"
    failed = duraspec("simulate", name, "--json", file, "--html", tmp_path / "page")
    assert "is held up" in (tmp_path / "page" / "index.html").read_text()
    written = json.loads(file.read_text())
    assert (failed.returncode, written["kind"], written["verdict"]) == (1, "simulation", "violated")
    assert written["replay"] in failed.stdout
    assert duraspec("simulate", name, "--max-runs", 1).returncode == 3
    broken = duraspec("simulate", "tests.testing.bugs:execute")
    assert broken.returncode == 2
    assert "could not be set up" in broken.stderr


def test_a_saga_that_halts_without_any_timer_is_left_with_an_operator():
    def scenario(sim):
        bank = sim.outside(bugs.Bank())
        charge = bugs.charging(bank, lambda call: call.halted("ask_the_bank"))
        return bugs.paying_saga(sim, bank, "resolve_only", execute=charge)

    result = simulate(scenario, replay="Bank.charge@1:reply-lost")
    assert (result.held, result.handed_over) == (True, 1), result.story


def test_a_dead_letter_from_the_set_up_is_no_failure():
    def scenario(sim):
        worker = mail(sim, lambda _: Retryable(), max_attempts=1)
        sim.run(worker, timedelta(seconds=1))
        sim.always(lambda: None)
        return worker

    result = simulate(scenario, faults=0)
    assert (result.held, result.handed_over) == (True, 1), result.story


def test_a_check_that_returns_false_fails():
    result = simulate(lambda sim: sim.at_rest(lambda: sim.now() < 0) and None)
    assert "returned False" in str(result.error)


def test_methods_of_one_fake_that_are_wrapped_apart_share_their_late_calls():
    def scenario(sim):
        bank = bugs.Bank()
        charge, find = sim.outside(bank.charge), sim.outside(bank.find)

        @sim.job
        def pay():
            with contextlib.suppress(TimeoutError):
                charge("key")
            assert find("key") == find("key")

    assert simulate(scenario, faults=1).replay == "charge@1:late,charge.late@1:lands"


def test_a_fake_that_writes_during_a_step_is_told_of_the_one_writer():
    def scenario(sim):
        execute(sim, "CREATE TABLE charges (key)")
        charge = sim.outside(lambda: execute(sim, "INSERT INTO charges VALUES (1)"))
        return bugs.paying_saga(sim, bugs.Bank(), "local_fenceable", execute=lambda _: charge())

    assert "SQLite has one writer" in str(simulate(scenario).error)


def test_a_store_under_another_prefix_is_refused():
    def scenario(sim):
        outbox = Outbox(Database(sim.database.engine, prefix="shop_"))
        return Worker().route(outbox, "mail", print)

    with pytest.raises(SimulationError, match=r"is not on sim\.database"):
        simulate(scenario)
