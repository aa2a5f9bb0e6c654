"""Fault budgets: one row for each batch step, and one more for each attempt that was restarted."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Integer

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key

_STATUSES = "'started', 'backing_off', 'stopped', 'failed', 'unknown', 'completed'"
_COUNTERS = (
    "commits",
    "read_retries",
    "process_retries",
    "write_retries",
    "read_skips",
    "process_skips",
    "write_skips",
    "rollback_count",
    "no_rollback_count",
)


def define(schema: Schema) -> None:
    for name, by_attempt in (("fault_budgets", False), ("fault_attempts", True)):
        schema.table(
            name,
            Column("store", Key(), primary_key=True),
            Column("step", Key(), primary_key=True),
            Column(
                "attempt", BigInteger, primary_key=by_attempt, nullable=False, autoincrement=False
            ),
            Column("version", BigInteger, nullable=False),
            Column("status", Key(32), nullable=False),
            Column("failure", Key(32)),
            Column("policy", JsonText, nullable=False),  # Its skip limit may not fit a BIGINT.
            Column("delivery_mode", Key(32), nullable=False),
            *(Column(counter, BigInteger, nullable=False) for counter in _COUNTERS),
            Column("reservations", JsonText, nullable=False),
            Column("pending_skips", JsonText, nullable=False),
            Column("checkpoint", JsonText),
            Column("commit_in_doubt", Boolean, nullable=False),
            Column("checkpoint_in_doubt", JsonText),
            Column("format", Integer, nullable=False),
            Column("checksum", Key(64), nullable=False),
            CheckConstraint(f"status IN ({_STATUSES})", name=schema.name(f"{name}_status")),
        )
