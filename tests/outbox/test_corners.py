"""What no vector compares: messages, sizes at their limit, and optional features."""

from dataclasses import replace

import pytest

from duraspec import outbox
from duraspec.core import MAX_SAFE_INTEGER, Data, Edge, Latitude, Rejected
from duraspec.outbox import store
from duraspec.worlds import Pick, world_of
from duraspec.worlds._outbox._data import fields_of, message
from tests.support.spoiling import spoiled

WORLD = world_of("outbox")
ENQUEUE = next(iter(WORLD.commands(None, WORLD.start(), Pick())))
NOW = ENQUEUE.now


def after(*commands):
    delivery = None
    for command in (ENQUEUE, outbox.Claim(NOW, "mine"), outbox.Begin(NOW, "mine"), *commands):
        delivery = outbox.step(delivery, command).state
    return delivery


@pytest.mark.parametrize(("reason", "message"), [("gave up", "gave up"), (None, "timed out")])
def test_an_operators_reason_replaces_the_failures_message(reason, message):
    lost = outbox.Settle(NOW, "mine", outbox.Unknown("timed out"))
    assert after(lost, outbox.OperatorDeadLetter(NOW, reason)).stage.failure.message == message


@pytest.mark.parametrize(("size", "state"), [(65_536, "acknowledged"), (65_537, "unknown_outcome")])
def test_evidence_has_up_to_65536_bytes(size, state):
    outcome = outbox.Acknowledged(Data.of("x" * (size - 2)))
    assert after(outbox.Settle(NOW, "mine", outcome)).state == state


@pytest.mark.parametrize("name", ["namespace", "owner_id", "delivery_id", "destination_ref"])
def test_a_record_with_an_empty_id_is_corrupt(name):
    sound = after()
    terms = replace(sound.terms, label=replace(sound.label, **{name: ""}))
    assert isinstance(outbox.check_record(replace(sound, terms=terms)), Rejected)


def test_only_ordering_needs_a_feature():
    features = outbox.MACHINE.features
    assert features(ENQUEUE) == features(outbox.Cancel(NOW)) == set()
    ordered = replace(ENQUEUE, ordering_key="order-1")
    assert features(ordered) == features(outbox.OperatorSkip(NOW)) == {"ordering"}


def test_a_settlement_needs_its_token_and_its_backoff():
    settle = outbox.Settle(NOW, "mine", outbox.Acknowledged())
    assert {outbox.step(after(), bad).reason for bad in spoiled(settle)} == {"invalid_input"}


FIRST, SECOND = (message(name, None, Pick()) for name in "ab")
ACKNOWLEDGES = store.Replies(outbox.Acknowledged())


def holding(*commands, **policy):
    held = None
    for command in (store.Open("shop", "orders", store.Policy(**policy)), *commands):
        held = store.step(held, command).state
    return held


@pytest.mark.parametrize(
    "command",
    [
        store.Heartbeat(NOW, "a", "one"),
        store.EnqueueBatch(NOW, (FIRST, SECOND)),
        store.ClaimBatch(NOW, ("one", "two"), ("slow",)),
        store.BeginBatch(NOW, (store.Attempt("a", "one"), store.Attempt("b", "two"))),
        store.DeliverNext(NOW, "one", ACKNOWLEDGES),
        store.Drain(NOW, "one", (ACKNOWLEDGES, store.Throws())),
    ],
    ids=lambda command: command.type,
)
def test_a_store_refuses_any_one_field_out_of_range(command):
    invalid = Rejected(store.Reason.INVALID_INPUT)
    assert store.step(holding(), command) != invalid
    assert {store.step(holding(), bad) for bad in spoiled(command, {"value"})} == {invalid}


def test_a_batch_has_up_to_1000_members_and_a_drain_at_least_one_send():
    tokens = tuple(map(str, range(1_001)))
    assert holding(store.ClaimBatch(NOW, tokens[:1_000])) == holding()
    for command in (store.ClaimBatch(NOW, tokens), store.Drain(NOW, "one", ())):
        assert store.step(holding(), command) == Rejected(store.Reason.INVALID_INPUT)


