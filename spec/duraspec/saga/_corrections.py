"""Where this specification differs from the implementation that it describes.

Each function mends one fault of nasaga's orchestrator, and says what goes wrong without it.
"""

from duraspec.saga._attempts import count, direction_of
from duraspec.saga._clock import retire
from duraspec.saga._draft import Draft
from duraspec.saga._state import (
    BUDGETS,
    CompensationStatus,
    Direction,
    ForwardStatus,
    JournalRow,
    Outcome,
    Phase,
    TimerKind,
    TimerState,
)


def direction_of_answer(draft: Draft, position: int) -> Direction:
    """The answer to a query is about what the query asked, whichever way the saga now runs.

    Otherwise a slow "the step succeeded" is read as "its undo succeeded", and the saga ends
    `compensated` with the step's effect in place.
    """
    return direction_of(draft.attempts, position)


def contradiction_trigger_id(draft: Draft, event_id: str) -> str:
    """All results of an attempt share an event id, which the first may have spent as a trigger.

    Otherwise the contradiction is refused on every redelivery, and nobody hears of it.
    """
    return f"{event_id}:conflict" if draft.has_used(event_id) else event_id


def is_known_contradiction(draft: Draft, event_id: str) -> bool:
    """A contradiction that is on record is accepted again, and only noted in the inbox."""
    return any(conflict.event_id == event_id for conflict in draft.conflicts)


def is_in_doubt(row: JournalRow, direction: Direction) -> bool:
    """Whether an operator may ask again. A step that timed out counts too.

    Otherwise a cancel answered with `resolution_pending` leaves closing as the only way out.
    """
    if direction == Direction.COMPENSATING:
        return row.compensation == CompensationStatus.UNKNOWN
    return row.forward in (ForwardStatus.UNKNOWN, ForwardStatus.TIMED_OUT)


def needs_no_open_round(direction: Direction) -> bool:
    """An operator may ask about an undo that is in doubt, even if nobody has asked yet.

    Otherwise an `unknown` that arrives after the saga escalated is neither retried nor queried.
    """
    return direction == Direction.COMPENSATING


def disarm_old_budgets(draft: Draft) -> None:
    """A new round of queries ends every earlier budget, which would otherwise cut it short."""
    budgets = BUDGETS.values()
    for timer in draft.timers:
        if timer.state == TimerState.PENDING and timer.kind in budgets:
            retire(draft, timer, TimerState.CANCELLED)


def free_budget_number(draft: Draft, kind: TimerKind, step: str, wanted: int) -> int:
    """Numbers come from different phases, and a round whose number is taken would get no budget."""
    taken = [timer.attempt for timer in draft.timers if timer.kind == kind and timer.step == step]
    return max(taken) + 1 if wanted in taken else wanted


def compensation_outcome(row: JournalRow, reported: Outcome) -> Outcome:
    """An undo that is proven stays proven, whatever a slower `unknown` or `halted` says."""
    return Outcome.SUCCEEDED if row.compensation == CompensationStatus.SUCCEEDED else reported


def is_overtaken_query(draft: Draft, position: int) -> bool:
    """The answer to a query is out of date once its step's `compensate` has been sent since.

    Otherwise it seems to contradict the journal, and a healthy saga goes to an operator.
    """
    sent, later = draft.attempts[position], draft.attempts[position + 1 :]
    return sent.phase == Phase.RESOLVE and count(later, sent.step, Phase.COMPENSATE) > 0
