"""What the one consumer promises, on each broker."""

import threading
from collections import Counter
from datetime import timedelta

import pytest

from duraspec.core import DuraspecError
from duraspec.outbox import Refused, Retryable
from duraspec.workers import Metrics, ResultReceiver, Worker, _consumer
from tests.support import require_module
from tests.support.transports import WAYS
from tests.transports.depot import CHANNELS, DAY
from tests.workers.support import eventually
from tests.workers.test_observing import figure, obstacles
from tests.workers.test_redis import send

pytestmark = pytest.mark.usefixtures("hurried")


def test_only_ordinary_failures_spend_the_budget_and_all_is_measured(broker, monkeypatch):
    require_module("prometheus_client")
    from prometheus_client import CollectorRegistry

    monkeypatch.setattr(_consumer, "_BACKLOG_SECONDS", 0.2)
    runs, metrics, go_on = Counter(), Metrics(CollectorRegistry()), threading.Event()
    name = broker.name("a")

    def handle(message):
        runs[message.payload] += 1
        match message.payload:
            case "raises":
                raise ValueError
            case "refused":
                return Refused("not_wanted")
            case "put off" if not go_on.is_set():
                return Retryable()

    def backlog():
        return figure(metrics, "broker_backlog", source=name, group=name)

    send(broker.broker("a"), "raises", "refused", "put off", "sound")
    worker = Worker(metrics=metrics).consume(broker.broker("a"), handle, group=name, max_retries=2)
    with worker:
        eventually(lambda: not obstacles(worker))
        eventually(lambda: figure(metrics, "dead_letters_total", source=name) == 2)
        eventually(lambda: runs["put off"] > 3 and backlog() >= 1)
        go_on.set()
        eventually(lambda: backlog() == 0)
    assert (runs["raises"], runs["refused"], runs["sound"]) == (3, 1, 1)
    assert sorted(broker.dead_letters("a")) == [
        ("message_retry_exhausted", b'"raises"'),
        ("not_wanted", b'"refused"'),
    ]


def test_a_saga_whose_command_is_a_dead_letter_turns_back_at_its_time_out(depot):
    with WAYS["redis"](*CHANNELS) as way:
        depot.before = lambda call: 1 / 0
        depot.start("Leeds", now=depot.databases[0].now() - DAY // timedelta(milliseconds=1))
        with depot.running(way, max_retries=1):
            eventually(lambda: way.dead_letters("commands"))
            assert depot.sagas.get("Leeds").status == "running"
            depot.sagas.fire_timers(depot.sagas.claim_timers())
            assert depot.ending("Leeds") == []


def test_a_channel_is_bound_to_one_producer(broker, depot):
    worker = Worker().consume(broker.broker("a"), depot.receivers["results"], group="g")
    with pytest.raises(DuraspecError, match="is bound to the producer 'depot'"):
        worker.consume(broker.broker("a"), ResultReceiver(depot.sagas, producer="bank"), group="g")
