"""A delivery as a row, and back.

Written out, unlike the other stores' mappings, because it runs several times for every message:
a change writes only the progress, and the payload is never parsed.
"""

import json
from contextlib import suppress
from functools import cache
from typing import Any

from duraspec._internal.outbox_limits import is_id
from duraspec.core import Data, sha256
from duraspec.outbox import (
    Attempting,
    Cancellation,
    CancellationRequested,
    Causation,
    Claimed,
    Delivery,
    Ended,
    Failure,
    FailureReason,
    Inline,
    Label,
    Lease,
    Payload,
    Queued,
    Reference,
    RetryScheduled,
    Stage,
    State,
    Terms,
    UnknownOutcomePolicy,
)
from duraspec.outbox.store import Settings
from duraspec.outbox.store.rules import LEASED, UNRESOLVED, WAITING, holds_its_key, is_well_formed
from duraspec.sql._statements import Row

PHASES = {
    state: "waiting" if state in WAITING else "leased" if state in LEASED else state.value
    for state in State
}

# Every column but the row's `number` and `store` is in one of these groups.
TERMS_COLUMNS = (
    *("delivery_id", "sequence", "destination_ref", "kind", "enqueued_at"),
    *("payload", "payload_reference", "payload_byte_length", "payload_digest", "digest_is_ours"),
    *("payload_media_type", "payload_schema", "credential_ref"),
    *("idempotency_key", "external_idempotency_key", "ordering_key"),
    *("correlation_id", "causation_id", "traceparent"),
    *("unknown_outcome_policy", "visibility_timeout_ms", "attempt_timeout_ms"),
)
"""Written once, at enqueue."""
_IN_ANY_STATE = (
    *("state", "phase", "available_at", "due_at", "suspect_at", "held_key", "first_claimed_at"),
    *("max_attempts", "generation", "attempt", "retry_count"),
    *("failure_reason", "failure_message", "failure_details"),
)
_LEASED_OR_ENDED = (
    *("attempt_token", "claimed_at", "attempt_deadline_at", "visibility_expires_at"),
    *("last_activity_at", "transport_activity", "attempt_started_at"),
    *("cancellation_requested_at", "cancellation_reason", "terminal_at", "evidence"),
    *("cleanup_pending", "abandoned_attempt_token", "skipped_at", "retention"),
)
PROGRESS_COLUMNS = (*_IN_ANY_STATE, *_LEASED_OR_ENDED)
"""Written by every change, as null where `progress` gives no value."""
WAITING_COLUMNS = ("number", *TERMS_COLUMNS, *_IN_ANY_STATE)
"""All that a claim needs to read."""

_OPTIONAL_LABELS = (
    "idempotency_key",
    "external_idempotency_key",
    "ordering_key",
    "payload_media_type",
    "payload_schema",
)

_state_named, _policy_named = cache(State), cache(UnknownOutcomePolicy)  # Calling an enum is slow.


def new_row(store: str, delivery: Delivery, *, counted: bool) -> dict[str, Any]:
    """Null columns are mostly left out."""
    terms = delivery.terms
    label, payload = terms.label, terms.payload
    row = {
        "store": store,
        "delivery_id": label.delivery_id,
        "destination_ref": label.destination_ref,
        "kind": label.kind,
        "payload_digest": label.payload_digest,
        "unknown_outcome_policy": str(label.unknown_outcome_policy),
        "visibility_timeout_ms": terms.visibility_timeout_ms,
        "attempt_timeout_ms": terms.attempt_timeout_ms,
        "enqueued_at": label.enqueued_at,
        **progress(delivery),
    }
    if counted:
        row["sequence"] = label.sequence
    if isinstance(payload, Inline):
        row["payload"] = payload.value.text
        row["digest_is_ours"] = sha256(payload.value.text) == label.payload_digest
    else:
        row["payload_reference"] = payload.reference
        row["payload_byte_length"] = payload.byte_length
        row["digest_is_ours"] = False
    for name in _OPTIONAL_LABELS:
        if (value := getattr(label, name)) is not None:
            row[name] = value
    if terms.credential_ref is not None:
        row["credential_ref"] = terms.credential_ref
    if label.causation is not None:
        row["correlation_id"] = label.causation.correlation_id
        row["causation_id"] = label.causation.causation_id
        row["traceparent"] = label.causation.traceparent
    return row


def progress(delivery: Delivery) -> dict[str, Any]:
    """The columns that an edge may change. Those left out are null."""
    stage = delivery.stage
    row: dict[str, Any] = {
        "state": str(stage.state),
        "phase": PHASES[stage.state],
        "available_at": delivery.available_at,
        "max_attempts": delivery.max_attempts,
        "generation": delivery.generation,
        "attempt": delivery.attempt,
        "retry_count": delivery.retry_count,
    }
    if delivery.first_claimed_at is not None:
        row["first_claimed_at"] = delivery.first_claimed_at
    if holds_its_key(delivery):
        row["held_key"] = delivery.terms.label.ordering_key
    match stage:
        case Queued():
            row["due_at"] = delivery.available_at
        case Claimed():
            _put_lease(row, stage.lease)
        case Attempting() | CancellationRequested():
            _put_lease(row, stage.lease)
            row["attempt_started_at"] = stage.attempt_started_at
            if isinstance(stage, CancellationRequested):
                _put_cancellation(row, stage.cancellation)
        case Ended():
            _put_end(row, stage)
        case RetryScheduled():
            row["due_at"] = delivery.available_at
            _put_failure(row, stage.last_failure)
    return row


