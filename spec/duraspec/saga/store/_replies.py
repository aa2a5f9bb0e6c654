"""What the store answers. Commands for services are no replies: they go into its outbox."""

from enum import StrEnum, auto
from typing import ClassVar, TypeAlias

from duraspec.core import frozen
from duraspec.saga._state import Conflict, ControlState, Operation, Status, Transition
from duraspec.saga.store._commands import Lease


@frozen
class Started:
    type: ClassVar[str] = "started"
    saga_id: str
    """After a replay, the id of the saga that was there."""
    created: bool


@frozen
class BatchReport:
    type: ClassVar[str] = "batch_report"
    started: int
    duplicates: int
    unprocessed: int
    failure: str | None
    """Why the first unprocessed object could not be started, if that is what ended the batch."""


class Handling(StrEnum):
    APPLIED = auto()
    REPLAYED = auto()
    DEFERRED = auto()
    """The saga is paused, so its timer was handed back, or its result was kept."""
    REFUSED = auto()
    """An item of a batch. By itself, it would have been rejected for `reason`."""


@frozen
class Handled:
    type: ClassVar[str] = "handled"
    saga_id: str
    handling: Handling
    reason: str | None = None


@frozen
class Purged:
    type: ClassVar[str] = "purged"
    saga_id: str


@frozen
class Summary:
    """A saga in a listing. It shows no payload, input or output."""

    type: ClassVar[str] = "summary"
    saga_id: str
    business_key: str
    workflow: str
    definition_version: int
    status: Status
    current_step: str | None
    control_state: ControlState
    version: int
    failure_code: str | None


@frozen
class AuditLine:
    """One entry of a log, numbered from 1. Just one of the last three is set."""

    type: ClassVar[str] = "audit_line"
    position: int
    transition: Transition | None = None
    operation: Operation | None = None
    conflict: Conflict | None = None


Reply: TypeAlias = Started | BatchReport | Handled | Lease | Purged | Summary | AuditLine
