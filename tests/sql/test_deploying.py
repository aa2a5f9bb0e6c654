"""Forks, a pooler, a switchover, a role with too few rights, other schemas, and NOTIFY."""

import asyncio
import multiprocessing
import secrets
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta

import pytest
from sqlalchemy import create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from duraspec._internal.connections import ConnectionReserve
from duraspec.sql import Database, Outbox, SchemaError, ScratchDatabase, StoreError
from duraspec.workers import Worker
from tests.crash.servers import OwnPostgres, postgres_programs
from tests.sql.freeze import STORES
from tests.sql.outbox.helpers import add, drain, states
from tests.support import duraspec, require
from tests.support.databases import (
    PATIENCE,
    another_database,
    in_thread,
    kind_of,
    on,
    on_servers,
    statements,
    table_of,
    url_with,
    with_drivers,
)
from tests.support.poolers import pgbouncer

LONG = timedelta(seconds=PATIENCE)


def joining(database, source):
    return ScratchDatabase(source, join=database.prefix)


def send_all(outbox):
    worker, sent = Worker(), []
    worker.route(outbox, "hook", lambda message: sent.append(message.id))
    assert worker.drain(LONG)
    return sorted(sent)


def execute(database, *commands):
    with database.engine.begin() as connection:
        for command in commands:
            connection.exec_driver_sql(command.replace("%", "%%"))


@pytest.mark.parametrize("engine_is", ["ours", "theirs"])
def test_forked_children_get_connections_of_their_own(database, engine_is):
    engine = create_engine(database.url)
    with joining(database, database.url if engine_is == "ours" else engine) as preloaded:
        preloaded.upgrade()
        outbox = Outbox(preloaded)
        if (engine_is, kind_of(database)) != ("theirs", "sqlite"):  # That must not cross a fork.
            add(outbox, "before")
            add(outbox, "just before")

        def serve(child):
            for number in range(10):
                add(outbox, f"child {child}, {number}")
            if engine_is == "theirs":
                engine.dispose(close=False)  # Their own use of their pool is theirs to mend.
            with preloaded.engine.begin() as connection:
                add(outbox, f"child {child}", connection=connection)
            preloaded.close()

        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=serve, args=[each], daemon=True) for each in range(3)]
        for child in children:
            child.start()
        for number in range(10):
            add(outbox, f"parent {number}")
        for child in children:
            child.join(PATIENCE)
        assert [child.exitcode for child in children] == [0, 0, 0]
        assert len([name for name in drain(outbox) if "before" not in name]) == 43
    engine.dispose()


@on("postgresql")
@pytest.mark.parametrize(
    "way", ["url", "their engine", "option", "psycopg2", "pg8000", "psycopg_async", "asyncpg"]
)
def test_a_worker_delivers_through_a_pooler(database, way):
    names = sorted(map(str, range(30)))
    with pgbouncer(database.engine.url) as url, ExitStack() as stack:
        with ExitStack() as all_three:  # So that the pooler has several to choose from.
            warm = create_engine(url, connect_args={"prepare_threshold": None})
            for _ in range(3):
                all_three.enter_context(warm.connect()).exec_driver_sql("SELECT 1")
        warm.dispose()
        if way == "their engine":
            url = create_engine(url)
            stack.callback(url.dispose)
        elif way == "option":
            url = url.update_query_string("prepare_threshold=None")
        elif way != "url":
            url = url_with(url, way)
        if way == "asyncpg":
            url = url.update_query_string("prepared_statement_cache_size=0&sslmode=disable")
        pooled = stack.enter_context(joining(database, url))
        pooled.upgrade()
        for name in names:
            add(Outbox(pooled), name)
        with pooled.listen() as listener:
            assert not listener.is_listening
        assert send_all(Outbox(pooled)) == names
        if way in ("url", "psycopg_async"):

            def threshold(transaction):
                return transaction.connection.connection.driver_connection.prepare_threshold

            assert pooled._backend.run(threshold) is None
        if way == "their engine":
            with url.connect() as connection:
                assert connection.connection.driver_connection.prepare_threshold == 5


@on_servers
def test_a_child_that_a_handler_forks_leaves_the_workers_connections_alone(database):
    ask = "SELECT connection_id()" if kind_of(database) == "mariadb" else "SELECT pg_backend_pid()"

    def session():
        return database._backend.run(lambda transaction: transaction.execute(text(ask)).scalar())

    def serve():
        is_shared = session() == parents
        reserve.close()
        sys.exit(is_shared)

    with closing(ConnectionReserve()) as reserve, reserve.use():
        parents = session()
        child = multiprocessing.get_context("fork").Process(target=serve)
        child.start()
        child.join(PATIENCE)
        assert (child.exitcode, session()) == (0, parents)


