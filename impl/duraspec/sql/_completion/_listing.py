"""Reading many rows, a page at a time."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, Table, and_, or_, select

from duraspec.core import is_integer
from duraspec.sql._backend import Backend
from duraspec.sql._errors import StoreError
from duraspec.sql._rows import RowMapping
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

Record = TypeVar("Record")

MAX_PAGE = 10_000


def read_page(
    backend: Backend,
    mapping: RowMapping[Record],
    read: Callable[[Row], Record],
    filters: Mapping[str, str | None],
    after: Row,
    limit: int,
) -> list[Record]:
    """Corrupt rows are logged and take no place, so only the last page is short."""
    if not is_integer(limit, 1, MAX_PAGE):
        raise StoreError(f"limit should be from 1 to {MAX_PAGE:,}, not {limit!r}")

    def operation(transaction: Transaction) -> list[Record]:
        found: list[Record] = []
        cursor = after
        while wanted := limit - len(found):
            rows = transaction.rows(_following(mapping.table, filters, cursor).limit(wanted))
            found += mapping.sound_records(rows, read)
            if len(rows) < wanted:
                break
            cursor = rows[-1]
        return found

    return backend.run(operation, read_only=True)


def _following(table: Table, filters: Mapping[str, str | None], after: Row) -> Select[Any]:
    """Rows in the order of their primary key, from just past the row `after`."""
    wanted = {name: value for name, value in filters.items() if value is not None}
    key = [column for column in table.primary_key if column.name != "store"]
    query = select(table).filter_by(**wanted).order_by(*key)
    # Spelled out, because MariaDB uses no index for a comparison of row values.
    later: ColumnElement[bool] | None = None
    for column in reversed(key if after else []):
        beyond, level = column > after[column.name], column == after[column.name]
        later = beyond if later is None else or_(beyond, and_(level, later))
    if later is None:
        return query
    start = key[0] >= after[key[0].name]  # Implied, but SQLite would walk from the first row.
    return query.where(start, later)
