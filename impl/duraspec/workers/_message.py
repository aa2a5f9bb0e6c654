"""What a transport or a handler is given."""

from dataclasses import dataclass, field
from typing import Self

from duraspec.core import Data, Json
from duraspec.outbox import Inline, Reference
from duraspec.sql import Attempt
from duraspec.wire import codec


@dataclass(slots=True)
class Message:
    id: str
    """The same in every attempt: the key to deduplicate by."""
    destination: str
    kind: str
    data: Data = field(repr=False)
    """The payload as JSON text. A payload kept elsewhere is `{"form": "reference", ...}`."""
    attempt: int = 1
    enqueued_at: int | None = None
    """Milliseconds since 1970."""
    traceparent: str | None = None
    credential_ref: str | None = field(default=None, repr=False)
    aborted: bool = False
    """Becomes true when the send should stop. A coroutine is cancelled as well."""

    @property
    def payload(self) -> Json:
        return self.data.value

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        terms = attempt.delivery.terms
        label, payload = terms.label, terms.payload
        return cls(
            label.external_idempotency_key or label.delivery_id,
            label.destination_ref,
            label.kind,
            payload.value
            if isinstance(payload, Inline)
            else Data.of(codec(Reference).encode(payload)),
            attempt.delivery.attempt,
            label.enqueued_at,
            label.causation.traceparent if label.causation else None,
            terms.credential_ref,
        )