READ_ONLY = {
    "postgresql": "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
}


@with_drivers("psycopg", "psycopg2", "pg8000", "pymysql")
@pytest.mark.parametrize("engine_is", ["ours", "theirs"])
def test_connections_that_turned_read_only_are_replaced(database, driver, engine_is):
    url = url_with(database.engine.url, driver)
    with joining(database, url if engine_is == "ours" else create_engine(url)) as joined:
        outbox = Outbox(joined)
        outbox.settings()

        def turn_read_only():
            with ExitStack() as stack:
                for _ in range(3):
                    connection = stack.enter_context(joined.engine.connect())
                    connection.exec_driver_sql(READ_ONLY[kind_of(database)])
                    connection.commit()

        def write_as_the_application():
            with joined.engine.begin() as connection:
                connection.execute(table_of(database, "audit").delete())

        if engine_is == "ours":  # Its statement fails once, and then the whole pool moves.
            turn_read_only()
            with pytest.raises(DBAPIError):
                write_as_the_application()
            write_as_the_application()
        turn_read_only()
        for name in "abcd":
            add(outbox, name)
        assert drain(outbox) == list("abcd")
        joined.engine.dispose()


@on("postgresql")
def test_an_idle_worker_follows_a_switchover(database, tmp_path):
    require(postgres_programs(), "PostgreSQL's initdb")
    new = database.engine.url
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server = OwnPostgres(folder)
        stack.callback(server.stop)
        server.ask(f"CREATE DATABASE {new.database}")
        if new.username != "postgres":
            server.ask(f"CREATE ROLE {new.username} SUPERUSER LOGIN")
        hosts = f"127.0.0.1:{server.port},{new.host}:{new.port}"
        user = new.render_as_string(hide_password=False).partition("@")[0]
        url = f"{user}@{hosts}/{new.database}?target_session_attrs=read-write"
        both = stack.enter_context(joining(database, url))
        both.upgrade()
        arrived = {name: threading.Event() for name in ("old", "new")}
        worker = Worker()
        worker.route(Outbox(both), "hook", lambda message: arrived[message.id].set())
        running = in_thread(worker.run)
        try:
            add(Outbox(both), "old")
            assert arrived["old"].wait(PATIENCE)
            server.ask("ALTER SYSTEM SET default_transaction_read_only = on")
            server.ask("SELECT pg_reload_conf()")
            add(Outbox(database), "new")
            assert arrived["new"].wait(PATIENCE)
        finally:
            worker.stop()
            running.result(PATIENCE)


@contextmanager
def role(database):
    """The URL of a new role, which may only read the schema's version."""
    name, on_postgresql = f"test_{secrets.token_hex(6)}", kind_of(database) == "postgresql"
    if on_postgresql:
        who, create = name, f"CREATE ROLE {name} LOGIN PASSWORD 'x'"
    else:
        who, create = f"{name}@'127.0.0.1'", f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY 'x'"
    execute(database, create, f"GRANT SELECT ON {database.prefix}schema_version TO {who}")
    try:
        yield database.engine.url.set(username=name, password="x"), who
    finally:
        drop = (
            [f"DROP OWNED BY {who}", f"DROP ROLE {who}"] if on_postgresql else [f"DROP USER {who}"]
        )
        execute(database, *drop)


@on_servers
def test_a_role_is_told_its_missing_grants_and_they_are_enough(database, tmp_path, caplog):
    with (
        another_database(kind_of(database), tmp_path) as url,
        Database(url) as owner,
        ExitStack() as stack,
    ):
        owner.upgrade()
        add(Outbox(owner), "a")
        url, who = stack.enter_context(role(owner))
        limited = stack.enter_context(Database(url))
        with pytest.raises(StoreError, match=r"no work without: GRANT .* ON duraspec_outbox_deliv"):
            send_all(Outbox(limited))
        status = duraspec("db", "status", "--db", url.render_as_string(hide_password=False))
        assert status.returncode == 1
        execute(owner, *status.stdout.splitlines()[1:])
        assert limited.missing_grants() == []
        assert limited.upgrade() == 2

        execute(owner, f"REVOKE DELETE ON duraspec_outbox_deliveries FROM {who}")
        (grant,) = limited.missing_grants(["outbox"])
        assert grant.startswith("GRANT DELETE ON duraspec_outbox_deliveries TO ")
        assert limited.missing_grants(["saga"]) == []
        assert send_all(Outbox(limited)) == ["a"]
        assert grant in caplog.text
        execute(owner, grant)
        for name, store in STORES.items():
            if name != "outbox":
                store.populate(limited)


