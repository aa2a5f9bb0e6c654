"""What may be shown of a delivery: no payload, credential or token."""

from duraspec.core import Data, Flat, frozen
from duraspec.outbox._record import (
    Begun,
    Cancellation,
    CancellationRequested,
    Delivery,
    Ended,
    Failure,
    Label,
    Leased,
    RetryScheduled,
    State,
)


@frozen
class Receipt:
    """What may be shown of a delivery: no payload, credential or token."""

    label: Flat[Label]
    payload_form: str
    state: State
    available_at: int
    max_attempts: int
    generation: int
    attempt: int
    retry_count: int
    last_failure: Failure | None = None
    claimed_at: int | None = None
    attempt_deadline_at: int | None = None
    visibility_expires_at: int | None = None
    last_activity_at: int | None = None
    transport_activity: Data | None = None
    attempt_started_at: int | None = None
    cancellation: Flat[Cancellation | None] = None
    terminal_at: int | None = None
    evidence: Data | None = None
    failure: Failure | None = None
    cleanup_pending: bool | None = None
    skipped_at: int | None = None

    @property
    def delivery_id(self) -> str:
        """The id that the stores and `duraspec admin` know the delivery by."""
        return self.label.delivery_id

    @property
    def destination(self) -> str:
        """Where the message should go."""
        return self.label.destination_ref

    @property
    def kind(self) -> str:
        """The message's kind, such as `order.paid`."""
        return self.label.kind


def receipt(record: Delivery) -> Receipt:
    """The part of a delivery that may be shown."""
    stage = record.stage
    lease = stage.lease if isinstance(stage, Leased) else None
    ended = stage if isinstance(stage, Ended) else None
    cancellable = stage if isinstance(stage, CancellationRequested) else ended
    return Receipt(
        label=record.label,
        payload_form=record.terms.payload.form,
        state=stage.state,
        available_at=record.available_at,
        max_attempts=record.max_attempts,
        generation=record.generation,
        attempt=record.attempt,
        retry_count=record.retry_count,
        last_failure=stage.last_failure if isinstance(stage, RetryScheduled) else None,
        claimed_at=lease.claimed_at if lease else None,
        attempt_deadline_at=lease.attempt_deadline_at if lease else None,
        visibility_expires_at=lease.visibility_expires_at if lease else None,
        last_activity_at=lease.last_activity_at if lease else None,
        transport_activity=lease.transport_activity if lease else None,
        attempt_started_at=stage.attempt_started_at if isinstance(stage, Begun) else None,
        cancellation=cancellable.cancellation if cancellable else None,
        terminal_at=ended.terminal_at if ended else None,
        evidence=ended.evidence if ended else None,
        failure=ended.failure if ended else None,
        cleanup_pending=ended.cleanup_pending if ended else None,
        skipped_at=ended.skipped_at if ended else None,
    )
