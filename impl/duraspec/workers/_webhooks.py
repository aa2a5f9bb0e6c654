"""An outbox with the defaults that suit webhooks."""

from typing import Self, Unpack

from duraspec import outbox
from duraspec.core import Json, replace
from duraspec.outbox.store import Policy
from duraspec.sql import Database, Outbox
from duraspec.sql._outbox._messages import MessageOptions
from duraspec.sql._outbox._policy import PolicyOptions, policy_from
from duraspec.workers._tracing import current_traceparent

_SEND_AGAIN = outbox.UnknownOutcomePolicy.RETRY_WITH_IDEMPOTENCY
_DEFAULT_POLICY = policy_from(unknown_outcome_policy=_SEND_AGAIN)


class Webhooks(Outbox):
    """By default a message whose reply was lost is sent again, under the same id, and not parked.

    A message also carries the trace context of the code that enqueued it.
    """

    def __init__(self, database: Database, name: str = "webhooks") -> None:
        super().__init__(database, name)
        self._head.defaults = replace(self._head.defaults, policy=_DEFAULT_POLICY)

    def configure(
        self,
        policy: Policy | None = None,
        *,
        namespace: str | None = None,
        owner_id: str | None = None,
        **options: Unpack[PolicyOptions],
    ) -> Self:
        if policy is None:
            options.setdefault("unknown_outcome_policy", _SEND_AGAIN)
        return super().configure(policy, namespace=namespace, owner_id=owner_id, **options)

    @staticmethod
    def message(
        destination: str, kind: str, payload: Json, **options: Unpack[MessageOptions]
    ) -> outbox.Message:
        if options.get("causation") is None and (traceparent := current_traceparent()):
            options["causation"] = outbox.Causation(traceparent=traceparent)
        return Outbox.message(destination, kind, payload, **options)
