"""A member of an optional feature is expected to be gone once a command has cleared it."""

from duraspec._internal.history_tree import Node
from duraspec._internal.messages import Declaration
from duraspec._internal.reply_comparison import Comparer
from duraspec.worlds import world_of


def test_a_store_that_keeps_a_pause_after_a_resume_differs():
    world = world_of("outbox_store")
    control = {"now": 1_000, "destination": "hook"}
    opened = Node(world).after_spelled({"type": "store_open", "namespace": "a", "owner_id": "b"})
    paused = opened.after_spelled({"type": "store_pause", **control})
    resumed = paused.after_spelled({"type": "store_resume", **control})
    assert "destinations" not in opened.expect["state"]

    comparer = Comparer(world.machine, Declaration(levels=[]), exact_numbers=True)
    stuck = resumed.answer | {"state": paused.state_json}
    for found in (
        comparer.with_expectation(resumed.expect, stuck),
        comparer.with_answer(resumed.answer, stuck, paused.state_json),
    ):
        assert [each.path for each in found] == ["state.destinations"]
    assert not comparer.with_expectation(resumed.expect, resumed.answer)
