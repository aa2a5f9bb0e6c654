"""Each property of a participant catches a planted fault, and the wide world reaches everything."""

import random

import pytest

from duraspec._internal.history_tree import Node
from duraspec.core import Data, replace
from duraspec.participant import MACHINE
from duraspec.worlds import Pick, explorations_of, world_of
from tests.seeded.participant import BREAKING, FIELD_BUGS, RETRIES_FOR_EVER
from tests.support.exploring import assert_reduction_agrees, counterexample

WORLD = world_of("participant")
LAWS = {law.name for law in WORLD.laws}
OUTPUT = Data.of("given")


def test_every_property_has_a_planted_fault():
    assert BREAKING.keys() == LAWS | {
        each.name for each in (*WORLD.properties, *MACHINE.invariants)
    }


@pytest.mark.parametrize("name", sorted(BREAKING.keys() - LAWS))
def test_a_property_catches_its_planted_fault(name):
    worlds = explorations_of("participant", deep=name == "gates_are_separate")
    assert counterexample(worlds, BREAKING[name], name).commands


@pytest.mark.parametrize("name", sorted(LAWS))
def test_a_law_catches_its_planted_fault(name):
    def holds(world):
        (law,) = (each for each in world.laws if each.name == name)
        return all(law.holds(Pick(flavour)) for flavour in range(50))

    assert holds(WORLD)
    assert not holds(WORLD.with_machine(BREAKING[name]))


@pytest.mark.parametrize("name", FIELD_BUGS)
def test_a_field_bug_is_caught(name):
    broken = "fence_holds" if name.startswith("execute_after_cancel") else "empty_cancel_succeeds"
    assert len(counterexample("participant", FIELD_BUGS[name], broken).commands) <= 3


def test_retries_without_a_budget_are_a_livelock():
    assert counterexample("participant", RETRIES_FOR_EVER, "delivery_settles").loop_from is not None


def test_merged_gates_have_the_same_future():
    depth, merged = assert_reduction_agrees(explorations_of("participant")[0], most_steps=15_000)
    assert depth >= 3
    assert merged > 10


def test_wide_histories_break_nothing_and_reach_every_reachable_reason():
    chance, reasons = random.Random(1), set()
    for _ in range(20):
        state, ghost = None, WORLD.start()
        for _ in range(8):
            offered = WORLD.commands(state, ghost, Pick(chance.getrandbits(30)))
            steps = [WORLD.take(state, ghost, command) for command in offered]
            assert not any(map(WORLD.broken, steps))
            reasons.update(step.result.reason for step in steps if not step.accepted)
            taken = chance.choice([step for step in steps if step.accepted])
            state, ghost = taken.after, taken.ghost
    assert reasons == set(MACHINE.reasons) - {*WORLD.unreachable_reasons, *MACHINE.added_reasons}


def test_the_properties_hold_when_any_answer_or_record_has_an_output():
    """An output goes with its effect, and a retriable or halted step may yet succeed without."""
    chance, world = random.Random(0), WORLD.additions
    for _ in range(2_000):
        node = Node(world)
        for _ in range(12):
            offered = node.offered(chance.getrandbits(16))
            node = node.after(with_some_output(chance.choice(offered), chance))
            assert [each.name for each in world.properties if not each.holds(node.step)] == []


def with_some_output(command, chance):
    if getattr(command, "answer", None) is None:
        return command
    return replace(command, answer=replace(command.answer, output=chance.choice([None, OUTPUT])))
