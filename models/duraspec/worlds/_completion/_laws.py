"""What must hold of the pure functions, whatever their input."""

from duraspec import completion
from duraspec.core import Data, Rejected
from duraspec.worlds._completion import _data as data
from duraspec.worlds._data import Pick
from duraspec.worlds._properties import Law


def _event_survives_the_wire(pick: Pick) -> bool:
    execution = data.execution(data.scope(pick), data.target(pick), pick)
    event = completion.build_event(execution)
    if isinstance(event, Rejected):
        return False
    received = completion.decode_event(completion.event_bytes(event))
    if not isinstance(received, Data) or received != event:
        return False
    key = received.value.get("ldgcorrelationkey")
    if "ldgcorrelationkeyencoding" in received.value:
        key = completion.decode_correlation(key)
    return bool(key == execution.correlation_key)


def _retry_after_bounded(pick: Pick) -> bool:
    seconds = pick((301, 0, 300, 9_999_999_999, 2**64 - 1, 2**64))
    outcome = completion.classify_response(pick((429, 301, 503)), [("Retry-After", str(seconds))])
    return isinstance(outcome, completion.TryAgain) and (outcome.retry_after_ms or 0) <= 300_000


LAWS = (
    Law(
        "event_survives_the_wire",
        "A receiver reads back the event that was built, and the correlation key in it.",
        _event_survives_the_wire,
    ),
    Law(
        "retry_after_bounded",
        "No response asks for a delay of more than 300 s.",
        _retry_after_bounded,
    ),
)
