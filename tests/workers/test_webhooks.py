"""Webhooks, against a receiver on loopback."""

import asyncio
import base64
import json
import logging
from datetime import timedelta

import pytest

from duraspec._internal.clock import VirtualClock, use_clock
from duraspec.core import Data, DuraspecError
from duraspec.outbox import Acknowledged, Causation, Refused, Retryable, Unknown
from duraspec.workers import Endpoint, Message, Webhook, Webhooks, Worker, current_traceparent
from duraspec.workers._http import _connections
from tests.support import require_module
from tests.workers.support import DROP, HANG, PATIENCE, SOON, closed_port, states

SECRET = "whsec_" + base64.b64encode(b"a key that must stay secret").decode()
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def send(webhook, message=None):
    async def once():
        try:
            return await webhook.send(message or Message("id-1", "a", "test", Data.of({})))
        finally:
            await webhook.aclose()

    return asyncio.run(once())


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (200, Acknowledged()),
        (299, Acknowledged()),
        ((200, {"content-length": "1000000"}), Acknowledged()),  # The body is never waited for.
        ((307, {"location": "/elsewhere"}), Retryable("http_307")),
        (410, Retryable("http_410")),
        (500, Retryable("http_500")),
        ((429, {"retry-after": "7"}), Retryable("http_429", retry_after_ms=7_000)),
        ((503, {"retry-after": "9999999999"}), Retryable("http_503", retry_after_ms=86_400_000)),
        ((503, {"retry-after": "9" * 5000}), Retryable("http_503", retry_after_ms=86_400_000)),
        ((503, {"retry-after": "3600"}), Retryable("http_503", retry_after_ms=3_600_000)),
        ((503, {"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}), Retryable("http_503")),
        ((503, {"retry-after": "-5"}), Retryable("http_503")),
        ((503, {"retry-after": "soon"}), Retryable("http_503")),
        ((200, {f"x-{n}": "y" for n in range(70)}), Unknown("response_headers_exceeded")),
        (DROP, Unknown("http_exchange_failed")),
    ],
)
def test_answers_map_to_outcomes_after_exactly_one_request(receiver, answer, outcome):
    receiver.script(answer)
    assert send(Webhook(receiver.url)) == outcome
    assert len(receiver.requests) == 1


def test_silence_is_unknown_and_no_connection_is_retryable(receiver):
    receiver.script(HANG)
    silent = Webhook(receiver.url, timeout=timedelta(seconds=1.5))
    assert send(silent) == Unknown("delivery_deadline_elapsed")
    with closed_port() as port:
        assert send(Webhook(f"http://127.0.0.1:{port}")) == Retryable("no_connection: refused")


def test_connections_are_used_again_until_they_have_idled_too_long(receiver, monkeypatch):
    webhook, message = Webhook(receiver.url), Message("id-1", "a", "test", Data.of({}))
    monkeypatch.setattr(_connections, "_KEEP_SECONDS", PATIENCE.seconds)
    monkeypatch.setattr(_connections._LIMITS, "keepalive_expiry", PATIENCE.seconds)

    async def bursts():
        for size in (3, 1, 3):
            await asyncio.gather(*(webhook.send(message) for _ in range(size)))
        kept = set(receiver.connections)
        monkeypatch.setattr(_connections, "_KEEP_SECONDS", -1)
        await webhook.send(message)
        await webhook.aclose()
        return kept

    assert len(asyncio.run(bursts())) == 3
    assert (len(receiver.requests), len(receiver.connections)) == (8, 4)


def test_a_lost_reply_is_sent_again_with_the_same_id_and_bytes(memory, receiver):
    require_module("standardwebhooks")
    require_module("cloudevents")
    from cloudevents.v1.http import from_http
    from standardwebhooks import Webhook as Verifier
    from standardwebhooks import WebhookVerificationError

    webhooks = Webhooks(memory).configure(retry_backoff=SOON)
    payload = {"id": 9007199254740993, "note": "çà 😀 \0"}
    name = webhooks.enqueue("a", "order.paid", payload).delivery_id
    receiver.script(DROP, 503)
    assert Worker().route(webhooks, "a", Webhook(receiver.url, secret=SECRET)).drain(PATIENCE)

    assert [each.headers["webhook-attempt"] for each in receiver.requests] == ["1", "2", "3"]
    assert len({each.body for each in receiver.requests}) == 1
    for _, headers, body in receiver.requests:
        assert Verifier(SECRET).verify(body, headers)["data"] == payload
        event = from_http(headers, body)
        assert (headers["webhook-id"], event["id"], event["type"]) == (name, name, "order.paid")
    with pytest.raises(WebhookVerificationError):
        Verifier(SECRET).verify(body + b" ", headers)


def test_the_default_policy_gives_way_to_a_configured_one(memory):
    def policy(webhooks):
        return webhooks.enqueue("a", "test", 1).delivery.label.unknown_outcome_policy

    assert policy(Webhooks(memory)) == "retry_with_idempotency"
    assert policy(Webhooks(memory).configure(max_attempts=3)) == "retry_with_idempotency"
    Webhooks(memory).configure(unknown_outcome_policy="park")
    assert policy(Webhooks(memory)) == "park"


def test_under_park_a_lost_reply_is_not_repeated(memory, receiver):
    webhooks = Webhooks(memory)
    webhooks.enqueue("a", "test", 1, unknown_outcome_policy="park")
    receiver.script(DROP)
    assert Worker().route(webhooks, "a", Webhook(receiver.url)).drain(PATIENCE)
    assert (states(webhooks), len(receiver.requests)) == ({"unknown_outcome": 1}, 1)


def test_users_text_stays_text_in_headers(receiver):
    message = Message("é\r\nx-evil: 1 %", "a", "k\n", Data.of(1), traceparent="00\r\nx-evil: 1")
    assert send(Webhook(receiver.url), message) == Acknowledged()
    ((_, headers, body),) = receiver.requests
    assert headers["webhook-id"] == "%C3%A9%0D%0Ax-evil:%201%20%25"
    assert not {"x-evil", "traceparent"} & set(headers)
    assert json.loads(body)["id"] == message.id


def test_secrets_reach_no_row_and_no_log(memory, receiver, caplog):
    webhooks = Webhooks(memory).configure(max_attempts=3, retry_backoff=SOON)
    receiver.script(DROP, 500, 302)
    with closed_port() as port, caplog.at_level(logging.DEBUG):
        worker = Worker()
        for name, url in {"up": receiver.url, "down": f"http://127.0.0.1:{port}"}.items():
            headers = {"Authorization": "Bearer hush-header"}
            endpoint = Endpoint(f"{url}/hush-path?t=hush-query", secret=SECRET, headers=headers)
            worker.route(webhooks, name, Webhook(endpoint))
            webhooks.enqueue(name, "test", 1)
        assert worker.drain(PATIENCE)
    assert states(webhooks) == {"dead_lettered": 2}
    assert receiver.requests[0].headers["authorization"] == "Bearer hush-header"
    everything = caplog.text + repr(webhooks.export()) + repr(endpoint)
    assert "no_connection" in everything
    assert "hush" not in everything
    assert SECRET[6:] not in everything


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Webhook("ftp://127.0.0.1/hush"),
        lambda: Webhook("http://user:hush@127.0.0.1/"),
        lambda: Webhook(None),
        lambda: Webhook("http://127.0.0.999/hush"),
        lambda: Webhook("http://127.0.0.1/", secret="hush, not base64"),
        lambda: Webhook("http://127.0.0.1/", secret=""),
        lambda: Endpoint("http://127.0.0.1/", headers={"authorization": "hush\r\nx: y"}),
        lambda: Endpoint("http://127.0.0.1/", headers={"webhook-id": "hush"}),
        lambda: Endpoint("http://127.0.0.1/", secret=[]),
        lambda: Webhook("http://127.0.0.1/", proxy="ftp://user:hush@127.0.0.1"),
        lambda: Webhook("http://127.0.0.1/", proxy="http://u:hush@127.0.0.1", public_only=True),
        lambda: Webhook("http://127.0.0.1/", ca_file="no such file"),
        lambda: Webhook("http://127.0.0.1/", client_certificate="-----BEGIN KEY-----hush"),
    ],
)
def test_bad_settings_are_refused_without_being_quoted(mistake):
    with pytest.raises(DuraspecError) as caught:
        mistake()
    assert "hush" not in str(caught.value)


