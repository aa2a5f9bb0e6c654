"""The gate: one row for each step of each saga, through which every command passes.

It works in two halves. `admit` looks at the row alone, and either decides or says that the handler
must be asked. `_conclude` then takes the handler's answer. In every rule the first match applies.
"""

from typing import TypeAlias

from duraspec._internal.saga_limits import data_fits, is_code, unless_null
from duraspec.core import Rejected, frozen, replace
from duraspec.participant._reasons import Reason
from duraspec.participant._record import (
    Answer,
    AnswerType,
    AnyAnswer,
    Decision,
    Gate,
    Handled,
    Report,
)
from duraspec.saga import (
    OUTCOMES,
    TERMINAL_STATUSES,
    CancelMode,
    CancelStatus,
    CompensationStatus,
    ForwardStatus,
    Outcome,
    Phase,
    RecordedOutcome,
    ResolutionStatus,
)

Admission: TypeAlias = Decision | Rejected[Reason] | Phase
"""A phase means: ask the handler, about the effect of that phase."""

_PHASES = {
    CancelMode.LOCAL_FENCEABLE: (Phase.EXECUTE, Phase.COMPENSATE, Phase.CANCEL),
    CancelMode.EXTERNALLY_CANCELLABLE: tuple(Phase),
    CancelMode.RESOLVE_ONLY: (Phase.EXECUTE, Phase.COMPENSATE, Phase.RESOLVE),
}


@frozen
class Additions:
    """The optional features that bear on one command."""

    patience: bool = False
    retriable: bool = False
    recorded: RecordedOutcome | None = None


_NONE = Additions()


def gate(
    cancel_mode: CancelMode, gate: Gate | None, phase: str, recovery: bool, answer: AnyAnswer = None
) -> Decision | Rejected[Reason]:
    """Pass one command through a gate. `answer` is what the handler says if it is asked."""
    return decide(cancel_mode, gate, phase, admit(cancel_mode, gate, phase, recovery), answer)


def decide(
    cancel_mode: CancelMode, row: Gate | None, phase: str, admission: Admission, answer: AnyAnswer
) -> Decision | Rejected[Reason]:
    if not isinstance(admission, Phase):
        return admission
    return _conclude(cancel_mode, row, Phase(phase), admission, answer)


def leaves_no_row(row: Gate | None, phase: str, decision: Decision) -> bool:
    """A query that precedes its step and learns nothing must let that step still run."""
    is_unknown = decision.result is not None and decision.result.status == Outcome.UNKNOWN
    return row is None and phase == Phase.RESOLVE and is_unknown


def supports(cancel_mode: CancelMode, phase: str) -> bool:
    return phase in _PHASES[cancel_mode]


# Before the handler


def admit(
    cancel_mode: CancelMode, row: Gate | None, phase: str, recovery: bool, added: Additions = _NONE
) -> Admission:
    """What a gate decides by its row alone, or else the phase that a handler is asked about."""
    if added.recorded:
        return _take_record(row, added.recorded)
    if not supports(cancel_mode, phase):
        return Rejected(Reason.CONTRACT_INVALID)
    if phase == Phase.EXECUTE:
        return _admit_execute(row, added.retriable)
    if phase == Phase.COMPENSATE:
        return _admit_compensate(row, recovery)
    if phase == Phase.RESOLVE:
        # Even without a row the handler must look: an execute may have called out and rolled back.
        return Phase.EXECUTE if row is None and added.patience else _admit_resolve(row, recovery)
    if cancel_mode == CancelMode.LOCAL_FENCEABLE:
        return _cancel_locally(row)
    return _admit_cancel(row)


def _admit_execute(row: Gate | None, retriable: bool) -> Admission:
    if row is None or (retriable and row.forward == ForwardStatus.REJECTED):
        return Phase.EXECUTE
    if row.forward == ForwardStatus.CANCELLED:
        return Decision(Handled.SUPPRESSED, None, row, None)
    if row.forward in (ForwardStatus.PENDING, ForwardStatus.TIMED_OUT):
        return Rejected(Reason.GATE_CORRUPT)
    return _replay(row, Outcome(row.forward))


def _cancel_locally(row: Gate | None) -> Admission:
    """Without a row the step has not run, and the row made here keeps it from ever running."""
    row = row or Gate(ForwardStatus.CANCELLED)
    cancel = _cancel_status(row.forward)
    if row.cancel not in (CancelStatus.NONE, cancel):
        return Rejected(Reason.CANCEL_CONFLICT)
    return _verdict(Handled.EXECUTED, replace(row, cancel=cancel))


def _admit_cancel(row: Gate | None) -> Admission:
    if row is None:
        return Phase.EXECUTE
    if row.cancel == CancelStatus.ALREADY_TERMINAL and row.forward not in TERMINAL_STATUSES:
        return Rejected(Reason.GATE_CORRUPT)
    if row.cancel != CancelStatus.NONE:
        return _verdict(Handled.REPLAYED, row)
    if row.forward == ForwardStatus.CANCELLED or row.forward in TERMINAL_STATUSES:
        return _verdict(Handled.REPLAYED, replace(row, cancel=_cancel_status(row.forward)))
    if row.forward == ForwardStatus.PENDING:
        return Rejected(Reason.GATE_CORRUPT)
    return Phase.EXECUTE


