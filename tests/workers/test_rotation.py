"""Credentials change while sagas run over each transport, and a change voids frozen authority."""

import asyncio
import itertools
import secrets
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from duraspec.core import MAX_SAFE_INTEGER
from duraspec.credentials import key_id
from duraspec.outbox import Acknowledged, Retryable
from duraspec.saga import Authority
from duraspec.sql import Database, ReplayGuard
from duraspec.sql._saga._unit_of_work import UnitOfWork
from duraspec.workers import (
    CommandReceiver,
    GrpcServer,
    GrpcTransport,
    HttpReceiver,
    Keys,
    Message,
    Peers,
    RedisStream,
    ResultReceiver,
    SignedHttp,
    Worker,
)
from duraspec.workers._redis import _signing
from tests.support.certificates import Issuer
from tests.workers import test_redis
from tests.workers.services import Trip
from tests.workers.support import PATIENCE, eventually, states
from tests.workers.test_grpc import listening
from tests.workers.test_redis import BRIEFLY, URL, dead, send
from tests.workers.test_signed_http import serving

redis, name = test_redis.redis, test_redis.name

A, B = "ab" * 32, "cd" * 32
WAITING = "wait for the key"
INSTANT = timedelta(milliseconds=1)


class OverHttp:
    """One way between two services. Each end has credentials of its own, as in two processes."""

    def __init__(self, request, stack, worker, receiver):
        self.sending, self.receiving = Keys(A), Keys(A)
        self.transport = self.connect(request, stack, worker, receiver)

    def connect(self, request, stack, worker, receiver):
        guard = ReplayGuard(receiver._database, secrets.token_hex(4), key=self.receiving)
        url = stack.enter_context(serving({"/in": HttpReceiver(receiver, guard)}))
        return SignedHttp(f"{url}/in", producer=receiver.producer, key=self.sending)

    def rotation(self):
        """The steps of one rotation, the receiver's first."""
        key = secrets.token_hex(32)
        return [lambda: self.receiving.rotate(key), lambda: self.sending.rotate(key)]

    def go_a_b_a(self):
        self.receiving.rotate(B)
        self.receiving.rotate(A)


class OverRedis(OverHttp):
    def connect(self, request, stack, worker, receiver):
        stream = f"{request.getfixturevalue('name')}-{secrets.token_hex(4)}"
        worker.consume(RedisStream(URL, stream, key=self.receiving), receiver, group="g")
        return RedisStream(URL, stream, key=self.sending)


class OverGrpc:
    def __init__(self, request, stack, worker, receiver):
        self.folder = request.getfixturevalue("tmp_path") / secrets.token_hex(4)
        self.folder.mkdir()
        issuer = Issuer(self.folder)
        self.client, self.server = issuer.tls("client"), issuer.tls("server")
        self.peers = Peers(self.client.fingerprint)
        server = GrpcServer(self.server, port=0).accept(receiver, peer=self.peers)
        stack.enter_context(listening(server))
        self.transport = GrpcTransport(server.address, self.client)

    def rotation(self):
        """A new authority, and a new certificate from it at each end."""
        issuer = Issuer(self.folder, "next-ca")
        renewed = issuer.tls("next")

        def trust():
            issuer.ca_file.replace(self.folder / "ca.pem")
            self.peers.rotate(renewed.fingerprint)
            self.server.reload()
            self.client.reload()

        def present():
            issuer.issue("server")
            (self.folder / "next.pem").replace(self.folder / "client.pem")
            self.server.reload()
            self.client.reload()

        return [trust, present]

    def go_a_b_a(self):
        self.peers.rotate(B)
        self.peers.rotate(self.client.fingerprint)


@pytest.fixture
def trip(tmp_path):
    with Database(f"sqlite:///{tmp_path}/trip.db") as database:
        database.upgrade()
        yield Trip(database)


@pytest.fixture(params=[OverHttp, OverRedis, OverGrpc])
def running(request, trip):
    """The flight's commands and results cross the transport. Gives the two ways."""

    @contextmanager
    def running():
        worker = Worker(poll_interval=0.05).orchestrate(trip.sagas, trip.hotel)
        receivers = CommandReceiver(trip.flight), ResultReceiver(trip.sagas, producer="flight")
        with ExitStack() as stack:
            there, back = (request.param(request, stack, worker, each) for each in receivers)
            worker.route(trip.sagas.outbox, "flight", there.transport)
            worker.route(trip.flight.outbox, "orchestrator", back.transport)
            with worker:
                yield there, back

    return running


def failures_of(way, monkeypatch):
    failures, send = [], way.transport.send

    async def watched(message):
        outcome = await send(message)
        if not isinstance(outcome, Acknowledged):
            failures.append(outcome.message)
        return outcome

    monkeypatch.setattr(way.transport, "send", watched)
    return failures


def test_credentials_rotate_under_load_and_nothing_is_lost(trip, running, monkeypatch, caplog):
    ids, numbers = [], itertools.count()

    def under_load(*rotations):
        for steps in zip(*rotations, strict=True):
            seen = len(trip.calls)
            ids.extend(trip.start(f"trip-{next(numbers)}") for _ in range(3))
            eventually(lambda seen=seen: len(trip.calls) > seen)
            for step in steps:
                step()

    def all_done():
        return all(trip.status(each) == "completed" for each in reversed(ids))

    with running() as ways:
        failures = [failures_of(way, monkeypatch) for way in ways]
        for _ in range(2):
            under_load(*(way.rotation() for way in ways))
        eventually(all_done)
        assert set(itertools.chain(*failures)) <= {"authority_unavailable"}

        # In the wrong order messages are refused or wait, and arrive all the same.
        first, last = zip(*(way.rotation() for way in ways), strict=True)
        for step in last:
            step()
        ids.extend(trip.start(f"late-{number}") for number in range(3))
        eventually(lambda: len(failures[0]) > 0 or WAITING in caplog.text)
        for step in first:
            step()
        eventually(all_done)
        for outbox in (trip.sagas.outbox, trip.flight.outbox):
            eventually(lambda outbox=outbox: set(states(outbox)) == {"acknowledged"})
    assert Counter(trip.calls) == {
        (it, "execute", step): 1 for it in ids for step in ("flight", "hotel")
    }


