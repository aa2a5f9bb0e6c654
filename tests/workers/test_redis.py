"""Redis Streams."""

import asyncio
import hmac
import os
import secrets
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from duraspec.core import Data, DuraspecError
from duraspec.outbox import Refused, Retryable, Unknown
from duraspec.workers import Message, RedisStream, Worker
from tests.support import require, require_module
from tests.support.databases import _answers
from tests.workers.support import PATIENCE, closed_port, eventually, fill

URL = os.environ.get("DURASPEC_TEST_REDIS", "redis://127.0.0.1:6379/0")
KEY = "ab" * 32
WRONG_TYPE = "WRONGTYPE Operation against a key holding the wrong kind of value"
BRIEFLY = timedelta(milliseconds=300)


@pytest.fixture
def redis():
    require_module("redis")
    address = urlsplit(URL)
    require(_answers(address.hostname, address.port or 6379), "Redis (set DURASPEC_TEST_REDIS)")
    from redis import Redis

    with Redis.from_url(URL, protocol=2, decode_responses=True) as client:
        yield client


@pytest.fixture
def name(redis):
    """The beginning of the keys of this test."""
    name = f"duraspec-test-{secrets.token_hex(6)}"
    yield name
    for key in redis.scan_iter(f"{name}*"):
        redis.delete(key)


def send(stream, *payloads):
    async def each():
        try:
            messages = (Message(f"id-{it}", "a", "test", Data.of(it)) for it in payloads)
            return [await stream.send(message) for message in messages]
        finally:
            await stream.aclose()

    return asyncio.run(each())


def dead(redis, name):
    return [fields for _, fields in redis.xrange(f"{name}:dead")]


def test_an_entry_of_the_first_release_is_read_however_often_it_was_tried(redis, name):
    """It was written and signed as 0.1.0 does, whose consumers had tried it a hundred times."""
    fields, seen = {"id": "old", "kind": "test", "payload": "1", "traceparent": ""}, []
    framed = b"".join(len(it).to_bytes(8, "big") + it.encode() for it in (name, *fields.values()))
    signature = hmac.digest(bytes.fromhex(KEY), framed, "sha256").hex()
    entry = redis.xadd(name, {**fields, "signature": signature})
    redis.xgroup_create(name, "g", id="0")
    redis.xreadgroup("g", "9876543210123456", {name: ">"})
    redis.xclaim(name, "g", "9876543210123456", 0, [entry], retrycount=100)
    stream = RedisStream(URL, name, key=KEY)
    assert Worker().consume(stream, seen.append, group="g", reclaim_after=BRIEFLY).drain(PATIENCE)
    assert [(each.id, each.attempt) for each in seen] == [("old", 101)]


def test_a_group_shares_the_entries_and_another_group_gets_them_all(outbox, redis, name):
    ids, stream = fill(outbox, "a", 60, now=None), RedisStream(URL, name)
    shared, other = [], []
    worker = Worker().route(outbox, "a", stream).consume(stream, shared.append, group="one")
    with Worker().consume(stream, shared.append, group="one"):
        assert worker.consume(stream, other.append, group="two").drain(PATIENCE)
    assert sorted(each.id for each in shared) == sorted(each.id for each in other) == sorted(ids)
    assert redis.xinfo_consumers(name, "one") == []


def test_the_entries_of_a_dead_consumer_are_reclaimed(redis, name):
    stream, seen = RedisStream(URL, name), []
    send(stream, 1, 2, 3)
    redis.xgroup_create(name, "g", id="0")
    redis.xreadgroup("g", "dead", {name: ">"})
    worker = Worker().consume(stream, seen.append, group="g", reclaim_after=BRIEFLY, concurrency=2)
    assert worker.drain(PATIENCE)
    assert {each.payload for each in seen} == {1, 2, 3}
    assert min(each.attempt for each in seen) == 2


def test_a_failure_or_a_hang_stays_pending_and_a_refusal_is_a_dead_letter(redis, name):
    stream, done = RedisStream(URL, name), set()
    send(stream, "raise", "retry", "hang", "refuse", "fine")

    async def handler(message):
        if message.payload == "refuse":
            return Refused("no")
        if message.attempt == 1 and message.payload != "fine":
            await asyncio.sleep(100 if message.payload == "hang" else 0)
            return Retryable() if message.payload == "retry" else 1 / 0
        return done.add(message.payload)

    assert Worker().consume(stream, handler, group="g", reclaim_after=BRIEFLY).drain(PATIENCE)
    assert done == {"raise", "retry", "hang", "fine"}
    assert [(each["reason"], each["payload"]) for each in dead(redis, name)] == [("no", '"refuse"')]


def test_nothing_is_acknowledged_until_its_dead_letter_is_written(redis, name):
    stream, tries = RedisStream(URL, name), []
    send(stream, 1)
    redis.set(f"{name}:dead", "not a stream")
    worker = Worker().consume(
        stream, lambda m: tries.append(m) or Refused("no"), group="g", reclaim_after=BRIEFLY
    )
    with worker:
        eventually(lambda: len(tries) >= 2)
    assert redis.xpending(name, "g")["pending"] == 1
    redis.delete(f"{name}:dead")
    assert worker.drain(PATIENCE)
    assert len(dead(redis, name)) == 1


