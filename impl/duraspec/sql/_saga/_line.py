"""A fair line for the rows that starts share.

PostgreSQL grants a shared row lock even while a writer waits for that row, so starts that overlap
would keep the writer out for ever. Its advisory locks go in order of arrival, so each side takes
one first. MariaDB's row locks are in order already.
"""

import zlib

from sqlalchemy import ColumnElement, Integer, Table, bindparam, func, literal_column, select

from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

_LINES = 1_024  # Rows share them, because the server has room for only so many such locks.


def in_line(*tables: Table) -> list[ColumnElement[bool]]:
    """For a query that shares a row of each table. Always true. `lines` gives the parameters."""
    locks = (func.pg_advisory_xact_lock_shared(*_lock_of(table)) for table in tables)
    return [select(lock).scalar_subquery().is_not(None) for lock in locks]


def lines(key: Row, *tables: Table) -> Row:
    return {f"line_of_{table.name}": _line(table, key) for table in tables}


def lock_in_turn(transaction: Transaction, table: Table, key: Row) -> Row | None:
    """Lock a row, behind the starts that are open and ahead of those that come later."""
    if transaction.dialect == "postgresql":
        transaction.execute(select(func.pg_advisory_xact_lock(*_lock_of(table))), lines(key, table))
    return transaction.find(table, key, lock=True)


def _lock_of(table: Table) -> tuple[ColumnElement[int], ColumnElement[int]]:
    number = literal_column(f"'{table.name}'::regclass::oid::integer", Integer)
    return number, bindparam(f"line_of_{table.name}", type_=Integer)


def _line(table: Table, key: Row) -> int:
    spelled = " ".join(str(key[column.name]) for column in table.primary_key)
    return zlib.crc32(spelled.encode(errors="surrogatepass")) % _LINES
