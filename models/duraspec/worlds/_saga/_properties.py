"""What must be true of every step of a saga. None needs a ghost, so other worlds use them too."""

from collections.abc import Callable
from typing import Any, TypeAlias

from duraspec import saga
from duraspec.core import Accepted
from duraspec.saga import Phase, Saga, Status
from duraspec.worlds._properties import Property, Step

SagaStep: TypeAlias = Step[Saga, saga.Command, Any]
SagaProperty: TypeAlias = Property[Saga, saga.Command, Any]

TERMINAL = (Status.COMPLETED, Status.COMPENSATED, Status.MANUALLY_CLOSED)
_IN_DOUBT = ("unknown", "timed_out", "halted")
_OPEN = ("pending", "unknown", "timed_out", "none", "resolution_pending")


def sent_by(step: SagaStep) -> saga.SendCommand | None:
    for effect in step.effects:
        if isinstance(effect, saga.SendCommand):
            return effect
    return None


def position(state: Saga, step: str | None) -> int:
    return [row.name for row in state.steps].index(step or "")


def _changes(holds: Callable[[Saga, Saga], bool]) -> Callable[[SagaStep], bool]:
    """A claim about a saga before and after any change."""

    def judge(step: SagaStep) -> bool:
        before, after = step.before, step.after
        return before is None or after is None or after is before or holds(before, after)

    return judge


def _sending(
    phase: Phase | None, holds: Callable[[Saga, saga.SendCommand], bool]
) -> Callable[[SagaStep], bool]:
    """A claim about a saga that has just sent a command of this phase, or of any."""

    def judge(step: SagaStep) -> bool:
        sent = sent_by(step)
        if sent is None or step.after is None or phase not in (None, sent.phase):
            return True
        return holds(step.after, sent)

    return judge


def _terminal_is_final(before: Saga, after: Saga) -> bool:
    stays = (after.status, after.version) == (before.status, before.version)
    return stays or before.status not in TERMINAL


def _steps_run_in_order(state: Saga, sent: saga.SendCommand) -> bool:
    runs = [each for each in state.attempts if (each.step, each.phase) == (sent.step, sent.phase)]
    earlier = state.steps[: position(state, sent.step)]
    return (
        len(runs) == 1
        and state.plan_version is None
        and all(row.forward == "succeeded" for row in earlier)
    )


def _no_undo_while_in_doubt(state: Saga, sent: saga.SendCommand) -> bool:
    did_happen = state.steps[position(state, sent.step)].forward == "succeeded"
    return did_happen and not any(row.forward in _IN_DOUBT for row in state.steps)


def _undo_in_reverse(state: Saga, sent: saga.SendCommand) -> bool:
    later = state.steps[position(state, sent.step) + 1 :]
    return all(row.compensation == "succeeded" for row in later if row.forward == "succeeded")


def _plan_is_frozen(before: Saga, after: Saga) -> bool:
    return before.plan_version is None or (
        after.plan_version == before.plan_version
        and [row.forward for row in after.steps] == [row.forward for row in before.steps]
    )


def _final_facts_stay(before: Saga, after: Saga) -> bool:
    return all(
        (old.forward in _OPEN or new.forward == old.forward)
        and (old.cancel in _OPEN or new.cancel == old.cancel)
        and (old.compensation != "succeeded" or new.compensation == "succeeded")
        and (old.output is None or new.output == old.output)
        for old, new in zip(before.steps, after.steps, strict=True)
        if new is not old
    )


def _silent_when_held(step: SagaStep) -> bool:
    before, after = step.before, step.after
    if before is None or after is None:
        return True
    if before.control_state == "paused":
        return sent_by(step) is None
    left = before.status == Status.MANUAL_INTERVENTION and after.status != before.status
    return not left or isinstance(step.command, saga.OperatorCommand)


def _refusal(step: SagaStep) -> str | None:
    return None if isinstance(step.result, Accepted) else str(step.result.reason)


_GUARDS_OF_RESULTS = (
    "invalid_policy",
    "authority_unavailable",
    "contract_invalid",
    "producer_unauthorized",
    "paused",
)
_GUARDS_OF_OPERATORS = (
    "invalid_policy",
    "invalid_context",
    "permission_denied",
    "not_found",
    "invalid_operation_id",
    "operation_conflict",
    "stale_snapshot",
    "invalid_time",
    "duplicate_trigger",
)


