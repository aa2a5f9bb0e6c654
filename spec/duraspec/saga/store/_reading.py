"""Listings and audit pages. Neither ever crosses from one tenant to another."""

from duraspec.saga._state import Conflict, Operation, Saga, Transition
from duraspec.saga.store._commands import Audit, List
from duraspec.saga.store._replies import AuditLine, Summary


def is_listed(saga: Saga, command: List) -> bool:
    return (
        saga.tenant_id == command.tenant_id
        and command.status in (None, saga.status)
        and command.workflow in (None, saga.definition.name)
        and command.paused in (None, saga.is_paused)
        and (command.after is None or saga.saga_id > command.after)
    )


def summary(saga: Saga) -> Summary:
    return Summary(
        saga_id=saga.saga_id,
        business_key=saga.business_key,
        workflow=saga.definition.name,
        definition_version=saga.definition.version,
        status=saga.status,
        current_step=saga.current_step,
        control_state=saga.control_state,
        version=saga.version,
        failure_code=saga.failure_code,
    )


def audit_page(saga: Saga, command: Audit) -> tuple[AuditLine, ...]:
    page = getattr(saga, command.log)[command.after : command.after + command.limit]
    return tuple(_audit_line(*each) for each in enumerate(page, command.after + 1))


def _audit_line(position: int, entry: Transition | Operation | Conflict) -> AuditLine:
    match entry:
        case Transition():
            return AuditLine(position, transition=entry)
        case Operation():
            return AuditLine(position, operation=entry)
        case Conflict():
            return AuditLine(position, conflict=entry)
