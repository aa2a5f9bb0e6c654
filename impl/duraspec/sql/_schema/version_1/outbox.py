"""The outbox's tables."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Serial, Text


def define(schema: Schema) -> None:
    schema.table(
        "outboxes",
        Column("store", Key(), primary_key=True),
        Column("namespace", Key(), nullable=False),
        Column("owner_id", Key(), nullable=False),
        Column("policy", JsonText, nullable=False),
        # Null once the outbox has been without a backlog limit: row numbers then serve instead.
        Column("next_sequence", BigInteger),
        # Only admissions raise it and only a recount lowers it, so workers never need this row.
        Column("open_at_most", BigInteger),
    )
    # Always empty. A transaction inserts a key and deletes it, and so holds it until it ends.
    schema.table(
        "outbox_turns",
        Column("store", Key(), primary_key=True),
        Column("ordering_key", Key(), primary_key=True),
    )
    _define_deliveries(schema)


def _define_deliveries(schema: Schema) -> None:
    table = schema.table(
        "outbox_deliveries",
        Column("number", Serial, primary_key=True),
        Column("store", Key(), nullable=False),
        # Fixed at enqueue.
        Column("delivery_id", Key(), nullable=False),
        Column("sequence", BigInteger),  # null: the same as `number`
        Column("destination_ref", Key(), nullable=False),
        Column("kind", Key(), nullable=False),
        Column("payload", JsonText),
        Column("payload_reference", Text),
        Column("payload_byte_length", BigInteger),
        Column("payload_digest", Key(64), nullable=False),
        Column("digest_is_ours", Boolean, nullable=False),
        Column("idempotency_key", Key()),
        Column("external_idempotency_key", Key()),
        Column("ordering_key", Key()),
        Column("credential_ref", Key()),
        Column("payload_media_type", Key()),
        Column("payload_schema", Key()),
        Column("correlation_id", Key()),
        Column("causation_id", Key()),
        Column("traceparent", Key()),
        Column("unknown_outcome_policy", Key(32), nullable=False),
        Column("visibility_timeout_ms", BigInteger, nullable=False),
        Column("attempt_timeout_ms", BigInteger, nullable=False),
        Column("enqueued_at", BigInteger, nullable=False),
        # Changed by the edges.
        Column("state", Key(32), nullable=False),
        Column("available_at", BigInteger, nullable=False),
        Column("max_attempts", BigInteger, nullable=False),
        Column("generation", BigInteger, nullable=False),
        Column("attempt", BigInteger, nullable=False),
        Column("retry_count", BigInteger, nullable=False),
        Column("first_claimed_at", BigInteger),
        Column("attempt_token", Text),
        Column("claimed_at", BigInteger),
        Column("attempt_deadline_at", BigInteger),
        Column("visibility_expires_at", BigInteger),
        Column("last_activity_at", BigInteger),
        Column("transport_activity", JsonText),
        Column("attempt_started_at", BigInteger),
        Column("cancellation_requested_at", BigInteger),
        Column("cancellation_reason", Text),
        Column("terminal_at", BigInteger),
        Column("evidence", JsonText),
        Column("failure_reason", Key(32)),
        Column("failure_message", Text),
        Column("failure_details", JsonText),
        Column("cleanup_pending", Boolean),
        Column("abandoned_attempt_token", Text),
        Column("skipped_at", BigInteger),
        # Derived, for the indexes.
        Column("phase", Key(32), nullable=False),  # waiting, leased, or the terminal state
        Column("due_at", BigInteger),  # while waiting, unless set aside behind its ordering key
        Column("held_key", Key()),  # the ordering key, while later deliveries must wait
        Column("retention", Key(16)),  # resolved or unresolved, once a sweep might delete it
        CheckConstraint("attempt <= max_attempts", name=schema.name("outbox_attempts_bounded")),
    )
    # Room on a row's page lets a begin or a heartbeat touch no index. Vacuuming early keeps the
    # head of the due indexes short, however long the history.
    schema.tune_on_postgresql(table, "fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02")
    # `store` comes second, so that a planner without statistics is not tempted by the wrong index.
    schema.index(table, "outbox_by_id", "delivery_id", "store", unique=True, sparse="delivery_id")
    schema.index(
        table, "outbox_by_key", "idempotency_key", "store", unique=True, sparse="idempotency_key"
    )
    schema.index(table, "outbox_by_phase", "phase", "store", "number", sparse="phase")
    schema.index(table, "outbox_due", "store", "due_at", "delivery_id", sparse="due_at")
    schema.index(
        table,
        "outbox_due_by_destination",
        *("store", "destination_ref", "due_at", "delivery_id"),
        sparse="due_at",
    )
    schema.index(table, "outbox_holders", "held_key", "store", "number", sparse="held_key")
    schema.index(
        table,
        "outbox_retention",
        *("retention", "store", "terminal_at", "delivery_id"),
        sparse="retention",
    )
