"""What must hold of a step's history. The state tells all of it, so there is no ghost."""

from collections.abc import Callable
from operator import ge
from typing import TypeAlias

from duraspec import fault
from duraspec.core import replace
from duraspec.fault import Budget, Disposition, Phase, Status
from duraspec.worlds._properties import Fairness, Liveness, Property, Step

FaultStep: TypeAlias = Step[Budget, fault.Command, None]
FaultProperty: TypeAlias = Property[Budget, fault.Command, None]
Claim: TypeAlias = Callable[[Budget, FaultStep, Budget], bool]

RUNNING = (Status.STARTED, Status.BACKING_OFF)


def _of_changes(name: str, statement: str, claim: Claim, otherwise: bool = True) -> FaultProperty:
    """A property of the accepted commands on a step that has started."""

    def holds(step: FaultStep) -> bool:
        if step.before is None or step.after is None or not step.accepted:
            return otherwise
        return claim(step.before, step, step.after)

    return Property(name, statement, holds, accepted_only=True)


def _ordinals(budget: Budget) -> dict[tuple[Phase, int], int]:
    return {(each.phase, each.position): each.ordinal for each in budget.reservations}


def _counters(budget: Budget) -> tuple[int, ...]:
    retries, skips = budget.retries, budget.skips
    return (
        *(budget.attempt, budget.commits, budget.rollback_count, budget.no_rollback_count),
        *(retries.read, retries.process, retries.write, skips.read, skips.process, skips.write),
    )


def _decision(step: FaultStep) -> fault.Decision | None:
    return next((each.decision for each in step.effects if isinstance(each, fault.Decided)), None)


def _rule(budget: Budget, command: fault.Fault) -> fault.Rule | None:
    subject = command.phase, command.category
    return next((r for r in budget.policy.rules if (r.phase, r.category) == subject), None)


def _ordinal_spent_once(before: Budget, step: FaultStep, after: Budget) -> bool:
    if after.commits > before.commits:
        return True
    expected = _ordinals(before)
    for effect in step.effects:
        if isinstance(effect, fault.ReserveRetry) and isinstance(step.command, fault.Fault):
            key = step.command.phase, step.command.position
            expected[key] = expected.get(key, 0) + 1
            if effect.ordinal != expected[key]:
                return False
    return _ordinals(after) == expected


def _reserve_before_wait(_before: Budget, step: FaultStep, after: Budget) -> bool:
    kinds = [effect.type for effect in step.effects]
    if "wait" not in kinds:
        return after.status != Status.BACKING_OFF
    prepared = kinds[: kinds.index("wait")][-2:] == ["rollback", "reserve_retry"]
    return prepared and after.status == Status.BACKING_OFF


def _skips_commit_with_chunk(before: Budget, _step: FaultStep, after: Budget) -> bool:
    if after.commits == before.commits:
        same = (after.skips, after.no_rollback_count) == (before.skips, before.no_rollback_count)
        return same and _ordinals(after).keys() >= _ordinals(before).keys()
    counted = after.skips.total == before.skips.total + len(before.pending_skips)
    return counted and not after.reservations and not after.pending_skips


def _counters_consistent(before: Budget, _step: FaultStep, after: Budget) -> bool:
    return (
        all(map(ge, _counters(after), _counters(before)))
        and after.rollback_count >= after.retries.total
        and after.no_rollback_count <= after.skips.read + after.skips.process
    )


def _unknown_never_guessed(before: Budget, step: FaultStep, after: Budget) -> bool:
    if before.status == Status.UNKNOWN:
        return isinstance(step.command, fault.Recover)
    if after.status == Status.UNKNOWN:
        return fault.Rollback() not in step.effects and _counters(after) == _counters(before)
    return step.command != fault.Commit(fault.Outcome.UNKNOWN)


def _restart_keeps_budgets(before: Budget, step: FaultStep, after: Budget) -> bool:
    if not isinstance(step.command, fault.Restart):
        return True
    restarted = replace(before, status=Status.STARTED, failure=None, attempt=before.attempt + 1)
    return after == restarted and not before.pending_skips


def _spent(budget: Budget) -> int:
    reserved = sum(each.ordinal for each in budget.reservations)
    return reserved + budget.skips.total + len(budget.pending_skips)


def _every_fault_is_paid_for(before: Budget, step: FaultStep, after: Budget) -> bool:
    # With the three invariants, this gives the bound that `faults_terminate` states.
    goes_on = isinstance(step.command, fault.Fault) and after.status in RUNNING
    return not goes_on or _spent(after) == _spent(before) + 1


