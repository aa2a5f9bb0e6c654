"""A scratch SQLite file that is emptied between runs, and whose commits are places to crash.

The hooks are in the driver's own classes, so that they see every commit, the user's included.
"""

import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self
from weakref import WeakSet

from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext

from duraspec.sql import Database
from duraspec.testing._simulator._glances import WRITES, Glances, count_writes_in
from duraspec.testing._simulator._injector import Crash, Injector
from duraspec.testing._simulator._plans import SimulationError

_WRITE = re.compile(
    r"""\s*(?:(?:INSERT|REPLACE)(?:\s+OR\s+\w+)?\s+INTO|UPDATE|DELETE\s+FROM)\s+["`]?(\w+)""", re.I
)
_ONE_WRITER = (
    "SQLite has one writer, and a second connection wrote while a transaction was "
    "open. In a saga's handler, write through call.connection, and give an outside system "
    "call.effect_id in place of using Once. Elsewhere, pass connection= or commit first"
)


class ScratchFile:
    """One `Database` for many runs, because a new one would compile every statement again."""

    _closed: ClassVar[list["ScratchFile"]] = []
    """Those that the next search or example test may open again, for the same reason."""

    @classmethod
    def open(cls, parent: Path | None = None) -> "ScratchFile":
        try:
            scratch = cls._closed.pop()
            scratch.folder.mkdir(mode=0o700)
        except (IndexError, OSError):
            scratch = cls(Path(tempfile.mkdtemp(prefix="duraspec-simulation-", dir=parent)))
        scratch._create_file()
        return scratch

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.injector: Injector | None = None
        self._path = folder / "simulation.db"
        self._connections: WeakSet[_Connection] = WeakSet()
        url = URL.create("sqlite+pysqlite", database=str(self._path))
        # A crash may strand a connection, and a run must never wait for one.
        engine = create_engine(
            url, creator=self._connect, max_overflow=-1, pool_use_lifo=True, query_cache_size=2_000
        )
        event.listen(engine, "handle_error", _keep_the_connection)
        self.database = Database(engine)
        self._own_listeners = _listeners(engine)

    @contextmanager
    def used_by(self, injector: Injector) -> Iterator[None]:
        """For one run, after which the database is empty again."""
        self.injector = injector
        try:
            yield
        finally:
            self.injector = None
            self.roll_back()
            self._empty()

    def roll_back(self) -> None:
        """End every open transaction, as the death of a process does."""
        for connection in self._connections:
            connection.abandon()

    def close(self) -> None:
        self.database.engine.dispose()
        for connection in [*self._connections, self._plain, self._image]:
            connection.close()
        self._connections.clear()
        shutil.rmtree(self.folder, ignore_errors=True)
        if _listeners(self.database.engine) == self._own_listeners:  # A test's must end with it.
            self._closed.append(self)

    def _create_file(self) -> None:
        self._image = sqlite3.connect(":memory:")
        self._image.deserialize(_upgraded_image())
        self._path.write_bytes(_upgraded_image())
        self._plain = sqlite3.connect(self._path, timeout=0)
        self._plain.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        self.glances = Glances(self._plain)
        self._own_schema_version = self._schema_version()
        names = self._image.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = [name for (name,) in names.fetchall() if self._starts_empty(name)]
        self._tables.sort(key=lambda name: name == WRITES)  # Deleting from the others counts.

    def _empty(self) -> None:
        """Deleting is quicker where it will do, since the connections keep their statements."""
        if self._schema_version() == self._own_schema_version:
            with self._plain:
                for table in self._tables:
                    self._plain.execute(f"DELETE FROM {table}")
        else:
            self._image.backup(self._plain)
            self._own_schema_version = self._schema_version()

    def _starts_empty(self, table: str) -> bool:
        return not self._image.execute(f"SELECT 1 FROM {table}").fetchall()

    def _schema_version(self) -> object:
        return self._plain.execute("PRAGMA schema_version").fetchone()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=0,
            factory=_Connection,
            check_same_thread=False,
            cached_statements=500,
        )
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON")
        connection.scratch = self
        self._connections.add(connection)
        return connection


if hasattr(os, "register_at_fork"):  # Or parent and child would take turns with one folder.
    os.register_at_fork(after_in_child=ScratchFile._closed.clear)


def _listeners(engine: Engine) -> int:
    dispatchers: list[Any] = [engine.dispatch, engine.pool.dispatch, engine.dialect.dispatch]
    return sum(len(getattr(each, name)) for each in dispatchers for name in each._event_names)


