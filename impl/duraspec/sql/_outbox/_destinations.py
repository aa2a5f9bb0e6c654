"""When each destination's first delivery is due, found by jumping along their index."""

from collections.abc import Iterator
from functools import lru_cache

from sqlalchemy import Executable, bindparam, literal_column, select

from duraspec.sql._outbox._deliveries import Deliveries
from duraspec.sql._outbox._queries import Queries

_INDEX = "outbox_due_by_destination"
_PAGE = 32


def first_due_times(rows: Deliveries) -> dict[str, int]:
    if rows.transaction.dialect == "mariadb":
        return dict(_page_by_page(rows))
    found = rows.transaction.execute(_in_one_query(rows.queries), {"store": rows.store})
    return {destination: int(at) for destination, at in found if isinstance(at, int | float)}


@lru_cache(maxsize=64)
def _in_one_query(queries: Queries) -> Executable:
    destination, due_at = queries.column.destination_ref, queries.column.due_at
    waiting = queries.through(_INDEX, due_at.is_not(None))
    first = waiting.order_by(destination, due_at).limit(literal_column("1"))
    name_of, time_of = (first.with_only_columns(each) for each in (destination, due_at))
    names = select(name_of.scalar_subquery().label("name")).cte("names", recursive=True)
    following = name_of.where(destination > names.c.name).scalar_subquery()
    names = names.union_all(select(following).where(names.c.name.is_not(None)))
    first_time = time_of.where(destination >= names.c.name).scalar_subquery()
    return select(names.c.name, first_time).where(names.c.name.is_not(None))


def _page_by_page(rows: Deliveries) -> Iterator[tuple[str, int]]:
    """MariaDB cannot jump within a query, and its index holds the rows that are not due too."""
    last, has_its_time = "", True
    while True:
        query = _page(rows.queries, has_its_time)
        page = rows.transaction.execute(query, {"store": rows.store, "last": last}).all()
        for destination, due_at in page:
            if destination != last:
                last, has_its_time = destination, False
            if due_at is not None and not has_its_time:
                has_its_time = True
                yield destination, due_at
        if len(page) < _PAGE:
            return


@lru_cache(maxsize=128)
def _page(queries: Queries, past_the_last: bool) -> Executable:
    destination, due_at = queries.column.destination_ref, queries.column.due_at
    onward = destination > bindparam("last")
    if not past_the_last:
        onward |= (destination == bindparam("last")) & due_at.is_not(None)
    query = queries.through(_INDEX, onward).with_only_columns(destination, due_at)
    return query.order_by(destination, due_at).limit(_PAGE)
