"""The record of one delivery.

`Terms` are fixed at enqueue. The stage holds what only some states have, so that a field foreign
to a state cannot be written down. On the wire all of it is one flat object.
"""

from enum import StrEnum
from typing import ClassVar, Literal, TypeAlias

from duraspec.core import Data, Flat, FreeText, frozen


class State(StrEnum):
    QUEUED = "queued"
    RETRY_SCHEDULED = "retry_scheduled"
    CLAIMED = "claimed"
    ATTEMPTING = "attempting"
    CANCELLATION_REQUESTED = "cancellation_requested"
    ACKNOWLEDGED = "acknowledged"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    UNKNOWN_OUTCOME = "unknown_outcome"
    DEAD_LETTERED = "dead_lettered"


TerminalState: TypeAlias = Literal[
    State.ACKNOWLEDGED, State.REJECTED, State.CANCELLED, State.UNKNOWN_OUTCOME, State.DEAD_LETTERED
]
WAITING = (State.QUEUED, State.RETRY_SCHEDULED)
LEASED = (State.CLAIMED, State.ATTEMPTING, State.CANCELLATION_REQUESTED)
REOPENABLE = (State.UNKNOWN_OUTCOME, State.DEAD_LETTERED, State.REJECTED)
TERMINAL = (State.ACKNOWLEDGED, State.CANCELLED, *REOPENABLE)


class UnknownOutcomePolicy(StrEnum):
    """What becomes of a delivery that was perhaps sent."""

    PARK = "park"
    DEAD_LETTER = "dead_letter"
    RETRY_WITH_IDEMPOTENCY = "retry_with_idempotency"


class FailureReason(StrEnum):
    RETRYABLE = "retryable"
    APPLICATION = "application"
    CANCELLED = "cancelled"
    UNKNOWN_OUTCOME = "unknown_outcome"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"


@frozen
class Failure:
    reason: FailureReason
    message: FreeText | None = None
    details: Data | None = None


@frozen
class Inline:
    form: ClassVar[str] = "inline"
    value: Data


@frozen
class Reference:
    form: ClassVar[str] = "reference"
    reference: str
    digest: str
    byte_length: int | None = None


Payload: TypeAlias = Inline | Reference


@frozen
class Causation:
    correlation_id: str | None = None
    causation_id: str | None = None
    traceparent: str | None = None


NO_CAUSATION = Causation()


@frozen
class Label:
    """The terms that a receipt shows."""

    namespace: str
    owner_id: str
    delivery_id: str
    sequence: int
    destination_ref: str
    kind: str
    payload_digest: str
    unknown_outcome_policy: UnknownOutcomePolicy
    enqueued_at: int
    idempotency_key: str | None = None
    external_idempotency_key: str | None = None
    ordering_key: str | None = None
    payload_media_type: str | None = None
    payload_schema: str | None = None
    causation: Causation | None = None


@frozen
class Terms:
    label: Flat[Label]
    payload: Payload
    visibility_timeout_ms: int
    attempt_timeout_ms: int
    credential_ref: str | None = None


@frozen
class Lease:
    attempt_token: str
    claimed_at: int
    attempt_deadline_at: int
    visibility_expires_at: int
    last_activity_at: int
    transport_activity: Data | None = None


@frozen
class Cancellation:
    cancellation_requested_at: int
    cancellation_reason: str | None = None


@frozen
class Queued:
    state: ClassVar[State] = State.QUEUED


@frozen
class RetryScheduled:
    state: ClassVar[State] = State.RETRY_SCHEDULED
    last_failure: Failure


@frozen
class Claimed:
    state: ClassVar[State] = State.CLAIMED
    lease: Flat[Lease]


@frozen
class Attempting:
    state: ClassVar[State] = State.ATTEMPTING
    lease: Flat[Lease]
    attempt_started_at: int


@frozen
class CancellationRequested:
    state: ClassVar[State] = State.CANCELLATION_REQUESTED
    lease: Flat[Lease]
    attempt_started_at: int
    cancellation: Flat[Cancellation]


@frozen
class Ended:
    state: TerminalState
    terminal_at: int
    evidence: Data | None = None
    failure: Failure | None = None
    cancellation: Flat[Cancellation | None] = None
    cleanup_pending: bool | None = None
    abandoned_attempt_token: str | None = None
    skipped_at: int | None = None


Waiting: TypeAlias = Queued | RetryScheduled
Begun: TypeAlias = Attempting | CancellationRequested
Leased: TypeAlias = Claimed | Begun
Stage: TypeAlias = Waiting | Leased | Ended


@frozen
class Delivery:
    record_version: ClassVar[int] = 1
    terms: Flat[Terms]
    stage: Flat[Stage]
    available_at: int
    max_attempts: int
    generation: int
    attempt: int
    retry_count: int
    first_claimed_at: int | None = None

    @property
    def state(self) -> State:
        return self.stage.state

    @property
    def label(self) -> Label:
        return self.terms.label
