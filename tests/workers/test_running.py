"""Starting, waking, measuring and stopping a worker."""

import asyncio
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import httpx
import pytest

from duraspec.core import DuraspecError
from duraspec.outbox import Retryable
from duraspec.sql import Database, Outbox, SchemaError
from duraspec.workers import Metrics, Worker
from tests.support import DURASPEC, duraspec, environment, require_module
from tests.support.databases import on
from tests.workers.support import START, closed_port, drain_virtually, eventually, fill, states

APP = """
import asyncio, pathlib, time
from duraspec.sql import Database, Outbox
from duraspec.workers import Worker

outbox = Outbox(Database("sqlite:///app.db"))
worker = Worker()

@worker.handler(outbox, "a", concurrency=2)
def wait_for_the_file(message):
    pathlib.Path("began a").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)

@worker.handler(outbox, "stubborn")
async def never_stop(message):
    pathlib.Path("began stubborn").touch()
    while True:
        try:
            await asyncio.sleep(1000)
        except asyncio.CancelledError:
            pass
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with Database(f"sqlite:///{tmp_path}/app.db") as database:
        database.upgrade()
        yield Outbox(database)


@contextmanager
def running(folder, *options):
    command = [*DURASPEC, "worker", "app:worker", *options]
    with subprocess.Popen(
        command, cwd=folder, env=environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_sigterm_finishes_what_is_in_flight_and_takes_no_more(app, tmp_path):
    require_module("prometheus_client")
    fill(app, "a", 5, now=None)
    with closed_port() as port:
        pass
    with running(tmp_path, "--metrics-port", str(port)) as process:
        eventually(lambda: states(app).get("attempting") == 2)
        in_flight = 'duraspec_in_flight{outbox="default",route="a"} 2.0'
        eventually(lambda: in_flight in httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text)
        ask = partial(httpx.get, f"http://127.0.0.1:{port}/ready", trust_env=False, timeout=60)
        eventually(lambda: ask().status_code == 200)
        process.send_signal(signal.SIGTERM)
        assert any("stopping" in line for line in process.stderr)
        assert ask().status_code == 503
        (tmp_path / "go").touch()
        assert process.wait(60) == 0
    assert states(app) == {"acknowledged": 2, "queued": 3}


def test_a_second_signal_gives_up_on_handlers_that_will_not_end(app, tmp_path):
    fill(app, "a", 1, now=None)
    fill(app, "stubborn", 1, now=None)
    with running(tmp_path) as process:
        eventually(lambda: len(list(tmp_path.glob("began *"))) == 2)
        process.send_signal(signal.SIGINT)
        assert any("stopping" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert states(app) == {"unknown_outcome": 2}


def test_the_command_drains_or_says_that_it_did_not(app, tmp_path):
    (tmp_path / "go").touch()
    fill(app, "a", 3, now=None)
    finished = duraspec("worker", "app:worker", "--drain", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (0, "drained\n")
    app.enqueue("a", "test", 1, delay=timedelta(days=1))
    assert (
        duraspec("worker", "app:worker", "--drain", "--timeout=0.1", cwd=tmp_path).returncode == 3
    )


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("app", "should read module:attribute"),
        ("missing:worker", "cannot load missing:worker: ModuleNotFoundError"),
        ("app:outbox", "gives a Outbox, not a duraspec.workers.Worker"),
        ("app:worker", "duraspec db upgrade"),
    ],
)
def test_the_command_explains_mistakes(tmp_path, name, complaint):
    (tmp_path / "app.py").write_text(APP)
    finished = duraspec("worker", name, cwd=tmp_path)
    assert finished.returncode == 2
    assert complaint in finished.stderr
    assert "Traceback" not in finished.stderr


def test_what_a_claim_brings_after_the_shutdown_timeout_is_not_sent(app):
    claim, is_aborted, sent = app.claim_from, threading.Event(), []
    worker = Worker(shutdown_timeout=0)

    @worker.handler(app, "a")
    async def hang(message):
        sent.append(message.id)
        app.enqueue("a", "second", None, max_attempts=1)
        try:
            await asyncio.sleep(999)
        finally:
            is_aborted.set()

    def outlasting_the_shutdown(*arguments, **options):
        if (claimed := claim(*arguments, **options)) and sent:
            worker.stop()
            is_aborted.wait(60)
        return claimed

    app.claim_from = outlasting_the_shutdown
    app.enqueue("a", "first", None)
    worker.run()
    assert (len(sent), states(app)) == (1, {"unknown_outcome": 1, "retry_scheduled": 1})


def test_after_the_shutdown_timeout_a_send_is_recorded_as_unknown(outbox):
    (name,) = fill(outbox, "a", 1)
    worker = Worker().route(outbox, "a", lambda message: asyncio.sleep(200))
    assert not drain_virtually(worker, timedelta(seconds=1))
    stage = outbox.get(name).stage
    assert (stage.state, stage.terminal_at) == ("unknown_outcome", START + 21_000)


@on("postgresql")
def test_an_idle_worker_is_woken_by_postgresql_even_after_its_connections_were_cut(database):
    outbox, seen, day = Outbox(database), [], timedelta(days=1)
    listeners = f"FROM pg_stat_activity WHERE query = 'LISTEN \"{database.prefix}wake\"'"

    def ask(what):
        with database.engine.connect() as connection:
            return connection.exec_driver_sql(f"SELECT {what} {listeners}").scalars().all()

    with Worker(poll_interval=day, sweep_interval=day).route(outbox, "a", seen.append):
        cut = []
        for sent in (1, 2):
            eventually(lambda: set(ask("pid")) - set(cut))
            time.sleep(0.2)  # Were it still looking, it would need no notification.
            outbox.enqueue("a", "test", sent)
            eventually(lambda count=sent: len(seen) == count)
            cut.extend(ask("pid"))
            ask("pg_terminate_backend(pid)")


def test_wake_replaces_the_poll_and_a_worker_can_run_again(outbox):
    arrived = threading.Semaphore(0)
    worker = Worker(poll_interval=timedelta(days=1)).route(outbox, "a", lambda m: arrived.release())
    for _ in range(2):
        with worker:
            with pytest.raises(DuraspecError, match="running already"):
                worker.run()
            outbox.enqueue("a", "test", 1)
            worker.wake()
            assert arrived.acquire(timeout=60)
        assert not worker.is_running


def test_a_failure_that_waiting_cannot_cure_stops_the_worker_aloud(caplog):
    async def scenario():
        async with Worker().route(Outbox(Database("sqlite://")), "a", print) as worker:
            while worker.is_running:
                await asyncio.sleep(0.01)

    with pytest.raises(SchemaError):
        asyncio.run(scenario())
    assert "the worker has stopped" in caplog.text


def test_metrics_count_and_time_by_route_and_hold_no_ids(outbox):
    require_module("prometheus_client")
    from prometheus_client import CollectorRegistry, generate_latest

    registry = CollectorRegistry()
    ids = fill(outbox, "customer-4711", 3)

    async def handler(message):
        await asyncio.sleep(2)
        return Retryable("free text") if (message.payload, message.attempt) == (0, 1) else None

    worker = Worker(metrics=Metrics(registry), jitter=0).route(outbox, "customer-*", handler)
    assert drain_virtually(worker)

    def value(name, **labels):
        labels |= {"outbox": "default", "route": "customer-*"}
        return registry.get_sample_value(f"duraspec_{name}", labels)

    assert value("deliveries_total", state="acknowledged") == 3
    assert value("deliveries_total", state="retry_scheduled") == 1
    assert value("send_seconds_sum") == pytest.approx(8)
    assert value("delivery_seconds_sum") == pytest.approx(2 + 2 + 5)
    exposed = generate_latest(registry).decode()
    assert not any(text in exposed for text in [*ids, "customer-4711", "free text"])


@pytest.mark.parametrize("method", ["run", "drain"])
def test_a_stop_before_its_thread_or_task_has_begun_ends_the_run(outbox, method):
    outbox.enqueue("a", "test", 1, delay=timedelta(days=1))
    worker, go = Worker().route(outbox, "a", print), threading.Event()

    async def as_a_task():
        task = asyncio.create_task(getattr(worker, f"{method}_async")())
        worker.stop()
        await asyncio.wait_for(task, 60)

    for _ in range(2):
        asyncio.run(as_a_task())
        thread = threading.Thread(target=lambda: go.wait() and getattr(worker, method)())
        go.clear()
        thread.start()
        worker.stop()
        go.set()
        thread.join(60)
        assert not thread.is_alive()


def test_stopping_an_idle_worker_does_not_spoil_its_next_run(outbox):
    worker = Worker().route(outbox, "a", lambda message: None)
    worker.stop()
    outbox.enqueue("a", "test", 1)
    assert worker.drain(60)
    worker.stop()
    with worker:
        outbox.enqueue("a", "test", 2)
        eventually(lambda: states(outbox) == {"acknowledged": 2})


@pytest.mark.parametrize("timeout", [True, -1, 0, float("nan"), float("inf"), 10**400, "10"])
def test_a_time_out_that_is_no_length_of_time_is_refused_briefly(outbox, timeout):
    with pytest.raises(DuraspecError, match=r"^timeout should be a positive .{,120}$"):
        Worker().route(outbox, "a", print).drain(timeout)
