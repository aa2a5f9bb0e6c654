"""What every store has."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from sqlalchemy import Column, Select, Table, select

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
        """This store's rows."""
        query = through_index(table, self._backend.schema.name(index)) if index else select(table)
        return query.where(table.c.store == self.name)

    def _page(
        self,
        table: Table,
        read: Callable[[Row], Record],
        filters: Row,
        after: Row | None,
        limit: int,
        index: str | None = None,
    ) -> list[Record]:
        """In the order of the primary key. A filter of `None` lets every row through."""
        require_limit(limit)
        wanted = {name: value for name, value in filters.items() if value is not None}
        order = [column.name for column in table.primary_key if column.name != "store"]
        query, lead = self._select(table, index), self._leading_column(table, index, order)
        if lead is not None:
            query = led_by(query, lead, wanted.pop(lead.name), self.database.engine.dialect.name)
        query = query.filter_by(**wanted)
        # With a column that is fixed in the comparison, a page would be sought from the first row.
        while after and order[1:] and filters.get(order[0]) == after[order[0]]:
            del order[0]

        def operation(transaction: Transaction) -> list[Record]:
            if lead is not None:
                transaction.follow_indexes()
            return first_sound(transaction, query, order, read, limit, after=after)

        return self._run(operation, read_only=True)

    def _leading_column(
        self, table: Table, index: str | None, key: list[str]
    ) -> Column[Any] | None:
        """The first column of the index, if the others are the store and the rest of the key."""
        if index is None:
            return None
        name = self._backend.schema.name(index)
        first, *others = next(each for each in table.indexes if each.name == name).columns
        return first if [each.name for each in others] == ["store", *key] else None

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
