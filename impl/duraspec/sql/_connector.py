"""Where the stores' own connections come from."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Pool, SingletonThreadPool, StaticPool
from sqlalchemy.exc import DBAPIError, InvalidRequestError, ProgrammingError
from sqlalchemy.util.concurrency import await_only, in_greenlet

from duraspec._internal.connections import (
    ConnectionReserve,
    active_reserve,
    inherited,
    running_loop,
)
from duraspec._internal.database_urls import is_in_memory, masked
from duraspec._internal.errors import summary
from duraspec.sql._engines import is_behind_pooler, without_prepared_statements
from duraspec.sql._errors import RetryableError, StoreError, UnavailableError
from duraspec.sql._failures import diagnose
from duraspec.sql._types import MARIADB

Result = TypeVar("Result")


class Connector:
    """Lends connections from the engine's pool, or from copies of it where that will not do."""

    def __init__(self, engine: Engine, *, owns_engine: bool) -> None:
        self.engine = engine
        self.owns_engine = owns_engine
        self.switchovers = 0
        """How often a server was found to have turned read-only."""
        self._has_one_connection = is_in_memory(engine.url) or isinstance(engine.pool, StaticPool)
        self._reserve = ConnectionReserve()  # For blocking calls on an async driver.
        self._turn, self._first = threading.Lock(), threading.Lock()
        self._after_fork: tuple[Pool, Pool] | None = None
        self._behind_pooler: bool | None = None
        _CONNECTORS.add(self)

    @contextmanager
    def connect(self, *, new: bool = False) -> Iterator[Connection]:
        """A connection for one transaction. A `new` one has never been in a pool."""
        with ExitStack() as stack:
            with self.opening(), self._first_alone():
                connection = stack.enter_context(self._source(new))
                if not (self._is_set_up() or self._has_one_connection):
                    connection.invalidate()  # If that fails, only a new connection tries again.
                    raise RetryableError("another thread is opening the engine's first connection")
                if not self.owns_engine and self.is_behind_pooler(connection):
                    stack.enter_context(
                        without_prepared_statements(connection.connection.driver_connection)
                    )
            yield connection

    @contextmanager
    def _first_alone(self) -> Iterator[None]:
        """The first connection sets up the dialect, and one from another pool would not wait."""
        while not self._is_set_up() or self._first.locked():
            if self._first.acquire(blocking=False):
                try:
                    yield
                    return
                finally:
                    self._first.release()
            self.pause(0.005)
        yield

    def _is_set_up(self) -> bool:
        """The isolation level is the last thing that every dialect asks of its server."""
        return hasattr(self.engine.dialect, "default_isolation_level")

    def _source(self, new: bool) -> AbstractContextManager[Connection]:
        engine = self.engine
        if self._has_one_connection:
            return self._in_turn() if shares_connections(engine) else engine.connect()
        if new:
            return new_connection(engine)
        if reserve := active_reserve.get():
            return reserve.connect(engine)
        if self._after_fork and engine.pool is self._after_fork[0]:
            return Connection(engine, self._after_fork[1].connect())
        return engine.connect()

    @contextmanager
    def _in_turn(self) -> Iterator[Connection]:
        """This pool lends a connection that is in use, and we would end its transaction."""
        pool: Any = self.engine.pool
        busy = RetryableError("the engine's only connection is in a transaction: pass connection=")
        if not self._turn.acquire(timeout=0 if self.engine.dialect.is_async else 0.1):
            raise busy
        with ExitStack() as stack:
            stack.callback(self._turn.release)
            is_static = isinstance(pool, StaticPool)  # Even borrowing from it would roll back.
            lent = pool.connection if is_static else stack.enter_context(closing(pool.connect()))
            driver = lent.driver_connection
            always_open = getattr(driver, "autocommit", None) is False  # sqlite3 since 3.12
            if getattr(driver, "in_transaction", False) and not always_open:
                raise busy
            yield stack.enter_context(self.engine.connect())

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Turns a failure to connect into one of our errors."""
        url = self.engine.url
        named = url.database or {"database", "db", "read_default_file"} & set(url.query)
        if self.owns_engine and url.get_backend_name() in MARIADB and not named:
            raise StoreError(f"{masked(url)} names no database: end it with /name")
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # asyncpg's errors arrive unwrapped, and have no common base.
            if isinstance(error, DBAPIError) and isinstance(diagnose(error), RetryableError):
                raise RetryableError(f"cannot open {masked(url)} yet: {summary(error)}") from error
            wrong_option = "invalid connection option" in summary(error) or isinstance(
                error, TypeError | ValueError | InvalidRequestError | ProgrammingError
            )
            kind = StoreError if wrong_option else UnavailableError  # Waiting would not mend it.
            raise kind(f"cannot open {masked(url)}: {summary(error)}") from error

    def is_behind_pooler(self, connection: Connection) -> bool:
        """As far as we can tell, which is only on psycopg."""
        if self._behind_pooler is None and connection.dialect.driver == "psycopg":
            with suppress(connection.dialect.loaded_dbapi.Error):  # Its next use will say why.
                self._behind_pooler = is_behind_pooler(connection.connection)
        return bool(self._behind_pooler)

    def call(self, function: Callable[[], Result], *, anywhere: bool = False) -> Result:
        """Call `function`, which uses the engine, where the engine's driver can run."""
        if not self.engine.dialect.is_async or in_greenlet():
            return function()
        if not running_loop():
            return (active_reserve.get() or self._reserve).run_blocking(function)
        if not anywhere:
            raise StoreError("this database has an async driver: await the methods named *_async")
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._reserve.run_blocking, function).result()

    def pause(self, seconds: float) -> None:
        if self.engine.dialect.is_async:
            import asyncio

            await_only(asyncio.sleep(seconds))
        else:
            time.sleep(seconds)

    def close(self) -> None:
        is_async = self.engine.dialect.is_async
        # A server's async connection can be closed only on its event loop, which may be gone.
        can_close = not is_async or in_greenlet() or self.engine.dialect.name == "sqlite"
        if self._after_fork and can_close:
            self.call(self._after_fork[1].dispose, anywhere=True)
        if self.owns_engine:
            self.call(lambda: self.engine.dispose(close=can_close), anywhere=True)
        if is_async and in_greenlet():
            await_only(self._reserve.close_async())
        elif is_async:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._reserve.close).result()

    def _prepare_to_fork(self) -> None:
        """A child that inherits an open SQLite file believes that it holds its parent's locks."""
        dialect = self.engine.dialect
        is_file = dialect.name == "sqlite" and not self._has_one_connection
        if self.owns_engine and is_file and not dialect.is_async:
            self.engine.dispose()

    def _forked(self) -> None:
        pool = self.engine.pool
        inherited.append((pool, self._after_fork))
        self._turn, self._first = threading.Lock(), threading.Lock()
        if self._has_one_connection:
            return
        if self.owns_engine:
            self.engine.dispose(close=False)
        else:  # Until the application replaces its pool itself.
            self._after_fork = pool, pool.recreate()


def shares_connections(engine: Engine) -> bool:
    """Whether the pool gives one connection to everybody, or to everybody on a thread."""
    return isinstance(engine.pool, StaticPool | SingletonThreadPool)


@contextmanager
def new_connection(engine: Engine) -> Iterator[Connection]:
    """A connection made like the engine's own, which never enters its pool."""
    pool = engine.pool.recreate()
    try:
        with Connection(engine, pool.connect()) as connection:
            yield connection
    finally:
        pool.dispose()


def _each_connector(method: Callable[[Connector], None]) -> Callable[[], None]:
    def call() -> None:
        for connector in list(_CONNECTORS):
            method(connector)

    return call


_CONNECTORS: WeakSet[Connector] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_each_connector(Connector._prepare_to_fork),
        after_in_child=_each_connector(Connector._forked),
    )