def test_a_payload_may_be_as_large_as_the_policy_says():
    size = FIRST.payload.value.size
    assert holding(store.EnqueueBatch(NOW, (FIRST,)), max_inline_payload_bytes=size).deliveries


def test_an_option_that_is_off_is_stored_as_absent():
    assert holding(unlimited_backlog=False, keep_unresolved=False) == holding()


def test_a_drain_that_runs_out_of_time_has_not_drained():
    held = holding(store.EnqueueBatch(NOW, (replace(FIRST, available_after_ms=1),)))
    reply = store.step(held, store.Drain(NOW, "one", (ACKNOWLEDGES,), 1)).effects[-1]
    assert (reply.drained, reply.pending, reply.acknowledged) == (False, 1, 0)


def test_a_retirement_is_an_edge_to_no_record():
    held = holding(store.EnqueueBatch(NOW, (FIRST,)), store.Cancel(NOW, "a"))
    sweep = store.Maintain(NOW + 10**9)
    taken = store.MACHINE.edges_taken(held, sweep, store.step(held, sweep))
    assert Edge("cancelled", sweep.type, None) in taken


def test_a_stores_invariants_notice_one_fault_at_a_time():
    held = holding(store.EnqueueBatch(NOW, (FIRST, SECOND)))
    first, _ = held.deliveries

    def broken(**change):
        faulty = replace(held, **change)
        return {each.name for each in store.MACHINE.invariants if not each.holds(faulty)}

    assert broken(open_count=1) == {"counters_exact"}
    assert broken(deliveries=(first, first)) == {"counters_exact", "key_unique"}


def test_a_stores_additions_each_need_their_feature():
    features, latitude = store.MACHINE.features, store.MACHINE.latitude
    plain, unlimited = (
        store.Open("a", "b", store.Policy(unlimited_backlog=on)) for on in (None, True)
    )
    assert features(plain) == features(store.Enqueue(NOW, **fields_of(FIRST))) == set()
    assert features(unlimited) == {"unlimited_backlog"}
    assert features(store.OperatorSkip(NOW, "a")) == {"ordering"}
    mixed = store.EnqueueBatch(NOW, (FIRST, replace(SECOND, ordering_key="order-1")))
    assert features(mixed) == {"batch", "ordering"}
    assert latitude(plain) == Latitude() != latitude(unlimited)


@pytest.mark.parametrize("change", [{"terminal_at": -1}, {"skipped_at": -1}])
def test_an_end_with_one_time_out_of_range_is_corrupt(change):
    ended = after(outbox.Settle(NOW, "mine", outbox.Refused()))
    assert isinstance(
        outbox.check_record(replace(ended, stage=replace(ended.stage, **change))), Rejected
    )


def test_a_payload_is_inline_or_a_reference():
    assert outbox.step(None, replace(ENQUEUE, payload="text")).reason == "invalid_input"


@pytest.mark.parametrize(
    ("room", "command"),
    [
        (0, lambda now: store.ClaimBatch(now, ("one",))),
        (10, lambda now: store.DeliverNext(now, "one", store.Replies(outbox.Retryable()))),
        (10, lambda now: store.Drain(now, "one", (store.Replies(outbox.Retryable()),))),
    ],
    ids=["claim", "deliver", "drain"],
)
def test_the_end_of_time_refuses_the_whole_command(room, command):
    held = holding(store.EnqueueBatch(NOW, (replace(FIRST, attempt_timeout_ms=10),)))
    assert store.step(held, command(MAX_SAFE_INTEGER - room)).reason == "time_overflow"


def test_a_waiting_drain_sweeps_at_every_poll_that_could_retire_something():
    late = replace(SECOND, available_after_ms=10_000)
    ended = (store.EnqueueBatch(NOW, (FIRST, late)), store.Cancel(NOW, "a"))
    held = holding(*ended, terminal_retention_ms=60)
    drained = store.step(held, store.Drain(NOW, "one", (ACKNOWLEDGES,), 1_000)).state
    assert [each.label.delivery_id for each in drained.deliveries] == ["b"]