def _admit_compensate(row: Gate | None, recovery: bool) -> Admission:
    row = row or Gate(ForwardStatus.HALTED)
    succeeded = row.forward == ForwardStatus.SUCCEEDED
    if row.compensation == CompensationStatus.SUCCEEDED:
        return Decision(Handled.REPLAYED, None, row, Report(Outcome.SUCCEEDED, None, None))
    if row.compensation == CompensationStatus.UNKNOWN:
        return _replay(row, Outcome.UNKNOWN, "compensation_outcome_unknown")
    if row.compensation == CompensationStatus.HALTED and not (recovery and succeeded):
        return _replay(row, Outcome.HALTED, "compensation_already_halted")
    if row.compensation == CompensationStatus.PENDING:
        return Rejected(Reason.GATE_CORRUPT)
    if not succeeded:
        halted = replace(row, compensation=CompensationStatus.HALTED)
        return _violation(halted, "compensation_contract_violation")
    return Phase.COMPENSATE


def _admit_resolve(row: Gate | None, recovery: bool) -> Admission:
    # Without a row the query has overtaken its execute, which the row made here fences.
    row = row or Gate(ForwardStatus.HALTED)
    if row.resolution in (ResolutionStatus.SUCCEEDED, ResolutionStatus.REJECTED):
        return _replay(row, Outcome(row.resolution))
    if row.resolution == ResolutionStatus.HALTED and not recovery:
        return _replay(row, Outcome.HALTED)
    if row.compensation == CompensationStatus.UNKNOWN:
        return Phase.COMPENSATE
    if row.forward == ForwardStatus.UNKNOWN:
        return Phase.EXECUTE
    if (known := _known_outcome(row)) is not None:
        return _replay(row, known)
    return _violation(
        replace(row, resolution=ResolutionStatus.HALTED), "resolution_contract_violation"
    )


def _known_outcome(row: Gate) -> Outcome | None:
    """A query about work that has ended only means that its result is slow, so answer it."""
    if row.compensation == CompensationStatus.SUCCEEDED:
        return Outcome.SUCCEEDED
    settled = row.forward in (ForwardStatus.SUCCEEDED, ForwardStatus.REJECTED)
    return Outcome(row.forward) if settled and row.compensation == CompensationStatus.NONE else None


def _take_record(row: Gate | None, recorded: RecordedOutcome) -> Decision:
    """An operator settles what is halted or in doubt. What the gate knows for certain stands."""
    if recorded.phase == Phase.COMPENSATE:
        return _record_undo(row or Gate(ForwardStatus.SUCCEEDED), recorded.happened)
    if row is not None and row.forward not in (ForwardStatus.UNKNOWN, ForwardStatus.HALTED):
        happened = row.forward == ForwardStatus.SUCCEEDED
        return _replay(row, Outcome.SUCCEEDED if happened else Outcome.REJECTED)
    if row is not None and recorded.fence_only:
        return _replay(row, Outcome.UNKNOWN, "step_ran_meanwhile")
    row = row or Gate(ForwardStatus.UNKNOWN)
    forward = ForwardStatus.SUCCEEDED if recorded.happened else ForwardStatus.REJECTED
    output = (unless_null(recorded.output) or row.output) if recorded.happened else None
    row = Gate(forward, _settled_cancel(row), output=output)
    return Decision(Handled.EXECUTED, None, row, _report(row, Outcome(forward), None))


def _record_undo(row: Gate, happened: bool) -> Decision:
    if row.compensation == CompensationStatus.SUCCEEDED:
        return _replay(row, Outcome.SUCCEEDED)
    status = Outcome.SUCCEEDED if happened else Outcome.REJECTED
    if row.forward in (ForwardStatus.REJECTED, ForwardStatus.CANCELLED):
        return _replay(row, Outcome.HALTED, "compensation_contract_violation")
    if row.forward != ForwardStatus.SUCCEEDED:  # only a step that succeeded is ever undone
        row = Gate(ForwardStatus.SUCCEEDED, _settled_cancel(row), output=row.output)
    undo = CompensationStatus.SUCCEEDED if happened else CompensationStatus.NONE
    row = replace(row, compensation=undo, resolution=ResolutionStatus(status))
    return Decision(Handled.EXECUTED, None, row, Report(status, None, None))


def _settled_cancel(row: Gate) -> CancelStatus:
    return row.cancel if row.cancel == CancelStatus.NONE else CancelStatus.ALREADY_TERMINAL


# After the handler


