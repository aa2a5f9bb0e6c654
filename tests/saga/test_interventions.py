"""What an operator can do for a saga: abort it, let it continue, or record an outcome."""

import pytest

from duraspec import saga
from duraspec.saga import Outcome, Phase, Policy, Step, Wait, store
from duraspec.saga.store import rules
from tests.saga.runs import HELD, PIVOT, QUERIED, RETRIED, Run, undoing

LOCAL = Step("charge")
CANCELLABLE = Step("charge", cancel_mode="externally_cancellable")
ONE_TRY = Policy(1, 1, 1)


def held(run, answer=None):
    run.until_held(answer)
    return run


def record(run, happened, phase=Phase.EXECUTE):
    return run.operator(saga.RecordOutcome, step="charge", phase=phase, happened=happened)


def past_the_pivot():
    run = Run(PIVOT, RETRIED, policy=ONE_TRY.patient(1))
    run.answer(Outcome.SUCCEEDED)
    return run


def contradicted(next_step):
    """Once the first result is forgotten, the first step's owner gives the opposite one."""
    run = Run(LOCAL, next_step)
    run.answer(Outcome.SUCCEEDED)
    run.take(saga.PurgeInbox())
    run.answer(Outcome.REJECTED, position=0)
    return run


def after(run, kind):
    run.take(run.operator(kind))
    return run


@pytest.mark.parametrize(
    ("make", "remedies"),
    [
        (lambda: Run(LOCAL), ""),
        (lambda: after(Run(LOCAL), saga.Pause), "resume"),
        (lambda: held(Run(LOCAL, policy=ONE_TRY)), "continue record_outcome abort"),
        (lambda: held(Run(LOCAL), Outcome.HALTED), "record_outcome abort"),
        (lambda: after(held(Run(LOCAL), Outcome.HALTED), saga.Abort), "record_outcome"),
        (lambda: held(past_the_pivot()), "continue record_outcome"),
        (lambda: held(undoing(LOCAL), Outcome.UNKNOWN), "record_outcome"),
        (
            lambda: held(undoing(QUERIED, policy=ONE_TRY), Outcome.UNKNOWN),
            "continue record_outcome",
        ),
    ],
)
def test_the_remedies_are_those_that_can_help(make, remedies):
    assert list(saga.remedies(make().state)) == remedies.split()


def test_an_abort_does_not_move_a_saga_whose_step_has_halted():
    run = held(Run(LOCAL), Outcome.HALTED)
    version = run.state.version
    assert after(run, saga.Abort).state.version == version


def test_an_abort_does_not_move_a_saga_that_has_a_conflict():
    assert after(contradicted(Step("ship")), saga.Abort).state.status == HELD


def test_a_wait_does_not_time_out_while_its_saga_is_held():
    run = contradicted(Wait("approval"))
    run.wait()
    assert run.state.status == HELD


def test_continue_returns_to_a_wait_that_a_conflict_interrupted():
    run = contradicted(Wait("approval"))
    assert saga.step(run.state, record(run, True)).reason == "nothing_unresolved"
    assert saga.remedies(run.state) == ("continue", "abort")
    state = after(run, saga.Continue).state
    assert (state.status, state.current_step, run.phases) == ("running", "approval", ["execute"])


@pytest.mark.parametrize(
    ("make", "phase"),
    [
        (lambda: held(undoing(QUERIED, policy=ONE_TRY)), "compensate"),
        (lambda: held(undoing(CANCELLABLE, policy=ONE_TRY), Outcome.UNKNOWN), "resolve"),
        (lambda: held(Run(CANCELLABLE, policy=ONE_TRY)), "cancel"),
    ],
)
def test_continue_queries_only_what_is_in_doubt(make, phase):
    run = make()
    sent = len(run.sent)
    assert after(run, saga.Continue).phases[sent:] == [phase]


def test_continue_queries_a_step_whose_cancel_left_it_in_doubt():
    run = Run(CANCELLABLE, policy=ONE_TRY)
    run.wait()
    run.answer(Outcome.RESOLUTION_PENDING)
    assert after(held(run), saga.Continue).phases == ["execute", "cancel", "resolve", "resolve"]


