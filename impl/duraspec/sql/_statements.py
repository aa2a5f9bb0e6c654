"""Writes whose SQL differs between the databases. Each is built once for a table and columns."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, to_json
from sqlalchemy import (
    ColumnElement,
    Executable,
    Integer,
    Table,
    TableValuedAlias,
    bindparam,
    column,
    func,
    literal_column,
    select,
)
from sqlalchemy import Text as PlainText
from sqlalchemy.dialects import mysql, postgresql, sqlite

from duraspec.sql._hints import expect_few, leading_equals
from duraspec.sql._types import escape

Row: TypeAlias = Mapping[str, Any]
Names: TypeAlias = tuple[str, ...]

EXPECTED = "expected_"
DUPLICATE = 2**63 - 1
"""MariaDB's row count does not tell an insert from a duplicate, so the last id is set to this."""

_cached = lru_cache(maxsize=1024)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@_cached
def insert_if_absent(table: Table, dialect: str) -> Executable:
    if dialect == "postgresql":
        return postgresql.insert(table).on_conflict_do_nothing().returning(*table.primary_key)
    if dialect == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    # Unlike INSERT IGNORE, this hides no other error, and locks a duplicate exclusively at once:
    # two holders of a shared lock would deadlock when both went on to write.
    key = next(iter(table.primary_key))
    unchanged = func.IF(func.last_insert_id(literal_column(str(DUPLICATE))), key, key)
    return mysql.insert(table).on_duplicate_key_update({key.name: unchanged})


@_cached
def insert(table: Table) -> Executable:
    return table.insert()


@_cached
def select_by(table: Table, key: Names, lock: bool) -> Executable:
    query = select(table).where(*(table.c[name] == bindparam(name) for name in key))
    return query.with_for_update() if lock else query


@_cached
def unlocked(table: Table) -> Executable:
    """Locks those of the rows `keys` that nobody else has locked."""
    (key,) = table.primary_key
    query = select(key).where(key.in_(bindparam("keys", expanding=True)))
    return query.with_for_update(skip_locked=True)


@_cached
def update_one(table: Table, equal: Names, null: Names) -> Executable:
    """Sets whichever columns it is given."""
    return table.update().where(
        *(table.c[name] == bindparam(EXPECTED + name) for name in equal),
        *(table.c[name].is_(None) for name in null),
    )


@_cached
def update_each(table: Table, key: Names, expect: Names) -> Executable:
    """As `update_one`, for a list of rows of which only some may expect a null."""
    return table.update().where(
        *(table.c[name] == bindparam(EXPECTED + name) for name in key),
        *(table.c[name].is_not_distinct_from(bindparam(EXPECTED + name)) for name in expect),
    )


@_cached
def delete_one(table: Table, key: Names) -> Executable:
    return table.delete().where(*(table.c[name] == bindparam(name) for name in key))


@_cached
def update_batch(
    table: Table, written: Names, key: Names, expect: Names, skip_locked: bool
) -> Executable:
    """PostgreSQL: one statement, which returns the positions of the rows that matched."""
    columns = {name: table.c[name].type for name in (*key, *written)}
    columns |= {EXPECTED + name: table.c[name].type for name in expect}
    batch = unpacked({**columns, "batch_position": Integer()})
    conditions = _joined(table, batch, key)
    if skip_locked:
        same = table.alias("same")
        row = select(same.c[key[0]]).where(*(same.c[name] == batch.c[name] for name in key))
        conditions.append(row.with_for_update(skip_locked=True).exists())
    return (
        table.update()
        .where(*conditions)
        .where(*(table.c[name].is_not_distinct_from(batch.c[EXPECTED + name]) for name in expect))
        .values({name: batch.c[name] for name in written})
        .returning(batch.c.batch_position)
    )


@_cached
def select_batch(table: Table, key: Names, lock: bool) -> Executable:
    """PostgreSQL: the rows with these keys, locked in the order given."""
    query = select(table).where(*_keyed(table, key)).order_by(literal_column("batch_position"))
    return query.with_for_update(of=table) if lock else query


@_cached
def delete_batch(table: Table, key: Names) -> Executable:
    return table.delete().where(*_keyed(table, key))


@_cached
def insert_batch(table: Table, written: Names, key: Names) -> Executable:
    """PostgreSQL: one statement. Given a `key`, it skips conflicts and returns each new row's."""
    given = unpacked({name: table.c[name].type for name in written})
    statement = postgresql.insert(table).from_select(written, select(given))
    if key:
        return statement.on_conflict_do_nothing().returning(*(table.c[name] for name in key))
    return statement


def _keyed(table: Table, key: Names) -> list[ColumnElement[bool]]:
    batch = unpacked({**{name: table.c[name].type for name in key}, "batch_position": Integer()})
    return _joined(table, batch, key)


def _joined(table: Table, batch: TableValuedAlias, key: Names) -> list[ColumnElement[bool]]:
    first, *others = key
    return [
        leading_equals(table.c[first], batch.c[first]),
        *(table.c[name] == batch.c[name] for name in others),
        expect_few(batch.c.batch_position),
    ]


def numbered(rows: Sequence[Row]) -> Row:
    """The parameters of a statement on a batch that has positions."""
    return {"batch": packed([{**row, "batch_position": at} for at, row in enumerate(rows)])}


def unpacked(columns: Mapping[str, Any]) -> TableValuedAlias:
    """PostgreSQL: the rows in the parameter `batch`, as a table.

    One JSON text costs the client far less than an array for each column.
    """
    document = bindparam("batch", type_=PlainText).cast(PlainText).cast(postgresql.JSON)
    typed = (column(name, kind) for name, kind in columns.items())
    rows = func.json_to_recordset(document).table_valued(*typed)
    return rows.render_derived("batch", with_types=True)


def packed(rows: Sequence[Row]) -> str:
    """The parameter of `unpacked`. A column that a row leaves out is null."""
    with suppress(PydanticSerializationError):  # It is quick, but refuses a lone surrogate.
        document = to_json(rows).decode()
        if "\\u000" not in document:
            return document
    return _encode(
        [
            {name: escape(held) if isinstance(held, str) else held for name, held in row.items()}
            for row in rows
        ]
    )