def _conclude(
    cancel_mode: CancelMode, row: Gate | None, phase: Phase, target: Phase, answer: AnyAnswer
) -> Decision | Rejected[Reason]:
    if not isinstance(answer, Answer):
        return Rejected(Reason.ANSWER_INVALID)
    if refusal := _refuse_answer(phase, answer):
        return Rejected(refusal)
    status, code = Outcome(answer.type), _reason_code(answer)
    row = row or Gate(ForwardStatus.UNKNOWN)
    if phase == Phase.EXECUTE:
        if status == Outcome.UNKNOWN and cancel_mode == CancelMode.LOCAL_FENCEABLE:
            status, code = Outcome.HALTED, "unknown_not_allowed"
        row = _moved(replace(row, resolution=ResolutionStatus.NONE), ForwardStatus(status), answer)
    elif phase == Phase.CANCEL:
        row = _after_cancel(row, answer)
    elif phase == Phase.COMPENSATE:
        # An answer to an earlier query must not be replayed as the answer about this attempt.
        row = replace(
            row, compensation=CompensationStatus(status), resolution=ResolutionStatus.NONE
        )
        return Decision(Handled.EXECUTED, target, row, Report(status, None, code))
    else:
        row = _after_resolve(row, target, answer)
    return Decision(Handled.EXECUTED, target, row, _report(row, status, code))


def _refuse_answer(phase: Phase, answer: Answer) -> Reason | None:
    if answer.type == AnswerType.UNDECODABLE:
        return Reason.CONTRACT_INVALID
    if answer.type == AnswerType.RETRYABLE:
        return Reason.HANDLER_RETRYABLE
    if answer.type.value not in OUTCOMES[phase] or not data_fits(answer.output):
        return Reason.ANSWER_INVALID
    if (
        answer.type == AnswerType.ALREADY_TERMINAL
        and answer.terminal_status not in TERMINAL_STATUSES
    ):
        return Reason.ANSWER_INVALID
    return None


def _reason_code(answer: Answer) -> str | None:
    """A bad code must not undo what the handler did, so it is replaced and not refused."""
    ended = answer.terminal_status if answer.type == AnswerType.ALREADY_TERMINAL else answer.type
    if ended in (AnswerType.SUCCEEDED, AnswerType.CANCEL_CONFIRMED):
        return None
    if isinstance(answer.code, str) and is_code(answer.code):
        return answer.code
    return "participant_reason_code_invalid"


def _after_cancel(row: Gate, answer: Answer) -> Gate:
    if answer.type == AnswerType.CANCEL_CONFIRMED:
        forward = ForwardStatus.CANCELLED
    elif answer.type == AnswerType.RESOLUTION_PENDING:
        forward = ForwardStatus.UNKNOWN
    else:
        forward = ForwardStatus(str(answer.terminal_status))
    return replace(_moved(row, forward, answer), cancel=_cancel_status(forward))


def _after_resolve(row: Gate, target: Phase, answer: Answer) -> Gate:
    if answer.type == AnswerType.UNKNOWN:
        return replace(row, resolution=ResolutionStatus.PENDING)
    row = replace(row, resolution=ResolutionStatus(answer.type))
    if answer.type == AnswerType.HALTED:
        return row
    if target == Phase.COMPENSATE:
        undone = answer.type == AnswerType.SUCCEEDED
        return replace(
            row, compensation=CompensationStatus.SUCCEEDED if undone else CompensationStatus.NONE
        )
    if row.cancel == CancelStatus.RESOLUTION_PENDING:
        row = replace(row, cancel=CancelStatus.ALREADY_TERMINAL)
    return _moved(row, ForwardStatus(answer.type), answer)


def _moved(row: Gate, forward: ForwardStatus, answer: Answer) -> Gate:
    """Set `forward`. The latest output is kept for as long as the effect may exist."""
    may_exist = forward in (ForwardStatus.SUCCEEDED, ForwardStatus.UNKNOWN)
    output = (unless_null(answer.output) or row.output) if may_exist else None
    return replace(row, forward=forward, output=output)


# Results


def _cancel_status(forward: ForwardStatus) -> CancelStatus:
    if forward == ForwardStatus.CANCELLED:
        return CancelStatus.CONFIRMED
    return (
        CancelStatus.ALREADY_TERMINAL
        if forward in TERMINAL_STATUSES
        else CancelStatus.RESOLUTION_PENDING
    )


def _verdict(handled: Handled, row: Gate) -> Decision:
    confirmed = row.cancel == CancelStatus.CONFIRMED
    status = Outcome.CANCEL_CONFIRMED if confirmed else Outcome(row.cancel)
    return Decision(handled, None, row, _report(row, status, None))


def _replay(row: Gate, status: Outcome, code: str | None = None) -> Decision:
    return Decision(Handled.REPLAYED, None, row, _report(row, status, code))


def _violation(row: Gate, code: str) -> Decision:
    return Decision(Handled.CONTRACT_VIOLATION, None, row, Report(Outcome.HALTED, None, code))


def _report(row: Gate, status: Outcome, code: str | None) -> Report:
    """Whichever result tells of the step's success brings its output along."""
    terminal_status = row.forward if status == Outcome.ALREADY_TERMINAL else None
    succeeded = (terminal_status or status) == Outcome.SUCCEEDED
    return Report(status, terminal_status, code, row.output if succeeded else None)