def test_an_endpoint_can_be_looked_up_for_each_message(memory, receiver):
    webhooks = Webhooks(memory).configure(max_attempts=1)
    known = {"customer-1": Endpoint(f"{receiver.url}/one")}
    webhooks.enqueue("customer-1", "test", 1)
    unknown = webhooks.enqueue("customer-2", "test", 2).delivery_id
    webhook = Webhook(lambda message: known[message.destination])
    assert Worker().route(webhooks, "customer-*", webhook).drain(PATIENCE)
    assert [each.path for each in receiver.requests] == ["/one"]
    assert webhooks.get(unknown).stage.failure.message == "looking up the endpoint raised KeyError"


def test_trace_context_passes_through_a_handler_to_the_webhook_that_it_enqueues(outbox, receiver):
    webhooks = Webhooks(outbox.database)
    outbox.enqueue("relay", "test", 1, causation=Causation(traceparent=TRACE))
    worker = Worker().route(webhooks, "a", Webhook(receiver.url))

    @worker.handler(outbox, "relay")
    def relay(message):
        webhooks.enqueue("a", "relayed", message.payload)

    assert worker.drain(PATIENCE)
    ((_, headers, body),) = receiver.requests
    assert headers["traceparent"] == json.loads(body)["traceparent"] == TRACE
    assert current_traceparent() is None


