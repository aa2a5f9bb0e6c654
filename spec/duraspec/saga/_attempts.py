"""Reading the log of commands sent: their numbers, their directions and their limits."""

from duraspec.saga._draft import Draft
from duraspec.saga._state import Attempt, Direction, Phase


def position_of(attempts: tuple[Attempt, ...], step: str, phase: Phase, attempt: int) -> int | None:
    for position, sent in enumerate(attempts):
        if sent.step == step and sent.phase == phase and sent.attempt == attempt:
            return position
    return None


def count(attempts: tuple[Attempt, ...], step: str, phase: Phase) -> int:
    return len([sent for sent in attempts if sent.step == step and sent.phase == phase])


def direction_of(attempts: tuple[Attempt, ...], position: int) -> Direction:
    """A query asks about the undo if its step's `compensate` was sent before it."""
    undoing = count(attempts[:position], attempts[position].step, Phase.COMPENSATE)
    return Direction.COMPENSATING if undoing else Direction.FORWARD


def is_spent(draft: Draft, step: str, phase: Phase) -> bool:
    """Whether the phase has had all its attempts on this step. The counts are never reset."""
    if phase == Phase.CANCEL:
        return count(draft.attempts, step, phase) >= draft.policy.cancel_max_attempts
    if phase == Phase.COMPENSATE:
        return count(draft.attempts, step, phase) >= draft.policy.compensate_max_attempts
    return _queries(draft, step)[draft.direction] >= draft.policy.resolve_max_attempts


def _queries(draft: Draft, step: str) -> dict[Direction, int]:
    queries = {Direction.FORWARD: 0, Direction.COMPENSATING: 0}
    direction = Direction.FORWARD
    for sent in draft.attempts:
        if sent.step == step and sent.phase == Phase.COMPENSATE:
            direction = Direction.COMPENSATING
        elif sent.step == step and sent.phase == Phase.RESOLVE:
            queries[direction] += 1
    return queries
