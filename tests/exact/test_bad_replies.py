"""Recorded conversations with one reply spoiled, and stored records that cannot be read."""

import pytest

from duraspec import exact
from duraspec.core import Malformed, Rejected
from duraspec.exact._calls import time_in
from duraspec.exact._step import open_record
from duraspec.wire import machine_codec, read_cases
from duraspec.worlds import Pick
from duraspec.worlds._exact import _data as data
from tests.support import shared_vectors

WIRE = machine_codec(exact.MACHINE)
INTENT = data.intent(exact.Kind.INDEX, Pick())


@pytest.fixture(scope="module")
def scripts():
    cases = (case for _, case in read_cases(shared_vectors("exact.jsonl")))
    return {case.name: case.input for case in cases if getattr(case, "function", "") == "run"}


def played(script, index, value):
    replies = [*script["replies"]]
    replies[index] = {"type": replies[index]["type"], "value": value}
    return WIRE.call("run", script | {"replies": replies})


@pytest.mark.parametrize(
    ("call", "error"),
    [("lookup", "authority_shape"), ("observe", "authority_shape"), ("load", "store_malformed")],
)
def test_a_reply_of_the_wrong_shape_ends_the_invocation(scripts, call, error):
    places = {
        (script["kind"], index, script["replies"][index - 1]["type"]): script
        for script in scripts.values()
        for index, reply in enumerate(script["replies"])
        if reply["type"] == call and len(script["replies"]) < 20 and reply.get("value")
    }
    errors = [played(script, index, "noise") for (_, index, _), script in places.items()]
    assert {reply["value"]["error"] for reply in errors} == {error}


def test_an_index_that_came_out_differently_is_a_conflict(scripts):
    script = scripts["run-index-first-time"]
    found = script["replies"][-2]["value"] | {"mapping": {"f": "number"}}
    result = played(script, -2, found)["value"]["result"]
    assert (result["outcome"], result["state"]) == ("conflict", "definition_conflict")


def test_a_clock_that_gives_no_number_has_not_answered():
    assert time_in(exact.Reply(value="noon")) is None


def test_a_record_that_cannot_be_decoded_is_never_taken_up():
    record = exact.step(None, exact.Open(INTENT)).state
    assert open_record(Malformed(), INTENT) is exact.Reason.UNDECODABLE
    assert exact.check_descendant(record, Malformed()) == Rejected(exact.Reason.UNDECODABLE)
