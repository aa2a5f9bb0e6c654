"""Recovery records: one row for each key."""

from sqlalchemy import BigInteger, CheckConstraint, Column, Integer

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Unsigned

_PHASES = "'initialized', 'prepared', 'submission_started', 'submission_observed', 'terminal'"


def define(schema: Schema) -> None:
    table = schema.table(
        "recovery_records",
        Column("store", Key(), primary_key=True),
        Column("record_key", Key(), primary_key=True),
        Column("format_version", Integer, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("phase", Key(32), nullable=False),
        Column("mutation_kind", Key(32), nullable=False),
        Column("request_sha256", Key(64), nullable=False),
        Column("cluster_id", Key(32), nullable=False),
        Column("collection_id", Key(32), nullable=False),
        Column("index_resource", JsonText),
        Column("caller_action_id", Key(64), nullable=False),
        Column("effect_deadline_unix_millis", Unsigned, nullable=False),
        Column("last_observed_unix_millis", Unsigned),
        Column("preparation", JsonText),
        Column("submission_disposition", Key(32)),
        Column("terminal", JsonText),
        Column("outcome", Key(32), nullable=False),  # The terminal's, or 'unfinished'.
        Column("finished_at", BigInteger),
        CheckConstraint(f"phase IN ({_PHASES})", name=schema.name("recovery_records_phase")),
        CheckConstraint("revision >= 0", name=schema.name("recovery_records_revision")),
    )
    schema.index(table, "recovery_by_outcome", "outcome", "store", "record_key", sparse="outcome")
    by_finish = ("store", "finished_at", "record_key")
    schema.index(table, "recovery_by_finish", *by_finish, sparse="finished_at")
