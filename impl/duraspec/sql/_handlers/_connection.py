"""A handler's own `Connection`, which shows its scope every statement, commit and rollback."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, event

# Not at first use: while one thread imports the ORM, building a statement fails on the others.
from sqlalchemy.orm import Session
from sqlalchemy.util.concurrency import await_only, in_greenlet

if TYPE_CHECKING:
    from duraspec.sql._handlers._isolation import HandlerScope


class HandlerConnection(Connection):
    """Has the options and events of `outer`, but none of those for connecting and beginning."""

    def __init__(self, outer: Connection, scope: HandlerScope) -> None:
        driver: Any = _DriverConnection(outer, scope)
        super().__init__(outer.engine, driver, _has_events=False, _allow_revalidate=False)
        self.scope, self.outer = scope, outer
        self.begin()
        self.dispatch = self.dispatch._join(outer.dispatch)
        self._has_events = outer._has_events
        self._execution_options = outer.get_execution_options()

    def retire(self) -> None:
        """Count as closed from now on, without the rollback and the events of closing."""
        self._dbapi_connection = None


class _DriverConnection:
    """Stands in for the pool's connection, so that plain DB-API calls are guarded too."""

    def __init__(self, outer: Connection, scope: HandlerScope) -> None:
        self._pooled, self._scope = outer.connection, scope
        self.invalidate = outer.invalidate
        self.info = dict(outer.info)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pooled, name)

    def cursor(self, *arguments: Any, **options: Any) -> _Cursor:
        return _Cursor(self._pooled.cursor(*arguments, **options), self._scope)

    def execute(self, *arguments: Any) -> Any:
        return self.cursor().execute(*arguments)

    def commit(self) -> None:
        self._scope.refuse("committed it")

    def rollback(self, **_options: object) -> None:
        """Only noted: a failed flush comes here, and its own error is the one to report."""
        self._scope.rolled_back = True

    close = _close_special = detach = rollback


class _Cursor:
    def __init__(self, cursor: Any, scope: HandlerScope) -> None:
        vars(self).update(_cursor=cursor, _scope=scope)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._cursor, name, value)

    def __iter__(self) -> Any:
        return iter(self._cursor)

    def __enter__(self) -> _Cursor:
        return self

    def __exit__(self, *_error: object) -> None:
        self._cursor.close()

    def execute(self, statement: Any, *parameters: Any, **options: Any) -> Any:
        return self._cursor.execute(self._checked(statement, parameters), *parameters, **options)

    def executemany(self, statement: Any, *parameters: Any, **options: Any) -> Any:
        return self._cursor.executemany(self._checked(statement, ()), *parameters, **options)

    def executescript(self, _script: str) -> None:
        self._scope.refuse("ran executescript, which would have committed it")

    def _checked(self, statement: Any, parameters: object) -> Any:
        text = statement.decode(errors="replace") if isinstance(statement, bytes) else statement
        self._scope.check(str(text), parameters)
        if self._scope.pretends and in_greenlet():
            await_only(_nothing())  # SQLAlchemy insists that an async statement awaits something.
        if isinstance(statement, str) and is_savepoint(statement):
            # Both connections number theirs from 1, and on MariaDB a name replaces its namesake.
            return statement.replace("sa_savepoint_", f"handler_{id(self._scope)}_")
        return statement


async def _nothing() -> None:
    pass


def is_savepoint(statement: str) -> bool:
    return statement.startswith(("SAVEPOINT ", "RELEASE SAVEPOINT ", "ROLLBACK TO SAVEPOINT "))


@cache
def watch_sessions() -> None:
    """A session that was never flushed has never touched its connection, so only it can tell."""

    @event.listens_for(Session, "after_transaction_create")
    def on_first_use(session: Session, _transaction: object) -> None:
        if isinstance(session.bind, HandlerConnection):
            session.bind.scope.watch(session)
