"""What is particular to RabbitMQ, on a real server."""

import ast
import asyncio
import importlib
import inspect

import pytest

from duraspec.core import Data, DuraspecError
from duraspec.outbox import Acknowledged, Refused, Retryable
from duraspec.workers import Broker, Message, RabbitQueue, Subscription, Worker, _rabbitmq
from tests.support.transports import RabbitMq
from tests.workers.support import PATIENCE, closed_port, eventually
from tests.workers.test_redis import send

pytestmark = pytest.mark.usefixtures("hurried")
FULL_AT = {"x-overflow": "reject-publish", "x-max-length": 0}


@pytest.fixture
def rabbit():
    with RabbitMq("a") as way:
        yield way


def test_it_is_written_against_the_public_interface_alone():
    nodes = list(ast.walk(ast.parse(inspect.getsource(_rabbitmq))))
    ours = [it for it in nodes if isinstance(it, ast.ImportFrom) and "duraspec" in it.module]
    assert ours
    for each in ours:
        assert "._" not in each.module
        assert {it.name for it in each.names} <= set(importlib.import_module(each.module).__all__)
    inherited = {*dir(Broker), *dir(Subscription)}
    private = {name for name in inherited if name.startswith("_") and not name.endswith("__")}
    used = {getattr(it, field, None) for it in nodes for field in ("attr", "id", "name")}
    assert used.isdisjoint(private)


def test_only_a_confirmation_acknowledges(rabbit):
    with rabbit.channel() as own:
        own.queue_declare(rabbit.name("a"), durable=True, arguments=FULL_AT)
    assert send(rabbit.broker("a"), 1) == [Retryable("rabbitmq_refused: the queue is full or away")]
    small = RabbitQueue(rabbit.url, rabbit.name("a"), max_bytes=3)
    assert send(small, "long") == [Refused("message_too_large")]
    with closed_port() as port:
        (outcome,) = send(RabbitQueue(f"amqp://ada:secret@127.0.0.1:{port}", "a"), 1)
    assert isinstance(outcome, Retryable)
    assert "secret" not in outcome.message


def test_a_message_to_a_queue_that_was_deleted_is_not_lost(rabbit):
    queue, message = rabbit.broker("a"), Message("m", "a", "test", Data.of(1))

    async def story():
        outcomes = [await queue.send(message)]
        with rabbit.channel() as own:
            own.queue_delete(queue.name)
        outcomes += [await queue.send(message), await queue.send(message)]
        await queue.aclose()
        return list(map(type, outcomes))

    assert asyncio.run(story()) == [Acknowledged, Retryable, Acknowledged]


def test_nothing_is_acknowledged_until_its_dead_letter_is_confirmed(rabbit):
    runs, letters = [], f"{rabbit.name('a')}.dead"

    def consuming():
        refuse = lambda message: runs.append(1) or Refused("not_wanted")  # noqa: E731
        return Worker().consume(rabbit.broker("a"), refuse, group="g")

    with rabbit.channel() as own:
        own.queue_declare(letters, durable=True, arguments=FULL_AT)
    send(rabbit.broker("a"), 1)
    with consuming():
        eventually(lambda: len(runs) > 2)
        assert rabbit.dead_letters("a") == []
    with rabbit.channel() as own:
        own.queue_delete(letters)
    with consuming():
        assert eventually(lambda: rabbit.dead_letters("a")) == [("not_wanted", b"1")]


def test_messages_of_other_programs_hold_nothing_up(rabbit):
    import pika

    handled, name = [], rabbit.name("a")
    odd = {"duraspec-attempts": "many", "duraspec-failures": -1, "traceparent": 7}
    with rabbit.channel() as own:
        own.confirm_delivery()
        own.queue_declare(name, durable=True)
        own.basic_publish("", name, b"1")
        own.basic_publish("", name, b"\xff", pika.BasicProperties(message_id="garbled"))
        own.basic_publish("", name, b"3", pika.BasicProperties(message_id="m", headers=odd))
    worker = Worker().consume(rabbit.broker("a"), handled.append, group="g")
    assert worker.drain(PATIENCE)
    assert [(each.id, each.attempt) for each in handled] == [("m", 1)]
    assert sorted(rabbit.dead_letters("a")) == [
        ("message_id_missing", b"1"),
        ("message_payload_undecodable", b"\xff"),
    ]


def test_a_url_that_cannot_be_read_is_not_quoted():
    pytest.importorskip("pika")
    with pytest.raises(DuraspecError, match="cannot be read") as caught:
        RabbitQueue("rabbit://ada:secret@127.0.0.1", "a")
    assert "secret" not in str(caught.value)
