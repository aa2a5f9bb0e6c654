"""Each property of the fault machine catches a planted fault, and the wide world reaches all."""

import random

import pytest

from duraspec import fault
from duraspec.core import Rejected
from duraspec.wire import machine_codec
from duraspec.worlds import Pick, world_of
from tests.seeded.fault import BREAKING, FIELD_BUGS, LIVELOCKS, with_decision, with_delay
from tests.support.exploring import counterexample

WORLD = world_of("fault")


def test_every_property_has_a_planted_fault():
    assert BREAKING.keys() == {each.name for each in (*WORLD.properties, *fault.MACHINE.invariants)}


@pytest.mark.parametrize("name", BREAKING)
def test_a_property_catches_its_planted_fault(name):
    assert counterexample("fault", BREAKING[name], name).commands


def test_a_forgotten_reservation_retries_for_ever():
    path = counterexample("fault", LIVELOCKS["faults_terminate"], "faults_terminate")
    assert {command.type for command in path.commands[path.loop_from :]} == {"fault", "wake"}


def _first_rule_governs_all(policy, incident, _evidence):
    return fault.Retry(1, 0) if policy.rules[0].retry else fault.Fail()


@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("fails_closed", with_decision(_first_rule_governs_all)),
        ("fails_closed", with_decision(lambda *_: fault.Retry(1, 0))),
        ("backoff_monotone", FIELD_BUGS["backoff_overflow/64_bits"]),
        ("backoff_monotone", with_delay(lambda _backoff, ordinal: ordinal * 10**12)),
    ],
)
def test_a_law_catches_its_planted_fault(name, faulty, monkeypatch):
    (law,) = (each for each in WORLD.laws if each.name == name)
    assert all(law.holds(Pick(flavour)) for flavour in range(20))
    for function in faulty.functions:
        monkeypatch.setattr(fault, function.__name__, function)
    assert not all(law.holds(Pick(flavour)) for flavour in range(20))


def test_wide_histories_break_nothing_and_reach_every_edge_reason_and_goal():
    chance, edges, reasons, goals = random.Random(1), set(), set(), set()
    for _ in range(150):
        state = None
        for _ in range(12):
            offered = WORLD.commands(state, None, Pick(chance.getrandbits(30)))
            steps = [WORLD.take(state, None, command) for command in offered]
            accepted = [step for step in steps if step.accepted]
            reasons.update(step.result.reason for step in steps if not step.accepted)
            for step in accepted:
                assert WORLD.broken(step) == []
                edges.update(fault.MACHINE.edges_taken(state, step.command, step.result))
                goals.update(goal.name for goal in WORLD.goals if goal.holds(step))
            state = chance.choice(accepted).after if accepted else None
    assert edges == set(fault.MACHINE.edges)
    assert reasons == set(fault.MACHINE.reasons)
    assert goals == {goal.name for goal in WORLD.goals}


def test_calls_survive_the_wire_and_reach_every_function_and_its_reasons():
    wire, functions, reasons = machine_codec(fault.MACHINE), set(), set()
    for flavour in range(40):
        for call in WORLD.calls(None, Pick(flavour)):
            name, result = call.function.__name__, call.function(**call.arguments)
            reply = wire.call(name, wire.encode_arguments(name, call.arguments))
            assert reply["ok"] != isinstance(result, Rejected)
            functions.add(call.function)
            reasons.add(reply.get("reason"))
    assert functions == set(fault.MACHINE.functions)
    assert reasons >= set(fault.Reason) - set(fault.MACHINE.reasons)
