"""Completion: one subscription to an execution's end. `duraspec.completion.store` keeps many."""

from duraspec.completion._backoff import retry_delay
from duraspec.completion._commands import (
    Activate,
    Command,
    Confirmed,
    Deliver,
    Lease,
    Outcome,
    Retry,
    Settle,
    Subscribe,
    TryAgain,
    is_valid_outcome,
)
from duraspec.completion._decisions import (
    Create,
    DeliveryResult,
    Ending,
    Replay,
    Schedule,
    Sibling,
    admit,
    bind_destination,
    may_retire,
    order_results,
    select_due,
)
from duraspec.completion._destinations import decode_destinations, destination_url, http_destination
from duraspec.completion._event import Execution, Trace, build_event, event_bytes
from duraspec.completion._event_check import decode_event, validate_event
from duraspec.completion._event_names import event_id, result_ref
from duraspec.completion._http import classify_response, request_headers
from duraspec.completion._machine import MACHINE
from duraspec.completion._profile import LEDGENCE, NEUTRAL, Profile
from duraspec.completion._reasons import Reason, ledgence_error
from duraspec.completion._record import State, Subscription, SubscriptionStatus
from duraspec.completion._requests import (
    Destination,
    Kind,
    RetryRequest,
    Scope,
    SubscribeRequest,
    Target,
    decode_retry,
    decode_subscribe,
)
from duraspec.completion._status import status, validate_lease, validate_subscription
from duraspec.completion._step import step
from duraspec.completion._strict_json import decode_json
from duraspec.completion._text import decode_correlation, encode_correlation, validate_text

__all__ = [
    "LEDGENCE",
    "MACHINE",
    "NEUTRAL",
    "Activate",
    "Command",
    "Confirmed",
    "Create",
    "Deliver",
    "DeliveryResult",
    "Destination",
    "Ending",
    "Execution",
    "Kind",
    "Lease",
    "Outcome",
    "Profile",
    "Reason",
    "Replay",
    "Retry",
    "RetryRequest",
    "Schedule",
    "Scope",
    "Settle",
    "Sibling",
    "State",
    "Subscribe",
    "SubscribeRequest",
    "Subscription",
    "SubscriptionStatus",
    "Target",
    "Trace",
    "TryAgain",
    "admit",
    "bind_destination",
    "build_event",
    "classify_response",
    "decode_correlation",
    "decode_destinations",
    "decode_event",
    "decode_json",
    "decode_retry",
    "decode_subscribe",
    "destination_url",
    "encode_correlation",
    "event_bytes",
    "event_id",
    "http_destination",
    "is_valid_outcome",
    "ledgence_error",
    "may_retire",
    "order_results",
    "request_headers",
    "result_ref",
    "retry_delay",
    "select_due",
    "status",
    "step",
    "validate_event",
    "validate_lease",
    "validate_subscription",
    "validate_text",
]
