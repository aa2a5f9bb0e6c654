"""Rules of starting and operating sagas, each over the few rows concerned."""

from collections.abc import Callable
from typing import get_args

from duraspec import saga
from duraspec.core import Accepted, Rejected, replace
from duraspec.saga import Action, TriggerKind
from duraspec.saga.store._commands import Operate, Reason, Start, StartScheduled, Turn
from duraspec.saga.store._progress import Progress, Refusal, caught_up, progress
from duraspec.saga.store._replies import BatchReport, Started
from duraspec.saga.store._state import CatalogEntry, Record, Tenant

_OPERATOR_COMMANDS = {each.type: each for each in get_args(saga.OperatorCommand)}
_BEFORE_THE_RATE = (
    saga.Reason.INVALID_POLICY,
    saga.Reason.INVALID_CONTEXT,
    saga.Reason.PERMISSION_DENIED,
    saga.Reason.MANUAL_CLOSE_DISABLED,
    saga.Reason.NOT_FOUND,
    saga.Reason.INVALID_OPERATION_ID,
    saga.Reason.OPERATION_CONFLICT,
)


def start(
    command: Start, entry: CatalogEntry, tenant: Tenant, found: Record | None, *, id_taken: bool
) -> Progress | Refusal:
    """`found` has the same tenant, workflow and business key, under any version."""
    request = saga.Start(
        now=command.now,
        saga_id=command.saga_id,
        tenant_id=command.tenant_id,
        business_key=command.business_key,
        definition=entry.definition,
        trigger_kind=command.trigger_kind,
        trigger_id=command.trigger_id,
        deadline_at=command.deadline_at,
        raw_payload=command.raw_payload,
        lifecycle=entry.lifecycle,
        authority=command.authority,
        input=command.input,
    )
    result = saga.step(found.saga if found else None, request)
    if isinstance(result, Rejected):
        return result
    if found is None and id_taken:
        return Rejected(saga.Reason.REQUEST_CONFLICT)
    if found is None and is_full(tenant):
        return Rejected(Reason.TENANT_QUOTA_EXCEEDED)
    return progress(found, result, command.now)


def is_full(tenant: Tenant) -> bool:
    return tenant.max_unfinished is not None and tenant.unfinished >= tenant.max_unfinished


def operate(
    found: Record | None, command: Operate, tenant: Tenant
) -> tuple[Progress, Tenant] | Refusal:
    """Only a command that is accepted and new counts against the tenant's rate."""
    result = saga.step(found.saga if found else None, operator_command(command))
    if found and isinstance(result, Accepted) and result.state is found.saga:
        return progress(found, result, command.now), tenant
    is_switch = command.action in (Action.PAUSE, Action.RESUME)
    if isinstance(result, Rejected) and (is_switch or result.reason in _BEFORE_THE_RATE):
        return result
    charged = _charged(tenant, command.now)
    if charged is None:
        return Rejected(Reason.TENANT_ACTION_RATE_EXCEEDED)
    if isinstance(result, Rejected):
        return result
    made = progress(found, result, command.now)
    if command.action == Action.RESUME:
        return caught_up(made.record, command.now), charged
    return made, charged


def operator_command(command: Operate) -> saga.OperatorCommand:
    made: saga.OperatorCommand = _OPERATOR_COMMANDS[command.action](
        command.now,
        command.operation_id,
        command.actor,
        command.reason,
        command.permissions,
        command.tenant_id,
        command.expected_version,
        command.expected_control_version,
        command.policy,
    )
    return made


def _charged(tenant: Tenant, now: int) -> Tenant | None:
    """The tenant after one more action, if its window has room."""
    if tenant.action_rate is None:
        return tenant
    window_start = now - now % tenant.action_rate.window_ms
    spent = tenant.actions if window_start == tenant.window_start else 0
    if spent >= tenant.action_rate.max_actions:
        return None
    return replace(tenant, window_start=window_start, actions=spent + 1)


def run_scheduled(
    command: StartScheduled,
    size: int,
    turn_at: Callable[[int], Turn],
    start_one: Callable[[Start], Started | Refusal],
) -> BatchReport:
    """Start a saga for each of `size` objects, until something says stop. Replays count too."""
    started = duplicates = 0
    failure = None
    for position in range(size if command.max_items is None else min(size, command.max_items)):
        turn = turn_at(position)
        if not turn.leading or (command.stop_at is not None and turn.now >= command.stop_at):
            break
        answer = start_one(_scheduled_start(command, turn))
        if isinstance(answer, Rejected):
            failure = answer.reason.value
            break
        started += answer.created
        duplicates += not answer.created
    return BatchReport(started, duplicates, size - started - duplicates, failure)


def _scheduled_start(command: StartScheduled, turn: Turn) -> Start:
    key = saga.scheduled_business_key(command.task_name, command.scheduled_at, turn.object_id)
    assert isinstance(key, str), "a code and a time always make a key"
    return Start(
        now=turn.now,
        saga_id=turn.saga_id,
        tenant_id=command.tenant_id,
        workflow=command.workflow,
        version=command.version,
        business_key=key,
        trigger_kind=TriggerKind.TIMER,
        trigger_id=key,
        input=turn.input,
    )
