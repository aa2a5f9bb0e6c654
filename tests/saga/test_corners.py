"""The invariants notice one fault at a time; limits and features that no vector reaches."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from duraspec import saga
from duraspec._internal import saga_limits
from duraspec.core import Data, Rejected
from duraspec.saga._moves import _free_budget_number
from duraspec.saga._step import runnable_fault
from duraspec.wire import machine_codec, read_cases
from tests.saga.scenarios import CHECKOUT
from tests.support import shared_vectors

WIRE = machine_codec(saga.MACHINE)


def first_recorded(wanted):
    """The first accepted command of the vectors, with its saga, that is as wanted."""
    for _, case in read_cases(shared_vectors("saga.jsonl")):
        state = WIRE.state.decode(getattr(case, "given", None))
        for step in getattr(case, "steps", ()):
            if step.expect["ok"]:
                command = WIRE.decode_command(step.command)
                state = saga.step(state, command).state
                if wanted(command, state):
                    return command, state
    raise AssertionError("no vector has it")


def broken(sound, **change):
    faulty = replace(sound, **change)
    return {each.name for each in saga.MACHINE.invariants if not each.holds(faulty)}


def test_a_gap_in_the_log_and_an_undo_without_evidence_are_noticed():
    _, undone = first_recorded(
        lambda _, state: (
            state.status == "compensated" and state.steps[0].compensation == "succeeded"
        )
    )
    *earlier, last = undone.transitions
    gap = (*earlier, replace(last, seq=last.seq + 1))
    assert broken(undone, transitions=gap) == {"legal_transitions_only"}
    unanswered = tuple(
        replace(each, status=saga.Outcome.UNKNOWN)
        if (each.step, each.phase) == (undone.steps[0].name, "compensate")
        else each
        for each in undone.attempts
    )
    assert broken(undone, attempts=unanswered) == {"undo_has_evidence"}
    step_found_done = replace(undone.attempts[0], phase="resolve", status=saga.Outcome.SUCCEEDED)
    assert "undo_has_evidence" in broken(undone, attempts=(step_found_done, *unanswered))


def test_a_timer_of_another_version_does_not_count():
    _, running = first_recorded(lambda _, state: state.status == "running")
    stale = tuple(replace(each, expected_version=running.version + 1) for each in running.timers)
    assert broken(running, timers=stale) == {"automatic_has_timer"}


def test_a_saga_that_is_past_its_pivot_breaks_no_invariant():
    def is_past_its_pivot(_, state):
        return state.status == "completed" and state.definition.steps[-1].is_pivot

    assert broken(first_recorded(is_past_its_pivot)[1]) == set()


def test_a_deadline_has_64_bits():
    start = saga.Start(0, "s", "t", "order", CHECKOUT, saga.TriggerKind.EVENT, "placed")
    for state in (None, saga.step(None, start).state):
        refusal = saga.step(state, replace(start, deadline_at=2**63))
        assert refusal == Rejected(saga.Reason.INVALID_TIME)


@pytest.mark.parametrize(("kind", "field"), [(saga.Start, "input"), (saga.Result, "output")])
def test_only_data_needs_a_feature(kind, field):
    command, _ = first_recorded(lambda command, _: isinstance(command, kind))
    assert saga.MACHINE.features(command) == set()
    assert saga.MACHINE.features(replace(command, **{field: Data.of(1)})) == {"data"}


@pytest.mark.parametrize(
    ("deadline", "fits"),
    [(-(2**63) - 1, False), (-(2**63), True), (2**63 - 1, True), (2**63, False)],
)
def test_a_requests_deadline_has_64_bits(deadline, fits):
    digest = saga.start_request_digest("default", "order-1", CHECKOUT, deadline)
    assert (digest != Rejected(saga.Reason.INVALID_TIME)) == fits


@pytest.mark.parametrize(("timeout_ms", "fits"), [(2**128 - 1, True), (2**128, False)])
def test_a_timeout_has_128_bits(timeout_ms, fits):
    definition = replace(CHECKOUT, steps=(replace(CHECKOUT.steps[0], timeout_ms=timeout_ms),))
    assert isinstance(saga.definition_digest(definition), str) == fits


def test_the_last_instant_and_the_longest_wait_are_allowed():
    assert saga_limits.is_time(saga_limits.MAX_TIME)
    assert saga.workflow("slow", saga.Step("wait", owner="a", timeout=saga_limits.LONGEST_WAIT))
    with pytest.raises(saga.WorkflowError, match="positive timedelta"):
        saga.workflow("quick", saga.Step("wait", owner="a", timeout=timedelta()))


def test_a_faulty_definition_has_no_plan():
    assert isinstance(saga.freeze_plan(replace(CHECKOUT, name=""), ()), Rejected)


def test_a_faulty_definition_has_no_plan_and_cannot_run():
    nameless = replace(CHECKOUT, name="")
    assert isinstance(saga.freeze_plan(nameless, ()), Rejected)
    assert saga.freeze_plan(nameless, ()).reason == runnable_fault(nameless) is not None


def test_a_contradiction_that_comes_again_after_a_purge_is_recorded_once():
    start = saga.Start(0, "s", "t", "order", CHECKOUT, saga.TriggerKind.EVENT, "placed")
    first = saga.Result(1, "stock", "reserve", saga.Phase.EXECUTE, 1, saga.Outcome.SUCCEEDED)
    second, state = replace(first, status=saga.Outcome.REJECTED), None
    for command in (start, first, saga.PurgeInbox(), second, saga.PurgeInbox(), second):
        state = saga.step(state, command).state
    assert len(state.conflicts) == 1


def test_a_round_of_queries_whose_number_is_taken_gets_one_past_all_others():
    kind = saga.TimerKind.STEP_TIMEOUT
    timers = [SimpleNamespace(kind=kind, step="charge", attempt=each) for each in (1, 2)]
    assert _free_budget_number(SimpleNamespace(timers=timers), kind, "charge", 1) == 3
