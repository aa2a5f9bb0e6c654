"""The result that the saga was waiting for. It alone can move the saga on."""

from duraspec.saga import _corrections
from duraspec.saga._clock import disarm
from duraspec.saga._draft import Draft
from duraspec.saga._evidence import Evidence, admit, take_output
from duraspec.saga._journal import Facts, column_of, overwrite
from duraspec.saga._moves import (
    after_late_success,
    ask_again,
    doubt,
    escalate,
    proceed,
    undo_next,
    unwind,
)
from duraspec.saga._reasons import Escalation
from duraspec.saga._state import (
    BUDGETS,
    CompensationStatus,
    Direction,
    ForwardStatus,
    Outcome,
    Phase,
    ResolutionStatus,
    TimerKind,
)

_ALL_TIMERS = tuple(TimerKind)
_QUERY_TIMERS = (TimerKind.RESOLVE_TIMEOUT, *BUDGETS.values())


def take_awaited(draft: Draft, result: Evidence) -> None:
    match result.phase:
        case Phase.EXECUTE:
            _executed(draft, result)
        case Phase.CANCEL:
            _cancelled(draft, result)
        case Phase.COMPENSATE:
            _compensated(draft, result)
        case Phase.RESOLVE:
            _resolved(draft, result)


def _executed(draft: Draft, result: Evidence) -> None:
    step, code = result.step, result.reason_code
    match result.status:
        case Outcome.SUCCEEDED:
            overwrite(draft, step, forward=ForwardStatus.SUCCEEDED)
            take_output(draft, result)
            disarm(draft, step, (TimerKind.STEP_TIMEOUT,))
            proceed(draft)
        case Outcome.REJECTED:
            overwrite(draft, step, forward=ForwardStatus.REJECTED, error_code=code)
            disarm(draft, step, (TimerKind.STEP_TIMEOUT,))
            unwind(draft)
        case Outcome.UNKNOWN:
            overwrite(draft, step, forward=ForwardStatus.UNKNOWN)
            doubt(draft, step, result.attempt)
        case Outcome.HALTED:
            overwrite(draft, step, forward=ForwardStatus.HALTED, error_code=code)
            disarm(draft, step, _ALL_TIMERS)
            escalate(draft, Escalation.STEP_HALTED)


def _cancelled(draft: Draft, result: Evidence) -> None:
    facts = result.facts
    if not admit(draft, result, facts):
        return
    disarm(draft, result.step, (TimerKind.CANCEL_TIMEOUT,))
    match facts.forward:
        case ForwardStatus.CANCELLED | ForwardStatus.REJECTED:
            unwind(draft)
        case ForwardStatus.SUCCEEDED:
            after_late_success(draft, result.step)
        case ForwardStatus.HALTED:
            escalate(draft, Escalation.STEP_HALTED)
        case None:
            doubt(draft, result.step, result.attempt)


def _compensated(draft: Draft, result: Evidence) -> None:
    step, code = result.step, result.reason_code
    disarm(draft, step, (TimerKind.COMPENSATE_TIMEOUT,))
    match _corrections.compensation_outcome(draft.row(step), result.status):
        case Outcome.SUCCEEDED:
            overwrite(draft, step, compensation=CompensationStatus.SUCCEEDED)
            undo_next(draft)
        case Outcome.UNKNOWN:
            overwrite(draft, step, compensation=CompensationStatus.UNKNOWN)
            doubt(draft, step, result.attempt)
        case Outcome.HALTED:
            overwrite(draft, step, compensation=CompensationStatus.HALTED, error_code=code)
            escalate(draft, Escalation.COMPENSATION_HALTED)


def _resolved(draft: Draft, result: Evidence) -> None:
    known = column_of(draft.row(result.step), result.direction)
    if known in (ForwardStatus.SUCCEEDED, CompensationStatus.SUCCEEDED):
        _already_proven(draft, result)
    elif result.status == Outcome.UNKNOWN:
        ask_again(draft, result.step, Phase.RESOLVE)
    elif result.status == Outcome.HALTED:
        if admit(draft, result, Facts(resolution=ResolutionStatus.HALTED), error=True):
            escalate(draft, Escalation.RESOLUTION_HALTED)
    elif result.direction == Direction.FORWARD:
        _step_resolved(draft, result)
    else:
        _undo_resolved(draft, result)


def _already_proven(draft: Draft, result: Evidence) -> None:
    """A late result showed the success first, so this answer no longer matters."""
    if not admit(draft, result, Facts(resolution=ResolutionStatus.SUCCEEDED)):
        return
    disarm(draft, result.step, _QUERY_TIMERS)
    if result.direction == Direction.FORWARD:
        after_late_success(draft, result.step)
    else:
        undo_next(draft)


def _step_resolved(draft: Draft, result: Evidence) -> None:
    happened = result.status == Outcome.SUCCEEDED
    if not admit(draft, result, result.facts, error=not happened):
        return
    disarm(draft, result.step, _QUERY_TIMERS)
    if happened:
        proceed(draft)  # under either timeout policy
    else:
        unwind(draft)


def _undo_resolved(draft: Draft, result: Evidence) -> None:
    if not admit(draft, result, result.facts):
        return
    disarm(draft, result.step, _QUERY_TIMERS)
    if result.status == Outcome.SUCCEEDED:
        undo_next(draft)
    else:
        ask_again(draft, result.step, Phase.COMPENSATE)