def _contradiction_is_recordable(step: SagaStep) -> bool:
    result, before, after = step.command, step.before, step.after
    if not isinstance(result, saga.Result) or before is None or after is None:
        return True
    key = result.step, result.phase, result.attempt
    contradicts = any(
        (sent.step, sent.phase, sent.attempt) == key
        and sent.status not in ("started", result.status)
        for sent in before.attempts
    )
    if not contradicts or _refusal(step) in _GUARDS_OF_RESULTS:
        return True
    is_replay = after.inbox == before.inbox
    recorded = any((each.step, each.phase, each.attempt) == key for each in after.conflicts)
    return step.accepted and (is_replay or recorded)


def _waits_for_an_operator(state: Saga) -> bool:
    return state.status == Status.MANUAL_INTERVENTION and state.control_state == "active"


def _doubt_is_queryable(step: SagaStep) -> bool:
    state = step.before
    if not isinstance(step.command, saga.RetryResolution) or step.accepted:
        return True
    if state is None or not _waits_for_an_operator(state):
        return True
    index = position(state, state.current_step)
    row = state.steps[index]
    outcome = row.forward if state.direction == "forward" else row.compensation
    unanswered = row.resolution in ("pending", "halted") and outcome in ("unknown", "timed_out")
    can_ask = state.definition.steps[index].resolution is not None
    return not (can_ask and unanswered) or _refusal(step) in _GUARDS_OF_OPERATORS


def _operator_can_close(step: SagaStep) -> bool:
    command, before, after = step.command, step.before, step.after
    if not isinstance(command, saga.ManualClose) or before is None or after is None:
        return True
    enabled = command.policy is not None and command.policy.enable_manual_close
    if not enabled or not _waits_for_an_operator(before):
        return True
    return after.status == Status.MANUALLY_CLOSED or _refusal(step) in _GUARDS_OF_OPERATORS


def _bounded_commands(step: SagaStep) -> bool:
    """Each round of queries may send its first whatever the count; all else obeys the limits."""
    sent, state = sent_by(step), step.after
    if sent is None or state is None or isinstance(step.command, saga.OperatorCommand):
        return True
    policy = step.command.policy or saga.Policy()
    phases = [each.phase for each in state.attempts if each.step == sent.step]
    if sent.phase == Phase.RESOLVE:
        starts_a_round = step.before and step.before.status != Status.WAITING_RESOLUTION
        since = phases.index(Phase.COMPENSATE) if Phase.COMPENSATE in phases else 0
        within = phases[since:].count(Phase.RESOLVE) <= policy.resolve_max_attempts
        return bool(starts_a_round) or within
    most = {
        Phase.EXECUTE: 1,
        Phase.CANCEL: policy.cancel_max_attempts,
        Phase.COMPENSATE: policy.compensate_max_attempts,
    }
    return phases.count(sent.phase) <= most[sent.phase]


def _commands_carry_the_data(state: Saga, sent: saga.SendCommand) -> bool:
    carried = [(each.step, each.output) for each in sent.outputs or ()]
    known = [(row.name, row.output) for row in state.steps if row.output]
    return sent.input == state.input and carried == known


def _proof_keeps_its_output(step: SagaStep) -> bool:
    result, before, after = step.command, step.before, step.after
    if not isinstance(result, saga.Result) or before is None or after is None or after is before:
        return True
    index = position(before, result.step)
    old, new = before.steps[index], after.steps[index]
    proven_now = old.forward != "succeeded" and new.forward == "succeeded"
    return not proven_now or new.output == result.output


def _silence_proves_nothing(step: SagaStep) -> bool:
    before, after = step.before, step.after
    if not isinstance(step.command, saga.TimerFired) or before is None or after is None:
        return True
    ends = after.status in TERMINAL and before.status not in TERMINAL
    return not ends and all(
        new.forward == old.forward or (old.forward in _OPEN and new.forward in _OPEN)
        for old, new in zip(before.steps, after.steps, strict=True)
    )