def _put_lease(row: dict[str, Any], lease: Lease) -> None:
    row["attempt_token"] = lease.attempt_token
    row["claimed_at"] = lease.claimed_at
    row["attempt_deadline_at"] = lease.attempt_deadline_at
    row["visibility_expires_at"] = lease.visibility_expires_at
    row["last_activity_at"] = lease.last_activity_at
    if lease.transport_activity is not None:
        row["transport_activity"] = lease.transport_activity.text


def _put_end(row: dict[str, Any], ended: Ended) -> None:
    row["terminal_at"] = ended.terminal_at
    if "held_key" not in row:
        row["retention"] = "unresolved" if ended.state in UNRESOLVED else "resolved"
    if ended.evidence is not None:
        row["evidence"] = ended.evidence.text
    if ended.cancellation is not None:
        _put_cancellation(row, ended.cancellation)
    if ended.failure is not None:
        _put_failure(row, ended.failure)
        row["cleanup_pending"] = ended.cleanup_pending
        row["abandoned_attempt_token"] = ended.abandoned_attempt_token
        row["skipped_at"] = ended.skipped_at


def _put_cancellation(row: dict[str, Any], cancellation: Cancellation) -> None:
    row["cancellation_requested_at"] = cancellation.cancellation_requested_at
    row["cancellation_reason"] = cancellation.cancellation_reason


def _put_failure(row: dict[str, Any], failure: Failure) -> None:
    row["failure_reason"] = str(failure.reason)
    row["failure_message"] = failure.message
    row["failure_details"] = failure.details and failure.details.text


def delivery_in(row: Row, settings: Settings) -> Delivery:
    """Raises `ValueError` or `TypeError` for a corrupt row."""
    state = _state_named(row["state"])
    due_at = row["available_at"] if row["phase"] == "waiting" else None
    if row["phase"] != PHASES[state] or row["due_at"] not in (None, due_at):
        raise ValueError("its phase or due time does not fit its state")
    terms = Terms(
        _label(row, settings),
        _payload(row),
        row["visibility_timeout_ms"],
        row["attempt_timeout_ms"],
        row["credential_ref"],
    )
    delivery = Delivery(
        terms,
        _stage(state, row),
        row["available_at"],
        row["max_attempts"],
        row["generation"],
        row["attempt"],
        row["retry_count"],
        row["first_claimed_at"],
    )
    if not (is_well_formed(delivery) and is_id(row["delivery_id"])):
        raise ValueError("it breaks the rules of its machine")
    return delivery


def _label(row: Row, settings: Settings) -> Label:
    causes = row["correlation_id"], row["causation_id"], row["traceparent"]
    return Label(
        namespace=settings.namespace,
        owner_id=settings.owner_id,
        delivery_id=row["delivery_id"],
        sequence=row["number"] if row["sequence"] is None else row["sequence"],
        destination_ref=row["destination_ref"],
        kind=row["kind"],
        payload_digest=row["payload_digest"],
        unknown_outcome_policy=_policy_named(row["unknown_outcome_policy"]),
        enqueued_at=row["enqueued_at"],
        idempotency_key=row["idempotency_key"],
        external_idempotency_key=row["external_idempotency_key"],
        ordering_key=row["ordering_key"],
        payload_media_type=row["payload_media_type"],
        payload_schema=row["payload_schema"],
        causation=Causation(*causes) if any(causes) else None,
    )


def _payload(row: Row) -> Payload:
    text = row["payload"]
    if text is None:
        return Reference(
            row["payload_reference"], row["payload_digest"], row["payload_byte_length"]
        )
    if not row["digest_is_ours"]:
        return Inline(_checked_data(text))
    if not isinstance(text, str) or sha256(text) != row["payload_digest"]:
        raise ValueError("its payload does not match its digest")
    return Inline(Data(text))


def _stage(state: State, row: Row) -> Stage:
    if state is State.QUEUED:
        return Queued()
    if state is State.RETRY_SCHEDULED:
        return RetryScheduled(_failure(row))
    if state is State.CLAIMED:
        return Claimed(_lease(row))
    if state is State.ATTEMPTING:
        return Attempting(_lease(row), row["attempt_started_at"])
    cancellation = Cancellation(row["cancellation_requested_at"], row["cancellation_reason"])
    if state is State.CANCELLATION_REQUESTED:
        return CancellationRequested(_lease(row), row["attempt_started_at"], cancellation)
    if row["terminal_at"] is None:
        raise ValueError("it has ended, and has no terminal_at")
    return Ended(
        state,
        row["terminal_at"],
        _data(row["evidence"]),
        None if row["failure_reason"] is None else _failure(row),
        None if row["cancellation_requested_at"] is None else cancellation,
        row["cleanup_pending"],
        row["abandoned_attempt_token"],
        row["skipped_at"],
    )


def _lease(row: Row) -> Lease:
    if row["attempt_token"] is None:
        raise ValueError("it is leased, and has no attempt_token")
    return Lease(
        row["attempt_token"],
        row["claimed_at"],
        row["attempt_deadline_at"],
        row["visibility_expires_at"],
        row["last_activity_at"],
        _data(row["transport_activity"]),
    )


def _failure(row: Row) -> Failure:
    reason = FailureReason(row["failure_reason"])
    return Failure(reason, row["failure_message"], _data(row["failure_details"]))


def _data(text: str | None) -> Data | None:
    return None if text is None else _checked_data(text)


def _checked_data(text: str) -> Data:
    with suppress(RecursionError):  # Deep is not corrupt: it was written from a shallower stack.
        json.loads(text)
    return Data(text)
