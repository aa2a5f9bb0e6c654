"""Reading many rows in order. Corrupt ones are logged and take no place, or they would stall it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, and_, or_, tuple_

from duraspec.core import is_integer
from duraspec.sql._errors import StoreError
from duraspec.sql._rows import sound
from duraspec.sql._statements import Names, Row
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
    found: list[Record] = []
    while wanted := limit - len(found):
        page = _first_page(query, tuple(order), wanted)
        if after:
            columns = [query.selected_columns[name] for name in order]
            page = page.where(_past(after, columns, transaction.dialect))
        rows = transaction.rows(page, values)
        found += sound(rows, read)
        if len(rows) < wanted:
            break
        after = rows[-1]
    return found


@lru_cache(maxsize=256)
def _first_page(query: Select[Any], order: Names, limit: int) -> Select[Any]:
    """Building a statement, and finding its compiled form, costs more than reading a short page."""
    return query.order_by(*(query.selected_columns[name] for name in order)).limit(limit)


def _past(row: Row, columns: Sequence[ColumnElement[Any]], dialect: str) -> ColumnElement[bool]:
    values = tuple(row[column.name] for column in columns)
    if dialect != "mariadb":
        return tuple_(*columns) > values
    # MariaDB uses no index for a comparison of row values, and the others none for this.
    same = [column == value for column, value in zip(columns, values, strict=True)]
    return or_(*(and_(*same[:at], columns[at] > values[at]) for at in range(len(columns))))
