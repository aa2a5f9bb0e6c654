"""What happens to a message from another process, whichever way it came."""

import time

from duraspec.core import Data, DuraspecError
from duraspec.outbox import Outcome
from duraspec.wire import parse_json
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._transport import DUPLICATE, Message, Sent, Transport, send_safely


def data_in(body: bytes) -> Data | None:
    try:
        return Data.of(parse_json(body.decode()))
    except (ValueError, DuraspecError):
        return None


async def hand_over(
    receiver: Transport, message: Message, source: str, metrics: Metrics | None
) -> Sent:
    started = time.monotonic()
    sent = await send_safely(receiver, message)
    if metrics:
        metrics._of(Measure.RECEIVE_SECONDS, source).observe(time.monotonic() - started)
    count(sent.outcome, source, metrics)
    return sent


def count(outcome: Outcome, source: str, metrics: Metrics | None) -> None:
    if metrics:
        metrics._of(Measure.RECEIVED, source, outcome.status.value).inc()
        if outcome is DUPLICATE:
            metrics._of(Measure.DUPLICATES, source).inc()
