"""Names, certificates, proxies, and URLs that customers choose. Everything is on loopback."""

import asyncio
import socket
import ssl
import threading
from collections import defaultdict
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from duraspec.core import Data
from duraspec.outbox import Acknowledged, Refused, Retryable
from duraspec.workers import Endpoint, Message, Transport, Webhook, Webhooks, Worker
from duraspec.workers._http import _connections
from duraspec.workers._http._addresses import is_public
from tests.support import require_module
from tests.workers.support import (
    HANG,
    START,
    Receiver,
    drain_virtually,
    eventually,
    fill,
    now,
    states,
)

NOT_PUBLIC = """
    127.0.0.1 127.8.9.1 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1
    169.254.169.254 168.63.129.16 192.0.0.192 192.0.2.1 198.18.0.1 224.0.0.1 240.0.0.1
    255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ff0e::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::
    2001::1 2001:db8::1 3fff::1 100::1
"""
PUBLIC = "1.2.3.4 172.32.0.1 100.128.0.1 2600::1 2a00:1::1 ::ffff:1.2.3.4 64:ff9b::102:304"


def send(webhook):
    async def once():
        try:
            return await webhook.send(Message("id-1", "a", "test", Data.of({})))
        finally:
            await webhook.aclose()

    return asyncio.run(once())


@pytest.fixture
def names(monkeypatch):
    """A resolver that knows only these names. Each has a list of addresses, or a function."""
    known, real = {}, socket.getaddrinfo

    def resolve(host, port, *arguments, **options):
        found = known.get(host, [host])
        found = found() if callable(found) else found
        numeric = {"type": socket.SOCK_STREAM, "flags": socket.AI_NUMERICHOST}
        return [line for address in found for line in real(address, port, **numeric)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


def test_the_table_of_public_addresses():
    """Nothing connects here."""
    assert [each for each in NOT_PUBLIC.split() if is_public(each)] == []
    assert [each for each in PUBLIC.split() if not is_public(each)] == []


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "[::1]", "inside.test"]
)
def test_public_only_refuses_every_spelling_of_a_private_address(receiver, names, host):
    names["inside.test"] = ["127.0.0.1"]
    webhook = Webhook(f"http://{host}:{receiver.server_port}/", public_only=True)
    assert send(webhook) == Refused("address_not_public")
    assert receiver.requests == []


def test_a_name_that_changes_its_answer_gains_nothing(receiver, names, monkeypatch):
    """127.0.0.1 stands for a public address here, and 127.0.0.2 for a private one."""
    monkeypatch.setattr(_connections, "is_public", lambda address: address == "127.0.0.1")
    answers = iter([["127.0.0.1"], ["127.0.0.2"], ["127.0.0.1", "127.0.0.2"]])
    names["customer.test"] = lambda: next(answers)
    webhook = Webhook(f"http://customer.test:{receiver.server_port}/", public_only=True)
    assert [send(webhook) for _ in range(3)] == [
        Acknowledged(),
        *[Refused("address_not_public")] * 2,
    ]
    (request,) = receiver.requests
    assert request.headers["host"] == f"customer.test:{receiver.server_port}"


def test_a_name_s_other_addresses_are_tried_and_an_unknown_name_is_told_apart(receiver, names):
    names["two.test"] = ["127.0.0.2", "127.0.0.1"]
    assert send(Webhook(f"http://two.test:{receiver.server_port}/")) == Acknowledged()
    assert send(Webhook("http://unknown.test/")) == Retryable("no_connection: name_not_found")


@pytest.fixture
def secure(tmp_path, names):
    """A receiver for `partner.test` that asks for a client certificate, and the files for both."""
    require_module("trustme")
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("partner.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("shop").private_key_and_cert_chain_pem.write_to_path(tmp_path / "our.pem")
    names["partner.test"] = names["other.test"] = ["127.0.0.1"]
    server = Receiver()
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    with server:
        yield server, {"ca_file": tmp_path / "ca.pem", "client_certificate": tmp_path / "our.pem"}


def test_a_private_authority_and_a_client_certificate(secure):
    server, files = secure
    url = f"https://partner.test:{server.server_port}/"
    assert send(Webhook(url)).message.startswith("no_connection: certificate (")
    wrong_name = send(Webhook(url.replace("partner", "other"), **files))
    assert wrong_name == Retryable("no_connection: certificate (Hostname mismatch)")
    assert send(Webhook(url, ca_file=files["ca_file"])) != Acknowledged()
    assert server.requests == []
    assert send(Webhook(url, **files)) == Acknowledged()


def test_a_proxy_gets_the_request_and_a_refused_tunnel_sent_nothing(receiver, names):
    assert send(Webhook("http://partner.test/in", proxy=receiver.url)) == Acknowledged()
    assert receiver.requests[0].path == "http://partner.test/in"
    refused = send(Webhook("https://partner.test/in", proxy=receiver.url))
    assert refused == Retryable("no_connection: proxy_refused")


def test_slow_names_and_hanging_endpoints_leave_a_healthy_customer_alone(memory, receiver, names):
    webhooks, release = Webhooks(memory), threading.Event()
    receiver.answer = lambda request: 204 if request.path == "/healthy" else HANG
    for number in range(40):
        names[f"slow-{number}.test"] = lambda: release.wait() and []
        fill(webhooks, f"slow-{number}", 2, now=None)
    for number in range(10):
        fill(webhooks, f"hung-{number}", 2, now=None)

    def endpoint(message):
        name = message.destination
        host = f"{name}.test" if name.startswith("slow") else urlsplit(receiver.url).hostname
        return Endpoint(f"http://{host}:{receiver.server_port}/{name}")

    worker = Worker(max_in_flight=100, shutdown_timeout=0)
    try:
        with worker.route(webhooks, "*", Webhook(endpoint, timeout=600), breaker=None):
            eventually(lambda: len(receiver.requests) >= 10)
            fill(webhooks, "healthy", 5, now=None)
            eventually(lambda: states(webhooks).get("acknowledged") == 5)
    finally:
        release.set()


class Silent(Transport):
    """Like HTTP. Only `healthy` answers."""

    _starts_slowly = True

    def __init__(self):
        self.started = defaultdict(list)

    async def send(self, message):
        self.started[message.destination].append(now() - START)
        await asyncio.sleep(0.05 if message.destination == "healthy" else 12)
        return Acknowledged()


def test_sends_to_endpoints_that_have_not_answered_are_spread_out(outbox):
    for number in range(30):
        fill(outbox, f"hung-{number}", 10)
    fill(outbox, "healthy", 21, delay=timedelta(milliseconds=500))
    transport = Silent()
    assert drain_virtually(Worker().route(outbox, "*", transport))

    healthy = transport.started.pop("healthy")
    assert healthy[-1] <= 500 + 3 * 50, "after its first answer it has all ten places"
    assert {first for first, *_ in transport.started.values()} == {0}
    later = sorted(at for _, *rest in transport.started.values() for at in rest)
    assert all(count <= 50 + at / 10 + 1 for count, at in enumerate(later, 1))
    assert later[-1] < 3_000


def test_one_slow_endpoint_gets_all_its_places_at_once(outbox):
    fill(outbox, "slow", 10)
    transport = Silent()
    assert drain_virtually(Worker().route(outbox, "*", transport))
    assert transport.started["slow"] == [0] * 10
