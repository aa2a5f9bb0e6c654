"""Reading many rows in order. Corrupt ones are logged and take no place, or they would stall it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, and_, or_, tuple_

from duraspec.core import is_integer
from duraspec.sql._errors import StoreError
from duraspec.sql._rows import sound
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

Record = TypeVar("Record")

MAX_PAGE = 10_000


def require_limit(limit: int) -> None:
    if not is_integer(limit, 1, MAX_PAGE):
        raise StoreError(f"limit should be from 1 to {MAX_PAGE:,}, not {limit!r}")


def first_sound(
    transaction: Transaction,
    query: Select[Any],
    order: Sequence[str],
    read: Callable[[Row], Record],
    limit: int,
    *,
    after: Row | None = None,
    values: Row | None = None,
) -> list[Record]:
    """The first `limit` records past the row `after`, by columns that tell all rows apart."""
    columns = [query.selected_columns[name] for name in order]
    query = query.order_by(*columns)
    found: list[Record] = []
    while wanted := limit - len(found):
        page = query.where(_past(after, columns, transaction.dialect)) if after else query
        rows = transaction.rows(page.limit(wanted), values)
        found += sound(rows, read)
        if len(rows) < wanted:
            break
        after = rows[-1]
    return found


def _past(row: Row, columns: Sequence[ColumnElement[Any]], dialect: str) -> ColumnElement[bool]:
    values = tuple(row[column.name] for column in columns)
    if dialect != "mariadb":
        return tuple_(*columns) > values
    # MariaDB uses no index for a comparison of row values, and the others none for this.
    same = [column == value for column, value in zip(columns, values, strict=True)]
    return or_(*(and_(*same[:at], columns[at] > values[at]) for at in range(len(columns))))
