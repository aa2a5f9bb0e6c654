"""The recorded behaviour of the original orchestrator."""

from tests.support.vectors import replay_shared


def test_every_recorded_case_passes():
    passed, failed = replay_shared("saga.jsonl")
    assert failed == {}
    assert len(passed) >= 595


def test_every_fault_of_the_original_fails():
    passed, failed = replay_shared("original-faults/saga.jsonl")
    assert passed == []
    assert len(failed) >= 12
