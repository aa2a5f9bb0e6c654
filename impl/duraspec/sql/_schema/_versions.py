"""The history of the schema. Version N is the Nth migration."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlalchemy import Column, String, Table
from sqlalchemy.schema import CreateIndex, CreateTable

from duraspec.sql._schema import version_1
from duraspec.sql._schema._builder import Schema

if TYPE_CHECKING:
    from alembic.operations import Operations

VERSION_TABLE = "schema_version"


def current_schema(prefix: str) -> Schema:
    """The tables as the last migration leaves them."""
    schema = Schema(prefix)
    version_1.define(schema)
    schema.table(VERSION_TABLE, Column("version_num", String(32), primary_key=True))
    return schema


def create(operations: "Operations", table: Table) -> None:
    """MariaDB commits each of these alone, so a migration that was cut off must be repeatable."""
    operations.execute(CreateTable(table, if_not_exists=True))
    if tuning := table.info.get(operations.get_context().dialect.name):
        operations.execute(f"ALTER TABLE {table.name} SET ({tuning})")
    for index in sorted(table.indexes, key=lambda index: str(index.name)):
        operations.execute(CreateIndex(index, if_not_exists=True))


def _to_version_1(operations: "Operations", prefix: str) -> None:
    schema = Schema(prefix)
    version_1.define(schema)
    for table in schema.metadata.sorted_tables:
        create(operations, table)


MIGRATIONS: list[Callable[["Operations", str], None]] = [_to_version_1]
