from tests.support.vectors import replay_shared


def test_every_recorded_case_passes():
    passed, failed = replay_shared("outbox.jsonl")
    assert failed == {}
    assert len(passed) == 475
