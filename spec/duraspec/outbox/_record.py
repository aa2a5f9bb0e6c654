"""The record of one delivery.

`Terms` are fixed at enqueue. The stage holds what only some states have, so that a field foreign
to a state cannot be written down. On the wire all of it is one flat object.
"""

from enum import StrEnum
from typing import ClassVar, Literal, TypeAlias

from duraspec.core import Data, Flat, FreeText, frozen


class State(StrEnum):
    """Where a delivery stands."""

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
"""The states in which a delivery waits to be claimed."""
LEASED = (State.CLAIMED, State.ATTEMPTING, State.CANCELLATION_REQUESTED)
"""The states in which an attempt holds a delivery."""
REOPENABLE = (State.UNKNOWN_OUTCOME, State.DEAD_LETTERED, State.REJECTED)
"""The terminal states that an operator's retry reopens."""
TERMINAL = (State.ACKNOWLEDGED, State.CANCELLED, *REOPENABLE)


class UnknownOutcomePolicy(StrEnum):
    """What becomes of a delivery that was perhaps sent."""

    PARK = "park"
    DEAD_LETTER = "dead_letter"
    RETRY_WITH_IDEMPOTENCY = "retry_with_idempotency"


class FailureReason(StrEnum):
    """The kind of a delivery's failure."""

    RETRYABLE = "retryable"
    APPLICATION = "application"
    CANCELLED = "cancelled"
    UNKNOWN_OUTCOME = "unknown_outcome"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"


@frozen
class Failure:
    """Why an attempt or a delivery failed."""

    reason: FailureReason
    message: FreeText | None = None
    details: Data | None = None


@frozen
class Inline:
    """A payload that is stored in the delivery."""

    form: ClassVar[str] = "inline"
    value: Data


@frozen
class Reference:
    """A payload that is stored elsewhere, with its digest."""

    form: ClassVar[str] = "reference"
    reference: str
    digest: str
    byte_length: int | None = None


Payload: TypeAlias = Inline | Reference
"""A message's content, inline or by reference."""


@frozen
class Causation:
    """The ids and trace context that tie a message to its cause."""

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
    """The part of a delivery that is fixed at its enqueue."""

    label: Flat[Label]
    payload: Payload
    visibility_timeout_ms: int
    attempt_timeout_ms: int
    credential_ref: str | None = None


@frozen
class Lease:
    """One attempt's hold on a delivery: its token and its deadlines."""

    attempt_token: str
    claimed_at: int
    attempt_deadline_at: int
    visibility_expires_at: int
    last_activity_at: int
    transport_activity: Data | None = None


@frozen
class Cancellation:
    """When and why somebody asked to stop a delivery."""

    cancellation_requested_at: int
    cancellation_reason: str | None = None


@frozen
class Queued:
    """The stage of a delivery that is new, or was reopened by an operator."""

    state: ClassVar[State] = State.QUEUED


@frozen
class RetryScheduled:
    """The stage of a delivery whose attempt failed, and which is due again later."""

    state: ClassVar[State] = State.RETRY_SCHEDULED
    last_failure: Failure


@frozen
class Claimed:
    """The stage of a delivery that an attempt holds, and has not begun to send."""

    state: ClassVar[State] = State.CLAIMED
    lease: Flat[Lease]


@frozen
class Attempting:
    """The stage of a delivery whose transport may have been called."""

    state: ClassVar[State] = State.ATTEMPTING
    lease: Flat[Lease]
    attempt_started_at: int


@frozen
class CancellationRequested:
    """The stage of a delivery that was perhaps sent, and that somebody asked to stop."""

    state: ClassVar[State] = State.CANCELLATION_REQUESTED
    lease: Flat[Lease]
    attempt_started_at: int
    cancellation: Flat[Cancellation]


@frozen
class Ended:
    """The stage of a delivery in a terminal state."""

    state: TerminalState
    terminal_at: int
    evidence: Data | None = None
    failure: Failure | None = None
    cancellation: Flat[Cancellation | None] = None
    cleanup_pending: bool | None = None
    abandoned_attempt_token: str | None = None
    skipped_at: int | None = None


Waiting: TypeAlias = Queued | RetryScheduled
"""Any stage in which a delivery waits to be claimed."""
Begun: TypeAlias = Attempting | CancellationRequested
Leased: TypeAlias = Claimed | Begun
"""Any stage in which an attempt holds the delivery."""
Stage: TypeAlias = Waiting | Leased | Ended
"""A delivery's state, with the fields that only that state has."""


@frozen
class Delivery:
    """The record of one message, from its enqueue to its end."""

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
        """Where the delivery stands."""
        return self.stage.state

    @property
    def label(self) -> Label:
        """The delivery's names and keys."""
        return self.terms.label

    @property
    def delivery_id(self) -> str:
        """The id that the stores and `duraspec admin` know the delivery by."""
        return self.terms.label.delivery_id

    @property
    def destination(self) -> str:
        """Where the message should go."""
        return self.terms.label.destination_ref

    @property
    def kind(self) -> str:
        """The message's kind, such as `order.paid`."""
        return self.terms.label.kind

    @property
    def failure(self) -> Failure | None:
        """Why the delivery failed, or why it waits for a retry. Otherwise `None`."""
        if isinstance(self.stage, RetryScheduled):
            return self.stage.last_failure
        return self.stage.failure if isinstance(self.stage, Ended) else None
