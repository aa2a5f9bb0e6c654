"""`Simulation`, for example tests: time passes at once, and failures reach the test."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from duraspec import saga
from duraspec.outbox import Retryable
from duraspec.sql import Completions, Database, Outbox, Participant, Sagas
from duraspec.testing import Simulation, SimulationError
from duraspec.workers import Webhook, Webhooks, Worker

DAY = 86_400_000


@pytest.fixture
def sim():
    with Simulation() as simulation:
        yield simulation


def one_message(sim, handler, **options):
    outbox = Outbox(sim.database)
    outbox.enqueue("mail", "welcome", {}, **options)
    return Worker().route(outbox, "mail", handler)


def one_step(sim, execute):
    order = saga.workflow("order", saga.Step("pay", compensation="non_compensable"))
    sagas = Sagas(sim.database)
    sagas.register(order)
    sagas.start(order, "order-1")
    pay = Participant(sim.database, "pay").register(order, "pay", execute=execute)
    return sagas, Worker().orchestrate(sagas, pay)


def test_a_timed_run_lasts_exactly_so_long_and_includes_its_last_instant(sim):
    start, times = sim.now(), []
    worker = one_message(sim, lambda _: times.append(sim.now()), delay=timedelta(days=3))
    sim.run(worker, timedelta(days=3, milliseconds=-1))
    assert (times, sim.now()) == ([], start + 3 * DAY - 1)
    sim.run(worker, timedelta(milliseconds=1))
    assert times == [start + 3 * DAY]
    sim.run(worker, timedelta(days=1))
    assert sim.now() == sim.database.now() == start + 4 * DAY


def test_without_faults_nothing_takes_time(sim):
    start = sim.now()
    sagas, worker = one_step(sim, lambda call: None)
    sim.run(worker)
    assert (sagas.find("order", "order-1").status, sim.now()) == ("completed", start)


def test_only_a_run_to_rest_makes_the_checks_at_rest(sim):
    made = []
    sim.always(lambda: made.append("always"))
    sim.at_rest(lambda: made.append("at rest"))
    worker = one_message(sim, lambda _: None)
    sim.run(worker, timedelta(0))
    assert made == ["always"]
    sim.run(worker)
    assert made == ["always", "always", "at rest"]


def fail(_):
    raise AssertionError("not so")


async def fail_later(_):
    await asyncio.sleep(1)
    fail(_)


@pytest.mark.parametrize("handler", [fail, fail_later])
@pytest.mark.parametrize("make", [one_message, lambda *given: one_step(*given)[1]])
def test_an_assertion_in_a_handler_reaches_the_test_with_the_story(sim, make, handler):
    with pytest.raises(AssertionError, match="not so") as caught:
        sim.run(make(sim, handler), timedelta(minutes=1))
    assert " is sent " in caught.value.__notes__[0]


def test_pytest_fail_reaches_the_test(sim):
    with pytest.raises(pytest.fail.Exception, match="not so"):
        sim.run(one_message(sim, lambda _: pytest.fail("not so")))


def test_ctrl_c_is_not_swallowed(sim):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sim.run(one_message(sim, interrupt))


def test_a_check_at_rest_is_made_when_no_fault_is_to_blame_for_parked_work(sim):
    sim.at_rest(lambda: fail(None))
    with pytest.raises(AssertionError) as caught:
        sim.run(one_message(sim, lambda message: message.payload["missing"]))
    assert "raises KeyError" in caught.value.__notes__[0]
    assert "welcome to mail is parked" in caught.value.__notes__[0]


def test_a_dead_letter_fails_a_run_to_rest_unless_a_timed_run_has_shown_it(sim):
    worker = one_message(sim, lambda _: Retryable(), max_attempts=3)
    sim.run(worker, timedelta(hours=1))
    sim.run(worker)
    with pytest.raises(AssertionError, match="3 attempts"):
        sim.run(one_message(sim, lambda _: Retryable(), max_attempts=3))


def test_an_answer_that_is_not_a_code_is_an_error(sim):
    with pytest.raises(Exception, match="not a code"):
        sim.run(one_step(sim, lambda call: call.rejected("not a code"))[1])


def test_an_async_handler_sleeps_past_its_lease_in_no_time(sim):
    start, ends = sim.now(), []

    async def slow(_):
        await asyncio.sleep(120)
        ends.append(sim.now() - start)

    sim.run(one_message(sim, slow))
    assert ends == [120_000]
    assert Outbox(sim.database).counts(["acknowledged"]) == {"acknowledged": 1}


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    saga_id: Mapped[str] = mapped_column(primary_key=True)


def add_payment(call):
    call.session.add(Payment(saga_id=call.saga_id))


async def insert_payment(call):
    await asyncio.sleep(2)
    await call.connection.execute(text("INSERT INTO payments VALUES ('x')"))


@pytest.mark.parametrize("handler", [add_payment, insert_payment])
def test_a_step_writes_through_its_session_or_its_async_connection(sim, handler):
    Base.metadata.create_all(sim.database.engine)
    sim.run(one_step(sim, handler)[1])
    with sim.database.engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM payments")) == 1


def test_a_simulation_runs_inside_an_async_test():
    async def test():
        with Simulation() as sim:
            seen = []
            sim.run(one_message(sim, seen.append))
            return len(seen)

    assert asyncio.run(test()) == 1


def test_a_webhook_is_retried_until_its_receiver_is_back(sim):
    back_at, seen = sim.now() + DAY // 2, []

    def receive(request):
        seen.append(request.headers["webhook-id"])
        return 204 if sim.now() >= back_at else httpx.Response(503)

    sim.serve("https://shop.example/", receive)
    webhooks = Webhooks(sim.database)
    sent = webhooks.enqueue("shop", "paid", {})
    sim.run(Worker().route(webhooks, "shop", Webhook("https://shop.example/hooks")))
    assert len(seen) > 10
    assert set(seen) == {sent.delivery_id}
    assert webhooks.get(sent.delivery_id).state == "acknowledged"


def test_a_completion_reaches_its_receiver(sim):
    completions, events = Completions(sim.database), []
    completions.configure("billing", "https://billing.example/done")
    completions.track("report-7")
    completions.subscribe("report-7", "billing")
    completions.end("report-7", "succeeded")
    sim.serve("https://billing.example", lambda request: events.append(json.loads(request.content)))
    sim.run(Worker().send_completions(completions))
    assert "report-7" in json.dumps(events)
    assert len(events) == 1


def test_a_request_that_no_fake_serves_does_not_leave_the_process(sim):
    with pytest.raises(SimulationError, match=r"sim\.serve\('http://127\.0\.0\.1:9'"):
        sim.run(one_message(sim, Webhook("http://127.0.0.1:9/secret")))


def test_work_behind_a_parked_message_or_without_a_route_is_at_rest(sim):
    outbox, seen = Outbox(sim.database), []
    outbox.enqueue("nowhere", "lost", {})
    outbox.enqueue("mail", "first", {}, ordering_key="k")
    outbox.enqueue("mail", "second", {}, ordering_key="k")
    sim.run(Worker().route(outbox, "mail", lambda message: seen.append(message.kind) or 1 / 0))
    assert seen == ["first"]


def test_a_paused_destination_is_at_rest_until_a_handler_resumes_it(sim):
    outbox, seen = Outbox(sim.database), []
    outbox.enqueue("mail", "welcome", {})
    outbox.pause("mail")
    other = Outbox(sim.database, "other")
    other.enqueue("operator", "resume", {}, delay=timedelta(days=1))
    worker = Worker().route(outbox, "mail", seen.append)
    sim.run(worker)
    assert seen == []
    sim.run(worker.route(other, "operator", lambda _: outbox.resume("mail") and None))
    assert len(seen) == 1


def test_a_saga_that_waits_is_at_rest_only_after_its_time_out(sim):
    order = saga.workflow("order", saga.Wait("approval", timeout=timedelta(days=7)))
    sagas, start = Sagas(sim.database), sim.now()
    sagas.register(order)
    saga_id = sagas.start(order, "order-1").saga_id
    sim.run(Worker().orchestrate(sagas))
    assert (sagas.get(saga_id).status, sim.now()) == ("compensated", start + 7 * DAY)


def test_mistakes_in_its_use_are_named(sim):
    elsewhere = Worker().route(Outbox(Database("sqlite://")), "mail", print)
    for words, mistake in {
        "not on sim.database": lambda: sim.run(elsewhere),
        "expected a Worker": lambda: sim.run("worker"),
        "timedelta": lambda: sim.run(None, 3),
        "without arguments": lambda: sim.at_rest(lambda sim: None),
        "inside `with": lambda: Simulation().database,
    }.items():
        with pytest.raises(SimulationError, match=words):
            mistake()


def test_the_simulator_loads_neither_hypothesis_nor_the_report_extra():
    program = (
        "import sys; from duraspec.testing import Simulation, simulate;"
        "assert not {'hypothesis', 'jinja2', 'pygraphviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_handler_that_waits_for_its_own_thread_is_not_taken_for_hung(sim):
    start, seen = sim.now(), []

    async def handler(message):
        with ThreadPoolExecutor(1) as pool:
            await asyncio.wrap_future(pool.submit(time.sleep, 0.05))
        seen.append(sim.now() - start)

    sim.run(one_message(sim, handler))
    assert seen == [0]


def test_a_paused_saga_is_at_rest_until_it_is_resumed(sim):
    sagas, worker = one_step(sim, lambda _: None)
    saga_id, start = sagas.find("order", "order-1").saga_id, sim.now()
    sagas.operate(saga_id, "pause", actor="ada", reason="a look")
    sim.run(worker)
    assert (sagas.get(saga_id).status, sim.now()) == ("running", start)
    sagas.operate(saga_id, "resume", actor="ada", reason="all is well")
    sim.run(worker)
    assert sagas.get(saga_id).status == "completed"
