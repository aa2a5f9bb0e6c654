"""Conflicts are retried or typed, an outage is named, and an unanswered commit is not guessed."""

import socket
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from sqlalchemy import create_engine

from duraspec.sql import (
    CommitUnknownError,
    Database,
    Outbox,
    RetryableError,
    ScratchDatabase,
    StoreError,
    UnavailableError,
)
from tests.sql.outbox.helpers import add, states
from tests.support.databases import (
    PATIENCE,
    blocked_or_done,
    in_thread,
    kind_of,
    listening,
    on,
    on_servers,
    server_url,
)


class Relay:
    """Stands between a client and the test server, and can cut the line."""

    def __init__(self, url):
        self._server = (url.host, url.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        plain = {"sslmode": "disable"} if "postgresql" in url.drivername else {"ssl_disabled": "1"}
        port = self._listener.getsockname()[1]
        self.url = url.set(host="127.0.0.1", port=port).update_query_dict(plain)
        self.cut_at, self.server_hears_it = None, False
        in_thread(self._accept)

    def cut(self):
        doomed, self._sockets = self._sockets, []  # The client may reconnect before this ends.
        for each in doomed:
            with closing(each), suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server, lose_answer = socket.create_connection(self._server), threading.Event()
            self._sockets += client, server
            in_thread(self._pass_requests, client, server, lose_answer)
            in_thread(self._pass_answers, server, client, lose_answer)

    def _pass_requests(self, client, server, lose_answer):
        while request := client.recv(65536):
            if self.cut_at and self.cut_at in request:
                self.cut_at = None
                if not self.server_hears_it:
                    return self.cut()
                lose_answer.set()
            server.sendall(request)
        return server.close()

    def _pass_answers(self, server, client, lose_answer):
        while answer := server.recv(65536):
            if lose_answer.is_set():
                return self.cut()
            client.sendall(answer)
        return None


@pytest.fixture
def relay(database):
    with closing(Relay(database.engine.url)) as relay:
        yield relay


@pytest.fixture
def far(database, relay):
    """The outbox, reached through the relay."""
    with ScratchDatabase(relay.url, join=database.prefix) as joined:
        outbox = Outbox(joined)
        outbox.settings()
        yield outbox


@on_servers
@pytest.mark.parametrize("committed", [True, False])
def test_a_commit_without_an_answer_is_neither_repeated_nor_guessed(relay, far, committed):
    relay.cut_at, relay.server_hears_it = b"COMMIT\0", committed
    if kind_of(far.database) == "mariadb":
        relay.cut_at = b"\x03COMMIT"
    message = ("hook", "paid", 1)
    with pytest.raises(CommitUnknownError):
        far.enqueue(*message, idempotency_key="k", ordering_key="key")
    assert len(states(far)) == committed
    assert far.enqueue(*message, idempotency_key="k").created != committed


@on("postgresql")
def test_so_is_a_lone_statement_that_commits_by_itself(relay, far, monkeypatch):
    monkeypatch.setattr("duraspec.sql._outbox._settings._TRUSTED_SECONDS", 1e9)
    relay.cut_at, relay.server_hears_it = b"the message", True
    with pytest.raises(CommitUnknownError):
        add(far, "the message")


@on_servers
def test_a_connection_that_died_in_the_pool_is_replaced(relay, far):
    relay.cut()
    add(far, "a", ordering_key="key")
    assert list(states(far)) == ["a"]


@on_servers
def test_a_line_cut_before_the_commit_wrote_nothing(relay, far):
    with far.database.engine.connect() as connection:
        relay.cut_at = b"INSERT INTO"
        with pytest.raises(UnavailableError):
            add(far, "the message", connection=connection)
    assert states(far) == {}


@on("postgresql")
def test_a_listener_outlives_its_connection(database, relay, far):
    with far.database.listen() as listener:
        relay.cut()
        assert listener.wait(PATIENCE) == listener.wait(PATIENCE) == set()
        add(Outbox(database), "a")
        assert listener.wait(PATIENCE) == {"outbox"}


@pytest.mark.parametrize("scheme", ["postgresql", "mariadb"])
def test_a_server_that_is_down_is_named_without_the_password(scheme):
    server_url(scheme)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        database = Database(f"{scheme}://app:secret@127.0.0.1:{unheard.getsockname()[1]}/shop")
        with pytest.raises(UnavailableError, match=r"cannot open .*/shop") as raised:
            add(Outbox(database), "a")
    assert "secret" not in f"{raised.value} {database!r}"


@pytest.mark.parametrize("url", ["", "shop.db", "oracle://host/shop", "sqlite+nothing:///shop.db"])
def test_a_url_that_cannot_work_is_refused_at_once(url):
    with pytest.raises(StoreError):
        Database(url)


@on_servers
@pytest.mark.parametrize("ours", [True, False])
def test_a_deadlock_is_retried_only_where_the_transaction_is_ours(database, orders, ours):
    outbox, failures = Outbox(database), []
    batch = [outbox.message("hook", "paid", key, ordering_key=key) for key in "ab"]

    def enqueue_both():
        if ours:
            return outbox.enqueue_batch(batch)
        with database.engine.begin() as connection:
            return outbox.enqueue_batch(batch, connection=connection)

    # PostgreSQL ends whoever waited first, and MariaDB whoever has written least.
    with listening(database.engine, "handle_error", failures.append):
        with database.engine.begin() as rival:
            rival.execute(orders.insert(), [{"id": number} for number in range(20)])
            add(outbox, "rival b", ordering_key="b", connection=rival)
            if kind_of(database) == "postgresql":
                rival.exec_driver_sql("SET LOCAL deadlock_timeout = '60s'")
            victim = in_thread(enqueue_both)
            assert blocked_or_done(database, victim)
            add(outbox, "rival a", ordering_key="a", connection=rival)
        error = victim.exception(PATIENCE)
    assert "deadlock" in str(failures[0].original_exception).lower()
    assert (type(error), len(states(outbox))) == ((type(None), 4) if ours else (RetryableError, 2))


@on("sqlite")
def test_a_busy_sqlite_is_retried_only_where_the_transaction_is_ours(database):
    impatient = create_engine(database.engine.url, connect_args={"timeout": 0})
    outbox = Outbox(ScratchDatabase(impatient, join=database.prefix))
    with closing(sqlite3.connect(database.engine.url.database)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with impatient.connect() as connection, pytest.raises(RetryableError, match="locked"):
            add(outbox, "theirs", connection=connection)
        with listening(impatient, "handle_error", lambda _error: writer.rollback()):
            add(outbox, "ours")
        assert not writer.in_transaction
    assert list(states(outbox)) == ["ours"]
    impatient.dispose()


@on("sqlite")
def test_retrying_ends(database, monkeypatch):
    tries = []

    def lose(_transaction):
        tries.append(1)
        raise RetryableError("lost")

    monkeypatch.setattr(database._backend, "_pause", lambda _seconds: None)
    with pytest.raises(RetryableError):
        database._backend.run(lose)
    assert len(tries) == 25
