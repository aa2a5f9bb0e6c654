"""From a URL to an engine that is set up for the stores."""

import sqlite3
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from duraspec.core import import_extra
from duraspec.sql._errors import StoreError

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mariadb": "mariadb+pymysql",
    "mysql": "mysql+pymysql",
}
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql"}
_EXAMPLES = "sqlite:///file.db, postgresql://user@host/name or mariadb://user@host/name"

# Under repeatable read MariaDB locks gaps, and PostgreSQL fails a lock that had to wait.
_ISOLATION = "READ COMMITTED"


def parse_url(text: str | URL) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):  # The text may hold a password, so it is not repeated.
        raise StoreError(f"the database URL cannot be read: write it as {_EXAMPLES}") from None
    if url.get_backend_name() not in _DRIVERS:
        raise StoreError(f"{url.get_backend_name()} is not supported: use {_EXAMPLES}")
    return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))


def open_engine(url: URL) -> Engine:
    """Connects to nothing yet."""
    driver = url.drivername.partition("+")[2]
    if driver in _EXTRAS:
        import_extra(driver, extra=_EXTRAS[driver])
    try:
        if url.get_backend_name() == "sqlite":
            return _open_sqlite(url)
        return create_engine(
            url, isolation_level=_ISOLATION, hide_parameters=True, pool_recycle=3600
        )
    except (ArgumentError, ImportError, ValueError) as error:
        raise StoreError(f"cannot open {url}: {error}") from error


def adopt_engine(given: "Engine | AsyncEngine") -> Engine:
    """A view of the user's engine: it shares the pool, and changes no setting of theirs."""
    engine = getattr(given, "sync_engine", given)
    if not isinstance(engine, Engine):
        raise StoreError(f"expected a database URL or an engine, not {type(given).__name__}")
    parse_url(engine.url)
    if engine.dialect.name == "sqlite":
        return engine
    return engine.execution_options(isolation_level=_ISOLATION)


def _open_sqlite(url: URL) -> Engine:
    options: dict[str, Any] = {}
    if url.database in (None, "", ":memory:"):  # Every new connection would be a new database.
        options = {"poolclass": QueuePool, "pool_size": 1, "max_overflow": 0}
    engine = create_engine(
        url, hide_parameters=True, connect_args={"check_same_thread": False}, **options
    )
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _set_up_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # One row of broken UTF-8 would otherwise fail every query that meets it.
    connection.text_factory = lambda content: content.decode(errors="surrogateescape")
    cursor = connection.cursor()
    for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        cursor.execute(f"PRAGMA {setting}")
    cursor.close()
