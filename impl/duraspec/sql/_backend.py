"""Runs an operation in a transaction: our own, or the caller's."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, Union

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError

from duraspec._internal.errors import summary
from duraspec.sql._clock import Clock
from duraspec.sql._connector import Connector
from duraspec.sql._deadline import Deadline
from duraspec.sql._engines import ISOLATION
from duraspec.sql._errors import CommitUnknownError, RetryableError, UnavailableError
from duraspec.sql._failures import diagnose, is_read_only_server, store_error, store_errors
from duraspec.sql._joining import Joined, Joiner, begun, in_autocommit
from duraspec.sql._notifications import Notifier
from duraspec.sql._schema._migrate import require_current
from duraspec.sql._schema._versions import VERSION_TABLE, current_schema
from duraspec.sql._transaction import Transaction

if TYPE_CHECKING:
    import psycopg
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session


class DjangoConnection(Protocol):
    in_atomic_block: bool


Result = TypeVar("Result")
Caller: TypeAlias = Union[
    Connection,
    "Session",
    "scoped_session[Any]",
    "AsyncConnection",
    "AsyncSession",
    "async_scoped_session[Any]",
    "psycopg.BaseConnection[Any]",
    "DjangoConnection",
]
"""Whatever holds the caller's transaction."""

_MOST_TRIES = 25
_PATIENCE_SECONDS = 30


class Backend:
    def __init__(self, connector: Connector, prefix: str, *, notify: bool) -> None:
        self.connector = connector
        self.engine = connector.engine
        self.schema = current_schema(prefix)
        self.clock = Clock(self)
        self.notifier = Notifier(connector, prefix, enabled=notify)
        translated = self.engine.get_execution_options().get("schema_translate_map") or {}
        self.namespace: str | None = translated.get(None)
        """The SQL schema that the engine puts tables in, if it names one."""
        self._joiner = Joiner(connector, self.schema[VERSION_TABLE])
        self._schema_is_current = False

    def run(
        self,
        operation: Callable[[Transaction], Result],
        caller: Caller | None = None,
        *,
        read_only: bool = False,
        one_write: bool = False,
        retry: bool = True,
        any_schema: bool = False,
        migrating: bool = False,
        deadline: Deadline | None = None,
    ) -> Result:
        """Run `operation`, perhaps several times, and commit once. Or join `caller`, just once.

        `read_only` takes no write lock on SQLite. `one_write` promises that the operation needs
        no lock or write to outlast its own statement, which saves PostgreSQL two round trips.
        `migrating` leaves no connection in a pool, from where a forked child would inherit it.
        `deadline` is for a transaction of ours that is neither `read_only` nor `one_write`.
        """

        def work(held: Joined, namespace: str | None) -> Result:
            transaction = Transaction(
                held, self.schema, namespace, self.clock, self.notifier, ours=caller is None
            )
            if not (self._schema_is_current or any_schema or migrating):
                require_current(transaction, self.schema)
                self._schema_is_current = True
            return operation(transaction)

        def run_in(connection: Connection) -> Result:
            is_over = False
            try:
                with (
                    deadline.limiting_session(connection) if deadline else nullcontext(),
                    self._transaction(connection, read_only, one_write),
                    deadline.limiting_transaction(connection) if deadline else nullcontext(),
                ):
                    return work(Joined(connection, None, lambda: not is_over), self.namespace)
            finally:
                is_over = True

        if caller is None:
            return self.connector.call(lambda: self._with_retries(run_in, retry, new=migrating))
        with _diagnosed(), self._joiner.join(caller, read_only=read_only) as joined:
            if migrating:  # The tables are made where the caller's migration makes its own.
                theirs = joined.connection.schema_for_object(self.schema[VERSION_TABLE])
                return work(joined, self.namespace or theirs)
            return work(joined, self.namespace or self._joiner.schema())

    def _with_retries(
        self, run_in: Callable[[Connection], Result], retry: bool, *, new: bool
    ) -> Result:
        give_up_at, tries = time.monotonic() + _PATIENCE_SECONDS, 0
        while True:
            tries, connection = tries + 1, None
            try:
                with _diagnosed(), self.connector.connect(new=new) as connection:
                    try:
                        return run_in(connection)
                    finally:
                        was_dropped = connection.invalidated
            except RetryableError:
                if not retry or tries == _MOST_TRIES or time.monotonic() > give_up_at:
                    raise
                self.connector.pause(random.uniform(0, min(0.002 * 2**tries, 0.25)))
            except UnavailableError:
                # After a restart or a switchover, every pooled connection may be as useless.
                if new or not (retry and connection is not None and was_dropped):
                    raise
                new = True

    @contextmanager
    def _transaction(
        self, connection: Connection, read_only: bool, one_write: bool
    ) -> Iterator[None]:
        """A transaction of ours. It leaves every setting of the connection as it found it."""
        dialect, is_theirs = connection.dialect, not self.connector.owns_engine
        # A listener to "begin" may set a role or a search path for the transaction alone.
        is_plain = dialect.driver == "psycopg" and not (
            dialect.is_async or connection.dispatch.begin
        )
        try:
            if is_plain and (read_only or one_write):
                with _autocommitted(connection, read_only):
                    yield
            else:
                with _explicit(connection, read_only, set_isolation=is_theirs or dialect.is_async):
                    yield
        except (DBAPIError, UnavailableError) as error:
            if is_read_only_server(error):
                self.connector.switchovers += 1
                connection.invalidate()
            raise


