"""Queries that name their index, where the database lets them."""

from typing import Any

from sqlalchemy import Column, Delete, Select, Table, any_, literal
from sqlalchemy.dialects.postgresql import array
from sqlalchemy.ext.compiler import compiles

from duraspec.sql._types import MARIADB


class _Hinted(Select[Any]):
    inherit_cache = True


class _HintedDelete(Delete):
    inherit_cache = True


@compiles(_Hinted, "sqlite")
@compiles(_HintedDelete, "sqlite")
def _with_its_hint(statement: _Hinted | _HintedDelete, compiler: Any, **options: Any) -> Any:
    compiler.get_from_hint_text = lambda _table, hint: hint  # SQLAlchemy drops SQLite's hints.
    visit = compiler.visit_select if isinstance(statement, _Hinted) else compiler.visit_delete
    return visit(statement, **options)


def through_index(table: Table, index: str) -> Select[Any]:
    """Every column of `table`, by way of the index with this full name.

    MariaDB locks the rows that it passes, so there a wrong index is more than slow. SQLite, once
    analyzed, takes an index for useless if most rows share a value, as finished rows do.
    """
    query = _Hinted(table).with_hint(table, f"INDEXED BY {index}", "sqlite")
    for dialect in MARIADB:
        query = query.with_hint(table, f"FORCE INDEX ({index})", dialect)
    return query


def led_by(query: Select[Any], column: Column[Any], value: object, dialect: str) -> Select[Any]:
    """Where `column` has `value`, by way of the index that it leads. Run it with `follow_indexes`.

    PostgreSQL takes no hints, and if it last saw the table empty it may filter the whole primary
    key. So it is asked for an order that only this index has, and a plain equality would cancel.
    """
    if dialect != "postgresql":
        return query.where(column == value)
    return query.where(column == any_(array([literal(value, column.type)]))).order_by(column)


def delete_through_index(table: Table, index: str) -> Delete:
    """Only SQLite takes a hint here, and only its statistics stay stale for good."""
    return _HintedDelete(table).with_hint(f"INDEXED BY {index}", dialect_name="sqlite")
