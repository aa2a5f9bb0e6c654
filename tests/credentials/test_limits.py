"""A keyring at its limits, which the searches of two or three keys do not reach."""

import pytest

from duraspec.core import MAX_SAFE_INTEGER, Accepted
from duraspec.credentials import Publish, Verify, step

KEYS = tuple(f"{number:064x}" for number in range(257))


def published(*lists):
    """One publication each millisecond, with overlaps of 10."""
    ring = None
    for now, keys in enumerate(lists):
        ring = step(ring, Publish(now, keys, 10)).unwrap().state
    return ring


@pytest.mark.parametrize(
    ("last_accepted", "refused", "reason"),
    [
        (Publish(0, KEYS[:256], 1), Publish(0, KEYS, 1), "invalid_input"),
        (Publish(0, KEYS[:1], 1), Publish(0, (KEYS[0], "no digest"), 1), "invalid_input"),
        (
            Publish(MAX_SAFE_INTEGER - 1, KEYS[:1], 1),
            Publish(MAX_SAFE_INTEGER, KEYS[:1], 1),
            "time_overflow",
        ),
    ],
)
def test_both_sides_of_a_limit(last_accepted, refused, reason):
    assert isinstance(step(None, last_accepted), Accepted)
    assert step(None, refused).reason == reason


def test_an_earlier_key_stops_counting_at_its_expiry():
    ring = published(KEYS[:8], KEYS[8:9])
    assert step(ring, Publish(10, KEYS[9:10], 10)).reason == "too_many_keys"
    assert isinstance(step(ring, Publish(11, KEYS[9:10], 10)), Accepted)


def test_a_grant_ends_with_the_first_of_several_overlaps():
    ring = published(KEYS[:1], KEYS[1:2], KEYS[2:3])
    (grant,) = step(ring, Verify(2, KEYS[2], written_at=0)).effects
    assert grant.expires_at == 11
