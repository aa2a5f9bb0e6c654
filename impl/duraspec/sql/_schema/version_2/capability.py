"""Capabilities: a row for each step that each replica serves."""

from sqlalchemy import BigInteger, Column

from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key


def _version() -> tuple[Column[str], Column[str], Column[str], Column[int]]:
    return (
        Column("store", Key(), primary_key=True),
        Column("tenant_id", Key(), primary_key=True),
        Column("workflow", Key(128), primary_key=True),
        Column("definition_version", BigInteger, primary_key=True, autoincrement=False),
    )


def define(schema: Schema) -> None:
    schema.table(
        "capability_registries",
        Column("store", Key(), primary_key=True),
        Column("generation", BigInteger, nullable=False),
    )
    schema.table(
        "capabilities",
        *_version(),
        Column("step", Key(128), primary_key=True),
        Column("owner", Key(128), primary_key=True),
        Column("replica", Key(128), primary_key=True),
        Column("accepted_until", BigInteger, nullable=False),
        Column("route_generation", BigInteger, nullable=False),
        Column("catalog_generation", BigInteger, nullable=False),
        Column("terms", JsonText, nullable=False),
    )
    schema.table("capability_retirements", *_version())