def _overtaken_timer_starts_nothing(step: SagaStep) -> bool:
    fired, before, after = step.command, step.before, step.after
    if not isinstance(fired, saga.TimerFired) or before is None or after is None:
        return True
    if not fired.kind.endswith("_timeout") or after.version == before.version:
        return True
    phase = fired.kind.removesuffix("_timeout").replace("step", "execute")
    newest = before.attempts[-1]
    is_its_own = (newest.step, newest.phase, newest.attempt) == (fired.step, phase, fired.attempt)
    return is_its_own and newest.status == "started"


def _effects_mirror_the_state(step: SagaStep) -> bool:
    before, after = step.before, step.after
    if after is None or after is before:
        return not step.effects
    old_timers, old_attempts = (before.timers, before.attempts) if before else ((), ())
    cancelled = [
        ("cancel_timer", new.kind, new.step, new.attempt)
        for old, new in zip(old_timers, after.timers, strict=False)
        if old.state == "pending" and new.state == "cancelled"
    ]
    sent = [
        ("send_command", new.phase, new.step, new.attempt)
        for new in after.attempts[len(old_attempts) :]
    ]
    armed = [
        ("schedule_timer", new.kind, new.step, new.attempt)
        for new in after.timers[len(old_timers) :]
    ]
    told = [
        (each.type, getattr(each, "phase", None) or each.kind, each.step, each.attempt)
        for each in step.effects
    ]
    return len(sent) <= 1 and told == [*cancelled, *sent, *armed]


def _on_acceptance(name: str, statement: str, holds: Callable[[SagaStep], bool]) -> SagaProperty:
    return Property(name, statement, holds, accepted_only=True)


PROPERTIES: tuple[SagaProperty, ...] = (
    _on_acceptance(
        "terminal_is_final",
        "After a terminal status, status and version never change.",
        _changes(_terminal_is_final),
    ),
    _on_acceptance(
        "steps_run_in_order",
        "A step runs at most once, after all earlier ones succeeded, and never under a plan.",
        _sending(Phase.EXECUTE, _steps_run_in_order),
    ),
    _on_acceptance(
        "no_undo_while_in_doubt",
        "Only a step that succeeded is compensated, and only when no step's outcome is in doubt.",
        _sending(Phase.COMPENSATE, _no_undo_while_in_doubt),
    ),
    _on_acceptance(
        "undo_in_reverse",
        "A step is compensated only when every later step that succeeded is undone.",
        _sending(Phase.COMPENSATE, _undo_in_reverse),
    ),
    _on_acceptance(
        "plan_is_frozen",
        "Once there is a plan, it and every step's forward status stay as they are.",
        _changes(_plan_is_frozen),
    ),
    _on_acceptance(
        "final_facts_stay",
        "A final forward or cancel status, a proven undo and an output never change.",
        _changes(_final_facts_stay),
    ),
    _on_acceptance(
        "silent_when_held",
        "Nothing is sent while paused, and only an operator ends manual_intervention.",
        _silent_when_held,
    ),
    Property(
        "contradiction_is_recordable",
        "A result that contradicts its attempt's first is accepted, however often it comes.",
        _contradiction_is_recordable,
    ),
    Property(
        "doubt_is_queryable",
        "An operator can always ask again about a step whose round of queries is unanswered.",
        _doubt_is_queryable,
    ),
    Property(
        "operator_can_close",
        "With closing enabled, an operator can always close a saga in manual_intervention.",
        _operator_can_close,
    ),
    _on_acceptance(
        "bounded_commands",
        "Without an operator a step gets one execute, and no more cancels, compensates and "
        "queries than the policy allows, besides the first query of each round.",
        _bounded_commands,
    ),
    _on_acceptance(
        "silence_proves_nothing",
        "A timer never ends a saga, and never settles or unsettles a step's outcome.",
        _silence_proves_nothing,
    ),
    _on_acceptance(
        "overtaken_timer_starts_nothing",
        "A timeout moves the saga only if its command is the newest one, and is unanswered.",
        _overtaken_timer_starts_nothing,
    ),
    _on_acceptance(
        "effects_mirror_the_state",
        "The effects are exactly the timers cancelled, the one command sent and the timers armed.",
        _effects_mirror_the_state,
    ),
    _on_acceptance(
        "commands_carry_the_data",
        "Every command carries the saga's input and every output so far.",
        _sending(None, _commands_carry_the_data),
    ),
    _on_acceptance(
        "proof_keeps_its_output",
        "The result that proves a step's success leaves its output in the journal.",
        _proof_keeps_its_output,
    ),
)
