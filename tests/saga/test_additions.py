"""Patience, waits and steps after the pivot, at their real sizes."""

from datetime import timedelta

import pytest

from duraspec import saga
from duraspec.core import Data, DuraspecError, replace
from duraspec.saga import Outcome, Policy, Step, Wait, store
from duraspec.saga.store import rules
from duraspec.wire import codec, read_workflow
from tests.saga.runs import (
    DAY,
    HELD,
    HOUR,
    MINUTE,
    PATIENT,
    PIVOT,
    QUERIED,
    RETRIED,
    RETRIED_OUTSIDE,
    Run,
    undoing,
)


@pytest.mark.parametrize("step", [Step("charge"), QUERIED])
def test_silence_is_borne_for_a_day_and_a_late_answer_still_counts(step):
    run = Run(step)
    run.until_held()
    assert DAY <= run.now <= DAY + 12 * MINUTE
    assert run.gaps[:4] == [30_000, 30_000, 60_000, 120_000]
    assert len(run.sent) < 140
    run.answer(Outcome.SUCCEEDED, position=0)
    assert run.state.status == "completed"


def test_the_waits_end_as_they_reach_the_patience():
    run = Run(Step("charge"), policy=Policy().patient(60_000))
    run.until_held()
    assert (run.gaps, run.now) == ([30_000, 30_000], 30_000 + 60_000)


def test_each_continue_gives_a_step_after_the_pivot_another_day():
    run = Run(PIVOT, RETRIED, policy=Policy().patient(3_000))
    run.answer(Outcome.SUCCEEDED)
    for rounds in (1, 2, 3):
        run.until_held(Outcome.REJECTED)
        assert run.now == rounds * 3_000
        run.take(run.operator(saga.Continue))


def test_an_owner_that_is_back_is_asked_again_if_it_has_queries_left():
    for policy, status in ((PATIENT, "waiting_resolution"), (Policy(5, 5, 3).patient(), HELD)):
        run = Run(QUERIED, policy=policy)
        run.until_held()
        run.answer(Outcome.UNKNOWN)
        assert run.state.status == status


def test_one_more_unknown_does_not_renew_a_budget():
    run = Run(QUERIED)
    run.wait()
    run.wait()  # The first query goes unanswered.
    run.until_held(Outcome.UNKNOWN)
    run.answer(Outcome.UNKNOWN, position=1)
    assert (run.state.status, run.state.failure_code) == (HELD, "resolution_budget_exhausted")


def test_queries_that_went_unanswered_count_against_their_limit():
    run = Run(QUERIED, policy=Policy(5, 5, 2).patient())
    run.wait()
    run.wait()
    run.answer(Outcome.UNKNOWN)
    assert run.state.failure_code == "resolve_attempts_exhausted"


def test_an_undo_that_did_not_happen_may_yet_if_it_was_sent_twice():
    run = undoing(QUERIED)
    run.wait()
    run.answer(Outcome.UNKNOWN)
    run.answer(Outcome.REJECTED)
    assert (run.state.steps[0].compensation, run.state.steps[0].resolution) == ("pending", "none")


def test_a_late_halt_holds_the_saga_under_the_name_of_its_direction():
    forward = Run(QUERIED)
    forward.wait()
    forward.answer(Outcome.HALTED, position=0)
    back = undoing(QUERIED)
    back.wait()
    back.answer(Outcome.UNKNOWN, position=2)
    back.answer(Outcome.HALTED, position=3)
    codes = [run.state.failure_code for run in (forward, back)]
    assert codes == ["step_halted", "compensation_halted"]


def test_the_late_success_of_an_undo_is_not_taken_for_that_of_its_step():
    run = undoing(Step("charge", cancel_mode="resolve_only", timeout_policy="accept_late_success"))
    run.wait()
    run.answer(Outcome.UNKNOWN, position=2)
    run.answer(Outcome.SUCCEEDED, position=3)
    assert (run.state.status, run.state.failure_code) == ("compensated", None)


def test_an_answer_from_an_earlier_round_of_queries_moves_nothing():
    run = Run(PIVOT, RETRIED_OUTSIDE, policy=Policy())
    run.answer(Outcome.SUCCEEDED)
    run.answer(Outcome.UNKNOWN)
    run.wait()  # The first query goes unanswered.
    run.answer(Outcome.REJECTED)
    run.wait()
    run.answer(Outcome.UNKNOWN)
    assert run.phases == ["execute", "execute", "resolve", "resolve", "execute", "resolve"]
    before = run.state
    run.answer(Outcome.REJECTED, position=2)
    assert (run.state.steps, run.state.timers) == (before.steps, before.timers)


def test_an_older_rejection_does_not_undo_a_late_success_after_the_pivot():
    run = Run(PIVOT, RETRIED_OUTSIDE, policy=Policy())
    run.answer(Outcome.SUCCEEDED)
    run.wait()
    run.answer(Outcome.UNKNOWN, position=1)
    run.wait()
    assert run.phases == ["execute", "execute", "execute", "resolve", "resolve"]
    for position, status in ((3, Outcome.REJECTED), (4, Outcome.SUCCEEDED), (2, Outcome.REJECTED)):
        run.answer(status, position)
    assert run.state.status == "completed"


def test_a_feature_is_needed_by_any_one_step_that_uses_it():
    steps = Wait("approval"), PIVOT, RETRIED
    start = saga.Start(0, "s", "t", "k", saga.workflow("order", *steps), "event", "placed")
    assert saga.MACHINE.features(start) == {"waiting", "retriable"}
    assert "patience" in saga.MACHINE.features(replace(start, policy=PATIENT))
    assert "patience" not in saga.MACHINE.features(replace(start, policy=Policy()))