@cache
def _upgraded_image() -> bytes:
    with Database("sqlite://") as database:
        database.upgrade()
        with closing(database.engine.raw_connection()) as connection:
            driver: Any = connection.driver_connection
            count_writes_in(driver)
            driver.executescript("PRAGMA page_size = 1024; VACUUM")  # Every run copies each page.
            image: bytes = driver.serialize()
    return image


def _keep_the_connection(context: ExceptionContext) -> None:
    """SQLAlchemy would drop it after a `BaseException`, and a new one costs much of a run."""
    if isinstance(context.original_exception, Crash):
        context.is_disconnect = False


class _Connection(sqlite3.Connection):
    scratch: ScratchFile

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.written: set[str] = set()
        self.drops_a_command = False
        self.readers: WeakSet[sqlite3.Cursor] = WeakSet()
        self._changes = 0
        self._is_closed = False

    def cursor(self) -> "_Cursor":  # type: ignore[override]
        return super().cursor(_Cursor)

    def commit(self) -> None:
        if self.scratch.injector and self.scratch.injector.is_dead and self.in_transaction:
            try:
                self.scratch.injector.require_alive()
            except Crash:
                self.rollback()
                raise
        super().commit()
        self.after_commit()

    def rollback(self) -> None:
        if not self._is_closed:  # One that a run leaked is rolled back when it is collected.
            super().rollback()
            self.forget_writes()

    def close(self) -> None:
        self._is_closed = True
        super().close()

    def abandon(self) -> None:
        if not self._is_closed:
            for cursor in self.readers:
                cursor.close()  # One that was left half read would keep its snapshot.
            self.rollback()

    def forget_writes(self) -> None:
        self._changes, self.written, self.drops_a_command = self.total_changes, set(), False

    def after_commit(self) -> None:
        if self.total_changes == self._changes:
            return
        injector, written = self.scratch.injector, self.written
        # No handler can notice these: a failed command's rows come and go within a transaction,
        # and a participant announces itself before its first command.
        is_empty = self.drops_a_command or written == {"duraspec_participants"}
        self.forget_writes()
        if injector and injector.is_exposed and not is_empty:
            theirs = sorted(each for each in written if not each.startswith("duraspec_"))
            what = _described(theirs, written)
            if theirs or what not in _ROUTINE:
                injector.tell(f"commits {what}")
            is_absorbed = injector.is_behind_an_inbox and not injector.forgets_in_a_crash
            when = f"just after {injector.actor} commits {what}"
            injector.may_crash("commit", when, is_absorbed=is_absorbed)


class _Cursor(sqlite3.Cursor):
    connection: _Connection

    def execute(self, statement: str, values: Any = (), /) -> Self:
        return self._run(super().execute, statement, values)

    def executemany(self, statement: str, rows: Any, /) -> Self:
        return self._run(super().executemany, statement, rows)

    def _run(self, execute: Any, statement: str, values: Any) -> Self:
        connection = self.connection
        injector, (verb, table) = connection.scratch.injector, _parsed(statement)
        if injector and verb not in ("SELECT", "ROLLBACK"):
            injector.require_alive()
        try:
            execute(statement, values)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            locked = SimulationError(_ONE_WRITER)  # The stores would wait, and then try again.
            if injector and injector.is_exposed:
                injector.stop(f"{injector.actor} found the database locked", locked)
            raise locked from error
        if self.description:
            connection.readers.add(self)
        if table:
            connection.written.add(table)
            connection.drops_a_command |= verb == "DELETE" and table.endswith("participant_inbox")
        if not connection.in_transaction:  # Autocommit, or a statement that ends a transaction.
            if verb == "ROLLBACK":
                connection.forget_writes()
            connection.after_commit()
        return self


@lru_cache(maxsize=4_096)
def _parsed(statement: str) -> tuple[str, str | None]:
    """A statement's first word, and the table that it writes to."""
    write = _WRITE.match(statement)
    return "".join(statement.split(None, 1)[:1]).upper(), write[1] if write else None


_OUR_WRITES = {
    "duraspec_participant_": "the step's answer",
    "duraspec_recovery_": "a record of Once",
    "duraspec_completion_": "a completion's state",
    "duraspec_inbox": "an id in an inbox",
    "duraspec_saga": "a change to a saga",
    "duraspec_outbox_": "a change to an outbox",
}
_ROUTINE = tuple(_OUR_WRITES.values())[:3]
"""A story tells of these only if the crash is there."""


def _described(theirs: list[str], tables: set[str]) -> str:
    ours = [
        words
        for start, words in _OUR_WRITES.items()
        if any(each.startswith(start) for each in tables)
    ]
    parts = [f"its writes to {', '.join(theirs)}"] if theirs else []
    return " and ".join([*parts, *ours[:1]]) or "its writes"
