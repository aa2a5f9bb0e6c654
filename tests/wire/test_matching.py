"""The rules by which an answer meets an expectation."""

import pytest

from duraspec import outbox
from duraspec.core import Added, Latitude, frozen
from duraspec.wire import Matcher, expectation, machine_codec
from duraspec.wire._derive import shape_of

WIRE = machine_codec(outbox.MACHINE)


def paths(expected, actual, matcher=None):
    replies = ({"ok": True, "state": state} for state in (expected, actual))
    return [each.path for each in (matcher or Matcher()).differences(WIRE.reply_shape(), *replies)]


@pytest.mark.parametrize(
    ("expected", "actual", "differing"),
    [
        ({"attempt": 1}, {"attempt": 1, "generation": 9}, []),
        ({"attempt": 1}, {}, ["state.attempt"]),
        ({"attempt": 1}, {"attempt": True}, ["state.attempt"]),
        ({"attempt": 1}, {"attempt": 1.0}, ["state.attempt"]),
        ({"evidence": None}, {}, []),
        ({"evidence": None}, {"evidence": False}, ["state.evidence"]),
        ({"failure": {"message": "a"}}, {"failure": {"message": "b"}}, []),
        (
            {"evidence": {"message": "a"}},
            {"evidence": {"message": "b"}},
            ["state.evidence.message"],
        ),
        ({"evidence": {"a": None}}, {"evidence": {}}, ["state.evidence"]),
        ({"evidence": [{"a": 1}]}, {"evidence": [{"a": 1, "b": 2}]}, ["state.evidence[0]"]),
        ({"evidence": [1]}, {"evidence": [1, 2]}, ["state.evidence.length"]),
    ],
)
def test_which_members_differ(expected, actual, differing):
    assert paths(expected, actual) == differing


def test_without_exact_numbers_a_whole_float_is_the_integer_but_a_boolean_is_not():
    matcher = Matcher(exact_numbers=False)
    assert paths({"evidence": 1.0}, {"evidence": 1}, matcher) == []
    assert paths({"evidence": 1}, {"evidence": True}, matcher) == ["state.evidence"]


def test_numbers_compared_by_order_must_keep_their_order_across_answers():
    matcher = Matcher()
    matcher.grant(Latitude(ignored=frozenset({"generation"}), by_order=frozenset({"sequence"})))
    assert paths({"sequence": 0, "generation": 0}, {"sequence": 40, "generation": 7}, matcher) == []
    assert paths({"sequence": 2}, {"sequence": 45}, matcher) == []
    assert paths({"sequence": 0}, {"sequence": 41}, matcher) == ["state.sequence"]
    assert paths({"sequence": 3}, {"sequence": 44}, matcher) == ["state.sequence"]


def test_a_full_expectation_refuses_a_field_left_over_from_another_state():
    state = {"state": "queued"}
    expected = expectation(WIRE.reply_shape(), {"ok": True, "state": state})["state"]
    assert paths(expected, state) == []
    assert paths(expected, state | {"attempt_token": "t"}) == ["state.attempt_token"]


def test_what_is_compared_by_order_must_be_an_integer():
    matcher = Matcher()
    matcher.grant(Latitude(by_order=frozenset({"sequence"})))
    assert paths({"sequence": 0}, {"sequence": 0.5}, matcher) == ["state.sequence"]


def test_a_full_expectation_reaches_into_lists():
    (effect,) = expectation(WIRE.reply_shape(), {"effects": [{"state": "queued"}]})["effects"]
    assert effect["previous_state"] is None


def test_an_equal_number_still_takes_its_place_in_the_order():
    matcher = Matcher()
    matcher.grant(Latitude(by_order=frozenset({"sequence"})))
    assert paths({"sequence": 5}, {"sequence": 5}, matcher) == []
    assert paths({"sequence": 6}, {"sequence": 4}, matcher) == ["state.sequence"]


def test_a_full_expectation_leaves_out_prose_and_the_additions_that_are_not_used():
    @frozen
    class Parcel:
        label: str | None = None
        insured: Added[int] = None
        tracked: Added[int] = None

    @frozen
    class Reply:
        state: Parcel

    expected = expectation(shape_of(Reply), {"state": {"insured": 1}})
    assert expected == {"state": {"label": None, "insured": 1}}
    failed = {"state": {"state": "rejected", "failure": {"reason": "application", "message": "no"}}}
    assert "message" not in expectation(WIRE.reply_shape(), failed)["state"]["failure"]
