"""Which status may follow which."""

from typing import Literal

from duraspec.core import Rejected
from duraspec.saga._reasons import TransitionReason
from duraspec.saga._state import Status

_ONWARD = (
    Status.RUNNING,
    Status.WAITING_RESOLUTION,
    Status.COMPENSATING,
    Status.COMPLETED,
    Status.MANUAL_INTERVENTION,
)
SUCCESSORS = {
    Status.RUNNING: (*_ONWARD, Status.CANCELLING),
    Status.CANCELLING: (*_ONWARD, Status.CANCELLING),
    Status.WAITING_RESOLUTION: _ONWARD,
    Status.COMPENSATING: (
        Status.WAITING_RESOLUTION,
        Status.COMPENSATING,
        Status.COMPENSATED,
        Status.MANUAL_INTERVENTION,
    ),
    Status.MANUAL_INTERVENTION: (
        Status.RUNNING,
        Status.WAITING_RESOLUTION,
        Status.COMPENSATING,
        Status.MANUALLY_CLOSED,
    ),
}


def check_transition(
    from_: Status, to: Status, any_compensation_succeeded: bool, manual_close_audited: bool
) -> Literal[True] | Rejected[TransitionReason]:
    if to not in SUCCESSORS.get(from_, ()):
        return Rejected(TransitionReason.TRANSITION_ILLEGAL)
    resumes_forward = from_ == Status.MANUAL_INTERVENTION and to == Status.RUNNING
    if resumes_forward and any_compensation_succeeded:
        return Rejected(TransitionReason.TRANSITION_FORWARD_AFTER_COMPENSATION)
    if to == Status.MANUALLY_CLOSED and not manual_close_audited:
        return Rejected(TransitionReason.TRANSITION_MANUAL_CLOSE_UNAUDITED)
    return True
