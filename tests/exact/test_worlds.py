"""The explorer finds each planted fault from the properties alone, and generation reaches all."""

import json
import random
from functools import cache

import pytest

from duraspec import exact
from duraspec.core import Rejected
from duraspec.exact import _script
from duraspec.exact._invocation import Stage
from duraspec.exact._lineage import Unrelated
from duraspec.verify._search import explore
from duraspec.wire import machine_codec
from duraspec.worlds import Pick, explorations_of, world_of
from duraspec.worlds._exact_system import Api, Configure, SystemWorld
from tests.seeded.exact import BREAKING_THE_RECORD, BREAKING_THE_SYSTEM, FIELD_BUGS, UNDONE
from tests.support.exploring import assert_reduction_agrees, counterexample
from tests.support.planting import patched

WORLD = world_of("exact")
(RECORD,) = explorations_of("exact")
SMALL_SYSTEMS = [
    SystemWorld(Configure(api, *budgets)) for budgets in ((2, 0), (0, 1)) for api in Api
]
"""Two faults, or one overlap of invocations. `duraspec verify` searches all this and more."""


def names_in(world):
    return {each.name for each in (*world.machine.invariants, *world.properties, *world.liveness)}


def violations(worlds, patches=()):
    faulty = (world.with_machine(patched(world.machine, *patches)) for world in worlds)
    return {name for world in faulty for name in explore(world, most_states=5_000).violations}


def test_the_specification_breaks_nothing_and_ends_in_every_way():
    found = [explore(world) for world in SMALL_SYSTEMS]
    assert all(each.complete and not each.violations for each in found)
    endings = {ending for each in found for ending in each.endings}
    assert endings == {outcome for outcome in exact.Outcome if outcome.is_terminal}


def test_one_record_takes_exactly_the_declared_edges():
    found = explore(RECORD)
    assert (found.complete, found.violations) == (True, {})
    assert found.edges == set(exact.MACHINE.edges)


@pytest.mark.parametrize(
    ("amendment", "broken"),
    [
        ("A1", {"completes_before_deadline", "terminates_after_deadline", "no_spurious_error"}),
        ("A2", {"terminates_after_deadline", "no_spurious_error"}),
        ("A3", {"no_spurious_error"}),
        ("A4", {"expired_means_no_effect"}),
        ("A5", {"completes_before_deadline"}),
        ("A6", {"no_spurious_error"}),
        ("A7", {"no_first_submit_after_deadline"}),
        ("A8", {"no_false_denial"}),
    ],
)
def test_the_explorer_rediscovers_each_amendment(amendment, broken):
    """The search is told neither the fault nor the property."""
    assert violations(SMALL_SYSTEMS, UNDONE[amendment]) == broken


def test_without_a1_an_applied_effect_is_denied():
    racing = SystemWorld(Configure(Api.DOCUMENT, faults=1, overlaps=1))
    path = counterexample(racing, lambda sound: patched(sound, *UNDONE["A1"]), "no_false_denial")
    assert "reply_lost" in [getattr(each, "fault", None) for each in path.commands]


def test_ownership_is_no_fence_without_deduplication():
    careless = explorations_of("exact_system")[-1]
    path = explore(careless).examples["ownership_is_a_fence"]
    submitters = [each.replica for each in path.commands if getattr(each, "call", "") == "submit"]
    assert sorted(submitters) == [0, 1]


def test_every_property_has_a_planted_fault():
    assert names_in(RECORD) == BREAKING_THE_RECORD.keys()
    assert names_in(SMALL_SYSTEMS[0]) <= {*BREAKING_THE_SYSTEM, *BREAKING_THE_RECORD}


@pytest.mark.parametrize("name", BREAKING_THE_RECORD)
def test_a_property_of_the_record_catches_its_planted_fault(name):
    assert counterexample(RECORD, BREAKING_THE_RECORD[name], name).commands


@pytest.mark.parametrize("name", BREAKING_THE_SYSTEM)
def test_a_property_of_the_system_catches_its_planted_fault(name):
    patches = BREAKING_THE_SYSTEM[name]
    assert counterexample(SMALL_SYSTEMS, lambda sound: patched(sound, *patches), name).commands


@pytest.mark.parametrize(
    "world",
    [RECORD, *(SystemWorld(Configure(api, 1, 1)) for api in Api)],
    ids=["record", *Api],
)
def test_the_reduction_loses_nothing(world):
    depth, merged = assert_reduction_agrees(world, most_steps=6_000)
    assert depth >= 4
    assert merged > 0


def test_wide_histories_break_nothing_and_reach_every_edge_and_reason():
    chance, edges, reasons = random.Random(1), set(), set()
    for _ in range(100):
        state = None
        for _ in range(8):
            offered = WORLD.commands(state, None, Pick(chance.getrandbits(30)))
            steps = [WORLD.take(state, None, command) for command in offered]
            accepted = [step for step in steps if step.accepted]
            reasons.update(step.result.reason for step in steps if not step.accepted)
            for step in accepted:
                assert WORLD.broken(step) == []
                edges.update(exact.MACHINE.edges_taken(state, step.command, step.result))
            state = chance.choice(accepted).after
    assert edges == set(exact.MACHINE.edges)
    assert reasons == set(exact.Reason) - set(WORLD.unreachable_reasons)


@cache
def generated_calls():
    """The plainest, then those of one random walk after another."""
    chance, calls = random.Random(2), list(WORLD.calls(None, Pick()))
    for _ in range(25):
        state = None
        for _ in range(6):
            pick = Pick(chance.getrandbits(30))
            calls += WORLD.calls(state, pick)
            results = (exact.step(state, each) for each in WORLD.commands(state, None, pick))
            state = chance.choice([each.state for each in results if hasattr(each, "state")])
    return [(call, call.function(**call.arguments)) for call in calls]


def test_calls_survive_the_wire_and_reach_every_function_and_its_reasons():
    wire, reasons = machine_codec(exact.MACHINE), set()
    for call, result in generated_calls():
        name = call.function.__name__
        sent = json.loads(json.dumps(wire.encode_arguments(name, call.arguments)))
        assert call.function(**wire.decode_arguments(name, sent)) == result
        reasons.add(result.reason if isinstance(result, Rejected) else None)
    assert {call.function for call, _ in generated_calls()} == set(exact.MACHINE.functions)
    never_written = set(WORLD.unreachable_reasons) - {"revision_exhausted"}
    assert reasons >= {*Unrelated, *never_written, "script_mismatch"}


def test_scripts_reach_every_stage_outcome_and_error(monkeypatch):
    stages = set()

    def advance(state, reply):
        stages.add(getattr(state, "stage", None))
        return exact.advance(state, reply)

    monkeypatch.setattr(_script, "advance", advance)
    runs = [call.function(**call.arguments) for call, _ in generated_calls()]
    ends = [each.finished for each in runs if isinstance(each, _script.Transcript)]
    assert stages == {None, *Stage}
    assert {each.result.outcome for each in ends if each.result} == set(exact.Outcome)
    assert {each.error for each in ends} == {None, *exact.Error}


FAULTY = FIELD_BUGS | {name: patched(exact.MACHINE, *each) for name, each in UNDONE.items()}


@pytest.mark.parametrize("name", FAULTY)
def test_generated_calls_tell_a_faulty_port_from_the_specification(name):
    port = {function.__name__: function for function in FAULTY[name].functions}
    differing = [
        call
        for call, result in generated_calls()
        if port[call.function.__name__](**call.arguments) != result
    ]
    assert differing
