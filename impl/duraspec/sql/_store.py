"""The base of every store: its name, and how it pages and purges."""

from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Select, Table, select

from duraspec.sql._arguments import Checked, require_key
from duraspec.sql._database import Database
from duraspec.sql._errors import StoreError
from duraspec.sql._hints import led_by, through_index
from duraspec.sql._paging import first_sound, require_limit
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds

Record = TypeVar("Record")
Key = TypeVar("Key")

PURGE_BATCH = 1_000


class Store(Checked):
    """Stores of one kind share their tables, and `name` keeps their rows apart."""

    def __init__(self, database: Database, name: str = "default") -> None:
        self.database = database
        self.name = require_key(name, "a store's name")
        self._backend = database._backend
        self._run = database._backend.run

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.database!r}, {self.name!r})"

    def _table(self, name: str) -> Table:
        return self._backend.schema[name]

    def _select(self, table: Table, index: str | None = None) -> Select[Any]:
        """Select this store's rows."""
        return _of_store(table, index and self._backend.schema.name(index), self.name)

    def _page(
        self,
        table: Table,
        read: Callable[[Row], Record],
        filters: Row,
        after: Row | None,
        limit: int,
        index: str | None = None,
        *,
        leading: str | None = None,
    ) -> list[Record]:
        """Read a page in the order of the primary key. A filter of `None` lets every row through.

        `leading` names the filter that `index` begins with, if the rest of it is in that order.
        """
        require_limit(limit)
        wanted = {name: value for name, value in filters.items() if value is not None}
        order = [column.name for column in table.primary_key if column.name != "store"]
        query = self._select(table, index)
        if leading:
            query = led_by(query, table.c[leading], wanted.pop(leading))
        if wanted:
            query = query.filter_by(**wanted)
        # With a column that is fixed in the comparison, a page would be sought from the first row.
        while after and order[1:] and filters.get(order[0]) == after[order[0]]:
            del order[0]

        def operation(transaction: Transaction) -> list[Record]:
            if leading:
                transaction.follow_indexes()
            return first_sound(transaction, query, order, read, limit, after=after)

        return self._run(operation, read_only=True)

    def _purge(
        self,
        machine: str,
        delete: Callable[[Transaction, int], list[Key]],
        older_than: timedelta,
        limit: int,
        actor: str | None,
        now: int | None,
    ) -> list[Key]:
        """`delete` removes a batch from before the time that it is given, and names each."""
        require_limit(limit)
        age = milliseconds(older_than)
        if age < 0:
            raise StoreError("older_than cannot be negative")

        def operation(transaction: Transaction) -> list[Key]:
            at = transaction.follow_indexes(now)
            if keys := delete(transaction, at - age):
                details = {"deleted": len(keys), "before": at - age}
                entry = (machine, self.name, self.name, "purge")
                transaction.audit(*entry, at=at, actor=actor, details=details)
            return keys

        return self._run(operation)


@lru_cache(maxsize=256)
def _of_store(table: Table, index: str | None, store: str) -> Select[Any]:
    return (through_index(table, index) if index else select(table)).where(table.c.store == store)


def store_names(database: Database, table: str, **equal: str) -> list[str]:
    """The stores that have rows in a table, found by jumps along an index.

    `equal` fixes the columns that come before `store` in that index.
    """
    store = database._backend.schema[table].c.store
    first = select(store).filter_by(**equal).order_by(store).limit(1)

    def operation(transaction: Transaction) -> list[str]:
        found, query = [], first
        while (name := transaction.execute(query).scalar()) is not None:
            found.append(name)
            query = first.where(store > name)
        return found

    return database._backend.run(operation, read_only=True)
