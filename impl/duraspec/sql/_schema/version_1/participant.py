"""Participants: their gates and inboxes, and the nonces of signed requests."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Serial


def define(schema: Schema) -> None:
    schema.table(
        "participants",
        Column("store", Key(), primary_key=True),
        Column("consumer", Key(128), nullable=False),
        Column("trust", JsonText, nullable=False),
        Column("steps", JsonText, nullable=False),
    )
    _define_gates(schema)
    _define_inbox(schema)
    _define_nonces(schema)


def _define_gates(schema: Schema) -> None:
    table = schema.table(
        "participant_gates",
        Column("store", Key(), primary_key=True),
        Column("saga_id", Key(), primary_key=True),
        Column("step", Key(128), primary_key=True),
        Column("tenant_id", Key(), nullable=False),
        Column("workflow", Key(128), nullable=False),
        Column("definition_version", BigInteger, nullable=False),
        Column("definition_digest", Key(64), nullable=False),
        Column("forward", Key(32), nullable=False),
        Column("cancel", Key(32), nullable=False),
        Column("compensation", Key(32), nullable=False),
        Column("resolution", Key(32), nullable=False),
        Column("output", JsonText),
        Column("needs_attention", Boolean),  # true or null
        Column("updated_at", BigInteger, nullable=False),
        CheckConstraint(
            "(forward = 'cancelled') = (cancel = 'confirmed')",
            name=schema.name("participant_fence_holds"),
        ),
    )
    by_age = ("store", "updated_at", "saga_id", "step")
    schema.index(table, "participant_gates_by_age", *by_age, sparse="updated_at")
    troubled = ("needs_attention", "store", "saga_id", "step")
    schema.index(table, "participant_gates_in_trouble", *troubled, sparse="needs_attention")


def _define_inbox(schema: Schema) -> None:
    table = schema.table(
        "participant_inbox",
        Column("number", Serial, primary_key=True),
        Column("store", Key(), nullable=False),
        Column("saga_id", Key(), nullable=False),
        Column("step", Key(128), nullable=False),
        Column("command_id", Key(36), nullable=False),
        Column("phase", Key(32), nullable=False),
        Column("attempt", BigInteger, nullable=False),
        Column("producer", Key(128), nullable=False),
        Column("recovery_operation_id", Key()),
        Column("received_at", BigInteger, nullable=False),
    )
    # A command's id is derived from its saga and step, so these make the key no wider.
    key = ("store", "saga_id", "step", "command_id")
    schema.index(table, "participant_inbox_by_command", *key, unique=True)


def _define_nonces(schema: Schema) -> None:
    schema.table(
        "replay_guards",
        Column("store", Key(), primary_key=True),
        Column("claims", BigInteger, nullable=False),
    )
    table = schema.table(
        "replay_nonces",
        Column("store", Key(), primary_key=True),
        Column("producer", Key(64), primary_key=True),  # its SHA-256: it may be any text
        Column("nonce", Key(32), primary_key=True),
        Column("expires_at", BigInteger, nullable=False),
    )
    schema.index(table, "replay_nonces_by_expiry", "store", "expires_at", sparse="expires_at")
