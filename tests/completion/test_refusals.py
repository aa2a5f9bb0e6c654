"""Faulty destinations and store commands, one fault at a time."""

import json
from dataclasses import replace

import pytest

from duraspec import completion
from duraspec.completion import Reason, store
from duraspec.core import DuraspecError, Edge, Rejected
from duraspec.wire import codec
from tests.support.spoiling import spoiled

SCOPE, TARGET = completion.Scope("a", "b"), completion.Target(completion.Kind.WORKFLOW, "w")
ENTRY = {"scope": {"tenant_id": "a", "namespace": "b"}, "destination": "hook", "url": "http://h/"}
HOOK = completion.http_destination(SCOPE, "hook", "http://h/")
EXECUTION = completion.Execution(SCOPE, TARGET, "succeeded", 5)
NOT_RANGES = {"outcome", "terminal_at"}
LIFE = (
    store.Configure(HOOK),
    store.Track(SCOPE, TARGET),
    store.Subscribe(1, "s1", completion.SubscribeRequest(SCOPE, TARGET, "hook", "key")),
    store.End(5, EXECUTION),
    store.GetStatus(SCOPE, "s1"),
    store.LeaseBatch(6, HOOK, ("first", "second")),
    store.SettleBatch(7, (completion.DeliveryResult("s1", 1, "first", completion.Confirmed()),)),
    store.Retry(8, completion.RetryRequest(SCOPE, "s1", 1)),
    store.Retire(10**11, SCOPE, TARGET),
)


@pytest.mark.parametrize("command", LIFE, ids=lambda command: command.type)
def test_a_store_refuses_any_one_field_out_of_range(command):
    held = None
    for earlier in LIFE[: LIFE.index(command)]:
        held = getattr(store.step(held, earlier), "state", held)
    assert store.step(held, command) != Rejected(Reason.INVALID_COMMAND)
    assert {store.step(held, bad) for bad in spoiled(command, NOT_RANGES)} == {
        Rejected(Reason.INVALID_COMMAND)
    }


def test_an_event_needs_both_its_scope_and_its_target():
    answers = {completion.build_event(bad) for bad in spoiled(EXECUTION, NOT_RANGES)}
    assert answers == {Rejected(Reason.INVALID_EXECUTION)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scope": {"tenant_id": "a"}}, "scope should have"),
        ({"scope": {"tenant_id": "", "namespace": "b"}}, "1 to 128 bytes"),
        ({"destination": ""}, "1 to 128 bytes"),
        ({"url": "http://h/" + "é" * 1_000}, "too long once encoded"),
        ({"url": "http://é.example/"}, "xn-- form"),
        ({"url": "http://a*b/"}, "valid host"),
    ],
)
def test_a_faulty_destination_is_told_what_is_wrong(change, message):
    with pytest.raises(DuraspecError, match=message):
        completion.decode_destinations(json.dumps({"destinations": [ENTRY | change]}))


def test_a_configuration_is_strict_json_with_up_to_sixteen_destinations():
    entries = [ENTRY | {"destination": str(number)} for number in range(16)]
    assert len(completion.decode_destinations(json.dumps({"destinations": entries}))) == 16
    with pytest.raises(DuraspecError, match="strict JSON"):
        completion.decode_destinations("{")


@pytest.mark.parametrize("binding", ["queue", "{}", '{"kind":"queue","url":"http://h/"}'])
def test_only_an_http_binding_has_a_url(binding):
    with pytest.raises(DuraspecError, match="not bound to a URL"):
        completion.destination_url(completion.Destination(SCOPE, "hook", binding))


@pytest.mark.parametrize(("path", "normal"), [("/a/b/c/..", "/a/b/"), ("/a/b/../c", "/a/c")])
def test_dot_segments_are_resolved(path, normal):
    destination = completion.http_destination(SCOPE, "hook", f"http://h{path}")
    assert completion.destination_url(destination) == f"http://h{normal}"


def test_a_profiles_text_has_up_to_256_bytes():
    assert replace(completion.LEDGENCE, attribute_prefix="a" * 256)
    with pytest.raises(DuraspecError, match="attribute_prefix"):
        replace(completion.LEDGENCE, attribute_prefix="a" * 257)


def test_minus_zero_is_no_integer():
    assert completion.decode_json("-0", max_bytes=2).text == "-0.0"


def test_a_rearm_without_a_scope_is_refused():
    text = json.dumps({"scope": None, "subscription_id": "s1", "expected_generation": 1})
    assert completion.decode_retry(text) == Rejected(Reason.INVALID_COMMAND)


def test_a_status_has_texts_and_numbers_of_64_bits():
    waiting = completion.step(None, completion.Subscribe(1, "s1", LIFE[2].command, None)).state
    status = codec(completion.SubscriptionStatus).encode(completion.status(waiting))
    changes = [
        ({"created_at": 2**64 - 1}, Reason.INVALID_TIME),
        ({"created_at": 2**64}, Reason.INVALID_SHAPE),
        ({"command": status["command"] | {"destination": 7}}, Reason.INVALID_SHAPE),
    ]
    for change, reason in changes:
        assert completion.validate_subscription(status | change) == Rejected(reason)


def test_a_retry_that_would_fall_due_after_the_end_of_time_refuses_its_batch():
    held, late = None, 253_402_300_799_999 - 30_000
    for command in (*LIFE[:4], store.LeaseBatch(late, HOOK, ("first",))):
        held = store.step(held, command).state
    result = completion.DeliveryResult("s1", 1, "first", completion.TryAgain("busy", 300_000))
    assert store.step(held, store.SettleBatch(late, (result,))) == Rejected(Reason.INVALID_TIME)


def lived(count):
    held = None
    for command in LIFE[:count]:
        held = store.step(held, command).state
    return held


def test_a_row_that_changes_takes_an_edge():
    taken = store.MACHINE.edges_taken(lived(3), LIFE[3], store.step(lived(3), LIFE[3]))
    assert Edge("waiting", store.End.type, "pending") in taken


def test_the_invariant_notices_one_crowded_target_among_others():
    (row,) = lived(3).subscriptions
    elsewhere = replace(row, command=replace(row.command, scope=completion.Scope("c", "d")))
    crowded = replace(lived(3), subscriptions=(elsewhere, *[row] * 1_000))
    assert "target_cap" in {
        each.name for each in store.MACHINE.invariants if not each.holds(crowded)
    }