def test_a_limit_that_was_given_binds_even_if_it_equals_the_default():
    run = Run(Step("charge"), policy=Policy(cancel_max_attempts=5).patient())
    run.until_held()
    assert [each.attempt for _, each in run.sent if each.phase == "cancel"] == [1, 2, 3, 4, 5]
    assert run.policy.resolve_max_attempts > 10


@pytest.mark.parametrize(("policy", "queries"), [(Policy(), 28), (Policy(5, 5, 10), 10)])
def test_the_last_query_falls_at_the_end_of_the_budget(policy, queries):
    run = Run(QUERIED, policy=policy.patient())
    run.until_held(Outcome.UNKNOWN)
    assert (run.now, len(run.sent) - 1) == (HOUR, queries)
    assert run.state.failure_code == "resolution_budget_exhausted"


def test_the_answers_that_follow_an_outage_share_one_backoff():
    run = Run(QUERIED)
    while run.now < 12 * HOUR:
        run.wait()
    for position in range(1, len(run.sent)):
        run.answer(Outcome.UNKNOWN, position)
    back = run.now
    run.until_held(Outcome.UNKNOWN)
    assert run.now - back == HOUR


def test_a_step_after_the_pivot_is_tried_for_a_day_under_one_effect_id():
    run = Run(PIVOT, RETRIED, policy=Policy())
    run.answer(Outcome.SUCCEEDED)
    run.until_held(Outcome.REJECTED)
    assert DAY <= run.now <= DAY + 12 * MINUTE
    assert len({(each.phase, each.effect_id) for _, each in run.sent[1:]}) == 1
    assert saga.step(run.state, run.operator(saga.Abort)).reason == "past_pivot"
    run.take(run.operator(saga.Continue))
    run.answer(Outcome.REJECTED)
    assert run.state.status == "running"


def test_a_signal_comes_too_late_once_the_saga_has_turned_back():
    run = Run(Step("reserve"), Wait("approval"))
    run.answer(Outcome.SUCCEEDED)
    run.wait()
    assert run.state.status == "compensating"
    assert saga.step(run.state, saga.Signal(run.now, "approval")).reason == "wait_over"


def test_a_step_that_is_no_wait_has_one_spelling_in_the_catalog():
    plain = saga.workflow("order", PIVOT)
    spelled = replace(plain, steps=(replace(plain.steps[0], wait=False),))
    assert rules.publish(None, store.Publish("t", spelled)).definition.steps[0].wait is None


def test_a_thousand_waits_whose_signals_came_early_are_passed_at_once():
    run = Run(Step("reserve"), *(Wait(f"w{number}") for number in range(1_000)))
    signals = tuple(saga.ReceivedSignal(f"w{number}") for number in range(1_000))
    run.state = replace(run.state, signals=signals)
    run.answer(Outcome.SUCCEEDED)
    assert run.state.status == "completed"


def test_a_signal_hands_its_output_to_later_steps_and_may_not_change_its_mind():
    run = Run(Wait("approval"), Step("pay"))
    yes = saga.Signal(0, "approval", Data.of({"by": "ada"}))
    run.take(yes)
    assert run.sent[0][1].outputs == (saga.StepOutput("approval", yes.output),)
    assert saga.step(run.state, yes).state is run.state
    assert (
        saga.step(run.state, saga.Signal(0, "approval", rejected="no")).reason == "signal_conflict"
    )


def test_a_start_whose_command_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(rules, "MAX_COMMAND_BYTES", 4_100)
    entry = rules.publish(None, store.Publish("t", saga.workflow("order", PIVOT)))
    entry = replace(entry, lifecycle=saga.Lifecycle.ACTIVE)

    def start(**data):
        request = 0, "s", "t", "order", 1, "k", saga.TriggerKind.EVENT, "placed"
        command = store.Start(*request, **data)
        return rules.start(command, entry, store.Tenant("t"), None, id_taken=False)

    assert start(raw_payload=saga.RawPayload.of(b"123")).outgoing
    assert start(raw_payload=saga.RawPayload.of(b"1234")).reason == "invalid_payload"
    assert start(input=Data.of(1234)).outgoing
    assert start(input=Data.of(12345)).reason == "invalid_payload"


def test_a_wait_and_a_retriable_step_can_be_written_in_toml_or_json(tmp_path):
    text = """name = "order"
        steps = [
            { name = "approval", wait = true, timeout_ms = 60_000 },
            { name = "charge", compensation = "non_compensable" },
            { name = "notify", compensation = "retriable" },
        ]"""
    approval = Wait("approval", timeout=timedelta(minutes=1))
    wanted = saga.workflow("order", approval, PIVOT, RETRIED)
    (toml := tmp_path / "order.toml").write_text(text)
    (json := tmp_path / "order.json").write_text(
        Data.of(codec(saga.Definition).encode(wanted)).text
    )
    assert read_workflow(toml) == read_workflow(json) == wanted
    for written, mistake, words in (
        ("true", '"true"', "wait: should be true or false"),
        ("true", 'true, cancel_mode = "resolve_only"', "a wait has only a name and timeout_ms"),
        ("non_compensable", "compensable", "a retriable step must follow a non_compensable one"),
    ):
        toml.write_text(text.replace(written, mistake))
        with pytest.raises(DuraspecError, match=words):
            read_workflow(toml)
