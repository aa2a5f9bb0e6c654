"""How a saga came to rest, in the words of the workflow's author."""

from duraspec.saga import Direction, Escalation, ForwardStatus, Saga, Status

_UNDO_AGAIN, _ASK_AGAIN, _CLOSE = "retry_compensation", "retry_resolution", "manual_close"
_TROUBLES: dict[str | None, tuple[str, str | None]] = {
    Escalation.STEP_HALTED: ("halted", _CLOSE),
    Escalation.COMPENSATION_HALTED: ("halted", _UNDO_AGAIN),
    Escalation.RESOLUTION_HALTED: ("is in doubt, and the query halted", _ASK_AGAIN),
    Escalation.UNKNOWN_NOT_ALLOWED: ("is in doubt, and a local step cannot be queried", _CLOSE),
    Escalation.CANCEL_ATTEMPTS_EXHAUSTED: ("timed out, and no cancel was answered", _CLOSE),
    Escalation.COMPENSATION_ATTEMPTS_EXHAUSTED: ("used up its attempts", _UNDO_AGAIN),
    Escalation.RESOLVE_ATTEMPTS_EXHAUSTED: ("is in doubt after the last query", _ASK_AGAIN),
    Escalation.RESOLUTION_BUDGET_EXHAUSTED: ("is in doubt when its time is up", _ASK_AGAIN),
    Escalation.DEADLINE_EXCEEDED: ("is unsettled at the deadline", None),
}
"""What is wrong, and the operator's command that then applies."""
_FAILURES = {ForwardStatus.REJECTED: "was rejected", ForwardStatus.CANCELLED: "was cancelled"}


def ending_of(saga: Saga) -> str | None:
    if saga.status == Status.COMPLETED:
        return "completed"
    if saga.status == Status.COMPENSATED:
        last = [row for row in saga.steps if row.forward != ForwardStatus.PENDING][-1]
        return f"compensated after {last.name} {_FAILURES.get(last.forward, 'succeeded too late')}"
    if saga.status != Status.MANUAL_INTERVENTION:
        return None
    subject = ("" if saga.direction == Direction.FORWARD else "undoing ") + str(saga.current_step)
    trouble, remedy = _TROUBLES.get(saga.failure_code, ("met a contradiction", None))
    return f"needs an operator: {subject} {trouble}" + (f" (use {remedy})" if remedy else "")