def test_a_record_puts_a_halted_undo_in_doubt_and_leaves_a_pending_one():
    for answer, column in ((Outcome.HALTED, "unknown"), (None, "pending")):
        run = held(undoing(LOCAL, policy=ONE_TRY), answer)
        run.take(record(run, True, Phase.COMPENSATE))
        assert run.state.steps[0].compensation == column


def test_a_record_only_fences_a_step_that_may_still_be_on_its_way():
    def is_fence_only(run):
        run.take(record(run, happened=False))
        return run.sent[-1][1].recorded.fence_only

    silent = Run(Step("reserve"), LOCAL, policy=ONE_TRY)
    silent.answer(Outcome.SUCCEEDED)
    assert is_fence_only(held(silent))
    assert not is_fence_only(held(Run(LOCAL), Outcome.HALTED))


def test_an_answer_that_is_older_than_a_record_does_not_reopen_a_halt():
    run = Run(LOCAL)
    run.wait()
    run.take(record(run, happened=True))
    before = run.state
    run.answer(Outcome.HALTED, position=0)
    assert (run.state.steps, run.state.status) == (before.steps, "waiting_resolution")
    run.answer(Outcome.SUCCEEDED)
    assert run.state.status == "completed"


def test_a_record_that_goes_unanswered_is_sent_again():
    run = held(Run(LOCAL), Outcome.HALTED)
    run.take(record(run, happened=True))
    run.wait()  # The round's budget ends first, which a patient saga ignores.
    run.wait()
    (_, first), (_, second) = run.sent[1:]
    assert first.recorded.happened
    assert second.recorded == first.recorded


def test_only_the_answer_to_the_latest_record_counts():
    run = held(Run(LOCAL), Outcome.HALTED)
    for happened in (False, True):
        run.take(record(run, happened))
    run.answer(Outcome.REJECTED, position=1)
    assert run.state.status == "waiting_resolution"
    run.answer(Outcome.SUCCEEDED)
    assert run.state.status == "completed"


def test_an_undo_that_is_recorded_as_not_done_is_sent_again_whatever_the_limit():
    run = held(undoing(LOCAL, policy=ONE_TRY))
    run.take(record(run, False, Phase.COMPENSATE))
    run.answer(Outcome.REJECTED)
    assert run.phases[2:] == ["compensate", "resolve", "compensate"]


def test_the_state_of_an_abort_follows_the_saga():
    run = Run(LOCAL)
    assert run.state.abort_state is None
    assert after(run, saga.Abort).state.abort_state == "requested"
    run.answer(Outcome.CANCEL_CONFIRMED)
    assert run.state.abort_state == "turned_back"


def test_an_abort_that_loses_to_the_pivot_says_so():
    run = Run(PIVOT)
    run.take(run.operator(saga.Abort))
    assert run.state.abort_state == "requested"
    run.answer(Outcome.SUCCEEDED, position=0)
    assert (run.state.status, run.state.abort_state) == ("completed", "lost")
    assert run.state.failure_code == "abort_lost_to_pivot"


@pytest.mark.parametrize(
    ("action", "withdraws"),
    [
        (saga.Action.MANUAL_CLOSE, True),
        (saga.Action.RECORD_OUTCOME, True),
        (saga.Action.ABORT, False),
    ],
)
def test_only_closing_or_recording_withdraws_the_unanswered_commands(action, withdraws):
    run = Run(Step("charge"), policy=Policy(1))
    run.until_held()
    command = store.Operate(
        *(0, "op", "ada", "ticket", (action,)),
        policy=Policy(enable_manual_close=True),
        saga_id="s",
        action=action,
        step="charge",
        phase=Phase.EXECUTE,
        happened=False,
    )
    progress, _ = rules.operate(store.Record(run.state, None), command, store.Tenant("t"))
    assert progress.withdrawn == tuple(each.command_id for _, each in run.sent if withdraws)
