"""A delivery in every state, a line behind an ordering key, and an outbox with a limit."""

from datetime import timedelta

import pytest

from duraspec.core import Data, sha256
from duraspec.outbox import (
    Acknowledged,
    Causation,
    Reference,
    Refused,
    Retryable,
    State,
    Unknown,
    store,
)
from duraspec.sql import Outbox, RejectedError
from tests.sql.outbox.helpers import add, begun, deliver, drain, ids, states

AWKWARD = "\0\1'\N{GRINNING FACE} "
PAYLOAD = {"id": 9007199254740993, AWKWARD: [1.0, None]}
REFERENCE = Reference("s3://bucket/key", sha256("body"), 4)
CAUSATION = Causation("correlation", "cause", "trace")


def populate(database):
    outbox = Outbox(database, "every state")
    for name, outcome, options in [
        ("acknowledged", Acknowledged(Data.of(PAYLOAD)), {}),
        ("rejected", Refused(AWKWARD, Data.of([1])), {"ordering_key": AWKWARD}),
        ("unknown_outcome", Unknown(), {}),
        ("dead_lettered", Retryable(), {"max_attempts": 1}),
        ("retry_scheduled", Retryable("503"), {}),
    ]:
        add(outbox, name, **options)
        deliver(outbox, outcome)
    for name in ("attempting", "cancellation_requested"):
        add(outbox, name)
    outbox.begin(outbox.claim(attempt_tokens=["first", "second"], now=0), now=0)
    for name in ("claimed", "cancelled"):
        add(outbox, name)
    for name in ("cancelled", "cancellation_requested"):
        outbox.cancel(name, reason=AWKWARD, actor="ops", now=0)
    keys = {"idempotency_key": AWKWARD, "ordering_key": AWKWARD}
    outbox.enqueue("hook", "paid", PAYLOAD, delivery_id="queued", now=0, **keys)
    outbox.claim(now=0)

    limited = Outbox(database, "limited")
    limited.configure(namespace="shop", max_backlog=1, retry_for=timedelta(minutes=1))
    limited.enqueue("mail", "sent", REFERENCE, credential_ref="vault", causation=CAUSATION, now=0)


def check(database):
    outbox = Outbox(database, "every state")
    assert states(outbox) == {state.value: state for state in State}
    assert outbox.get("acknowledged").stage.evidence == Data.of(PAYLOAD)
    assert outbox.get("rejected").stage.failure.message == AWKWARD
    assert not outbox.enqueue("hook", "paid", PAYLOAD, idempotency_key=AWKWARD).created
    assert database.audit_trail(store="every state")[0].details.value["reason"] == AWKWARD

    outbox.settle([(store.Attempt("attempting", "first"), Acknowledged())], now=1)
    assert ids(outbox.sweep(now=30_000).events) == ["cancellation_requested", "claimed"]
    assert drain(outbox, now=31_000) == ["retry_scheduled", "claimed"]
    assert add(outbox, "new", ordering_key=AWKWARD).sequence > outbox.get("queued").label.sequence
    outbox.skip("rejected", now=31_000)
    assert drain(outbox, now=31_000) == ["queued", "new"]

    limited = Outbox(database, "limited")
    with pytest.raises(RejectedError, match="backlog_full"):
        add(limited, "one too many")
    (attempt,) = begun(limited)
    assert (attempt.payload, attempt.delivery.terms.credential_ref) == (REFERENCE, "vault")
    assert (attempt.delivery.label.namespace, attempt.delivery.max_attempts) == ("shop", 7)
    assert attempt.delivery.label.causation == CAUSATION
