"""An outbox with the defaults that suit webhooks."""

from typing import Unpack

from duraspec import outbox
from duraspec.core import Json
from duraspec.sql import Database, Outbox
from duraspec.sql._outbox._messages import MessageOptions
from duraspec.workers._tracing import current_traceparent


class Webhooks(Outbox):
    """A message whose reply was lost is sent again, under the same id, instead of being parked.

    It also carries the trace context of the code that enqueued it.
    """

    def __init__(self, database: Database, name: str = "webhooks") -> None:
        super().__init__(database, name)

    @staticmethod
    def message(
        destination: str, kind: str, payload: Json, **options: Unpack[MessageOptions]
    ) -> outbox.Message:
        if options.get("unknown_outcome_policy") is None:
            options["unknown_outcome_policy"] = outbox.UnknownOutcomePolicy.RETRY_WITH_IDEMPOTENCY
        if options.get("causation") is None and (traceparent := current_traceparent()):
            options["causation"] = outbox.Causation(traceparent=traceparent)
        return Outbox.message(destination, kind, payload, **options)
