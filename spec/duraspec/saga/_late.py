"""A result that the saga had stopped waiting for. It informs the journal and moves nothing."""

from duraspec.saga import _corrections
from duraspec.saga._attempts import count
from duraspec.saga._clock import disarm
from duraspec.saga._draft import Draft
from duraspec.saga._evidence import Evidence, admit, record_conflict
from duraspec.saga._state import PHASE_TIMERS, CompensationStatus, Direction, Outcome, Phase


def take_late(draft: Draft, result: Evidence, position: int) -> None:
    superseded = count(draft.attempts, result.step, result.phase) > result.attempt
    if superseded or _corrections.is_overtaken_query(draft, position):
        return
    if _denies_a_proven_undo(draft, result):
        record_conflict(draft, result)
    elif admit(draft, result, result.facts, error=True):
        disarm(draft, result.step, (PHASE_TIMERS[result.phase],))


def _denies_a_proven_undo(draft: Draft, result: Evidence) -> bool:
    """Such an answer gives the open value `pending`, so a merge would miss this."""
    return (
        result.phase == Phase.RESOLVE
        and result.status == Outcome.REJECTED
        and result.direction == Direction.COMPENSATING
        and draft.row(result.step).compensation == CompensationStatus.SUCCEEDED
    )
