"""`python -m tests.mutants.conforming` judges all mutants in one run. That shortcut is sound."""

from functools import partial

from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.wire import machine_named
from tests.mutants.conforming import caught_by_conform
from tests.mutants.operators import FORGOTTEN, MIXED_UP, PACKAGES, mutants_in, mutants_of
from tests.mutants.planting import Planter, mutated


class Served(Specification):
    """One mutant as a target. Only its answers come from the mutant's code."""

    def __init__(self, planter, mutant):
        super().__init__(machine_named("inbox"))
        self.planter, self.mutant = planter, mutant

    def step(self, machine, state, command):
        real = self.planter.swap(mutated(self.mutant))
        try:
            return super().step(machine, state, command)
        finally:
            self.planter.swap(real)


def test_one_run_with_probes_agrees_with_serving_each_mutant():
    mutants, planter = list(mutants_in(["inbox"])), Planter()
    options = {"phases": ["fixtures"], "fail_fast": True}
    targets = {each: PythonTarget(partial(Served, planter, each)) for each in mutants}
    failing = {it for it in mutants if conform(targets[it], **options).summary.exit_status}
    assert set(caught_by_conform("inbox", mutants, {}, **options)) == failing
    assert 0 < len(failing) < len(mutants)


def test_fields_of_one_type_are_mixed_up_and_members_of_a_set_forgotten():
    source = "def late(lease, state):\n    return lease.claimed_at > 0 and state in ('a', 'b')\n"
    list(mutants_in(["outbox/_timing.py"]))  # imports the records
    mutants = list(mutants_of(PACKAGES / "outbox", source, {"__name__": "duraspec.outbox"}))
    assert [it.new for it in mutants if it.kind == FORGOTTEN] == [
        "state in ['b']",
        "state in ['a']",
    ]
    (mixed_up,) = (it.new for it in mutants if it.kind == MIXED_UP)
    assert mixed_up.endswith("_at")
    assert mixed_up != "lease.claimed_at"
