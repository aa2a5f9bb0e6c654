"""Running a handler inside our transaction, apart from us and from every other handler.

A handler gets a SQLAlchemy `Connection` of its own over our driver connection, under a savepoint.
So its options, events, `info` and savepoints end with it, it looks the same however the command
came, and it cannot end the transaction. What it sets in the database's session is put back.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
from sqlalchemy.util.concurrency import await_only, in_greenlet

from duraspec._internal.clock import current_clock
from duraspec._internal.observer import current_observer
from duraspec.sql._errors import StoreError
from duraspec.sql._failures import code_of
from duraspec.sql._handlers._connection import HandlerConnection, is_savepoint, watch_sessions
from duraspec.sql._handlers._session_state import ends_transaction, remember_state
from duraspec.sql._transaction import Transaction


class HandlerError(StoreError):
    """A handler broke a rule of ours, and will do so again when it is retried."""


class TransactionEndedError(HandlerError):
    def __init__(self, how: str) -> None:
        super().__init__(f"a handler may not end its transaction, and this one {how}")


class SavepointLostError(StoreError):
    """The transaction really ended, past our guards, and may have been committed."""


class Savepoint:
    """Plain SQL, since an ORM session that saw a savepoint would undo its flushes on closing.

    The caller's session takes one of its own, so that its objects share the fate of the rows.
    """

    def __init__(self, transaction: Transaction, owner: object) -> None:
        connection, session = transaction.connection, transaction.session
        self._connection, self._name = connection, f"duraspec_{id(owner)}"
        if session is not None:
            session.flush()
        connection.exec_driver_sql(f"SAVEPOINT {self._name}")
        self._nested = None if session is None else session.begin_nested()
        if session is not None:  # It would put its own savepoint off until it was next used.
            session.connection(bind_arguments={"bind": connection.engine})

    def release(self) -> None:
        if self._nested is not None:
            self._nested.commit()
            self._nested = None
        self._connection.exec_driver_sql(f"RELEASE SAVEPOINT {self._name}")

    def roll_back(self) -> bool:
        """False if the savepoint has gone, as it has on MariaDB after a deadlock."""
        with suppress(SQLAlchemyError):
            if self._nested is not None:
                self._nested.rollback()
        self._nested = None
        with suppress(SQLAlchemyError):
            if self._connection.in_transaction():
                self._connection.exec_driver_sql(f"ROLLBACK TO SAVEPOINT {self._name}")
                self.release()
                return True
        return False


@contextmanager
def savepoint(transaction: Transaction, owner: object) -> Iterator[None]:
    taken = Savepoint(transaction, owner)
    try:
        yield
        taken.release()
    except BaseException:
        taken.roll_back()
        raise


class HandlerScope:
    """One handler's time in the transaction. It ends with `keep` or `undo`.

    A handler that never asks for the connection costs no statement.
    """

    def __init__(self, transaction: Transaction, *, is_async: bool) -> None:
        self._transaction, self._outer = transaction, transaction.connection
        self._callers_session = transaction.session
        self._is_async = is_async
        self._savepoint: Savepoint | None = None
        self._cleanup = ExitStack()
        self._sessions: list[Any] = []
        self._unflushed = False
        self._is_over = self._is_checking = False
        self.rolled_back = False
        self._ended: TransactionEndedError | None = None
        # A simulation's database blocks, and only pretends to an async handler that it does not.
        self.pretends = is_async and not (self._outer.dialect.is_async and in_greenlet())
        if self.pretends and not current_observer():
            raise HandlerError(
                "an async handler needs handle_async, and an async driver such as asyncpg"
            )
        if is_async or not transaction.ours:  # It may write without asking, or where we can't wait.
            self._open()

    @cached_property
    def connection(self) -> Any:
        """What the handler writes through: the caller's session if there is one."""
        session = self._callers_session
        if session is None:
            return self._own_connection
        if self._is_async:
            from sqlalchemy.ext.asyncio import async_session

            return async_session(session)
        return session

    @cached_property
    def session(self) -> Any:
        if self._is_async:
            from sqlalchemy.ext.asyncio import AsyncSession

            return AsyncSession(self._own_connection, expire_on_commit=False)
        return Session(self._own_connection, expire_on_commit=False)

    def call(self, handler: Callable[[Any], Any], argument: object) -> object:
        """Run the handler to its end, even if it is a coroutine function."""
        if not self._is_async:
            return copy_context().run(handler, argument)  # Its context variables end with it too.
        return (current_clock().run if self.pretends else await_only)(handler(argument))

    def keep(self) -> None:
        """Keep the handler's writes, or undo them all and raise if any would be lost."""
        if self._savepoint is None:
            self._is_over = True
            return
        try:
            if self.rolled_back:
                self.refuse("rolled it back or closed it")
            self._require_intact()
            try:
                self._flush()
                self._savepoint.release()
            except SQLAlchemyError as error:
                if code_of(error) != "25P02":
                    raise
                raise HandlerError(
                    "the handler caught a database error, after which PostgreSQL keeps none of its "
                    "writes: run that statement under begin_nested(), or reject with rollback=True"
                ) from None
        except BaseException as error:
            self.undo(error)
            raise
        self._close()

    def undo(self, cause: BaseException | None = None) -> None:
        """Undo the handler's writes. Raises if it ended the transaction, or tried to."""
        undone = self._savepoint is None or self._savepoint.roll_back()
        with suppress(*([] if undone else [SQLAlchemyError])):
            self._close()
        if self._outer.invalidated:
            return
        if self._savepoint is not None:
            self._require_intact()
        if not undone:
            raise SavepointLostError from cause

    def refuse(self, how: str) -> None:
        """Remembered, since the handler may catch it."""
        self._ended = self._ended or TransactionEndedError(how)
        raise self._ended

    def check(self, statement: str, parameters: object) -> None:
        """Look at a statement of the handler's before it runs."""
        if self._is_over:
            raise StoreError("a handler's connection was used after the handler had returned")
        if self.rolled_back:
            self.refuse("rolled it back or closed it")
        if verb := ends_transaction(statement, self._transaction.dialect):
            self.refuse(f"ran {verb}, which would have ended it")
        self._is_checking = True  # This may send statements of its own.
        try:
            if restore := remember_state(self._transaction, statement, parameters):
                self._cleanup.callback(restore)
        finally:
            self._is_checking = False

    def watch(self, session: Any) -> None:
        """Notice if an ORM session on the handler's connection drops changes on closing."""
        if session in self._sessions or self._is_over:
            return
        self._sessions.append(session)
        close = session.close

        def closing() -> None:
            self._unflushed |= _has_changes(session)
            close()

        session.close = closing
        self._cleanup.callback(delattr, session, "close")

    @cached_property
    def _own_connection(self) -> Any:
        if self._savepoint is None:
            self._open()
        watch_sessions()
        connection = HandlerConnection(self._outer, self)
        self._cleanup.callback(connection.retire)
        if self._is_async:
            from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

            engine = object.__new__(AsyncEngine)  # Its constructor refuses a blocking driver.
            engine.sync_engine = connection.engine
            return AsyncConnection(engine, connection)
        return connection

    def _open(self) -> None:
        if self._is_over:
            raise StoreError("a handler's connection was used after the handler had returned")
        self._root = self._outer.get_transaction()
        self._savepoint = Savepoint(self._transaction, self._transaction)
        if not self._transaction.ours:
            self._guard_the_callers_connection()

    def _guard_the_callers_connection(self) -> None:
        """A handler reaches that one through the caller's session, or through a closure."""
        outer = self._outer

        def on_commit(connection: Connection) -> None:
            if connection is outer:
                outer.connection.rollback()  # SQLAlchemy now takes the transaction for ended.
                self.refuse("committed it")

        def on_statement(connection: Connection, _: object, text: str, *rest: object) -> None:
            is_ours = self._is_checking or self._is_over or is_savepoint(text)
            if connection is outer and not is_ours:
                self.check(text, rest[0])

        listeners: dict[str, Callable[..., None]]
        listeners = {"commit": on_commit, "before_cursor_execute": on_statement}
        for name, listener in listeners.items():
            event.listen(outer, name, listener)
            self._cleanup.callback(event.remove, outer, name, listener)
        for holder in filter(None, (outer, self._callers_session)):
            self._cleanup.callback(_refill, holder.info, dict(holder.info))

    def _require_intact(self) -> None:
        if self._ended:
            raise self._ended
        if self._root is None or not self._root.is_active:
            self.refuse("rolled it back or closed it")

    def _flush(self) -> None:
        if ours := vars(self).get("session"):
            getattr(ours, "sync_session", ours).flush()
        if self._unflushed or any(map(_has_changes, self._sessions)):
            raise HandlerError(
                "the handler left changes in an ORM session without flushing them: "
                "flush it, or use call.session"
            )

    def _close(self) -> None:
        self._is_over = True
        self._cleanup.close()


def _has_changes(session: Any) -> bool:
    return bool(session.new or session.deleted or any(map(session.is_modified, session.dirty)))


def _refill(info: dict[Any, Any], before: dict[Any, Any]) -> None:
    info.clear()
    info.update(before)
