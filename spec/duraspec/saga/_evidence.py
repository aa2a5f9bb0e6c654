"""A result as evidence: what it says about its step, and what happens if the journal disagrees."""

from duraspec.core import Data, frozen
from duraspec.saga._draft import Draft
from duraspec.saga._journal import Facts, contradicts, keep_output, merge, standing_fact
from duraspec.saga._moves import escalate
from duraspec.saga._reasons import Escalation
from duraspec.saga._state import (
    AUTOMATIC,
    CancelStatus,
    CompensationStatus,
    Conflict,
    ConflictKind,
    Direction,
    ForwardStatus,
    Outcome,
    Phase,
    ResolutionStatus,
)


@frozen
class Evidence:
    """A result that passed the guards, and is the first for its attempt."""

    event_id: str
    step: str
    phase: Phase
    attempt: int
    status: Outcome
    terminal_status: ForwardStatus | None
    reason_code: str | None
    direction: Direction
    """For the answer to a query: whether it is about the step or about its undo."""
    output: Data | None

    @property
    def facts(self) -> Facts:
        match self.phase:
            case Phase.EXECUTE:
                return Facts(forward=ForwardStatus(self.status))
            case Phase.CANCEL:
                return _cancel_facts(self.status, self.terminal_status)
            case Phase.COMPENSATE:
                return Facts(compensation=CompensationStatus(self.status))
            case Phase.RESOLVE:
                return _resolve_facts(self.status, self.direction)


def _cancel_facts(status: Outcome, terminal_status: ForwardStatus | None) -> Facts:
    if status == Outcome.CANCEL_CONFIRMED:
        return Facts(forward=ForwardStatus.CANCELLED, cancel=CancelStatus.CONFIRMED)
    return Facts(forward=terminal_status, cancel=CancelStatus(status))


def _resolve_facts(status: Outcome, direction: Direction) -> Facts:
    resolution = ResolutionStatus.PENDING if status == Outcome.UNKNOWN else ResolutionStatus(status)
    if direction == Direction.FORWARD:
        return Facts(forward=ForwardStatus(status), resolution=resolution)
    if status == Outcome.REJECTED:  # the undo did not happen, so it is still to do
        return Facts(compensation=CompensationStatus.PENDING, resolution=resolution)
    return Facts(compensation=CompensationStatus(status), resolution=resolution)


def admit(draft: Draft, evidence: Evidence, facts: Facts, *, error: bool = False) -> bool:
    """Merge all the facts into the journal, or else none, and record the conflict."""
    if contradicts(draft.row(evidence.step), facts):
        record_conflict(draft, evidence)
        return False
    merge(draft, evidence.step, facts, evidence.reason_code if error else None)
    take_output(draft, evidence)
    return True


def take_output(draft: Draft, evidence: Evidence) -> None:
    """Only a result that says the step itself succeeded can bring its output."""
    if evidence.output and evidence.facts.forward == ForwardStatus.SUCCEEDED:
        keep_output(draft, evidence.step, evidence.output)


def record_conflict(draft: Draft, evidence: Evidence) -> None:
    """The command is still accepted: evidence is never rolled back."""
    conflict = Conflict(
        kind=ConflictKind.CROSS_PHASE_FACT_CONFLICT,
        event_id=evidence.event_id,
        step=evidence.step,
        phase=evidence.phase,
        attempt=evidence.attempt,
        existing=standing_fact(draft.row(evidence.step), evidence.phase, evidence.direction),
        incoming=evidence.status,
    )
    draft.conflicts += (conflict,)
    if draft.status in AUTOMATIC:
        escalate(draft, Escalation.CROSS_PHASE_FACT_CONFLICT)
