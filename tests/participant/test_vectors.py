"""The recorded behaviour of the original participant."""

from tests.support.vectors import replay_shared


def test_every_recorded_case_passes():
    passed, failed = replay_shared("participant.jsonl")
    assert failed == {}
    assert len(passed) >= 2041


def test_every_fault_of_the_original_fails():
    passed, failed = replay_shared("original-faults/participant.jsonl")
    assert passed == []
    assert len(failed) >= 37
