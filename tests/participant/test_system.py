"""A saga joined to its participants: each property bites, and a user's workflow is explained."""

import json
from pathlib import Path

import pytest

from duraspec import saga
from duraspec.core import Accepted, DuraspecError
from duraspec.saga import Phase, TimerKind
from duraspec.verify._search import end_of, explore
from duraspec.worlds import Pick, explorations_of
from duraspec.worlds._saga_system import Bounds, explorations_of_file, world_of_steps
from duraspec.worlds._saga_system._explorations import (
    ACCEPT,
    CANCELLABLE,
    MOST_STEPS,
    RESOLVE_ONLY,
    UNDO,
)
from duraspec.worlds._saga_system._ledger import Conduct
from duraspec.worlds._saga_system._state import (
    CommandArrives,
    ResultArrives,
    RetryCompensation,
    RetryResolution,
    TimerFires,
)
from tests.seeded.saga_system import BREAKING
from tests.support.exploring import assert_reduction_agrees, counterexample

CHECKOUT = Path(__file__).parents[2] / "examples" / "checkout.toml"
WORLDS = explorations_of("saga_system")


def test_every_property_has_a_planted_fault():
    claims = {each.name for each in (*WORLDS[0].properties, *WORLDS[0].liveness)}
    assert {name.partition("/")[0] for name in BREAKING} == claims


@pytest.mark.parametrize("name", BREAKING)
def test_a_property_catches_its_planted_fault(name):
    faulty, world = BREAKING[name]
    assert counterexample(world, faulty, name.partition("/")[0]).commands


def test_without_p2_one_slow_reply_halts_a_healthy_step():
    faulty, world = BREAKING["slowness_halts_nothing"]
    path = counterexample(world, faulty, "slowness_halts_nothing")
    moves = sorted(getattr(each, "phase", each.type) for each in path.commands)
    assert moves == ["execute", "resolve", "start", "timer_fires"]


def late_success(world):
    """The first step succeeds behind its timeout, so its undo is sent."""
    return [
        *world.commands(None, None, Pick()),
        CommandArrives("reserve", Phase.EXECUTE, 1),
        TimerFires(TimerKind.STEP_TIMEOUT, "reserve", 1),
        CommandArrives("reserve", Phase.CANCEL, 1),
        ResultArrives("reserve", Phase.CANCEL, 1, "already_terminal"),
    ]


def test_an_undo_whose_doubt_arrives_after_the_escalation_can_still_be_settled():
    """The original refuses both retries here, so that the saga can only be closed."""
    original, world = BREAKING["doubtful_undo_is_queryable"]
    history = [
        *late_success(world),
        CommandArrives("reserve", Phase.COMPENSATE, 1, Conduct.CANNOT_TELL),
        TimerFires(TimerKind.COMPENSATE_TIMEOUT, "reserve", 1),
        ResultArrives("reserve", Phase.COMPENSATE, 1, "unknown"),
    ]
    stranded, _ = end_of(world, history)
    assert original.step(stranded, RetryCompensation()).reason == "plan_not_resumable"
    assert original.step(stranded, RetryResolution()).reason == "nothing_unresolved"

    query = "reserve", Phase.RESOLVE, 1
    history += RetryResolution(), CommandArrives(*query), ResultArrives(*query, "succeeded")
    settled, _ = end_of(world, history)
    assert (settled.saga.status, settled.parties[0].ledger.undone) == ("compensated", 1)


def test_a_slow_retry_that_reopens_a_newer_halt_is_a_false_alarm_that_a_retry_clears():
    world = world_of_steps(Bounds(undos=3, deadline=True), (CANCELLABLE, UNDO))
    undo, query = ("reserve", Phase.COMPENSATE), ("reserve", Phase.RESOLVE, 1)
    history = [
        *late_success(world),
        TimerFires(TimerKind.INSTANCE_DEADLINE, None, 1),
        RetryCompensation(),
        TimerFires(TimerKind.COMPENSATE_TIMEOUT, "reserve", 2),
        CommandArrives(*undo, 3, Conduct.HALTS),
        CommandArrives(*undo, 2, Conduct.CANNOT_TELL),
        ResultArrives(*undo, 2, "unknown"),
        CommandArrives(*query),
        ResultArrives(*undo, 3, "halted"),
        ResultArrives(*query, "succeeded"),
    ]
    assert end_of(world, history)[0].saga.failure_code == "cross_phase_fact_conflict"

    history += RetryCompensation(), CommandArrives(*undo, 4), ResultArrives(*undo, 4, "succeeded")
    settled, _ = end_of(world, history)
    assert (settled.saga.status, settled.parties[0].ledger.undone) == ("compensated", 1)


@pytest.mark.parametrize(
    "world",
    [
        world_of_steps(Bounds(), (CANCELLABLE, ACCEPT), (RESOLVE_ONLY, UNDO)),
        world_of_steps(Bounds(queries=2, troubled_steps=1), *[(RESOLVE_ONLY, UNDO)] * 2),
        world_of_steps(Bounds(retries=1, deadline=True, crashes=True), (RESOLVE_ONLY, UNDO)),
        world_of_steps(Bounds(purge=True), (RESOLVE_ONLY, UNDO)),
    ],
    ids=["two steps", "one troubled step", "operator", "purge"],
)
def test_merged_states_have_the_same_future(world):
    depth, merged = assert_reduction_agrees(world, most_steps=10_000, most_twins=2)
    assert depth >= 6
    assert merged > 100


def test_checkouts_endings_name_the_remedy_that_the_orchestrator_accepts():
    (world,) = explorations_of_file(CHECKOUT, deep=False)
    found = explore(world)
    assert (found.complete, found.violations) == (True, {})
    assert {
        "completed",
        "compensated after charge was rejected",
        "compensated after ship was cancelled",
        "needs an operator: charge is in doubt after the last query (use retry_resolution)",
        "needs an operator: undoing reserve halted (use retry_compensation)",
    } <= found.endings.keys()
    assert not any("undoing ship" in ending for ending in found.endings)
    for ending, path in found.endings.items():
        system, _ = end_of(world, path.commands)
        for retry in (RetryCompensation(), RetryResolution()):
            is_accepted = isinstance(world.machine.step(system, retry), Accepted)
            assert is_accepted == ending.endswith(f"(use {retry.type})"), ending


def workflow_file(folder, length):
    modes = [*saga.CancelMode] * length
    steps = [{"name": f"s{n}", "cancel_mode": modes[n]} for n in range(length)]
    (folder / "long.json").write_text(json.dumps({"name": "long", "steps": steps}))
    return folder / "long.json"


def test_a_long_workflow_shows_the_trouble_of_every_step(tmp_path):
    (world,) = explorations_of_file(workflow_file(tmp_path, 5), deep=False)
    found = explore(world)
    assert (found.complete, found.violations) == (True, {})
    for number in range(5):
        assert f"compensated after s{number} was rejected" in found.endings
        assert any(f"undoing s{number} is in doubt" in e for e in found.endings) == (number < 4)


def test_a_workflow_too_long_to_search_is_refused(tmp_path):
    with pytest.raises(DuraspecError, match=f"long.json: has {MOST_STEPS + 1} steps"):
        explorations_of_file(workflow_file(tmp_path, MOST_STEPS + 1), deep=False)
