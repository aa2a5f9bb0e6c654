"""What a step's runner reports, and what it is told to do in return."""

from enum import StrEnum
from typing import ClassVar, TypeAlias

from duraspec.core import frozen
from duraspec.fault._budget import DeliveryMode
from duraspec.fault._decision import Decision, Evidence
from duraspec.fault._kinds import Category, Phase
from duraspec.fault._policy import Policy
from duraspec.fault._scalars import Count, Nanoseconds, Unsigned


class Outcome(StrEnum):
    COMMITTED = "committed"
    NOT_COMMITTED = "not_committed"
    UNKNOWN = "unknown"


@frozen
class Start:
    type: ClassVar[str] = "start"
    policy: Policy
    delivery_mode: DeliveryMode


@frozen
class Fault:
    """A reader, processor or writer failed."""

    type: ClassVar[str] = "fault"
    phase: Phase
    position: Count
    """The item's number. For a write, that of the chunk's first item."""
    category: Category
    evidence: Evidence
    stop_requested: bool = False


@frozen
class Wake:
    """The delay has passed."""

    type: ClassVar[str] = "wake"


@frozen
class Commit:
    type: ClassVar[str] = "commit"
    outcome: Outcome


@frozen
class Complete:
    """The input has ended."""

    type: ClassVar[str] = "complete"


@frozen
class Stop:
    type: ClassVar[str] = "stop"
    interrupts_attempt: bool
    """A chunk's transaction is open."""


@frozen
class Crash:
    """The process died, and was found dead."""

    type: ClassVar[str] = "crash"


@frozen
class Recover:
    """Somebody has established whether the commit landed."""

    type: ClassVar[str] = "recover"
    applied: bool


@frozen
class Restart:
    type: ClassVar[str] = "restart"


Command: TypeAlias = Start | Fault | Wake | Commit | Complete | Stop | Crash | Recover | Restart


@frozen
class Decided:
    type: ClassVar[str] = "decided"
    decision: Decision


@frozen
class Rollback:
    type: ClassVar[str] = "rollback"


@frozen
class ReserveRetry:
    """Store the new state in a transaction of its own: after the rollback, before the wait."""

    type: ClassVar[str] = "reserve_retry"
    ordinal: Unsigned


@frozen
class Wait:
    type: ClassVar[str] = "wait"
    delay_ns: Nanoseconds


@frozen
class CancelWait:
    type: ClassVar[str] = "cancel_wait"


Effect: TypeAlias = Decided | Rollback | ReserveRetry | Wait | CancelWait