@on("postgresql")
@pytest.mark.parametrize("way", ["schema_translate_map", "search_path", "SET LOCAL"])
def test_every_store_works_in_another_schema(database, way):
    schema = f"Shop {secrets.token_hex(4)}" if way != "search_path" else f"s{secrets.token_hex(4)}"
    prefix, url = f"t{secrets.token_hex(4)}_", database.engine.url
    if way == "search_path":
        engine = create_engine(url.update_query_dict({"options": f"-csearch_path={schema}"}))
    elif way == "SET LOCAL":
        engine, look = create_engine(url), f'SET LOCAL search_path TO "{schema}"'
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(look))
    else:
        engine = create_engine(url, execution_options={"schema_translate_map": {None: schema}})
    execute(database, f'CREATE SCHEMA "{schema}"')
    try:
        moved = Database(engine, prefix=prefix)
        assert (moved.upgrade(), moved.upgrade(), moved.missing_grants()) == (2, 2, [])
        assert (f'"{schema}".' in moved.upgrade_sql()) == (way == "schema_translate_map")
        for store in STORES.values():
            store.populate(moved)
            store.check(moved)
        with database.engine.begin() as connection:  # It knows nothing of the schema.
            add(Outbox(moved, "joined"), "a", connection=connection)
        assert send_all(Outbox(moved, "joined")) == ["a"]
        assert not [name for name in inspect(database.engine).get_table_names() if prefix in name]
        with pytest.raises(SchemaError, match=f"{schema}.*search_path"):
            Outbox(Database(database.engine, prefix=prefix)).claim()
        with engine.begin() as connection, pytest.raises(SchemaError, match="do not exist"):
            add(Outbox(Database(database.engine, prefix=prefix)), "lost", connection=connection)
    finally:
        engine.dispose()
        execute(database, f'DROP SCHEMA "{schema}" CASCADE')


@on("postgresql")
def test_only_one_open_transaction_notifies_and_yet_each_commit_wakes(database, monkeypatch):
    monkeypatch.setattr("duraspec.sql._notifications._GAP_SECONDS", 0)
    with joining(database, database.url) as joined, joined.listen() as listener:
        outbox = Outbox(joined)
        with joined.engine.connect() as slow, joined.engine.connect() as quick:
            add(outbox, "slow", connection=slow)
            for name in "abc":
                add(outbox, name, connection=quick)
            assert len(joined._backend.notifier._watched) <= 2  # One for each transaction.
            locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
            assert quick.exec_driver_sql(locks).all() == []
            assert listener.wait(0.05) == set()
            quick.commit()
            assert listener.wait(PATIENCE) == {"outbox"}
            slow.commit()
            assert listener.wait(PATIENCE) == {"outbox"}


@on("postgresql")
def test_a_two_phase_transaction_sends_no_notify_which_would_forbid_preparing_it(database):
    with joining(database, database.url) as joined, statements(joined) as sent:
        with joined.listen() as listener, joined.engine.connect() as connection:
            with connection.begin_twophase():
                add(Outbox(joined), "a", connection=connection)
            assert listener.wait(PATIENCE) == {"outbox"}
        assert not [statement for statement, _ in sent if "notify" in statement]


@on("postgresql")
def test_notify_can_be_turned_off(database, tmp_path):
    with another_database("postgresql", tmp_path) as url, Database(url, notify=False) as quiet:
        quiet.upgrade()
        with quiet.listen() as listener, statements(quiet) as sent:
            add(Outbox(quiet), "a")
            add(Outbox(quiet), "b")
            assert listener.wait(0.1) == set()
        assert not [statement for statement, _ in sent if "notify" in statement]


@with_drivers("aiosqlite", "asyncpg", "psycopg_async", "asyncmy")
def test_an_async_url_serves_blocking_calls_and_one_event_loop_after_another(database, driver):
    with joining(database, url_with(database.engine.url, driver)) as joined:
        outbox = Outbox(joined)
        add(outbox, "a")
        for name in "bc":
            asyncio.run(outbox.enqueue_async("hook", "paid", 1, delivery_id=name))
        assert list(states(outbox)) == send_all(outbox) == list("abc")


def test_the_pool_does_not_log_under_our_name(tmp_path, caplog):
    with caplog.at_level("DEBUG", "duraspec"), Database(f"sqlite:///{tmp_path}/shop.db") as opened:
        opened.upgrade()
    assert [each.message for each in caplog.records if "pool" in each.name.lower()] == []
