"""The fault machine against recorded cases, plain arithmetic and badly shaped JSON."""

from dataclasses import replace
from itertools import product

import pytest

from duraspec import fault
from duraspec.core import Rejected
from duraspec.wire import WireError, machine_codec
from tests.support.vectors import replay_shared

DAY = 86_400 * 10**9
WIRE = machine_codec(fault.MACHINE)


def test_every_recorded_case_passes():
    passed, failed = replay_shared("fault.jsonl")
    assert failed == {}
    assert len(passed) == 1_514


def test_the_backoff_is_the_capped_power():
    """The specification multiplies at most 47 times; here the power is taken in full."""
    for initial, multiplier, maximum in product((0, 1, 7, DAY), (1, 2, 3, 2**32 - 1), (7, DAY)):
        backoff = fault.Exponential(initial, multiplier, max(initial, maximum))
        for ordinal in (*range(1, 70), 1_025):
            expected = min(initial * multiplier ** (ordinal - 1), backoff.maximum_ns)
            assert fault.backoff_delay(backoff, ordinal) == expected


def test_a_negative_ordinal_or_limit_from_python_is_refused():
    out_of_range = Rejected(fault.Reason.RETRY_ORDINAL_OUT_OF_RANGE)
    assert fault.backoff_delay(fault.Fixed(1), -1) == out_of_range
    assert fault.retry_permitted(1, -1) == out_of_range
    policy = fault.Policy("v1", (), -1, 1, 0, fault.NoBackoff())
    assert fault.validate_policy(policy) == Rejected(fault.Reason.RETRY_LIMIT_OUT_OF_RANGE)
    assert fault.validate_policy(replace(policy, retry_limit=0)) == fault.Requirements(False)


@pytest.mark.parametrize(
    ("given", "written"),
    [(2**53 - 1, 2**53 - 1), ("7", 7), (2**53, str(2**53)), (str(2**64 - 1), str(2**64 - 1))],
)
def test_a_count_is_written_as_a_string_only_above_53_bits(given, written):
    reply = WIRE.call("skip_total", {"skips": {"read": given, "process": 0, "write": 0}})
    assert reply == {"ok": True, "value": written}


@pytest.mark.parametrize(
    "count", [-1, 1.0, True, None, "", "-1", "1\n", "\u0661", "1_0", str(2**64), "9" * 5_000]
)
def test_what_is_no_count_is_refused_by_field(count):
    with pytest.raises(WireError, match=r"input\.skips\.read"):
        WIRE.call("skip_total", {"skips": {"read": count, "process": 0, "write": 0}})


@pytest.mark.parametrize(
    ("field", "value"),
    [("step", "\ud800"), ("step", 1), ("checkpoint", "A" * 64), ("phase", "READ")],
)
def test_a_badly_shaped_part_of_a_retry_key_is_refused_by_field(field, value):
    parts = {"definition_digest": "a" * 64, "checkpoint": "b" * 64, "position": 0}
    with pytest.raises(WireError, match=rf"input\.{field}"):
        WIRE.call("retry_key", {**parts, "step": "load", "phase": "read", field: value})
