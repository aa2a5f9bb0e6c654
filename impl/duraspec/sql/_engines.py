"""From a URL to an engine that is set up for the stores. The user's own engine is left as it is."""

import json
import sqlite3
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    URL,
    AsyncAdaptedQueuePool,
    Engine,
    PoolProxiedConnection,
    QueuePool,
    create_engine,
    event,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError

from duraspec._internal.database_urls import is_in_memory, masked, parse_url
from duraspec._internal.errors import summary
from duraspec.sql._errors import StoreError
from duraspec.sql._failures import code_of, is_read_only_server

# Under repeatable read MariaDB locks gaps, and PostgreSQL fails a lock that had to wait.
ISOLATION = "READ COMMITTED"

_OLDEST_SQLITE = (3, 35)  # For RETURNING.
_POOL = {"pool_size": 10, "max_overflow": 30, "pool_timeout": 30, "pool_recycle": 3600}
# A URL holds only text, and the drivers do not convert these.
_TYPED_OPTIONS = (
    *("prepare_threshold", "autocommit"),  # psycopg
    *("timeout", "command_timeout", "statement_cache_size"),  # asyncpg, pg8000
)
# Without these libpq waits for minutes, or for hours, on a host that has vanished.
_LIBPQ = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 5}


class _NestingPool(QueuePool):
    """A thread that holds a connection never waits for a second: all holders might be waiting."""

    # SQLAlchemy names a pool's logger after its module, which would put its chatter under ours.
    _sqla_logger_namespace = "sqlalchemy.pool.impl.QueuePool"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._thread = threading.local()
        super().__init__(*arguments, **options)

    def connect(self) -> PoolProxiedConnection:
        held = getattr(self._thread, "held", lambda: None)()
        self._thread.is_nested = held is not None and held.is_valid
        try:
            connection = super().connect()
            if not self._thread.is_nested:
                self._thread.held = weakref.ref(connection)
            return connection
        finally:
            self._thread.is_nested = False

    @property
    def _max_overflow(self) -> int:
        return sys.maxsize if getattr(self._thread, "is_nested", False) else self._limit

    @_max_overflow.setter
    def _max_overflow(self, limit: int) -> None:
        self._limit = limit


def open_engine(text: str | URL) -> Engine:
    """An engine of our own for this URL. It connects to nothing yet."""
    url = parse_url(text, StoreError)
    pool = {name: _typed(url, name) for name in _POOL if name in url.query}
    url = url.difference_update_query(pool)
    try:
        if not url.get_dialect().is_async:
            pool["poolclass"] = _NestingPool
        make = _open_sqlite if url.get_backend_name() == "sqlite" else _open_server
        return checked_engine(make(url, _POOL | pool))
    except (ArgumentError, ImportError, TypeError, ValueError) as error:
        # From None: SQLAlchemy's later lines repeat the URL with its options.
        raise StoreError(f"cannot open {masked(url)}: {_without_url(error)}") from None


def _without_url(error: Exception) -> str:
    return summary(error).partition(": sqlite")[0]


def checked_engine(given: object) -> Engine:
    engine = getattr(given, "sync_engine", given)
    if not isinstance(engine, Engine):
        raise StoreError(f"expected a database URL or an engine, not {type(given).__name__}")
    parse_url(engine.url, StoreError)
    version = getattr(engine.dialect.dbapi, "sqlite_version_info", _OLDEST_SQLITE)
    if version < _OLDEST_SQLITE:
        found = ".".join(map(str, version))
        raise StoreError(f"this Python has SQLite {found}, and the stores need 3.35 or later")
    return engine


def _typed(url: URL, name: str) -> Any:
    text = url.normalized_query[name][-1].lower()
    try:
        return None if text == "none" else json.loads(text)
    except ValueError:
        raise StoreError(f"{name} in the URL should be a number, True, False or None") from None


def _open_server(url: URL, pool: dict[str, Any]) -> Engine:
    driver = url.get_driver_name().removesuffix("_async")  # psycopg has both names.
    options = {name: _typed(url, name) for name in _TYPED_OPTIONS if name in url.query}
    if driver in ("psycopg", "psycopg2"):
        options |= {name: value for name, value in _LIBPQ.items() if name not in url.query}
    if driver == "asyncpg" and "sslmode" in url.query:
        url = url.update_query_dict({"ssl": url.normalized_query["sslmode"][-1]})
        url = url.difference_update_query(["sslmode"])
    if driver == "asyncpg" and url.query.get("prepared_statement_cache_size") == "0":
        options |= {"statement_cache_size": 0, "prepared_statement_name_func": lambda: ""}
    engine = create_engine(
        url, isolation_level=ISOLATION, hide_parameters=True, connect_args=options, **pool
    )
    event.listen(engine, "handle_error", _leave_read_only_server)
    if driver == "psycopg" and "prepare_threshold" not in options:
        event.listen(engine, "connect", _set_up_psycopg, insert=True)
    return engine


def _leave_read_only_server(context: ExceptionContext) -> None:
    """After a switchover, only a new connection finds the new primary."""
    if is_read_only_server(context.original_exception):
        context.is_disconnect = True


def _set_up_psycopg(connection: Any, _record: object) -> None:
    if is_behind_pooler(connection):
        getattr(connection, "driver_connection", connection).prepare_threshold = None


def is_behind_pooler(connection: Any) -> bool:
    """Whether an idle psycopg connection leads to a pooler, which invents its process id.

    Its next transaction may then run in another session, without prepared statements or LISTEN.
    """
    driver = getattr(connection, "driver_connection", connection)
    with without_prepared_statements(driver):
        cursor = connection.cursor()
        cursor.execute("SELECT pg_backend_pid()")
        (process,) = cursor.fetchone()
        connection.commit()
    return bool(process != driver.info.backend_pid)


@contextmanager
def without_prepared_statements(driver: Any) -> Iterator[None]:
    theirs, driver.prepare_threshold = driver.prepare_threshold, None
    try:
        yield
    finally:
        driver.prepare_threshold = theirs


def _open_sqlite(url: URL, pool: dict[str, Any]) -> Engine:
    if is_in_memory(url):  # Every new connection would be a new database.
        kind = AsyncAdaptedQueuePool if url.get_dialect().is_async else QueuePool
        pool = {"poolclass": kind, "pool_size": 1, "max_overflow": 0}
    engine = create_engine(
        url, hide_parameters=True, connect_args={"check_same_thread": False}, **pool
    )
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _set_up_sqlite(connection: Any, _record: object) -> None:
    # One row of broken UTF-8 would otherwise fail every query that meets it.
    driver = getattr(connection, "driver_connection", connection)
    driver.text_factory = lambda content: content.decode(errors="surrogateescape")
    cursor = connection.cursor()
    try:
        cursor.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:  # If the file is in use, a later connection does it.
        if not code_of(error).startswith("SQLITE_BUSY"):
            raise
    for setting in ("synchronous = FULL", "foreign_keys = ON"):
        cursor.execute(f"PRAGMA {setting}")
    cursor.close()
