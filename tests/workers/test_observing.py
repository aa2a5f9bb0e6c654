"""The counters of sagas and receivers, and the readiness check."""

import asyncio
import threading
from datetime import timedelta

import pytest

from duraspec.core import DuraspecError
from duraspec.sql import Database, Participant, RejectedError, ReplayGuard, UnavailableError
from duraspec.workers import (
    CommandReceiver,
    HttpReceiver,
    Message,
    Metrics,
    RedisStream,
    SignedHttp,
    Worker,
    _readiness,
)
from tests.support import require_module
from tests.workers.services import TRIP, Trip
from tests.workers.support import START, closed_port, eventually
from tests.workers.test_signed_http import KEY, serving


@pytest.fixture
def metrics():
    require_module("prometheus_client")
    from prometheus_client import CollectorRegistry

    return Metrics(CollectorRegistry())


def figure(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"duraspec_{name}", labels)


def obstacles(worker):
    try:
        worker.check_ready()
    except DuraspecError as error:
        return str(error)
    return ""


def test_refusals_by_a_tenants_limits_are_counted_without_a_worker(memory, metrics):
    trip = Trip(memory)
    trip.sagas.set_limits(max_unfinished=1, max_actions=1, per=timedelta(days=365))
    saga_id = trip.start("a")
    trip.sagas.start_batch(TRIP, [("a", None), ("b", None), ("c", None)])
    trip.sagas.operate(saga_id, "pause", actor="ada", reason="a test")
    for named in (saga_id, "no such saga"):
        with pytest.raises(RejectedError):
            trip.sagas.operate(named, "resume", actor="ada", reason="a test")
    samples = (it for each in metrics.registry.collect() for it in each.samples)
    assert {
        it.labels["reason"]: it.value for it in samples if it.name == "duraspec_saga_refusals_total"
    } == {"tenant_quota_exceeded": 2, "tenant_action_rate_exceeded": 1}


def test_a_stage_lasts_from_one_transition_to_the_next(memory, metrics):
    trip = Trip(memory)
    trip.start("a", now=START)
    for service, now in ((trip.flight, START + 1_500), (trip.hotel, START + 4_000)):
        (attempt,) = trip.sagas.outbox.claim(now=now)
        command = Message.of(attempt).payload
        result = service.handle(command, producer="orchestrator").result
        trip.sagas.receive([(service.name, result)] * 2, now=now)
    labels = {"store": "default", "workflow": "trip", "status": "running"}
    assert [
        figure(metrics, f"saga_stage_seconds_{what}", step=step, **labels)
        for step in ("flight", "hotel")
        for what in ("count", "sum")
    ] == [1, 1.5, 1, 2.5]


def test_duplicates_and_the_occupancy_of_a_guard(tmp_path, metrics):
    async def send_thrice(transport, message):
        for _ in range(3):
            await transport.send(message)
        await transport.aclose()

    with Database(f"sqlite:///{tmp_path}/trip.db") as database:
        database.upgrade()
        trip, guard = Trip(database), ReplayGuard(database, "in", key=KEY, capacity=10)
        trip.start("a")
        receiver = HttpReceiver(CommandReceiver(trip.flight), guard, metrics=metrics)
        with serving({"/in": receiver}) as url:
            transport = SignedHttp(f"{url}/in", producer="orchestrator", key=KEY)
            asyncio.run(send_thrice(transport, Message.of(*trip.sagas.outbox.claim())))
    assert figure(metrics, "received_total", source="in", outcome="acknowledged") == 3
    assert figure(metrics, "duplicates_total", source="in") == 2
    assert figure(metrics, "replay_guard_occupancy", source="in") == 0.3


def test_a_worker_is_ready_while_it_runs_and_its_database_answers(memory, monkeypatch):
    trip, answer, asked = Trip(memory), threading.Event(), []
    worker = Worker().orchestrate(trip.sagas, *trip.services)

    def refuse(_):
        raise UnavailableError("connection refused")

    assert "not running" in obstacles(worker)
    with worker:
        eventually(lambda: not obstacles(worker))
        with monkeypatch.context() as patch:
            patch.setattr(_readiness, "_ask", refuse)
            eventually(lambda: "connection refused" in obstacles(worker))
            patch.setattr(_readiness, "_SECONDS", 0.01)
            patch.setattr(_readiness, "_ask", lambda _: asked.append(1) or answer.wait())
            eventually(lambda: asked or not obstacles(worker))
            assert all("does not answer" in obstacles(worker) for _ in range(3))
            assert len(asked) == 1
            answer.set()
        eventually(lambda: not obstacles(worker))
    assert "not running" in obstacles(worker)


def test_a_blocked_loop_is_not_ready(outbox, monkeypatch):
    monkeypatch.setattr(_readiness, "_SECONDS", 0)
    blocked, go_on = threading.Event(), threading.Event()

    async def block(message):
        blocked.set()
        go_on.wait()

    outbox.enqueue("a", "test", 1)
    with Worker().route(outbox, "a", block) as worker:
        blocked.wait()
        found = obstacles(worker)
        go_on.set()
    assert "its event loop does not answer" in found


def test_a_consumer_needs_its_broker_and_its_receivers_tables():
    require_module("redis")
    with Database("sqlite://") as bare, closed_port() as port:
        receiver = CommandReceiver(Participant(bare, "flight"))
        stream = RedisStream(f"redis://127.0.0.1:{port}", "commands")
        with Worker().consume(stream, receiver, group="g") as worker:
            eventually(lambda: "'commands' cannot be read: ConnectionError" in obstacles(worker))
            eventually(lambda: "upgrade" in obstacles(worker))