@contextmanager
def _diagnosed() -> Iterator[None]:
    """For statements that may be a handler's, whose own faults must reach it unchanged."""
    try:
        yield
    except DBAPIError as error:
        if found := diagnose(error):
            raise found from error
        raise


@contextmanager
def _explicit(connection: Connection, read_only: bool, *, set_isolation: bool) -> Iterator[None]:
    by_hand = in_autocommit(connection)  # The driver would then neither begin nor end it.
    try:
        with store_errors():
            if connection.dialect.name == "sqlite":
                _begin_on_sqlite(connection, read_only)
            else:
                _begin_on_server(connection, by_hand, set_isolation)
        yield
        if not read_only:
            _commit(connection, by_hand)
    except BaseException:
        _roll_back(connection, by_hand)
        with suppress(Exception):
            connection.rollback()
        raise
    if read_only and by_hand:
        _roll_back(connection, by_hand)


def _begin_on_sqlite(connection: Connection, read_only: bool) -> None:
    """Take the write lock first: a transaction that has read cannot wait for it, only fail."""
    begun.add(connection.begin())
    driver: Any = connection.connection.driver_connection
    if driver.in_transaction:  # The user's engine sent a plain BEGIN of its own.
        connection.exec_driver_sql("ROLLBACK")
    connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")


def _begin_on_server(connection: Connection, by_hand: bool, set_isolation: bool) -> None:
    """On the bare driver, since the isolation must be set before any listener's query."""
    statements = [f"SET TRANSACTION ISOLATION LEVEL {ISOLATION}"] if set_isolation else []
    if by_hand:
        statements.insert(0 if connection.dialect.name == "postgresql" else 1, "BEGIN")
    try:
        for statement in statements:
            connection.connection.cursor().execute(statement)
    except Exception as error:  # It died in the pool, or belongs to an event loop that is gone.
        connection.invalidate()
        raise UnavailableError(f"the database is unavailable: {summary(error)}") from error
    begun.add(connection.begin())


def _commit(connection: Connection, by_hand: bool) -> None:
    try:
        if by_hand:
            connection.exec_driver_sql("COMMIT")
        connection.commit()
    except (DBAPIError, OSError) as error:
        found = store_error(error)
        if isinstance(error, IntegrityError):
            raise  # A deferred constraint, which only a handler's table has.
        is_answer = isinstance(found, RetryableError) or is_read_only_server(error)
        raise (found if is_answer else _unknown(error)) from error


def _roll_back(connection: Connection, by_hand: bool) -> None:
    """On the bare driver, since SQLAlchemy does nothing after a commit that failed."""
    with suppress(Exception):  # The error that brought us here is the news.
        if by_hand and not connection.invalidated:
            connection.connection.cursor().execute("ROLLBACK")
        elif not connection.invalidated:
            connection.connection.rollback()


@contextmanager
def _autocommitted(connection: Connection, read_only: bool) -> Iterator[None]:
    """Each statement commits by itself, until `Transaction.follow_indexes` opens a transaction."""
    driver: Any = connection.connection.driver_connection
    before, driver.autocommit = driver.autocommit, True
    try:
        yield
        if not driver.autocommit:  # A rollback would make psycopg forget its prepared statements.
            _commit(connection, by_hand=False)
    except UnavailableError as error:
        cause = error.__cause__ or error
        if connection.invalidated and not (read_only or is_read_only_server(cause)):
            raise _unknown(cause) from cause
        raise
    finally:
        _roll_back(connection, by_hand=False)
        if not driver.closed:
            driver.autocommit = before


def _unknown(error: BaseException) -> CommitUnknownError:
    return CommitUnknownError(f"the commit may or may not have happened: {summary(error)}")
