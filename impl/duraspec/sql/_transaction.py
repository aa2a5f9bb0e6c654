"""What an operation works with, whether the transaction is ours or the caller's."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import CursorResult, Executable, Table, TwoPhaseTransaction, select, text

from duraspec.core import Json, canonical_json
from duraspec.sql import _statements as statements
from duraspec.sql._clock import POSTGRES_NOW, Clock
from duraspec.sql._failures import DRIVER_ERRORS, store_error, store_errors
from duraspec.sql._joining import Joined, begun
from duraspec.sql._notifications import Notifier
from duraspec.sql._schema._builder import Schema
from duraspec.sql._statements import EXPECTED, Names, Row
from duraspec.sql._types import database_kind

# A sort that cannot be avoided then looks so dear that it would be compiled, unless that is off.
_WITHOUT_SORTS = select(
    POSTGRES_NOW, text("set_config('enable_sort', 'off', true), set_config('jit', 'off', true)")
)


class Transaction:
    """A store's statements. Whatever the driver raises for one arrives as a `StoreError`."""

    def __init__(
        self,
        held: Joined,
        schema: Schema,
        namespace: str | None,
        clock: Clock,
        notifier: Notifier,
        *,
        ours: bool,
    ) -> None:
        self.connection, self.session, self.is_open = held
        self.namespace = namespace
        """The SQL schema of our tables, unless the connection finds them by itself."""
        self.clock = clock
        self.ours = ours
        self.dialect = database_kind(self.connection.dialect)
        self._schema = schema
        self._notifier = notifier
        is_translated = namespace or self.connection.schema_for_object(schema["audit"])
        self._options = {"schema_translate_map": {None: namespace}} if is_translated else {}

    @property
    def reads_may_be_stale(self) -> bool:
        """MariaDB's default isolation reads from a snapshot, unless the read takes a lock."""
        return self.dialect == "mariadb" and not self.ours

    def follow_indexes(self, now: int | None = None) -> int:
        """For a transaction of ours whose queries all have an index in their order.

        Until it has statistics, PostgreSQL would rather read and sort a whole backlog.
        The same round trip brings the time, so this returns what `self.now(now)` would.
        """
        if self.dialect != "postgresql" or not self.ours:
            return self.now(now)
        if self.connection.get_transaction() not in begun:  # The setting would end at once.
            driver: Any = self.connection.connection.driver_connection
            if driver.autocommit:
                driver.autocommit = False
        read = self.clock.note(self.execute(_WITHOUT_SORTS).scalar_one())
        return read if now is None else now

    def now(self, given: int | None = None) -> int:
        """`given`, or else the database's clock at this moment."""
        with store_errors():
            return self.clock.read(self.connection) if given is None else given

    def estimated_now(self, given: int | None = None) -> int:
        """As `now`, mostly without a round trip, and so perhaps a little behind."""
        with store_errors():
            return self.clock.estimate(self.connection) if given is None else given

    def execute(
        self, statement: Executable, values: Row | Sequence[Row] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        try:  # As `store_errors`, which would cost a tenth of a short statement.
            return self.connection.execute(statement, values, execution_options=self._options)
        except DRIVER_ERRORS as error:
            raise store_error(error) from error

    def rows(self, statement: Executable, values: Row | None = None) -> list[Row]:
        result = self.execute(statement, values)
        names = tuple(result.keys())
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def find(self, table: Table, key: Row, *, lock: bool = False) -> Row | None:
        """The row with these values in a unique key."""
        found = self.rows(statements.select_by(table, tuple(key), lock), key)
        return found[0] if found else None

    def find_even_if_new(self, table: Table, key: Row) -> Row | None:
        """As `find`, but past a caller's snapshot. Only a row that is not in it costs a lock."""
        row = self.find(table, key)
        return self.find(table, key, lock=True) if row is None and self.reads_may_be_stale else row

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        if rows:
            self.execute(statements.insert(table), rows)

    def find_many(self, table: Table, keys: Sequence[Row], *, lock: bool = False) -> list[Row]:
        """Those that exist, locked in the order given. One statement on PostgreSQL."""
        if self.dialect == "postgresql" and len(keys) > 1:
            query = statements.select_batch(table, tuple(keys[0]), lock)
            return self.rows(query, statements.numbered(keys))
        return [row for key in keys if (row := self.find(table, key, lock=lock))]

    def insert_many(self, table: Table, rows: Sequence[Row]) -> None:
        """As `insert`, in one statement on PostgreSQL."""
        if self.dialect == "postgresql" and len(rows) > 1:
            statement = statements.insert_batch(table, tuple(rows[0]), ())
            self.execute(statement, {"batch": statements.packed(rows)})
        else:
            self.insert(table, rows)

    def insert_absent(self, table: Table, rows: Sequence[Row], key: Names = ()) -> list[Any]:
        """`insert_if_absent` for each. Gives the `key` of those that were inserted.

        One column gives values, and several give tuples. The default is the first key column.
        """
        key = key or (next(iter(table.primary_key)).name,)
        if self.dialect == "postgresql" and len(rows) > 1:
            statement = statements.insert_batch(table, tuple(rows[0]), key)
            inserted = self.rows(statement, {"batch": statements.packed(rows)})
        else:
            inserted = [row for row in rows if self.insert_if_absent(table, row)]
        return list(map(itemgetter(*key), inserted))

    def insert_if_absent(self, table: Table, row: Row) -> bool:
        """False if any unique key is taken. Waits for an open transaction that has taken it."""
        return self.insert_numbered(table, row) is not None

    def insert_numbered(self, table: Table, row: Row) -> Any:
        """As `insert_if_absent`, but gives the new row's `Serial`, or `None`."""
        result = self.execute(statements.insert_if_absent(table, self.dialect), row)
        if self.dialect == "postgresql":
            return result.scalar()
        if self.dialect == "mariadb":
            return None if result.lastrowid == statements.DUPLICATE else result.lastrowid
        return result.lastrowid if result.rowcount == 1 else None

    def delete(self, table: Table, keys: Sequence[Row]) -> None:
        """One by one: given a list, MariaDB may scan a small table and wait for unrelated rows."""
        if self.dialect == "postgresql" and len(keys) > 1:
            self.execute(statements.delete_batch(table, tuple(keys[0])), statements.numbered(keys))
        elif keys:
            self.execute(statements.delete_one(table, tuple(keys[0])), keys)

    def hold(self, table: Table, keys: Sequence[Row]) -> None:
        """Lock these keys of an empty table until the transaction ends, leaving no row behind."""
        if keys and self.dialect != "sqlite":
            self.execute(statements.insert_if_absent(table, self.dialect), keys)
            self.delete(table, keys)

    def lock_unless_locked(self, table: Table, keys: Sequence[int]) -> set[int]:
        """Lock these rows without waiting. Gives those that others have locked, or are gone."""
        if self.dialect == "sqlite" or not keys:
            return set()
        return set(keys) - set(self.execute(statements.unlocked(table), {"keys": keys}).scalars())

    def lock_or_create(self, table: Table, row: Row) -> Row:
        """Lock the row with this primary key, first inserting `row` if there is none.

        The insert comes first because on MariaDB a locking read of a missing row locks a gap,
        and two transactions that hold one gap deadlock when both insert.
        """
        key = {column.name: row[column.name] for column in table.primary_key}
        for _ in range(3):  # The row may be deleted between the two statements.
            if self.insert_if_absent(table, row):
                return row
            if found := self.find(table, key, lock=True):
                return found
        self.insert(table, [row])  # Another unique key is taken, and the database will say which.
        return row

    def update(self, table: Table, values: Row, *, where: Row) -> bool:
        """Whether a row matched. With a version in `where`, this is compare-and-swap."""
        equal = tuple(name for name in where if where[name] is not None)
        null = tuple(name for name in where if where[name] is None)
        expected = {EXPECTED + name: where[name] for name in equal}
        statement = statements.update_one(table, equal, null)
        return self.execute(statement, {**values, **expected}).rowcount > 0

    def update_many(
        self,
        table: Table,
        rows: Sequence[Row],
        *,
        expect: Names = (),
        columns: Names = (),
        skip_locked: bool = False,
    ) -> list[bool]:
        """Update rows by primary key, and say of each whether it matched.

        For each column in `expect`, a row holds the value it must still have as `expected_<name>`.
        `columns` are written, as null where a row has none; by default, those of the first row.
        With `skip_locked`, a row that another transaction holds does not match.
        """
        if not rows:
            return []
        key = tuple(column.name for column in table.primary_key)
        written = columns or tuple(name for name in rows[0] if name in table.c and name not in key)
        if self.dialect == "postgresql":
            statement = statements.update_batch(table, written, key, expect, skip_locked)
            matched = set(self.execute(statement, statements.numbered(rows)).scalars().all())
            return [position in matched for position in range(len(rows))]
        if skip_locked:
            (name,) = key
            locked = self.lock_unless_locked(table, [row[name] for row in rows])
            free = [row for row in rows if row[name] not in locked]
            updated = iter(self.update_many(table, free, expect=expect, columns=columns))
            return [row[name] not in locked and next(updated) for row in rows]
        if len(rows) > 2 and self._update_all(table, rows, written, key, expect):
            return [True] * len(rows)
        return [
            self.update(
                table,
                {name: row.get(name) for name in written},
                where={name: row[name] for name in key}
                | {name: row[EXPECTED + name] for name in expect},
            )
            for row in rows
        ]

    def _update_all(
        self, table: Table, rows: Sequence[Row], written: Names, key: Names, expect: Names
    ) -> bool:
        """Every row or none: one call is far quicker, but tells only how many matched."""
        values = [
            {name: row.get(name) for name in written}
            | {EXPECTED + name: row[name] for name in key}
            | {EXPECTED + name: row[EXPECTED + name] for name in expect}
            for row in rows
        ]
        self.execute(text("SAVEPOINT duraspec_batch"))
        matched = self.execute(statements.update_each(table, key, expect), values).rowcount
        if matched != len(rows):
            self.execute(text("ROLLBACK TO SAVEPOINT duraspec_batch"))
        self.execute(text("RELEASE SAVEPOINT duraspec_batch"))
        return matched == len(rows)

    def wake(self, topic: str) -> None:
        """Tell idle workers, after the commit, that there is work. Only PostgreSQL can."""
        # PostgreSQL cannot prepare a transaction that has sent NOTIFY.
        is_two_phase = isinstance(self.connection.get_transaction(), TwoPhaseTransaction)
        self._notifier.wake(topic, None if is_two_phase else self.rows, self.is_open)

    def audit(
        self,
        machine: str,
        store: str,
        subject: str,
        action: str,
        *,
        at: int,
        actor: str | None = None,
        details: Json = None,
    ) -> None:
        """Record an operator's action, to commit with it."""
        entry = {"machine": machine, "store": store, "subject": subject, "action": action}
        written = None if details is None else canonical_json(details)
        self.insert(
            self._schema["audit"], [{**entry, "at": at, "actor": actor, "details": written}]
        )
