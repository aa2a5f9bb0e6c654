"""What the host must do once the new state is stored, in the order of these classes."""

from typing import ClassVar

from duraspec.core import Data, frozen
from duraspec.saga._payload import RawPayload, StepOutput
from duraspec.saga._state import Phase, TimerKind


@frozen
class CancelTimer:
    type: ClassVar[str] = "cancel_timer"
    kind: TimerKind
    step: str | None
    attempt: int
    timer_id: str


@frozen
class SendCommand:
    """Deliver this to the step's owner, at least once."""

    type: ClassVar[str] = "send_command"
    saga_id: str
    tenant_id: str
    workflow: str
    definition_version: int
    definition_digest: str
    step: str
    phase: Phase
    attempt: int
    effect_id: str
    command_id: str
    recovery_operation_id: str | None
    """Set if an operator asked for it."""
    raw_payload: RawPayload | None
    """On a saga's first command only."""
    input: Data | None = None
    outputs: tuple[StepOutput, ...] | None = None
    """Every output so far, in the order of the steps; `None` if there is none."""


@frozen
class ScheduleTimer:
    type: ClassVar[str] = "schedule_timer"
    kind: TimerKind
    step: str | None
    attempt: int
    timer_id: str
    due_at: int


Effect = CancelTimer | SendCommand | ScheduleTimer