def test_a_handler_runs_inside_the_opentelemetry_span_that_enqueued(memory):
    require_module("opentelemetry")
    from opentelemetry import trace

    webhooks, seen = Webhooks(memory), []
    context = trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(context)):
        webhooks.enqueue("a", "test", 1)
    worker = Worker().route(webhooks, "a", lambda _: seen.append(trace.get_current_span()))
    assert worker.drain(PATIENCE)
    parent = seen[0].get_span_context()
    assert (parent.trace_id, parent.span_id, parent.is_remote) == (0xABC, 0xDEF, True)


@pytest.mark.parametrize(
    "date",
    ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"],
)
def test_retry_after_may_be_a_date_in_any_of_its_three_forms(memory, receiver, date):
    receiver.script(*[(429, {"retry-after": date})] * 2)
    with use_clock(VirtualClock(784_111_777_000 - 120_000), memory):
        assert send(Webhook(receiver.url)).retry_after_ms == 120_000
        assert send(Webhook(receiver.url, max_retry_after=30)).retry_after_ms == 30_000


def test_several_secrets_sign_at_once(receiver):
    require_module("standardwebhooks")
    from standardwebhooks import Webhook as Verifier

    secrets = [SECRET, b"another key, of enough bytes"]
    headers = {"WebHook-Request-Origin": "shop.example"}
    assert send(Webhook(Endpoint(receiver.url, secret=secrets, headers=headers))) == Acknowledged()
    ((_, headers, body),) = receiver.requests
    assert [Verifier(each).verify(body, headers)["id"] for each in secrets] == ["id-1"] * 2
    assert headers["webhook-request-origin"] == "shop.example"


def test_what_the_standards_forbid_gets_a_warning(receiver, caplog):
    with pytest.warns(UserWarning, match="at least 24 bytes"):
        Webhook(receiver.url, secret=b"k")
    with pytest.warns(UserWarning, match="source"):
        Webhook(receiver.url, source="")
    assert send(Webhook(receiver.url), Message("a.b", "a", "test", Data.of(1))) == Acknowledged()
    assert "forbids a '.'" in caplog.text


def test_a_lookup_may_refuse_the_message_of_a_deleted_endpoint(memory, caplog):
    webhooks = Webhooks(memory)
    name = webhooks.enqueue("gone", "test", 1).delivery_id
    assert Worker().route(webhooks, "*", Webhook(lambda _: Refused("deleted"))).drain(PATIENCE)
    assert (webhooks.get(name).state, webhooks.get(name).attempt) == ("rejected", 1)
    assert "ERROR" not in caplog.text
