"""What an application reads from a delivery, and from the result of a step."""

import pickle

import pytest

from duraspec import outbox
from duraspec.core import Data, UnwrapError

ORDER = Data.of({"order": 7})
ENQUEUE = outbox.Enqueue(
    now=0,
    namespace="shop",
    owner_id="orders",
    sequence=0,
    delivery_id="paid-7",
    destination_ref="billing",
    kind="order.paid",
    payload=outbox.Inline(ORDER),
    payload_digest=outbox.payload_digest(ORDER),
)
BEGUN = ENQUEUE, outbox.Claim(1, "a"), outbox.Begin(2, "a")


def after(*commands):
    delivery = None
    for command in commands:
        delivery = outbox.step(delivery, command).unwrap().state
    return delivery


def test_a_delivery_and_its_receipt_show_their_names():
    for each in (after(ENQUEUE), outbox.receipt(after(ENQUEUE))):
        assert (each.delivery_id, each.destination, each.kind) == (
            "paid-7",
            "billing",
            "order.paid",
        )


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (outbox.Retryable, "retryable"),
        (outbox.Refused, "application"),
        (outbox.Unknown, "unknown_outcome"),
    ],
)
def test_a_delivery_shows_why_it_failed(outcome, reason):
    failure = after(*BEGUN, outbox.Settle(3, "a", outcome("why"))).failure
    assert (failure.reason, failure.message) == (reason, "why")


def test_a_delivery_that_has_not_failed_shows_no_failure():
    assert after(*BEGUN).failure is None
    assert after(*BEGUN, outbox.Settle(3, "a", outbox.Acknowledged())).failure is None


def test_an_unwrapped_result_keeps_its_effects():
    (event,) = outbox.step(None, ENQUEUE).unwrap().effects
    assert event.delivery_id == "paid-7"


def test_unwrapping_a_refusal_raises_with_its_reason():
    with pytest.raises(UnwrapError, match="refused: stale_attempt") as raised:
        after(*BEGUN, outbox.Heartbeat(3, "b"))
    assert pickle.loads(pickle.dumps(raised.value)).reason is outbox.Reason.STALE_ATTEMPT