def test_entries_that_are_forged_or_unreadable_reach_no_handler(redis, name):
    stream, seen = RedisStream(URL, name, key=KEY), []
    send(RedisStream(URL, name), 1)
    send(RedisStream(URL, name, key="cd" * 32), 2)
    send(RedisStream(URL, f"{name}.other", key=KEY), 3)
    redis.xadd(name, redis.xrange(f"{name}.other")[0][1])
    redis.xadd(name, {"something": "else"})
    redis.xadd(name, stream._entry(Message("id", "a", "test", Data("{"))))
    assert Worker().consume(stream, seen.append, group="g", concurrency=1).drain(PATIENCE)
    assert seen == []
    assert [each["reason"].removeprefix("saga_stream_") for each in dead(redis, name)] == [
        *("signature_missing", "signature_invalid", "signature_invalid"),
        *("payload_missing", "payload_undecodable"),
    ]


def test_trimming_stops_at_the_oldest_entry_that_any_group_needs(redis, name):
    stream = RedisStream(URL, name)
    send(stream, *range(10))
    redis.xgroup_create(name, "slow", id="0")
    ((_, entries),) = redis.xreadgroup("slow", "one", {name: ">"}, count=6)
    redis.xack(name, "slow", *(entry for entry, _ in entries[:4]))
    assert Worker().consume(stream, lambda m: None, group="g").drain(PATIENCE)
    with Worker().consume(stream, lambda m: None, group="g", trim=True):
        eventually(lambda: redis.xlen(name) < 10)
    assert [fields["payload"] for _, fields in redis.xrange(name)] == list("456789")


def test_a_group_that_vanishes_is_made_again(redis, name):
    stream, seen = RedisStream(URL, name), []
    with Worker().consume(stream, seen.append, group="g"):
        eventually(lambda: redis.delete(name))
        send(RedisStream(URL, name), 1)
        eventually(lambda: seen)


def test_no_connection_and_a_refusal_are_retryable(redis, name):
    with closed_port() as port:
        stream = RedisStream(f"redis://:hush@127.0.0.1:{port}", name)
        (outcome,) = send(stream, 1)
    assert isinstance(outcome, Retryable)
    assert outcome.message.startswith("no_connection: ConnectionError")
    redis.set(name, "not a stream")
    assert send(RedisStream(URL, name), 1) == [
        Retryable(f"redis_refused: ResponseError ({WRONG_TYPE})")
    ]
    with pytest.raises(DuraspecError, match=r"^the Redis URL cannot be read: write redis://host"):
        RedisStream("hush://:hush@127.0.0.1", name)


def test_a_lost_reply_is_unknown_and_is_not_repeated():
    require_module("redis")
    added = []

    async def swallow(reader, writer):
        while b"XADD" not in (received := await reader.read(65536)):
            writer.write(b"+OK\r\n" * (received.count(b"\r\n*") + 1))
        added.append(received)
        writer.close()

    async def scenario():
        async with await asyncio.start_server(swallow, "127.0.0.1", 0) as server:
            stream = RedisStream(f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}", "s")
            outcome = await stream.send(Message("1", "a", "test", Data.of(1)))
            await stream.aclose()
            return outcome

    assert asyncio.run(scenario()) == Unknown("redis_exchange_failed")
    assert len(added) == 1


@pytest.mark.parametrize(
    "option", ["decode_responses=True", "protocol=3", "retry_on_timeout=True", "socket_timeout=0.1"]
)
def test_the_options_of_an_application_s_url_do_no_harm(redis, name, option):
    stream, seen = RedisStream(f"{URL}?{option}", name, key=KEY), []
    send(stream, "é")
    assert Worker().consume(stream, seen.append, group="g").drain(PATIENCE)
    assert [each.payload for each in seen] == ["é"]


def test_a_wrong_password_key_or_option_is_named(redis, name, caplog):
    (outcome,) = send(RedisStream(URL.replace("://", "://nobody:hush@"), name), 1)
    assert outcome.message.startswith("no_connection: AuthenticationError")
    assert "hush" not in outcome.message
    redis.set(name, "not a stream")
    with Worker().consume(RedisStream(URL, name), print, group="g"):
        eventually(lambda: WRONG_TYPE in caplog.text)
    with pytest.raises(DuraspecError, match="colour"):
        RedisStream(f"{URL}?colour=red", name)


def test_entries_that_two_dead_consumers_held_are_retried_one_at_a_time(redis, name):
    stream, running, together = RedisStream(URL, name), set(), []
    send(stream, 1, 2, 3)
    redis.xgroup_create(name, "g", id="0")
    ((_, entries),) = redis.xreadgroup("g", "dead", {name: ">"})
    redis.xclaim(name, "g", "dead too", 0, [entry for entry, _ in entries])

    async def handler(message):
        running.add(message.id)
        await asyncio.sleep(0.02)
        together.append(len(running))
        running.remove(message.id)

    assert Worker().consume(stream, handler, group="g", reclaim_after=BRIEFLY).drain(PATIENCE)
    assert together == [1, 1, 1]
