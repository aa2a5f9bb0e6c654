"""What the consumer of a broker does with a message that it could not finish.

A broker brings a message again for as long as nobody ends it, so the consumer keeps the budget. It
spends that only on failures that the message may have caused. Whatever would befall any message,
such as a database that is away, is deferred: a dead letter then would strand work that was sound.
"""

from enum import StrEnum

from duraspec.participant._dispositions import (
    MAX_RETRIES,
    Action,
    Disposition,
    command_disposition,
    result_disposition,
)

_DEFERRED = (
    *("store_unavailable", "commit_rejected", "commit_uncertain", "rollback_failed"),
    *("version_unknown", "gate_busy", "paused", "authority_unavailable", "receiver_unavailable"),
)
# Applying a result runs none of the application's code, so a hang or a crash is never its doing.
_DEFERRED_FOR_RESULTS = ("deadline_elapsed", "interrupted")
_FIRST_RETRY_MS = 500
_DEFERRAL_STEP_MS = 250
_MOST_DOUBLINGS = 32


class Traffic(StrEnum):
    """What a consumer's messages are."""

    SAGA_COMMAND = "saga_command"
    SAGA_RESULT = "saga_result"
    MESSAGE = "message"


def consumer_disposition(
    traffic: Traffic, error: str, retry_attempt: int, max_retries: int = MAX_RETRIES
) -> Disposition:
    """What a broker's consumer does with a message that failed with this error.

    `retry_attempt` numbers the message's ordinary failures from 1.
    """
    if error in _DEFERRED or (traffic == Traffic.SAGA_RESULT and error in _DEFERRED_FOR_RESULTS):
        return Disposition(Action.DEFER, None)
    if error == "payload_undecodable":
        return Disposition(Action.DEAD_LETTER, f"{traffic}_payload_undecodable")
    if traffic == Traffic.SAGA_COMMAND:
        return command_disposition(error, retry_attempt, max_retries)
    if traffic == Traffic.SAGA_RESULT:
        return result_disposition(error, retry_attempt, max_retries)
    if retry_attempt <= max_retries:
        return Disposition(Action.RETRY, None)
    return Disposition(Action.DEAD_LETTER, "message_retry_exhausted")


def redelivery_delay(action: Action, count: int, asked_ms: int, longest_ms: int) -> int:
    """The milliseconds until a message that was given back should come again.

    For a retry, `count` numbers its ordinary failures from 1, and the wait doubles. Otherwise it
    numbers all deliveries, and the wait grows slowly, since the cause may end at any moment.
    """
    if action == Action.RETRY:
        own = _FIRST_RETRY_MS << min(max(count - 1, 0), _MOST_DOUBLINGS)
    else:
        own = _DEFERRAL_STEP_MS * max(count, 1)
    return min(max(own, asked_ms), longest_ms)
