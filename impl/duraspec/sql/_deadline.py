"""A limit on a transaction of ours: its waits are cut short, and it never commits late.

The database ends the waits, so nothing is left running behind a call that has given up.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import Connection

from duraspec.sql._errors import StoreError, UnavailableError
from duraspec.sql._types import database_kind
from duraspec.sql._values import milliseconds

_LONGEST_MS = 2**31 - 1

# Neither database has a setting for one transaction: how to read it, how to write it, and its unit.
_LOCK_WAITS = {
    "sqlite": ("PRAGMA busy_timeout", "PRAGMA busy_timeout = {}", 1),
    "mariadb": ("SELECT @@innodb_lock_wait_timeout", "SET innodb_lock_wait_timeout = {}", 1_000),
}


class Deadline:
    def __init__(self, within: timedelta) -> None:
        if within <= timedelta(0):
            raise StoreError("deadline should be positive, or None")
        self._at = time.monotonic() + min(milliseconds(within), _LONGEST_MS) / 1000

    def check(self) -> int:
        """The milliseconds that are left. Raises `UnavailableError` if none are."""
        left = math.ceil((self._at - time.monotonic()) * 1000)
        if left <= 0:
            raise UnavailableError("the deadline has passed, and nothing was written")
        return left

    @contextmanager
    def limiting_session(self, connection: Connection) -> Iterator[None]:
        """Around the transaction, since on SQLite it is `BEGIN` that waits."""
        left, kind = self.check(), database_kind(connection.dialect)
        if kind not in _LOCK_WAITS:
            yield
            return
        read, write, unit = _LOCK_WAITS[kind]
        try:  # On the bare driver, where a statement opens no transaction.
            cursor = connection.connection.cursor()
            cursor.execute(read)
            (before,) = cursor.fetchall()[0]
            cursor.execute(write.format(min(before, math.ceil(left / unit))))
        except Exception as error:
            connection.invalidate()
            raise UnavailableError("the database is unavailable") from error
        try:
            yield
        finally:
            with suppress(Exception):  # The connection is gone, and its setting with it.
                cursor.execute(write.format(before))

    @contextmanager
    def limiting_transaction(self, connection: Connection) -> Iterator[None]:
        """Inside the transaction, which is rolled back if its work ends too late."""
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {self.check()}")
        yield
        self.check()


def deadline_in(within: timedelta | None) -> Deadline | None:
    return None if within is None else Deadline(within)