def _retries_as_scheduled(before: Budget, step: FaultStep, _after: Budget) -> bool:
    if not isinstance(step.command, fault.Fault):
        return True
    rule, decision = _rule(before, step.command), _decision(step)
    spent = _ordinals(before).get((step.command.phase, step.command.position), 0)
    if rule is None or not rule.retry or spent >= before.policy.retry_limit:
        return not isinstance(decision, fault.Retry)
    match before.policy.backoff:
        case fault.Exponential(initial, multiplier, maximum):
            delay = min(initial * multiplier**spent, maximum)
        case fault.Fixed(delay):
            pass
        case _:
            delay = 0
    waits = [each.delay_ns for each in step.effects if isinstance(each, fault.Wait)]
    return decision == fault.Retry(spent + 1, delay) and waits in ([], [delay])


def _skips_need_evidence(before: Budget, step: FaultStep, _after: Budget) -> bool:
    decision = _decision(step)
    if not isinstance(step.command, fault.Fault) or not isinstance(decision, fault.Skip):
        return True
    rule, phase, evidence = _rule(before, step.command), step.command.phase, step.command.evidence
    in_place = decision.disposition == Disposition.COMMIT_SAFE_SKIP
    return (
        rule is not None
        and rule.skip == decision.disposition
        and evidence.located
        and (evidence.known_rollback or not (in_place or phase == Phase.WRITE))
        and (evidence.forward_checkpoint_proof or not (in_place or phase == Phase.READ))
    )


PROPERTIES: tuple[FaultProperty, ...] = (
    _of_changes(
        "ordinal_spent_once",
        "Between two commits a key's ordinal only rises, by one for each retry reserved.",
        _ordinal_spent_once,
    ),
    _of_changes(
        "reserve_before_wait",
        "A wait directly follows a rollback and a reservation, and the step is then backing off.",
        _reserve_before_wait,
    ),
    _of_changes(
        "skips_commit_with_chunk",
        "Skips are counted, and reservations freed, only when a chunk commits; then all are.",
        _skips_commit_with_chunk,
    ),
    _of_changes(
        "counters_consistent",
        "No counter falls, every retry counts a rollback, and no write is skipped without one.",
        _counters_consistent,
    ),
    _of_changes(
        "unknown_never_guessed",
        "An unknown outcome rolls nothing back and moves no counter; only recover settles it.",
        _unknown_never_guessed,
    ),
    _of_changes(
        "restart_keeps_budgets",
        "A restart changes only status, failure and attempt, and finds no pending skip.",
        _restart_keeps_budgets,
    ),
    _of_changes(
        "completed_is_final",
        "A completed step accepts no command.",
        lambda before, _step, _after: before.status != Status.COMPLETED,
    ),
    _of_changes(
        "every_fault_is_paid_for",
        "A step goes on after a fault only by spending one retry or one skip: no item vanishes.",
        _every_fault_is_paid_for,
    ),
    _of_changes(
        "retries_as_scheduled",
        "A retry rule retries each key exactly retry_limit times, after the backoff's delays.",
        _retries_as_scheduled,
    ),
    _of_changes(
        "skips_need_evidence",
        "An item is skipped only as its rule says, and on the evidence that its phase needs.",
        _skips_need_evidence,
    ),
)


def _goal(name: str, statement: str, claim: Claim) -> FaultProperty:
    return _of_changes(name, statement, claim, otherwise=False)


GOALS: tuple[FaultProperty, ...] = (
    _goal(
        "skipped_after_last_retry",
        "An item is skipped because its retries have run out.",
        lambda before, step, _: (
            isinstance(_decision(step), fault.Skip)
            and isinstance(step.command, fault.Fault)
            and (step.command.phase, step.command.position) in _ordinals(before)
        ),
    ),
    _goal(
        "out_of_retry_keys",
        "A step fails because all its retry keys are taken.",
        lambda _before, _step, after: after.failure == fault.Failure.RETRY_STATE_EXHAUSTED,
    ),
    _goal(
        "restarted_with_retries_spent",
        "A restart inherits a reservation.",
        lambda before, _, after: after.attempt > before.attempt and bool(after.reservations),
    ),
    _goal(
        "skip_in_a_later_chunk",
        "A skip is accepted after an earlier one was committed.",
        lambda _before, _step, after: after.skips.total > 0 and bool(after.pending_skips),
    ),
    _goal(
        "skip_counted_by_recovery",
        "A skip is counted when a commit in doubt turns out to have landed.",
        lambda before, _, after: before.commit_in_doubt and after.skips != before.skips,
    ),
)


def _accepted(*kinds: type) -> Callable[[FaultStep], bool]:
    return lambda step: step.accepted and isinstance(step.command, kinds)


LIVENESS: tuple[Liveness[Budget, fault.Command, None], ...] = (
    Liveness(
        "faults_terminate",
        "If every wait ends, an attempt that meets only faults ends, within "
        "retry_limit * retry_state_limit + skip_limit + 1 of them.",
        pending=lambda budget, _: budget is not None and budget.status in RUNNING,
        fairness=(
            Fairness(
                "faults keep coming, and a wake follows each wait",
                _accepted(fault.Fault, fault.Wake),
            ),
        ),
        allowed=_accepted(fault.Fault, fault.Wake),
    ),
)
