"""The exact machine against recorded cases, and at limits that no recording reaches."""

from dataclasses import replace

import pytest

from duraspec import exact
from duraspec.core import Accepted, Data, Rejected, sha256
from duraspec.wire import codec, machine_codec
from duraspec.worlds import Pick
from duraspec.worlds._exact import _data as data
from tests.seeded.exact import UNDONE
from tests.support.vectors import replay_shared

WIRE = machine_codec(exact.MACHINE)
OPENED = exact.step(None, exact.Open(data.intent(exact.Kind.APPEND, Pick()))).state


def test_every_recorded_case_passes():
    passed, failed = replay_shared("exact.jsonl")
    assert failed == {}
    assert len(passed) == 691


def test_every_recorded_fault_of_the_original_fails():
    passed, failed = replay_shared("original-faults/exact.jsonl")
    assert passed == []
    assert len(failed) == 37


def test_the_amendments_undone_are_the_original(monkeypatch):
    """So the faults that the explorer finds are the recorded ones, and no likeness of them."""
    for patches in UNDONE.values():
        for patch in patches:
            monkeypatch.setattr(*patch)
    passed, failed = replay_shared("original-faults/exact.jsonl")
    assert failed == {}
    assert len(passed) == 37


@pytest.mark.parametrize(("count", "is_valid"), [(0, False), (1_000, True), (1_001, False)])
def test_a_batch_has_1_to_1000_items(count, is_valid):
    batch = data.preparation(exact.Kind.APPEND, Pick()).value
    ids = [sha256(str(number)) for number in range(count)]
    items = tuple(replace(batch.items[0], item_action_id=each) for each in ids)
    prepared = exact.Prepared(exact.AppendPreparation(replace(batch, items=items)))
    assert isinstance(exact.step(OPENED, prepared), Accepted) == is_valid
    wanted = tuple(exact.AppendItem(each, "document") for each in ids)
    assert exact.AppendRequest(batch.batch_id, batch.index, wanted).is_valid() == is_valid


@pytest.mark.parametrize("text", ["+1", "01", "1\n", "\u0661", "1_0", str(2**64), "9" * 5_000])
def test_what_spells_no_u64_is_refused(text):
    record = {**codec(exact.Record).encode(OPENED), "effect_deadline_unix_millis": text}
    reply = WIRE.call("validate_record", {"record": record})
    assert reply == {"ok": False, "reason": "invalid_deadline"}


def test_the_last_revision_is_2_to_the_53_less_1():
    last = exact.step(replace(OPENED, revision=2**53 - 2), exact.ClockObserved(1)).state
    assert last.revision == 2**53 - 1
    assert exact.step(last, exact.ClockObserved(2)) == Rejected(exact.Reason.REVISION_EXHAUSTED)


def test_a_request_is_hashed_in_code_point_order_with_the_fewest_escapes():
    request = Data.of({"\N{GRINNING FACE}": 1, "\N{FULLWIDTH TILDE}": "/\n\x7f"})
    spelled = '{"\N{FULLWIDTH TILDE}":"/\\n\x7f","\N{GRINNING FACE}":1}'
    assert exact.request_digest(request) == sha256(spelled)
