"""Each property catches a planted fault, and the wide worlds reach everything that is declared."""

from dataclasses import replace

import pytest

from duraspec import completion
from duraspec._internal.tour import declared_items, tour_of
from duraspec.core import Rejected
from duraspec.verify._search import explore
from duraspec.worlds import Pick, explorations_of, world_of
from duraspec.worlds._completion_store._narrow import Deliveries
from tests.seeded import completion as seeded
from tests.seeded import completion_store as seeded_store
from tests.support.exploring import assert_reduction_agrees, counterexample

SEEDED = {"completion": seeded, "completion_store": seeded_store}
each_machine = pytest.mark.parametrize("machine", SEEDED)


def each_of(*catalogues):
    cases = [
        pytest.param(machine, name, faulty, id=f"{machine}-{name}")
        for machine, module in SEEDED.items()
        for catalogue in catalogues
        for name, faulty in getattr(module, catalogue).items()
    ]
    return pytest.mark.parametrize(("machine", "name", "faulty"), cases)


@each_machine
def test_every_property_has_a_planted_fault(machine):
    world = explorations_of(machine)[0]
    safety = {each.name for each in (*world.properties, *world.machine.invariants)}
    assert SEEDED[machine].BREAKING.keys() == safety
    assert SEEDED[machine].LIVELOCKS.keys() == {each.name for each in world.liveness}


@each_of("BREAKING", "LIVELOCKS")
def test_a_property_catches_its_planted_fault(machine, name, faulty):
    assert counterexample(machine, faulty, name, most_states=2_000).commands


@each_machine
def test_the_specification_breaks_nothing_and_takes_every_edge(machine):
    found = [explore(world) for world in explorations_of(machine)]
    assert all(each.complete and not each.violations for each in found)
    assert set().union(*(each.edges for each in found)) == set(world_of(machine).machine.edges)


@each_machine
def test_the_reductions_merge_only_states_with_one_future(machine):
    for world in explorations_of(machine)[:2]:
        depth, merged = assert_reduction_agrees(world, most_steps=4_000)
        assert depth >= 4
        assert merged > 0


def _correlation_key_dropped(execution, build=completion.build_event):
    return build(replace(execution, correlation_key=execution.correlation_key or None))


@pytest.mark.parametrize(
    ("name", "patch"),
    [
        ("event_survives_the_wire", (completion, "build_event", _correlation_key_dropped)),
        ("retry_after_bounded", seeded.FIELD_PATCHES["retry_after_unbounded"][1]),
    ],
)
def test_a_law_catches_its_planted_fault(name, patch, monkeypatch):
    (law,) = (each for each in world_of("completion").laws if each.name == name)
    assert all(law.holds(Pick(flavour)) for flavour in range(50))
    monkeypatch.setattr(*patch)
    assert not all(law.holds(Pick(flavour)) for flavour in range(50))


@each_machine
def test_wide_histories_break_nothing_and_reach_every_edge_reason_goal_and_function(machine):
    world = world_of(machine)
    tour = tour_of(world)
    assert [each for each in declared_items(world) if each not in tour.witnesses] == []
    assert [
        each.step for each in tour.transitions if each.is_offered and world.broken(each.step)
    ] == []


def test_calls_reach_every_reason_that_no_command_gives():
    world = world_of("completion")
    results = [
        call.function(**call.arguments)
        for flavour, node in enumerate(tour_of(world).nodes)
        for call in world.calls(node.state, Pick(flavour))
    ]
    reached = {each.reason for each in results if isinstance(each, Rejected)}
    assert reached >= set(completion.Reason).difference(
        *(world_of(name).machine.reasons for name in SEEDED)
    )


@each_of("FIELD_BUGS")
def test_the_tour_meets_a_field_bug(machine, name, faulty):
    steps = (transition.step for transition in tour_of(world_of(machine)).transitions)
    assert any(faulty.step(step.before, step.command) != step.result for step in steps), name


def test_the_reduction_tells_what_is_due_just_now_from_what_is_overdue():
    """A third subscription would tie with the first kind, and come after the second."""
    world = Deliveries(subscriptions=3, most_leases=3)
    state, ghost = None, world.start()
    for kind in ("configure", "track", "end", "subscribe", "subscribe"):
        offered = {each.type: each for each in world.commands(state, ghost, Pick())}
        step = world.take(state, ghost, offered[f"store_{kind}"])
        state, ghost = step.after, step.ghost
    assert world.reduce(state, ghost) != world.reduce(state, replace(ghost, now=ghost.now + 1))
