"""`Once` through each kind of API, blocking and async, judged by the provider's own ledger."""

import asyncio
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from duraspec.exact import Outcome
from duraspec.recovery import (
    Answer,
    CreateAndConfirm,
    IdempotencyKey,
    Journals,
    KeyReusedError,
    NotSentError,
    Once,
    RecoveryError,
    UnfinishedError,
)
from tests.support import ROOT
from tests.support.recovering import DAY, NAMES, NO_WAIT, Provider

HOUR_MS = 3_600_000
LOST_REPLY, LOST_REQUEST = (True, TimeoutError("card 4242")), (False, TimeoutError())
UNSENT = (False, NotSentError("card 4242"))


class Crash(BaseException):
    pass


class Clock:
    now = 1_000

    def __call__(self):
        return self.now


@pytest.fixture
def records(tmp_path):
    return Journals(tmp_path / "journals")


@pytest.fixture(params=["blocking", "async"])
def run(request):
    if request.param == "blocking":
        return Once.run
    return lambda *arguments, **options: asyncio.run(Once.run_async(*arguments, **options))


def unfinished(run, once, key="order", payload=None):
    with pytest.raises(UnfinishedError) as caught:
        run(once, key, payload, patience=NO_WAIT)
    return caught.value


@pytest.mark.parametrize("can_query", [False, True])
@pytest.mark.parametrize(
    "mishaps", [(), (LOST_REPLY,), (LOST_REQUEST,), (UNSENT, UNSENT), (LOST_REPLY, UNSENT)]
)
def test_one_charge_and_one_answer_whatever_is_lost(run, records, can_query, mishaps):
    provider = Provider(*mishaps)
    once = provider.once(records, can_query=can_query)
    result = run(once, "order", {"a": 1, "b": 2}, patience=DAY)
    assert (result.state, result.value.value) == ("applied", {"charge": 1})
    sent = len(provider.requests)
    assert run(once, "order", {"b": 2, "a": 1}) == result
    assert (len(provider.requests), len(set(provider.requests))) == (sent, 1)


@pytest.mark.parametrize(("can_query", "requests"), [(False, 2), (True, 1)])
def test_a_crash_after_the_charge_is_resumed(records, can_query, requests):
    provider = Provider((True, Crash()))
    with pytest.raises(Crash):
        provider.once(records, can_query=can_query).run("order")
    assert provider.once(records, can_query=can_query).run("order").state == "applied"
    assert (len(provider.requests), len(provider.charges)) == (requests, 1)


def test_a_refusal_is_final_too(run, records):
    answers = [Answer("failed", {"code": "declined"})]
    once = Once(records, IdempotencyKey(lambda _: answers.pop(), retention=DAY), **NAMES)
    for _ in range(2):
        result = run(once, "order")
        assert (result.outcome, result.value.value) == (Outcome.CONFLICT, {"code": "declined"})


def test_in_progress_does_not_bar_the_resend_that_hears_the_end(run, records):
    answers = [Answer("applied"), Answer("pending")]
    once = Once(records, IdempotencyKey(lambda _: answers.pop(), retention=DAY), **NAMES)
    assert run(once, "order", patience=DAY).outcome == Outcome.APPLIED


def test_nothing_is_resent_from_the_first_deadline_on(run, records):
    provider, clock = Provider(LOST_REPLY), Clock()
    unfinished(run, provider.once(records, clock=clock))
    clock.now += HOUR_MS
    longer = provider.once(records, clock=clock, send_within=timedelta(hours=5))
    assert run(longer, "order").outcome == Outcome.KNOWN_RETIRED
    assert len(provider.requests) == 1


def test_not_found_means_unsent_only_while_the_key_is_retained(run, records):
    provider, clock = Provider(LOST_REQUEST), Clock()
    once = provider.once(records, can_query=True, clock=clock)
    assert unfinished(run, once).reason == Outcome.NOT_SUBMITTED
    clock.now += 24 * HOUR_MS - 1
    assert unfinished(run, once).reason == Outcome.NOT_SUBMITTED
    clock.now += 1
    assert run(once, "order").outcome == Outcome.KNOWN_RETIRED
    assert len(provider.requests) == 1


def test_only_the_stored_object_is_confirmed(run, records):
    objects, answers = [], [Answer("applied", 7), Answer("pending")]
    confirmed = []

    def create(action):
        objects.append(action.payload)
        if len(objects) == 1:
            raise TimeoutError
        return {"id": len(objects)}

    def confirm(action):
        confirmed.append(action.created)
        return Answer("pending")

    api = CreateAndConfirm(create, confirm, fetch=lambda _: answers.pop())
    result = run(Once(records, api, **NAMES), "order", 5, patience=DAY)
    assert (result.outcome, result.value.value) == (Outcome.RESOLVED, 7)
    assert (objects, confirmed) == ([5, 5], [{"id": 2}])


def test_what_was_never_prepared_expires(run, records):
    clock = Clock()
    once = Once(records, CreateAndConfirm(lambda _: 1 / 0, print, print), clock=clock, **NAMES)
    assert isinstance(unfinished(run, once).__cause__, ZeroDivisionError)
    clock.now += HOUR_MS
    assert run(once, "order").outcome == Outcome.EFFECT_DEADLINE_EXPIRED


