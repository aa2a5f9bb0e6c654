"""What is true of every saga that `start` can lead to."""

from itertools import pairwise

from duraspec.core import Invariant
from duraspec.saga._state import (
    AUTOMATIC,
    BUDGETS,
    PHASE_TIMERS,
    CompensationStatus,
    ForwardStatus,
    JournalRow,
    Outcome,
    Phase,
    Saga,
    Status,
    Timer,
    TimerState,
)
from duraspec.saga._statuses import SUCCESSORS


def _succeeded(row: JournalRow) -> bool:
    return row.forward == ForwardStatus.SUCCEEDED


def _undone(row: JournalRow) -> bool:
    return row.compensation == CompensationStatus.SUCCEEDED


def _pending(saga: Saga) -> list[Timer]:
    return [timer for timer in saga.timers if timer.state == TimerState.PENDING]


def _legal_transitions_only(saga: Saga) -> bool:
    log = saga.transitions
    return (
        len({(each.trigger_kind, each.trigger_id) for each in log}) == len(log) == saga.version
        and (log[0].seq, log[0].from_, log[0].to) == (1, None, Status.RUNNING)
        and log[-1].to == saga.status
        and all(
            second.seq == first.seq + 1
            and second.from_ == first.to
            and second.to in SUCCESSORS.get(first.to, ())
            for first, second in pairwise(log)
        )
    )


def _completed_means_all_succeeded(saga: Saga) -> bool:
    if saga.status != Status.COMPLETED:
        return True
    return saga.plan_version is None and all(map(_succeeded, saga.steps))


def _pivot_is_never_unwound(saga: Saga) -> bool:
    if saga.plan_version is None:
        return True
    steps = zip(saga.definition.steps, saga.steps, strict=True)
    return not any(step.is_pivot and _succeeded(row) for step, row in steps)


def _compensated_means_all_undone(saga: Saga) -> bool:
    return saga.status != Status.COMPENSATED or all(map(_undone, filter(_succeeded, saga.steps)))


def _undo_has_evidence(saga: Saga) -> bool:
    return all(_was_reported_undone(saga, row.name) for row in saga.steps if _undone(row))


def _was_reported_undone(saga: Saga, step: str) -> bool:
    undoing = False
    for sent in saga.attempts:
        if sent.step == step and sent.phase in (Phase.COMPENSATE, Phase.RESOLVE):
            undoing = undoing or sent.phase == Phase.COMPENSATE
            if undoing and sent.status == Outcome.SUCCEEDED:
                return True
    return False


def _only_members_are_undone(saga: Saga) -> bool:
    outsiders = (row for row in saga.steps if row.compensation_order is None)
    return all(row.compensation == CompensationStatus.NONE for row in outsiders)


def _automatic_has_timer(saga: Saga) -> bool:
    return saga.status not in AUTOMATIC or any(
        timer.expected_version == saga.version and timer.kind in PHASE_TIMERS.values()
        for timer in _pending(saga)
    )


def _waiting_has_one_budget(saga: Saga) -> bool:
    if saga.status != Status.WAITING_RESOLUTION:
        return True
    budgets = [timer.step for timer in _pending(saga) if timer.kind in BUDGETS.values()]
    return budgets == [saga.current_step]


INVARIANTS: tuple[Invariant[Saga], ...] = (
    Invariant(
        "legal_transitions_only",
        "The transitions are a chain of legal moves numbered from 1, and no trigger occurs twice.",
        _legal_transitions_only,
    ),
    Invariant(
        "completed_means_all_succeeded",
        "A completed saga has no plan, and every step of it succeeded.",
        _completed_means_all_succeeded,
    ),
    Invariant(
        "pivot_is_never_unwound",
        "A saga whose pivot succeeded has no compensation plan.",
        _pivot_is_never_unwound,
    ),
    Invariant(
        "compensated_means_all_undone",
        "In a compensated saga, every step that succeeded is undone.",
        _compensated_means_all_undone,
    ),
    Invariant(
        "undo_has_evidence",
        "A step counts as undone only if its compensate, or a query about that, succeeded.",
        _undo_has_evidence,
    ),
    Invariant(
        "only_members_are_undone",
        "A step outside the plan has no compensation status.",
        _only_members_are_undone,
    ),
    Invariant(
        "automatic_has_timer",
        "A saga that waits for a service has a live timer.",
        _automatic_has_timer,
    ),
    Invariant(
        "waiting_has_one_budget",
        "During a round of queries exactly one budget runs, on the current step.",
        _waiting_has_one_budget,
    ),
    Invariant(
        "output_needs_success",
        "Only a step that succeeded has an output.",
        lambda saga: all(_succeeded(row) for row in saga.steps if row.output),
    ),
)
