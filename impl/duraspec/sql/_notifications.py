"""Waking idle workers through PostgreSQL's NOTIFY and LISTEN. A hint, never a promise."""

import os
import selectors
import socket
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import BigInteger, Executable, bindparam, func, select

from duraspec._internal.connections import ConnectionReserve
from duraspec._internal.topics import kind_of
from duraspec.sql._connector import Connector
from duraspec.sql._errors import StoreError

if TYPE_CHECKING:
    from duraspec.sql._backend import Backend

_NOTIFY_IF_ALONE = select(func.pg_notify(bindparam("channel"), bindparam("topic"))).where(
    func.pg_try_advisory_xact_lock(bindparam("lock", type_=BigInteger))
)
_GAP_SECONDS = 0.05
_WATCH_SECONDS = 0.01
_LINGER_SECONDS = 1.0
_LONGEST_WATCH_SECONDS = 60.0


def _channel(prefix: str) -> str:
    return f"{prefix}wake"


class Notifier:
    """Tells listeners of work once the transaction that made it has ended.

    A transaction that has sent NOTIFY holds a lock of the whole server while its commit is flushed,
    so such commits cannot overlap. Only one transaction at a time therefore sends its own. For the
    others a thread watches until they end, and sends one NOTIFY for many, which flushes nothing.
    """

    def __init__(self, connector: Connector, prefix: str, *, enabled: bool) -> None:
        self._connector = connector
        self._channel = _channel(prefix)
        self._enabled = enabled and connector.engine.dialect.name == "postgresql"
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._last_tried = -_GAP_SECONDS
        self._watched: dict[tuple[str, Callable[[], bool]], float] = {}
        self._thread: threading.Thread | None = None
        self._closing = False

    def wake(
        self,
        topic: str,
        rows: Callable[[Executable, Any], list[Any]] | None,
        is_open: Callable[[], bool],
    ) -> None:
        """`rows` runs a statement in the transaction, if it may, and `is_open` says if it lasts."""
        if not self._enabled:
            return
        if self._process != os.getpid():
            self._reset()
        now = time.monotonic()
        if rows and now - self._last_tried >= _GAP_SECONDS:  # A burst saves the round trip.
            self._last_tried = now
            values = {"channel": self._channel, "topic": topic}
            if rows(_NOTIFY_IF_ALONE, {**values, "lock": zlib.crc32(b"duraspec notify")}):
                return
        with self._lock:
            self._watched[topic, is_open] = now + _LONGEST_WATCH_SECONDS
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="duraspec-notify")
                self._thread.daemon = True
                self._thread.start()

    def close(self) -> None:
        """Send what is still owed for transactions that have ended."""
        if (thread := self._thread) and self._process == os.getpid():
            self._closing = True
            thread.join(_LINGER_SECONDS)
            self._closing = False

    def _watch(self) -> None:
        reserve, busy_at = ConnectionReserve(), time.monotonic()
        with ExitStack() as stack:
            stack.callback(reserve.close)
            stack.enter_context(reserve.use())
            while self._thread is threading.current_thread():
                time.sleep(_WATCH_SECONDS)
                with self._lock:
                    now, watched = time.monotonic(), self._watched
                    busy_at = now if watched else busy_at
                    ended = [key for key, until in watched.items() if now > until or not key[1]()]
                    for key in ended:
                        del watched[key]
                    if self._closing or now - busy_at > _LINGER_SECONDS:
                        self._thread = None
                if topics := {topic for topic, _ in ended}:
                    with suppress(Exception):  # Workers also poll.
                        self._connector.call(lambda: self._send(topics))

    def _send(self, topics: set[str]) -> None:
        with self._connector.connect() as connection:
            driver = connection.connection
            try:
                for topic in topics:
                    driver.cursor().execute(f"NOTIFY \"{self._channel}\", '{topic}'")
                driver.commit()
            except Exception:
                connection.invalidate()


class Listener:
    """Lets an idle worker sleep until there is work, from `Database.listen`.

    It gives hints only, so look for work after every `wait`, whatever that returns. With psycopg
    it holds a connection of its own that listens. Elsewhere, and behind a pooler, it only waits.
    """

    def __init__(self, backend: "Backend") -> None:
        self._connector = connector = backend.connector
        self._channel = _channel(backend.schema.prefix)
        dialect = connector.engine.dialect
        self._can_listen = dialect.driver == "psycopg" and not dialect.is_async
        self._driver_error = dialect.loaded_dbapi.Error
        self._connection = ExitStack()
        self._driver: Any = None
        self._switchovers = connector.switchovers
        self._interrupted, self._interrupter = socket.socketpair()
        self._interrupter.setblocking(False)
        self._listen()

    @property
    def is_listening(self) -> bool:
        """Whether new work ends a `wait` at this moment. If not, poll more often."""
        return self._driver is not None

    def wait(self, seconds: float) -> frozenset[str]:
        """The kinds of store that got work since the last call. Empty if the time ran out."""
        return frozenset(map(kind_of, self._wait_for_topics(seconds)))

    def _wait_for_topics(self, seconds: float) -> frozenset[str]:
        if self._switchovers != self._connector.switchovers:
            self._switchovers = self._connector.switchovers
            self._hang_up()
        if self._driver is None and self._listen():
            return frozenset()  # Anything may have been missed meanwhile.
        with selectors.DefaultSelector() as selector:  # `select` fails on a high file number.
            for source in filter(None, (self._interrupted, self._driver)):
                selector.register(source, selectors.EVENT_READ)
            ready = [key.fileobj for key, _ in selector.select(max(seconds, 0))]
        if self._interrupted in ready:
            self._interrupted.recv(4096)
        return self._topics() if self._driver in ready else frozenset()

    def interrupt(self) -> None:
        """End the current or next `wait`. Safe from another thread or a signal handler."""
        with suppress(OSError):
            self._interrupter.send(b"!")

    def close(self) -> None:
        """Close the connection."""
        self._hang_up()
        self._interrupted.close()
        self._interrupter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _listen(self) -> bool:
        if self._can_listen:
            with suppress(StoreError, self._driver_error):
                connection = self._connection.enter_context(self._connector.connect(new=True))
                self._can_listen = not self._connector.is_behind_pooler(connection)
                if self._can_listen:
                    driver: Any = connection.connection.driver_connection
                    driver.rollback()
                    driver.autocommit = True
                    driver.execute(f'LISTEN "{self._channel}"')
                    self._driver = driver
                    self._connection.callback(connection.invalidate)
                    return True
        self._hang_up()
        return False

    def _topics(self) -> frozenset[str]:
        try:
            return frozenset(notice.payload for notice in self._driver.notifies(timeout=0))
        except self._driver_error:
            self._hang_up()
            return frozenset()

    def _hang_up(self) -> None:
        self._driver = None
        self._connection.close()
