"""Completions: destinations, targets and subscriptions."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Text

_CHECKS = {
    "counters": (
        "generation BETWEEN 1 AND 1000 AND attempts BETWEEN 0 AND 8"
        " AND total_attempts BETWEEN attempts AND 8 * generation"
    ),
    "states": (
        "(state = 'waiting' AND generation = 1 AND total_attempts = 0 AND last_failure IS NULL)"
        " OR (state = 'pending' AND attempts = 0)"
        " OR (state IN ('delivering', 'delivered') AND attempts >= 1)"
        " OR (state = 'retrying' AND attempts BETWEEN 1 AND 7)"
        " OR (state = 'exhausted' AND attempts = 8)"
    ),
    "members": (
        "(event IS NULL) = (state = 'waiting')"
        " AND (activated_at IS NULL) = (state = 'waiting')"
        " AND (next_attempt_at IS NOT NULL) = (state IN ('pending', 'retrying'))"
        " AND (lease_expires_at IS NOT NULL) = (state = 'delivering')"
        " AND (lease_token IS NOT NULL) = (state = 'delivering')"
        " AND (delivered_at IS NOT NULL) = (state = 'delivered')"
        " AND (exhausted_at IS NOT NULL) = (state = 'exhausted')"
    ),
    "times": (
        "created_at >= 0 AND activated_at >= created_at"
        " AND COALESCE(next_attempt_at, lease_expires_at, delivered_at, exhausted_at) >= created_at"
    ),
    "due": "COALESCE(due_at, -1) = COALESCE(next_attempt_at, lease_expires_at, -1)",
}


def define(schema: Schema) -> None:
    schema.table(
        "completion_destinations",
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(128), primary_key=True),
        Column("namespace", Key(128), primary_key=True),
        Column("destination", Key(128), primary_key=True),
        Column("binding", Text, nullable=False),
    )
    schema.table(
        "completion_targets",
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(128), primary_key=True),
        Column("namespace", Key(128), primary_key=True),
        Column("kind", Key(16), primary_key=True),
        Column("target_id", Key(128), primary_key=True),
        Column("subscribed", BigInteger, nullable=False),
        Column("terminal_at", BigInteger),
        Column("event", JsonText),
        Column("profile", JsonText),
        Column("retired", Boolean, nullable=False),
    )
    subscriptions = schema.table(
        "completion_subscriptions",
        Column("store", Key(), primary_key=True),
        Column("subscription_id", Key(128), primary_key=True),
        Column("tenant_id", Key(128), nullable=False),
        Column("namespace", Key(128), nullable=False),
        Column("kind", Key(16), nullable=False),
        Column("target_id", Key(128), nullable=False),
        Column("destination", Key(128), nullable=False),
        Column("idempotency_key", Key(128), nullable=False),
        Column("state", Key(16), nullable=False),
        Column("generation", BigInteger, nullable=False),
        Column("attempts", BigInteger, nullable=False),
        Column("total_attempts", BigInteger, nullable=False),
        Column("created_at", BigInteger, nullable=False),
        Column("activated_at", BigInteger),
        Column("next_attempt_at", BigInteger),
        Column("lease_expires_at", BigInteger),
        Column("delivered_at", BigInteger),
        Column("exhausted_at", BigInteger),
        Column("due_at", BigInteger),
        Column("last_failure", Text),
        Column("lease_token", Key(128)),
        Column("event", JsonText),
        Column("profile", JsonText),
        *(
            CheckConstraint(condition, name=schema.name(f"completion_check_{name}"))
            for name, condition in _CHECKS.items()
        ),
    )
    scope = ("store", "tenant_id", "namespace")
    by_key = ("target_id", "kind", "tenant_id", "namespace", "store", "idempotency_key")
    schema.index(subscriptions, "completion_by_key", *by_key, unique=True, sparse="target_id")
    by_due_time = (*scope, "destination", "due_at", "subscription_id")
    schema.index(subscriptions, "completion_due", *by_due_time, sparse="due_at")
    by_state = ("state", "store", "subscription_id")
    schema.index(subscriptions, "completion_by_state", *by_state, sparse="state")
