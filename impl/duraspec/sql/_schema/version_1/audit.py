"""What operators did. Rows are only ever added."""

from sqlalchemy import BigInteger, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Serial, Text


def define(schema: Schema) -> None:
    audit = schema.table(
        "audit",
        Column("number", Serial, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("actor", Text),
        Column("machine", Key(32), nullable=False),
        Column("store", Key(), nullable=False),
        Column("subject", Key(1024), nullable=False),
        Column("action", Key(64), nullable=False),
        Column("details", JsonText),
    )
    schema.index(audit, "audit_by_subject", "subject", "number")
