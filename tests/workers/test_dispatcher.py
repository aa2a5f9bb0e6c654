"""The outbox's dispatcher, mostly on a virtual clock."""

import asyncio
import gc
import logging
import threading
import weakref
from collections import Counter
from datetime import timedelta

import pytest

from duraspec._internal.clock import current_clock
from duraspec.core import Data, DuraspecError
from duraspec.outbox import Acknowledged, Reference, Refused, Retryable, Unknown
from duraspec.sql import CommitUnknownError, Outbox, UnavailableError, _backend
from duraspec.workers import Breaker, Worker
from tests.support.databases import on
from tests.workers.support import (
    PATIENCE,
    SOON,
    START,
    drain_virtually,
    eventually,
    fill,
    now,
    run_virtually,
    states,
)

MINUTE = timedelta(minutes=1)


async def accept(message):
    pass


def test_two_workers_send_each_message_once(database):
    outbox, seen = Outbox(database), []
    ids = fill(outbox, "a", 250, now=None) + fill(outbox, "b", 50, now=None)

    async def on_the_loop(message):
        seen.append(message.id)

    def worker():
        return (
            Worker().route(outbox, "a", on_the_loop).route(outbox, "b", lambda m: seen.append(m.id))
        )

    with worker():
        assert worker().drain(PATIENCE)
    assert sorted(seen) == sorted(ids)
    assert states(outbox) == {"acknowledged": 300}


def test_messages_are_written_in_batches(outbox, monkeypatch):
    fill(outbox, "a", 1000)
    sizes, settle = [], outbox.settle
    monkeypatch.setattr(
        outbox, "settle", lambda each, **how: sizes.append(len(each)) or settle(each, **how)
    )
    assert drain_virtually(Worker().route(outbox, "a", accept))
    assert sum(sizes) == 1000
    assert len(sizes) <= 10


@on("postgresql")
def test_announced_work_is_claimed_unasked_and_a_wrong_guess_strands_nothing(database, monkeypatch):
    outbox, handled, calls = Outbox(database), [], []
    due, claim_from = outbox.due, outbox.claim_from
    monkeypatch.setattr(outbox, "due", lambda: calls.append("due") or due())
    monkeypatch.setattr(
        outbox, "claim_from", lambda it, **how: calls.append(set(it)) or claim_from(it, **how)
    )

    def send(destination):
        calls.clear()
        name = outbox.enqueue(destination, "paid", 1).delivery_id
        eventually(lambda: name in handled)
        return calls[0]

    with Worker(poll_interval=3_600).route(outbox, "*", lambda it: handled.append(it.id)):
        eventually(lambda: send("usual") == {"usual"})
        send("other")


def test_a_worker_keeps_nothing_of_the_messages_and_destinations_that_it_has_served(outbox):
    async def scenario():
        counts = []
        async with Worker().route(outbox, "*", accept):
            for turn in range(4):
                messages = [outbox.message(f"{turn}.{n % 50}", "test", n) for n in range(300)]
                outbox.enqueue_batch(messages, now=now())
                await asyncio.sleep(2)
                gc.collect()
                # sqlite3 keeps weak references to its last 200 cursors.
                counts.append(sum(type(each) is not weakref.ref for each in gc.get_objects()))
        return counts

    _, warm, _, last = run_virtually(scenario(), outbox.database)
    assert states(outbox) == {"acknowledged": 1200}
    assert last - warm < 100


def raising(error):
    def handler(message):
        raise error

    return handler


