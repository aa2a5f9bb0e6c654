"""Saga messages over gRPC, between real servers and clients on loopback."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import pytest

from duraspec.core import Data, DuraspecError
from duraspec.outbox import Acknowledged, Refused, Retryable, Unknown
from duraspec.sql import Database, Participant, UnavailableError
from duraspec.workers import (
    CommandReceiver,
    GrpcServer,
    GrpcTransport,
    Message,
    MutualTls,
    Peers,
    ResultReceiver,
    Worker,
    current_traceparent,
)
from duraspec.workers._grpc import _certificates
from tests.support import require, require_program
from tests.support.certificates import Issuer
from tests.workers.services import TRIP, Trip
from tests.workers.support import PATIENCE, closed_port, eventually

COMMANDS = "nasa.saga.transport.v1.SagaCommandTransport"
UNRESOLVED = "saga_grpc_delivery_unresolved"
TRACE = f"00-{'a' * 32}-{'b' * 16}-01"
# Receipts as bytes, so that these tests do not depend on our own codec.
COMMITTED, DUPLICATE, RETRYABLE = b"\x08\x01", b"\x08\x02", b"\x08\x04"


def rejected(reason):
    return b"\x08\x03\x12" + bytes([len(reason)]) + reason.encode()


def request(body):
    assert 2**7 <= len(body) < 2**14
    return b"\x0a" + bytes([len(body) & 127 | 128, len(body) >> 7]) + body


@contextmanager
def listening(*servers):
    worker = Worker()
    for server in servers:
        worker.listen(server)
    with worker:
        eventually(lambda: all(each.address for each in servers))
        yield


def send(transport, *messages):
    async def each():
        try:
            return [await transport.send(message) for message in messages]
        finally:
            await transport.aclose()

    return asyncio.run(each())


class Door:
    """A participant's server, and the first command for it."""

    def __init__(self, folder, database):
        self.issuer, self.trip = Issuer(folder), Trip(database)
        self.theirs, self.ours = self.issuer.tls("flight"), self.issuer.tls("orchestrator")
        self.peers = Peers(self.ours.fingerprint)
        self.server = self.replica()
        self.command = self.next_command("a")
        self.request = request(self.command.data.text.encode())

    def replica(self, receiver=None):
        receiver = receiver or CommandReceiver(self.trip.flight)
        return GrpcServer(self.theirs, port=0).accept(receiver, peer=self.peers)

    def next_command(self, key):
        self.trip.start(key)
        (attempt,) = self.trip.sagas.outbox.claim()
        return Message.of(attempt)

    def send(self, message=None, *, tls=None, to=None, **options):
        transport = GrpcTransport(to or self.server.address, tls or self.ours, **options)
        return send(transport, message or self.command)[0]

    @contextmanager
    def plain_client(self, *, with_certificate=True):
        import grpc

        pem = (self.issuer.folder / "orchestrator.pem").read_bytes() if with_certificate else None
        credentials = grpc.ssl_channel_credentials(self.issuer.ca_file.read_bytes(), pem, pem)
        target, options = self.server.address[8:], [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(target, credentials, options) as channel:
            yield channel.unary_unary(f"/{COMMANDS}/Deliver")


def status_of(deliver, body):
    import grpc

    with pytest.raises(grpc.RpcError) as failed:
        deliver(body)
    return failed.value.code().name


@pytest.fixture
def door(tmp_path):
    with Database(f"sqlite:///{tmp_path}/trip.db") as database:
        database.upgrade()
        door = Door(tmp_path, database)
        with listening(door.server):
            yield door


def test_a_saga_runs_in_both_directions_and_each_result_has_its_own_producer(memory, tmp_path):
    issuer, trip = Issuer(tmp_path), Trip(memory)
    ours, worker = issuer.tls("orchestrator"), Worker().orchestrate(trip.sagas)
    results, servers = GrpcServer(ours, port=0), []
    for each in trip.services:
        theirs = issuer.tls(each.name)
        server = GrpcServer(theirs, port=0).accept(CommandReceiver(each), peer=ours.fingerprint)
        results.accept(ResultReceiver(trip.sagas, producer=each.name), peer=theirs.fingerprint)
        worker.route(
            trip.sagas.outbox, each.name, GrpcTransport(lambda _, it=server: [it.address], ours)
        )
        worker.route(
            each.outbox, "orchestrator", GrpcTransport(lambda _: [results.address], theirs)
        )
        servers.append(server)
    ids = [trip.start("a"), trip.start("b", "full")]
    with listening(results, *servers):
        assert results.address.startswith("https://127.0.0.1:")
        assert worker.drain(PATIENCE)
    assert [trip.status(each) for each in ids] == ["completed", "compensated"]
    assert results.address is None


def test_a_client_in_another_language_needs_only_the_proto(door):
    node, client = require_program("node"), Path(__file__).parent / "grpc_client"
    require((client / "node_modules").exists(), "npm install in tests/workers/grpc_client")
    proto, ours = (
        files("duraspec.workers") / "saga_transport.proto",
        door.issuer.folder / "orchestrator.pem",
    )
    arguments = proto, door.server.address[8:], door.issuer.ca_file, ours, ours
    failing = door.next_command("b")
    door.trip.before = lambda call: call.saga_id == failing.payload["saga_id"] and call.retryable()
    lines = [door.command.data.text] * 2 + ["{", failing.data.text]
    finished = subprocess.run(
        [node, client / "deliver.mjs", *arguments],
        input="\n".join(lines),
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    assert [tuple(json.loads(line).values()) for line in finished.stdout.splitlines()] == [
        ("SAGA_RECEIPT_KIND_COMMITTED", ""),
        ("SAGA_RECEIPT_KIND_DUPLICATE", ""),
        ("SAGA_RECEIPT_KIND_DETERMINISTIC_REJECT", "saga_command_payload_undecodable"),
        ("SAGA_RECEIPT_KIND_RETRYABLE", ""),
    ]
    assert len(door.trip.calls) == 1


def test_receipts_have_the_originals_numbers_and_sizes_are_limited(door):
    undecodable = rejected("saga_command_payload_undecodable")
    with door.plain_client() as deliver:
        assert [deliver(it) for it in (b"", b"\xff\xff", request(b"\xff" * 200))] == [
            undecodable
        ] * 3
        assert status_of(deliver, b" " * 2**21) == "RESOURCE_EXHAUSTED"
        door.trip.before = lambda call: call.retryable()
        assert deliver(door.request) == RETRYABLE
        door.trip.before = lambda call: None
        assert [deliver(door.request), deliver(door.request)] == [COMMITTED, DUPLICATE]
    largest, too_large = (Data.of("x" * (2**20 - 2 + extra)) for extra in (0, 1))
    assert isinstance(door.send(replace(door.command, data=largest)), Refused)
    assert door.send(replace(door.command, data=too_large)) == Retryable("too_large")


def test_a_trace_counts_only_if_it_is_valid(door):
    seen = []
    door.trip.before = lambda call: seen.append(current_traceparent()) or call.retryable()
    door.send(replace(door.command, traceparent=TRACE))
    with door.plain_client() as deliver:
        deliver(door.request, metadata=[("traceparent", "00-nonsense")])
    assert seen == [TRACE, None]


def test_only_the_bound_certificate_reaches_a_handler(door, tmp_path, caplog):
    stranger = door.issuer.tls("stranger")
    assert door.send(tls=stranger) == Retryable("grpc_unauthenticated")
    assert stranger.fingerprint in caplog.text
    with door.plain_client(with_certificate=False) as deliver:
        assert status_of(deliver, door.request) == "UNAVAILABLE"
    foreign = Issuer(tmp_path, "other").tls("foreign", ca_file=door.issuer.ca_file)
    door.peers.rotate(foreign.fingerprint)
    assert door.send(tls=foreign).message.startswith("no_connection")
    assert door.trip.calls == []


def test_an_open_connection_outlives_neither_its_overlap_nor_its_certificate(door, monkeypatch):
    other = door.issuer.tls("other").fingerprint
    with door.plain_client() as deliver:
        door.peers.rotate(other)
        assert deliver(door.request) == COMMITTED
        door.peers.rotate(door.ours.fingerprint)
        with monkeypatch.context() as later:
            never = _certificates.utc_now().replace(year=4000, day=1)
            later.setattr(_certificates, "utc_now", lambda: never)
            assert status_of(deliver, door.request) == "UNAUTHENTICATED"
        assert deliver(door.request) == DUPLICATE
        door.peers.rotate(other, overlap=timedelta(milliseconds=1))
        eventually(lambda: len(door.peers._accepted()) == 1)
        assert status_of(deliver, door.request) == "UNAUTHENTICATED"


def test_a_failure_to_connect_names_its_cause(door, tmp_path):
    suspicious = MutualTls(tmp_path / "orchestrator.pem", ca_file=Issuer(tmp_path, "x").ca_file)
    with closed_port() as port:
        causes = [
            door.send(to=f"127.0.0.1:{port}"),
            door.send(tls=suspicious),
            door.send(server_name="elsewhere.invalid"),
            door.send(to=lambda _: []),
            door.send(to=lambda _: ["http://plain"]),
            door.send(to=lambda _: asyncio.Event().wait(), timeout=0.01),
        ]
    assert [each.message.removeprefix("no_connection: ") for each in causes] == [
        "refused",
        "certificate (not trusted, or expired)",
        "certificate (for another name)",
        "no_replica",
        "address_invalid",
        "timeout",
    ]
    assert all(isinstance(each, Retryable) for each in causes)
    assert door.send(server_name="localhost") == Acknowledged()


def test_failures_of_the_receiver_reach_the_sender(door):
    transport = GrpcTransport(door.server.address, door.ours)
    door.trip.before = lambda call: call.retryable()
    failed, other, wrong_way = send(
        transport, *(replace(door.command, kind=it) for it in ("saga.command", "x", "saga.result"))
    )
    assert failed == Retryable(f"{UNRESOLVED} (try_again)")
    assert not transport.is_outage(failed)
    assert (other, wrong_way) == (Refused("not_a_saga_message"), Retryable("grpc_unimplemented"))

    outdated = Participant(door.trip.sagas.database, "flight")
    outdated.register(replace(TRIP, version=2), "flight", execute=print, compensate=print)
    with listening(server := door.replica(CommandReceiver(outdated))):
        put_off = door.send(to=server.address)
    assert put_off.message == "version_unknown"
    assert transport._is_deferral(put_off)


def test_a_handler_that_outlasts_the_deadline_still_commits_once(door):
    entered, go_on = threading.Event(), threading.Event()
    door.trip.before = lambda call: entered.set() or (go_on.wait() and None)
    try:
        late = eventually(lambda: (it := door.send(timeout=0.5), entered.is_set())[1] and it)
        assert late in (Unknown(f"{UNRESOLVED} (deadline_exceeded)"), Retryable("gate_busy", 500))
    finally:
        go_on.set()
    eventually(lambda: door.send() == Acknowledged())
    assert len(door.trip.calls) == 1


@pytest.mark.parametrize("hangs", [False, True])
def test_a_worker_that_stops_finishes_its_calls_but_not_for_ever(door, hangs):
    entered, go_on, server = threading.Event(), threading.Event(), door.replica()
    door.trip.before = lambda call: entered.set() or (go_on.wait() and None)
    worker = Worker(shutdown_timeout=0.2 if hangs else PATIENCE).listen(server)
    with ThreadPoolExecutor() as threads:
        try:
            with worker:
                address = eventually(lambda: server.address)
                sending = threads.submit(door.send, to=address, timeout=PATIENCE)
                entered.wait()
                worker.stop()
                eventually(lambda: door.send(to=address).message.startswith("no_connection"))
                if not hangs:
                    go_on.set()
            assert type(sending.result()) is (Unknown if hangs else Acknowledged)
        finally:
            go_on.set()
    assert server.address is None


class Counting(CommandReceiver):
    def __init__(self, participant, counts, name):
        super().__init__(participant)
        self.count = lambda: counts.update([name])

    async def send(self, message):
        self.count()
        return await super().send(message)


def test_healthy_replicas_take_turns_and_bad_ones_spoil_nothing(door):
    counts = Counter()
    replicas = [door.replica(Counting(door.trip.flight, counts, name)) for name in "ab"]

    async def scenario(transport, addresses):
        while len(counts) < 2:
            assert await transport.send(door.command) == Acknowledged()
        counts.clear()
        outcomes = await asyncio.gather(*(transport.send(door.command) for _ in range(6)))
        assert outcomes == [Acknowledged()] * 6
        assert counts == {"a": 3, "b": 3}
        addresses.remove(replicas[0].address)
        assert [await transport.send(door.command) for _ in "12"] == [Acknowledged()] * 2
        assert counts == {"a": 3, "b": 5}
        await transport.aclose()

    with ExitStack() as stack:
        stack.enter_context(listening(*replicas))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        bad = [f"127.0.0.1:{port}" for port in (silent, stack.enter_context(closed_port()))]
        addresses = [*bad, "no address", *(each.address for each in replicas)]
        asyncio.run(scenario(GrpcTransport(lambda _: addresses, door.ours), addresses))


def test_a_replica_without_its_database_is_not_serving_until_it_is_back(door, monkeypatch):
    def away(*arguments, **keywords):
        raise UnavailableError("gone")

    monkeypatch.setattr(door.trip.flight, "handle_batch", away)
    monkeypatch.setattr(door.trip.flight.database, "now", away)
    assert door.send() == Retryable(f"{UNRESOLVED} (store_unavailable)")
    eventually(lambda: door.send() == Retryable("no_connection: not_serving"))
    monkeypatch.undo()
    eventually(lambda: door.send() == Acknowledged())


@pytest.mark.parametrize(
    ("receipt", "outcome"),
    [
        (DUPLICATE, Acknowledged()),
        (RETRYABLE, Retryable(f"{UNRESOLVED} (try_again)")),
        (rejected("saga_command_route_unauthorized"), Refused("saga_command_route_unauthorized")),
        (rejected("any text at all"), Refused("saga_grpc_rejected")),
        *((it, Unknown(f"{UNRESOLVED} (unknown_receipt)")) for it in (b"", b"\x08\x09", b"\xff")),
    ],
)
def test_the_receipts_of_another_server_which_has_no_health_service(tmp_path, receipt, outcome):
    issuer, bodies = Issuer(tmp_path), []
    import grpc

    async def deliver(body, _):
        bodies.append(body)
        return receipt

    async def exchange():
        server, pem = grpc.aio.server(), issuer.issue("server").read_bytes()
        methods = {"Deliver": grpc.unary_unary_rpc_method_handler(deliver)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(COMMANDS, methods)])
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
        await server.start()
        transport = GrpcTransport(f"https://127.0.0.1:{port}", issuer.tls("client"))
        try:
            return await transport.send(Message("1", "a", "saga.command", Data("{}")))
        finally:
            await transport.aclose()
            await server.stop(None)

    assert asyncio.run(exchange()) == outcome
    assert bodies == [b"\x0a\x02{}"]


def test_mistakes_are_refused_at_the_start(door):
    receiver = CommandReceiver(door.trip.hotel)
    taken = GrpcServer(door.theirs, port=int(door.server.address.rpartition(":")[2]))
    for text, mistake in (
        ("https://host:port", lambda: GrpcTransport("https://user:secret@host", door.ours)),
        ("https://host:port", lambda: GrpcTransport([], door.ours)),
        ("port 0 to 65535", lambda: GrpcServer(door.theirs, port=70_000)),
        ("fingerprint", lambda: taken.accept(receiver, peer="sha256:abc")),
        ("its own server", lambda: door.replica().accept(receiver, peer=door.ours.fingerprint)),
        ("no receiver", lambda: Worker().listen(taken).drain()),
        ("is taken", lambda: Worker().listen(taken.accept(receiver, peer=door.peers)).run()),
    ):
        with pytest.raises(DuraspecError, match=text) as refused:
            mistake()
        assert "secret" not in str(refused.value)


def test_without_the_extra_workers_import_and_the_extra_is_named():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['grpc', 'google', 'cryptography']))\n"
        "from duraspec.workers import MutualTls; MutualTls('a.pem', ca_file='b.pem')"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.stderr.endswith("install duraspec with its extra [grpc]\n")