def test_settings_that_go_a_b_a_before_the_commit_roll_a_result_back(trip, running, monkeypatch):
    confirm, steps_before = UnitOfWork.confirm_authority, []
    with running() as (_, back):

        def after_the_writes(work, authority, now):
            if authority and not steps_before:
                back.go_a_b_a()
            if authority:
                steps_before.append([step for *_, step in trip.calls])
            confirm(work, authority, now)

        monkeypatch.setattr(UnitOfWork, "confirm_authority", after_the_writes)
        saga_id = trip.start("a")
        eventually(lambda: trip.status(saga_id) == "completed")
    assert steps_before == [["flight"], ["flight"]]


def results_of(trip, count):
    for number in range(count):
        trip.start(str(number))
    for attempt in trip.sagas.outbox.claim():
        asyncio.run(CommandReceiver(trip.flight).send(Message.of(attempt)))
    return [Message.of(attempt) for attempt in trip.flight.outbox.claim()]


@pytest.mark.parametrize(
    "grants",
    [
        [Authority(1, 1, MAX_SAFE_INTEGER), Authority(3, 3, MAX_SAFE_INTEGER)],
        [Authority(1, 1, 5), Authority(1, 1, MAX_SAFE_INTEGER)],
    ],
    ids=["a new generation", "a renewal"],
)
def test_a_hosts_grant_is_frozen_when_the_result_arrives(trip, grants):
    (result,), given = results_of(trip, 1), itertools.chain(grants, itertools.repeat(grants[-1]))
    receiver = ResultReceiver(trip.sagas, producer="flight", authority=lambda: next(given))
    put_off = asyncio.run(receiver.send(result))
    assert put_off.message == "authority_unavailable"
    assert receiver._is_deferral(put_off)
    assert trip.sagas.get(result.payload["saga_id"]).current_step == "flight"
    assert asyncio.run(receiver.send(result)) == Acknowledged()


def test_a_lost_grant_does_not_put_off_the_rest_of_its_batch(trip):
    first, second = results_of(trip, 2)
    receiver = ResultReceiver(trip.sagas, producer="flight")
    lost = replace(first, authority=lambda: Authority(1, 2, MAX_SAFE_INTEGER))

    async def together():
        return await asyncio.gather(receiver.send(lost), receiver.send(second))

    assert [type(each) for each in asyncio.run(together())] == [Retryable, Acknowledged]


def test_an_expired_key_is_refused_over_http(trip):
    keys = Keys(A)
    app = HttpReceiver(CommandReceiver(trip.flight), ReplayGuard(trip.sagas.database, key=keys))
    keys.rotate(B, overlap=INSTANT)
    with serving({"/in": app}) as url:
        eventually(lambda: len(keys.accepted_contracts) == 1)
        late = SignedHttp(f"{url}/in", producer="orchestrator", key=A)
        assert send(late, 1) == [Retryable("http_401")]


def test_a_streams_keys_outlast_its_pending_entries_and_no_more(redis, name, caplog):
    keys, seen, is_ready = Keys(A), [], False
    consuming, old = RedisStream(URL, name, key=keys), RedisStream(URL, name, key=A)
    send(old, "pending", "unread")
    redis.xgroup_create(name, "g", id="0")
    redis.xreadgroup("g", "died", {name: ">"}, count=1)
    keys.rotate(B, overlap=0.05)
    eventually(lambda: len(keys.accepted_contracts) == 1)
    keys.rotate(B, "0" * 64)  # Another change forgets nothing either.

    def handle(message):
        seen.append(message.payload)
        return None if is_ready or message.payload != "pending" else Retryable()

    with Worker().consume(consuming, handle, group="g", reclaim_after=BRIEFLY, max_retries=None):
        eventually(lambda: seen.count("pending") >= 2 and "unread" in seen)
        send(old, "late")
        eventually(lambda: key_id(A) in caplog.text)
        assert A in keys._held().values()
        is_ready = True
        eventually(lambda: A not in keys._held().values())
        assert "late" not in seen

        keys.rotate(B, A)  # An operator lets it in after all.
        eventually(lambda: "late" in seen)
    assert dead(redis, name) == []


def test_an_entry_whose_key_never_comes_is_a_dead_letter_in_the_end(redis, name, monkeypatch):
    monkeypatch.setattr(_signing, "_WAIT_FOR_A_KEY_MS", 100)
    send(RedisStream(URL, name, key=A), "unknown")
    redis.xadd(name, {"id": "1", "payload": "1", "signature": A, "key_id": key_id(B)})
    seen, stream = [], RedisStream(URL, name, key=Keys(B))
    assert Worker().consume(stream, seen.append, group="g", reclaim_after=BRIEFLY).drain(PATIENCE)
    assert seen == []
    assert {each["key_id"]: each["reason"] for each in dead(redis, name)} == {
        key_id(A): "saga_stream_key_not_accepted",
        key_id(B): "saga_stream_signature_invalid",
    }
