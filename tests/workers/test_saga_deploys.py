"""A command for a version that a process lacks waits for one that has it, and spends no attempt."""

from datetime import timedelta

from duraspec import saga
from duraspec.outbox import receipt
from duraspec.sql import Participant, ReplayGuard, Sagas
from duraspec.testing import Simulation
from duraspec.workers import CommandReceiver, HttpReceiver, RedisStream, SignedHttp, Worker
from tests.workers.support import PATIENCE, eventually
from tests.workers.test_redis import KEY, URL, name, redis  # noqa: F401 (they are fixtures)
from tests.workers.test_signed_http import serving

RESERVE = saga.Step(
    "reserve", owner="stock", compensation="non_compensable", timeout=timedelta(hours=2)
)
OLD, NEW = (saga.workflow("checkout", RESERVE, version=version) for version in (1, 2))


def release(database, *flows):
    stock = Participant(database, "stock")
    for flow in flows:
        stock.register(flow, "reserve", execute=lambda call: None)
    return stock


def started(database):
    sagas = Sagas(database)
    sagas.outbox.configure(max_attempts=1)
    for flow in (OLD, NEW):
        sagas.register(flow)
    return sagas, sagas.start(NEW, "order-1").saga_id


def was_put_off(sagas):
    (sent,) = map(receipt, sagas.outbox.export().deliveries)
    return sent.last_failure and (sent.last_failure.message, sent.attempt) == ("version_unknown", 0)


def test_an_hour_with_only_old_workers_costs_nothing():
    with Simulation() as sim:
        sagas, order = started(sim.database)
        sim.run(Worker().orchestrate(sagas, release(sim.database, OLD)), timedelta(hours=1))
        assert was_put_off(sagas)
        new = Worker().orchestrate(sagas, release(sim.database, OLD, NEW))
        sim.run(new, timedelta(minutes=1))
        assert sagas.get(order).status == "completed"


def test_a_worker_says_at_its_start_what_it_cannot_serve(database, caplog):
    sagas, order = started(database)
    with Worker().orchestrate(sagas, release(database, OLD)):
        eventually(lambda: was_put_off(sagas) and "lacks handlers" in caplog.text)
    assert "the unfinished sagas of checkout version 2" in caplog.text
    caplog.clear()
    assert Worker().orchestrate(sagas, release(database, NEW)).drain(PATIENCE)
    assert (sagas.get(order).status, "lacks handlers" in caplog.text) == ("completed", False)


def test_over_http(memory):
    sagas, _ = started(memory)
    old, new = release(memory, OLD), release(memory, NEW)
    routes = {
        path: HttpReceiver(CommandReceiver(each), ReplayGuard(memory, path, key=KEY))
        for path, each in {"/old": old, "/new": new}.items()
    }
    with serving(routes) as url:
        to_old, to_new = (SignedHttp(url + it, producer="orchestrator", key=KEY) for it in routes)
        with Worker().route(sagas.outbox, "stock", to_old):
            eventually(lambda: was_put_off(sagas))
        assert Worker().route(sagas.outbox, "stock", to_new).drain(PATIENCE)
    assert [each.stage for each in new.gates()] == ["succeeded"]


def test_over_redis_without_waiting_for_the_entry_to_be_reclaimed(memory, redis, name):  # noqa: F811
    sagas, _ = started(memory)
    old, new = release(memory, OLD), release(memory, NEW)

    def consumer(stock):
        stream, an_hour = RedisStream(URL, name, key=KEY), timedelta(hours=1)
        return Worker().consume(stream, CommandReceiver(stock), group="g", reclaim_after=an_hour)

    def is_handed_back():
        pending = redis.xpending_range(name, "g", "-", "+", 1, idle=3_500_000)
        return [each["consumer"] for each in pending] == ["waiting/0"]

    assert Worker().route(sagas.outbox, "stock", RedisStream(URL, name, key=KEY)).drain(PATIENCE)
    with consumer(old):
        eventually(lambda: redis.xinfo_groups(name) and is_handed_back())
    with consumer(new):
        eventually(new.gates)
