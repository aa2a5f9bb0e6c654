"""With a correction taken out, the explorer finds the original's fault from the properties."""

import pytest

from duraspec import saga
from duraspec.saga import CancelMode, Policy, TimeoutPolicy, _corrections
from duraspec.verify._search import explore
from duraspec.worlds._saga import Bounds, NarrowWorld, workflow
from tests.seeded.saga import undoing
from tests.support.exploring import counterexample
from tests.support.planting import patched

UNDONE = CancelMode.RESOLVE_ONLY, TimeoutPolicy.COMPENSATE_LATE_SUCCESS
TWO_UNDOS = NarrowWorld(workflow(UNDONE[0], late=UNDONE[1]), Bounds(Policy(1, 2, 2)))


@pytest.mark.parametrize(
    ("ruling", "machine", "broken"),
    [
        ("O1", "saga", "undo_has_evidence"),
        ("O1", "saga_system", "compensated_means_none_remains"),
        ("O2/spent_trigger", "saga", "contradiction_is_recordable"),
        ("O2/repeated", "saga", "contradiction_is_recordable"),
        ("O3", "saga", "doubt_is_queryable"),
        ("O4", "saga", "waiting_has_one_budget"),
        ("O5", "saga", "waiting_has_one_budget"),
        ("O14", "saga_system", "no_false_alarm"),
    ],
)
def test_the_default_bounds_rediscover_a_fault(ruling, machine, broken):
    assert counterexample(machine, undoing(ruling), broken).commands


def test_o6_is_rediscovered_once_overtaken_answers_reach_the_journal():
    path = counterexample(TWO_UNDOS, undoing("O6", "O14"), "final_facts_stay")
    assert path.commands[-1].phase == "compensate"
    only_o14 = TWO_UNDOS.with_machine(undoing("O14")(saga.MACHINE))
    found = explore(only_o14, until_broken=["final_facts_stay"])
    assert found.complete
    assert found.violations == {}


def test_o14_leaves_o6_nothing_to_correct():
    """Only a query's late answer could prove an undo that is awaited, and a compensate overtook it."""
    seen = set()

    def watched(row, reported):
        seen.add(row.compensation)
        return reported

    watching = patched(saga.MACHINE, (_corrections, "compensation_outcome", watched))
    assert explore(TWO_UNDOS.with_machine(watching), until_broken=["final_facts_stay"]).complete
    assert "pending" in seen
    assert "succeeded" not in seen
