"""What no vector compares: messages, sizes at their limit, and optional features."""

from dataclasses import replace

import pytest

from duraspec import outbox
from duraspec.core import Data, Rejected
from duraspec.worlds import Pick, world_of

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
