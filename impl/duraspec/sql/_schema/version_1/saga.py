"""The saga orchestrator's tables. Its commands are in the outbox's."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key


def define(schema: Schema) -> None:
    schema.table(
        "saga_definitions",
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(), primary_key=True),
        Column("workflow", Key(128), primary_key=True),
        Column("version", BigInteger, primary_key=True, autoincrement=False),
        Column("steps", JsonText, nullable=False),
        Column("digest", Key(64), nullable=False),
        Column("lifecycle", Key(16), nullable=False),
    )
    schema.table(
        "saga_tenants",
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(), primary_key=True),
        Column("max_unfinished", BigInteger),
        Column("max_actions", BigInteger),
        Column("window_ms", BigInteger),
        Column("window_start", BigInteger, nullable=False),
        Column("actions", BigInteger, nullable=False),
    )
    # Only starts raise the number and only a recount lowers it, so workers never need this row.
    schema.table(
        "saga_quotas",
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(), primary_key=True),
        Column("unfinished_at_most", BigInteger),  # null: count them
    )
    _define_sagas(schema)
    timers = schema.table(
        "saga_timers",
        Column("timer_id", Key(36), primary_key=True),
        Column("store", Key(), primary_key=True),
        Column("saga_id", Key(), nullable=False),
        Column("due_at", BigInteger, nullable=False),
        Column("available_at", BigInteger, nullable=False),
        Column("token", Key(128)),
        CheckConstraint("available_at >= due_at", name=schema.name("saga_timers_never_early")),
    )
    schema.index(timers, "saga_timers_due", "store", "due_at", "timer_id", sparse="due_at")


def _define_sagas(schema: Schema) -> None:
    table = schema.table(
        "sagas",
        Column("saga_id", Key(), primary_key=True),
        Column("store", Key(), primary_key=True),
        # Fixed at the start.
        Column("tenant_id", Key(), nullable=False),
        Column("workflow", Key(128), nullable=False),
        Column("business_key", Key(), nullable=False),
        Column("definition_version", BigInteger, nullable=False),
        Column("definition_digest", Key(64), nullable=False),
        Column("start_request_digest", Key(64), nullable=False),
        Column("deadline_at", BigInteger),
        Column("input", JsonText),
        Column("traceparent", Key()),
        # Changed by the edges.
        Column("status", Key(32), nullable=False),
        Column("direction", Key(16), nullable=False),
        Column("current_step", Key(128)),
        Column("version", BigInteger, nullable=False),
        Column("paused", Boolean),  # true or null
        Column("control_version", BigInteger, nullable=False),
        Column("failure_code", Key(64)),
        Column("plan_version", Key(64)),
        Column("ended_at", BigInteger),
        # The journal and the logs. Every command needs nearly all of them, so they share the row.
        Column("steps", JsonText, nullable=False),
        Column("attempts", JsonText, nullable=False),
        Column("timers", JsonText, nullable=False),
        Column("transitions", JsonText, nullable=False),
        Column("inbox", JsonText, nullable=False),
        Column("conflicts", JsonText, nullable=False),
        Column("controls", JsonText, nullable=False),
        Column("operations", JsonText, nullable=False),
        Column("deferred", JsonText, nullable=False),
        CheckConstraint("version >= 1", name=schema.name("sagas_versions_from_one")),
    )
    by_key = ("business_key", "workflow", "tenant_id", "store")
    schema.index(table, "sagas_by_key", *by_key, unique=True, sparse="business_key")
    by_status = ("status", "store", "tenant_id", "saga_id")
    schema.index(table, "sagas_by_status", *by_status, sparse="status")
    by_definition = ("definition_digest", "store", "tenant_id")
    schema.index(table, "sagas_by_definition", *by_definition, sparse="definition_digest")
    schema.index(table, "sagas_paused", "paused", "store", "tenant_id", "saga_id", sparse="paused")
    schema.index(table, "sagas_ended", "store", "ended_at", "saga_id", sparse="ended_at")