def test_a_key_stands_for_one_payload(run, records):
    provider = Provider()
    run(provider.once(records), "order", 1)
    with pytest.raises(KeyReusedError, match="another payload"):
        run(provider.once(records), "order", 2, patience=DAY)
    assert len(provider.requests) == 1


def test_idempotency_keys_never_change_and_keep_scopes_apart(tmp_path):
    provider = Provider()
    for number, names in enumerate(({}, {"account": "b"}, {"operation": "b"}, {"provider": "b"})):
        provider.once(Journals(tmp_path / str(number)), **names).run("order")
    assert (
        provider.requests[0] == "f4ced0c1702d2f9e0c9f099efc15933708dbd4f0a2129dbf97228a950f703329"
    )
    assert len(provider.charges) == 4


@pytest.mark.parametrize("mishap", [LOST_REPLY, UNSENT])
def test_no_payload_or_message_is_stored_logged_or_repeated(run, records, caplog, mishap):
    error = unfinished(run, Provider(mishap).once(records), payload="card 4242")
    files = [each.read_text() for each in records.root.glob("*/*.json")]
    assert files
    assert "card 4242" not in "".join([str(error), caplog.text, *files])
    assert type(mishap[1]).__name__ in caplog.text
    assert repr(error.__cause__) == repr(mishap[1])


@pytest.mark.parametrize("nonsense", [None, {"state": "applied"}, Answer("done")])
def test_nonsense_is_never_taken_for_an_answer(run, records, nonsense):
    once = Once(records, IdempotencyKey(lambda _: nonsense, retention=DAY), **NAMES)
    with pytest.raises(UnfinishedError, match="authority_shape"):
        run(once, "order", patience=DAY)


def test_async_functions_need_the_async_runner_and_survive_cancellation(records):
    provider = Provider()

    async def send(action):
        answer = provider.send(action)
        if len(provider.requests) == 1:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        return answer

    once = Once(records, IdempotencyKey(send, retention=DAY), **NAMES)
    with pytest.raises(RecoveryError, match="send is async"):
        once.run("order")
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(once.run_async("order"))
    assert asyncio.run(once.run_async("order")).state == "applied"
    assert (len(provider.requests), len(provider.charges)) == (2, 1)


def cancel_during_a_send(records, send, has_begun):
    async def scenario():
        once = Once(records, IdempotencyKey(send, retention=DAY), **NAMES)
        running = asyncio.create_task(once.run_async("order"))
        await asyncio.to_thread(has_begun.wait, 60)
        running.cancel()
        await asyncio.wait([running])
        return running.cancelled()

    assert asyncio.run(scenario())


def test_cancelling_reaches_a_function_on_a_thread(records):
    has_begun, was_told = threading.Event(), []

    def send(action):
        has_begun.set()
        was_told.append(action.cancelled.wait(20))

    cancel_during_a_send(records, send, has_begun)
    assert was_told == [True]


def test_a_client_that_turns_its_cancellation_into_an_error_is_not_called_again(records):
    has_begun, calls = threading.Event(), []

    async def send(action):
        calls.append(action)
        has_begun.set()
        try:
            await asyncio.sleep(60 if len(calls) == 1 else 0)
        except asyncio.CancelledError:
            raise ConnectionError from None
        return Answer("applied")

    cancel_during_a_send(records, send, has_begun)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda make: make(send_within=DAY), "short of the key's retention"),
        (lambda make: make(send_within=60), "send_within should be a timedelta"),
        (lambda make: make(provider=""), "provider should be text"),
        (lambda make: make().run(17), "key should be text"),
        (lambda make: make().run("k" * 257), "key should be text"),
        (lambda make: make().run("order", {1, 2}), "payload: .*not JSON"),
        (lambda make: make().run("order", patience=5), "patience should be a timedelta"),
    ],
)
def test_misuse_is_named_before_anything_is_stored(records, misuse, complaint):
    with pytest.raises(RecoveryError, match=complaint):
        misuse(lambda **options: Provider().once(records, **options))
    assert not records.root.exists()


def test_the_example_charges_each_order_once():
    example = ROOT / "examples" / "charge_once.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        'order-1, after a lost reply: applied {"charge":1}',
        'order-1, clicked twice: applied {"charge":1}',
        "order-1, with another amount: refused",
        'order-2, after a crash: applied {"charge":2}',
        "order-3, from 8 replicas: 1 answer",
        "the provider's ledger: [1999, 500, 42]",
    ]


def test_a_wrong_part_is_refused_before_any_record_is_made(tmp_path):
    day, names = timedelta(days=1), {"provider": "acme", "operation": "charge"}
    with pytest.raises(RecoveryError, match="send should be a function, not Answer"):
        IdempotencyKey(Answer("applied"), retention=day)
    with pytest.raises(RecoveryError, match="fetch should be a function, not NoneType"):
        CreateAndConfirm(print, print, None)
    with pytest.raises(RecoveryError, match="records should be RecoveryRecords or Journals"):
        Once(str(tmp_path), IdempotencyKey(print, retention=day), **names)