MISBEHAVIOUR = {
    "raises": raising(ValueError("the password is hunter2")),
    "exits": raising(SystemExit(1)),
    "interrupts": raising(KeyboardInterrupt()),
    "cancels": raising(asyncio.CancelledError()),
    "returns text": lambda message: "ok",
    "returns false": lambda message: False,
    "returns a class": lambda message: Acknowledged,
    "evidence is no Data": lambda message: Acknowledged({"a": 1}),
    "evidence is no JSON": lambda message: Acknowledged(Data("{")),
    "delay is negative": lambda message: Retryable(retry_after_ms=-1),
    "message is a number": lambda message: Refused(7),
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", MISBEHAVIOUR)
def test_a_bad_handler_harms_no_other_message(outbox, name, is_async):
    ids = fill(outbox, "a", 20, now=None)

    def handler(message):
        return MISBEHAVIOUR[name](message) if message.payload < 10 else None

    async def coroutine(message):
        return handler(message)

    breaker = Breaker(first_pause=timedelta(days=1))  # If it opened, nothing more would go.
    worker = Worker().route(
        outbox, "a", coroutine if is_async else handler, concurrency=1, breaker=breaker
    )
    assert worker.drain(PATIENCE)
    assert states(outbox) == {"acknowledged": 10, "unknown_outcome": 10}
    assert "hunter2" not in repr(outbox.get(ids[0]))


def test_a_thread_that_hangs_gives_up_its_place_at_the_deadline(outbox):
    release, hung = threading.Event(), []
    outbox.enqueue("a", "test", "hang", attempt_timeout=timedelta(seconds=1))
    fill(outbox, "a", 3, now=None)

    def handler(message):
        if message.payload == "hang":
            hung.append(message)
            release.wait()

    try:
        assert (
            Worker(sweep_interval=SOON).route(outbox, "a", handler, concurrency=1).drain(PATIENCE)
        )
    finally:
        release.set()
    assert states(outbox) == {"acknowledged": 3, "unknown_outcome": 1}
    assert all(message.aborted for message in hung)


def test_a_coroutine_is_cancelled_at_the_deadline_and_the_sweep_applies_the_policy(outbox):
    (name,) = fill(
        outbox, "a", 1, attempt_timeout=2 * MINUTE, unknown_outcome_policy="retry_with_idempotency"
    )
    ended = []

    async def handler(message):
        try:
            await asyncio.sleep(1000 if message.attempt == 1 else 0)
        finally:
            ended.append((message.id, now() - START))

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert ended[0] == (name, 120_000)
    assert (outbox.get(name).state, outbox.get(name).attempt) == ("acknowledged", 2)


def test_heartbeats_keep_a_slow_send_from_being_repeated(outbox):
    (name,) = fill(outbox, "a", 1, visibility_timeout=timedelta(seconds=10))

    async def slow(message):
        await asyncio.sleep(99)

    assert drain_virtually(Worker().route(outbox, "a", slow))
    delivery = outbox.get(name)
    assert (delivery.state, delivery.attempt) == ("acknowledged", 1)
    assert delivery.generation == 3 + 19  # Claim, begin, settle, and one each 5 s.


@pytest.mark.parametrize(
    ("answer", "state"), [(None, "unknown_outcome"), (Retryable(), "cancelled")]
)
def test_a_cancellation_aborts_the_send(outbox, answer, state):
    (name,) = fill(outbox, "a", 1)

    async def handler(message):
        outbox.cancel(name, now=now())
        try:
            await asyncio.sleep(200)
        except asyncio.CancelledError:
            if answer is None:
                raise
            return answer

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert outbox.get(name).state == state
    assert outbox.get(name).stage.terminal_at == START + 15_000


def test_a_lost_lease_aborts_the_send(outbox):
    fill(outbox, "a", 1)
    messages = []

    async def handler(message):
        messages.append(message)
        outbox.sweep(now=START + 30_000)  # Another worker, whose clock says that it lapsed.
        await asyncio.sleep(200)

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert [message.aborted for message in messages] == [True]
    assert states(outbox) == {"unknown_outcome": 1}


def test_a_limit_holds_messages_unclaimed_while_others_flow(outbox):
    fill(outbox, "slow", 20)
    fill(outbox, "fast", 300, now=START + 1)
    leased, fast_done = [], []

    async def slow(message):
        await asyncio.sleep(5)
        page = outbox.receipts(states=["claimed", "attempting"], destination="slow")
        leased.append(len(page.receipts))
        await asyncio.sleep(5)

    async def fast(message):
        fast_done.append(now())

    worker = Worker().route(outbox, "slow", slow, concurrency=3).route(outbox, "fast", fast)
    assert drain_virtually(worker)
    assert max(leased) == 3
    assert max(fast_done) < START + 10_000
    assert {each.attempt for each in outbox.receipts(limit=1000).receipts} == {1}


def test_each_destination_of_a_pattern_has_its_own_limit(outbox):
    for customer in range(30):
        fill(outbox, f"customer-{customer}", 4)
    fill(outbox, "customer-vip", 1)
    sending, most, served = Counter(), Counter(), []

    async def handler(message):
        sending[message.destination] += 1
        most.update(sending - most)
        await asyncio.sleep(1)
        sending[message.destination] -= 1

    worker = Worker().route(outbox, "customer-*", handler, concurrency=2)
    assert drain_virtually(worker.route(outbox, "customer-vip", served.append))
    assert list(most.values()) == [2] * 30
    assert len(served) == 1


def test_no_more_than_max_in_flight_are_held(outbox):
    fill(outbox, "a", 50)
    held = []

    async def handler(message):
        held.append(states(outbox)["attempting"])
        await asyncio.sleep(1)

    assert drain_virtually(Worker(max_in_flight=7).route(outbox, "a", handler))
    assert max(held) == 7


def test_a_destination_without_a_route_is_left_alone(outbox, caplog):
    (other,) = fill(outbox, "elsewhere", 1)
    fill(outbox, "a", 1)
    assert drain_virtually(Worker().route(outbox, "a", accept))
    assert (outbox.get(other).state, outbox.get(other).attempt) == ("queued", 0)
    assert caplog.text.count("no route for 'elsewhere'") == 1


@pytest.mark.parametrize(("asked", "least"), [(None, 60_000), (200_000, 200_000)])
def test_retries_are_spread_and_never_early(outbox, asked, least):
    outbox.configure(retry_backoff=MINUTE)
    fill(outbox, "a", 100)

    async def busy(message):
        return Retryable(retry_after_ms=asked)

    assert not drain_virtually(Worker().route(outbox, "a", busy, breaker=None), MINUTE / 2)
    waits = [each.available_at - START for each in outbox.receipts().receipts]
    assert least <= min(waits) <= max(waits) <= least + 15_000
    assert len(set(waits)) > 90


def test_an_ordering_key_keeps_its_order_through_retries(outbox):
    fill(outbox, "a", 5, ordering_key="order-1")
    seen = []

    async def handler(message):
        seen.append(message.payload)
        return Retryable() if message.attempt == 1 else None

    assert drain_virtually(Worker().route(outbox, "a", handler, breaker=None))
    assert seen == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_delayed_message_goes_on_time_and_a_reference_arrives_as_json(outbox):
    outbox.enqueue("a", "test", Reference("s3://b/k", "0" * 64), delay=MINUTE, now=START)
    seen = []
    worker = Worker().route(outbox, "a", lambda m: seen.append((now(), m.payload["reference"])))
    assert drain_virtually(worker)
    assert seen == [(START + 60_000, "s3://b/k")]


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("method", ["due", "settle", "heartbeat", "expire", "retire"])
def test_a_database_that_fails_is_waited_for(outbox, monkeypatch, method, commits):
    fill(outbox, "a", 3)
    real, failures, sent = getattr(outbox, method), [], []

    def flaky(*arguments, **keywords):
        if len(failures) == 3:
            return real(*arguments, **keywords)
        failures.append(now())
        if commits:
            real(*arguments, **keywords)
        raise (CommitUnknownError if commits else UnavailableError)("gone")

    async def handler(message):
        sent.append(message.payload)
        await asyncio.sleep(20)

    monkeypatch.setattr(outbox, method, flaky)
    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert len(failures) == 3
    assert sorted(sent) == [0, 1, 2]
    assert states(outbox) == {"acknowledged": 3}


@pytest.mark.parametrize("away", [0, 120_000])
@pytest.mark.parametrize("commits", [False, True])
def test_a_claim_whose_commit_got_no_answer_parks_nothing(outbox, monkeypatch, commits, away):
    fill(outbox, "a", 3)
    commit, claim, begin, sent = _backend._commit, outbox.claim_from, outbox.begin, []

    def unanswered(*arguments):
        monkeypatch.setattr(_backend, "_commit", commit)
        if commits:
            commit(*arguments)
        raise CommitUnknownError("gone")

    def first_claim(*arguments, **keywords):
        monkeypatch.setattr(outbox, "claim_from", claim)
        monkeypatch.setattr(_backend, "_commit", unanswered)
        return claim(*arguments, **keywords)

    def begin_once_back(attempts):
        if now() < START + away:
            raise UnavailableError("gone")
        return begin(attempts)

    monkeypatch.setattr(outbox, "claim_from", first_claim)
    monkeypatch.setattr(outbox, "begin", begin_once_back)
    assert drain_virtually(Worker().route(outbox, "a", lambda m: sent.append(m.payload)))
    assert sorted(sent) == [0, 1, 2]
    assert states(outbox) == {"acknowledged": 3}


def test_what_was_sent_during_a_long_outage_is_settled_before_it_is_swept(outbox, monkeypatch):
    fill(outbox, "a", 3)

    def away_for_two_minutes(real):
        def call(*arguments, **keywords):
            if START + 500 < now() < START + 120_000:
                raise UnavailableError("gone")
            return real(*arguments, **keywords)

        return call

    for method in ("settle", "heartbeat", "expire"):
        monkeypatch.setattr(outbox, method, away_for_two_minutes(getattr(outbox, method)))

    async def handler(message):
        await asyncio.sleep(1 + 10 * message.payload)

    assert drain_virtually(Worker().route(outbox, "a", handler))
    assert states(outbox) == {"acknowledged": 3}


def test_a_lease_that_ran_out_while_the_process_was_frozen_is_not_sent(outbox, monkeypatch):
    fill(outbox, "a", 1)
    claim, attempts = outbox.claim_from, []

    def then_freeze(*arguments, **keywords):
        monkeypatch.setattr(outbox, "claim_from", claim)
        begun = claim(*arguments, **keywords)
        current_clock().sleep(31)
        return begun

    monkeypatch.setattr(outbox, "claim_from", then_freeze)
    worker = Worker().route(outbox, "a", lambda message: attempts.append(message.attempt))
    assert drain_virtually(worker)
    assert 1 not in attempts


def test_batches_shrink_when_the_database_is_too_slow_for_their_leases(outbox, monkeypatch):
    fill(outbox, "a", 120, max_attempts=2)
    claim = outbox.claim_from

    def a_second_for_each(*arguments, **keywords):
        begun = claim(*arguments, **keywords)
        current_clock().sleep(len(begun))
        return begun

    monkeypatch.setattr(outbox, "claim_from", a_second_for_each)
    assert drain_virtually(Worker().route(outbox, "a", accept))
    assert states(outbox) == {"acknowledged": 120}


def test_outcomes_are_stored_and_logged(outbox, caplog):
    answers = [Acknowledged(Data.of({"id": 7})), Refused("no such user\n"), Unknown("lost")]
    ids = fill(outbox, "a", 3)
    with caplog.at_level(logging.INFO, "duraspec"):
        assert drain_virtually(Worker().route(outbox, "a", lambda m: answers[m.payload]))
    assert outbox.get(ids[0]).stage.evidence.value == {"id": 7}
    assert [outbox.get(each).state for each in ids[1:]] == ["rejected", "unknown_outcome"]
    assert f"attempt 1 at '{ids[1]}' for 'a': rejected ('no such user\\n')" in caplog.messages


def test_the_sweep_deletes_what_is_past_retention(outbox):
    outbox.configure(terminal_retention=timedelta(milliseconds=1))
    fill(outbox, "a", 5, now=None)
    with Worker(sweep_interval=SOON).route(outbox, "a", accept):
        eventually(lambda: states(outbox) == {})


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda outbox: Worker(batch_size=0), "batch_size"),
        (lambda outbox: Worker(poll_interval="1"), "poll_interval should be a positive timedelta"),
        (lambda outbox: Worker(jitter=float("nan")), "jitter"),
        (lambda outbox: Worker().drain(), "nothing to do"),
        (lambda outbox: Worker().route(outbox.database, "a", accept), "type Outbox"),
        (lambda outbox: Worker().route(outbox, "a", "http://x"), "a Transport or a function"),
        (lambda outbox: Worker().route(outbox, "", accept), "a destination is text"),
        (lambda outbox: Worker().route(outbox, "a", accept, concurrency=0), "concurrency"),
        (lambda outbox: Worker().route(outbox, "a", accept).route(outbox, "a", accept), "already"),
        (lambda outbox: Breaker(failures=0), "failures"),
    ],
)
def test_mistakes_are_named(outbox, mistake, complaint):
    with pytest.raises(DuraspecError, match=complaint):
        mistake(outbox)
