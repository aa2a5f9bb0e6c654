"""A saga as a row, and back.

Written out, because it runs for every transition, and the definition stays in the catalog.
"""

import json
from typing import Any

from duraspec.core import Data, canonical_json, frozen, is_integer
from duraspec.saga import (
    MACHINE,
    Attempt,
    Conflict,
    ControlState,
    Definition,
    Direction,
    JournalRow,
    Operation,
    ReceivedSignal,
    Result,
    Saga,
    Status,
    Timer,
    TimerState,
    Transition,
)
from duraspec.saga.store import Record, Summary
from duraspec.sql._saga._logs import LogColumn
from duraspec.sql._statements import Row

_LOGS = {
    "steps": LogColumn(JournalRow),
    "attempts": LogColumn(Attempt),
    "timers": LogColumn(Timer),
    "transitions": LogColumn(Transition),
    "inbox": LogColumn(str),
    "conflicts": LogColumn(Conflict),
    "controls": LogColumn(Operation),
    "operations": LogColumn(Operation),
}
_DEFERRED = LogColumn(Result)
_SIGNALS = LogColumn(ReceivedSignal)

SUMMARY_COLUMNS = (
    *("saga_id", "business_key", "workflow", "definition_version", "status"),
    *("current_step", "paused", "version", "failure_code"),
)


@frozen
class SagaTimes:
    """When a saga started, moved and ended, in milliseconds since 1970.

    A time is `None` if it has not come, or if a release before schema version 2 did the work.
    """

    started_at: int | None
    ended_at: int | None
    transitions: tuple[int | None, ...]
    """One for each of the saga's `transitions`."""


def new_row(record: Record, now: int) -> dict[str, Any]:
    saga = record.saga
    return {
        "tenant_id": saga.tenant_id,
        "workflow": saga.definition.name,
        "business_key": saga.business_key,
        "definition_version": saga.definition.version,
        "definition_digest": saga.definition_digest,
        "start_request_digest": saga.start_request_digest,
        "deadline_at": saga.deadline_at,
        "input": saga.input and saga.input.text,
        "started_at": now,
        **changed_row(record, None, {}, now),
    }


def changed_row(record: Record, before: Saga | None, read: Row, now: int) -> dict[str, Any]:
    """The columns that edges change. `before` is what the row `read` held."""
    saga = record.saga
    row = {
        "saga_id": saga.saga_id,
        "status": saga.status.value,
        "direction": saga.direction.value,
        "current_step": saga.current_step,
        "version": saga.version,
        "paused": saga.is_paused or None,
        "control_version": saga.control_version,
        "failure_code": saga.failure_code,
        "plan_version": saga.plan_version,
        "ended_at": record.ended_at,
        "deferred": _DEFERRED.write(record.deferred),
        "signals": _SIGNALS.write(saga.signals) if saga.signals else None,
        "waiting_until": _waiting_until(saga),
    }
    times = _transition_times(read) if before else []
    row["transition_times"] = canonical_json(times + [now] * (saga.version - len(times)))
    for name, column in _LOGS.items():
        log = getattr(saga, name)
        row[name] = read[name] if log is getattr(before, name, None) else column.write(log)
    return row


def record_in(row: Row, definition: Definition) -> Record:
    """Raises one of many errors if the specification could not have written the row."""
    saga = Saga(
        saga_id=row["saga_id"],
        tenant_id=row["tenant_id"],
        business_key=row["business_key"],
        definition=definition,
        deadline_at=row["deadline_at"],
        definition_digest=row["definition_digest"],
        start_request_digest=row["start_request_digest"],
        status=Status(row["status"]),
        direction=Direction(row["direction"]),
        current_step=row["current_step"],
        version=row["version"],
        control_state=_control_state(row),
        control_version=row["control_version"],
        failure_code=row["failure_code"],
        plan_version=row["plan_version"],
        input=None if row["input"] is None else Data.of(json.loads(row["input"])),
        signals=_SIGNALS.read(row["signals"] or "[]") or None,
        **{name: column.read(row[name]) for name, column in _LOGS.items()},
    )
    record = Record(saga, row["ended_at"], _DEFERRED.read(row["deferred"]) or None)
    _check(record)
    return record


def summary_in(row: Row) -> Summary:
    return Summary(
        saga_id=row["saga_id"],
        business_key=row["business_key"],
        workflow=row["workflow"],
        definition_version=row["definition_version"],
        status=Status(row["status"]),
        current_step=row["current_step"],
        control_state=_control_state(row),
        version=row["version"],
        failure_code=row["failure_code"],
    )


def times_in(row: Row) -> SagaTimes:
    return SagaTimes(row["started_at"], row["ended_at"], tuple(_transition_times(row)))


def _transition_times(row: Row) -> list[int | None]:
    """One for each version. They decide nothing, so those that cannot be read are only unknown."""
    try:
        times = [each if is_integer(each) else None for each in json.loads(row["transition_times"])]
    except (TypeError, ValueError, RecursionError):
        times = []
    return (times + [None] * row["version"])[: row["version"]]


def _waiting_until(saga: Saga) -> int | None:
    step = saga.definition.step_named(saga.current_step)
    if saga.status != Status.RUNNING or step is None or not step.wait:
        return None
    pending = (timer.due_at for timer in saga.timers if timer.state == TimerState.PENDING)
    return min(pending, default=None)


def _control_state(row: Row) -> ControlState:
    return ControlState.PAUSED if row["paused"] else ControlState.ACTIVE


def _check(record: Record) -> None:
    saga = record.saga
    names = [step.name for step in saga.definition.steps]
    if [row.name for row in saga.steps] != names or saga.current_step not in (None, *names):
        raise ValueError("its steps are not its definition's")
    if not saga.is_terminal == (record.ended_at is not None) == (saga.current_step is None):
        raise ValueError("its status, current_step and ended_at disagree")
    if not (saga.attempts or saga.definition.steps[0].wait):
        raise ValueError("it has sent nothing")
    if saga.control_version != len(saga.controls) + 1 or saga.is_paused != len(saga.controls) % 2:
        raise ValueError("it is not paused as its controls say")
    for invariant in MACHINE.invariants:
        if not invariant.holds(saga):
            raise ValueError(f"it breaks the invariant {invariant.name}")
