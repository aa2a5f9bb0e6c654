"""The three databases as fixtures, and helpers to force interleavings and read query plans."""

import asyncio
import json
import os
import re
import secrets
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache
from weakref import WeakKeyDictionary

import pytest
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.util.concurrency import greenlet_spawn

from duraspec.sql import Database, ScratchDatabase
from duraspec.sql._schema._versions import VERSION_TABLE
from tests.support import require, require_module

KINDS = ("sqlite", "postgresql", "mariadb")
DRIVERS = {
    "sqlite": ("pysqlite", "aiosqlite"),
    "postgresql": ("psycopg", "psycopg2", "pg8000", "asyncpg", "psycopg_async"),
    "mariadb": ("pymysql", "asyncmy"),
}
PATIENCE = 60  # seconds; only a broken test waits this long
_SERVERS = {
    "postgresql": ("DURASPEC_TEST_POSTGRES", "postgresql://postgres@127.0.0.1:5432/test", 5432),
    "mariadb": ("DURASPEC_TEST_MARIADB", "mariadb://root@127.0.0.1:3306/test", 3306),
}
_LISTENERS = WeakKeyDictionary()
_TRUNCATED_AT = WeakKeyDictionary()


def on(*kinds):
    """Run a test that takes `database` on these kinds only."""
    return pytest.mark.parametrize("database", kinds, indirect=True)


on_servers = on("postgresql", "mariadb")


@cache
def _answers(host, port):
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def server_url(kind):
    """The URL of a test server. Skips the test without one."""
    variable, default, port = _SERVERS[kind]
    require_module("psycopg" if kind == "postgresql" else "pymysql")
    url = os.environ.get(variable, default)
    address = make_url(url)
    present = address.host is None or _answers(address.host, address.port or port)
    require(present, f"a {kind} server (set {variable})")
    return url


def kind_of(database):
    return database.engine.dialect.name.replace("mysql", "mariadb")


def table_of(database, name):
    return database._backend.schema[name]


@pytest.fixture(scope="session")
def scratch_databases():
    with ExitStack() as stack:
        yield cache(
            lambda kind: stack.enter_context(
                ScratchDatabase(None if kind == "sqlite" else server_url(kind))
            )
        )


@pytest.fixture(params=KINDS)
def database(request, scratch_databases):
    """Empty tables of the current schema. They are made once, and emptied for each test."""
    scratch = scratch_databases(request.param)
    if request.param == "mariadb":
        _truncate_written(scratch)
    scratch.empty()
    return scratch


def _truncate_written(scratch):
    """Until InnoDB has purged a deleted row, whoever inserts its key again locks a gap.

    Truncating is slow, so it spares the tables that were not written since the last time.
    """
    written = text(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
        " AND table_name LIKE :pattern AND update_time >= :since"
    )
    with scratch.engine.begin() as connection:
        values = {
            "pattern": f"{scratch.prefix}%",
            "since": _TRUNCATED_AT.get(scratch, "2000-01-01"),
        }
        _TRUNCATED_AT[scratch] = connection.scalar(text("SELECT NOW()"))
        ours = {table.name for table in scratch._tables()} - {scratch.prefix + VERSION_TABLE}
        for name in ours.intersection(connection.scalars(written, values)):
            connection.exec_driver_sql(f"TRUNCATE {name}")


@contextmanager
def without_tables(kind, folder):
    """A scratch database that has yet to be made. Whatever is made of it is dropped."""
    url = f"sqlite:///{folder / 'shop.db'}" if kind == "sqlite" else server_url(kind)
    with ScratchDatabase(url, join=f"dsscratch_{secrets.token_hex(6)}_") as bare:
        try:
            yield bare
        finally:
            bare.drop()


@contextmanager
def another_database(kind, folder):
    """The URL of a new, empty database on the test server."""
    if kind == "sqlite":
        yield make_url(f"sqlite:///{folder / 'another.db'}")
        return
    name = f"dsscratch_{secrets.token_hex(6)}"
    with Database(server_url(kind)) as server:
        admin = server.engine.execution_options(isolation_level="AUTOCOMMIT")
        with admin.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
            try:
                yield server.engine.url.set(database=name)
            finally:
                force = " WITH (FORCE)" * (kind == "postgresql")
                connection.exec_driver_sql(f"DROP DATABASE {name}{force}")


def url_with(url, driver):
    """The same database by another driver. Skips the test without that driver."""
    require_module({"pysqlite": "sqlite3", "psycopg_async": "psycopg"}.get(driver, driver))
    return url.set(drivername=f"{url.get_backend_name()}+{driver}")


def with_drivers(*drivers):
    """Run a test that takes `database` and `driver` on these drivers, or on all."""
    pairs = [
        (kind, each) for kind in KINDS for each in DRIVERS[kind] if each in drivers or not drivers
    ]
    return pytest.mark.parametrize(("database", "driver"), pairs, indirect=["database"])


@pytest.fixture
def orders(database):
    """A table of the user's own, with one integer column `id`."""
    from sqlalchemy import Column, Integer, MetaData, Table

    key = Column("id", Integer, primary_key=True, autoincrement=False)
    table = Table(f"{database.prefix}orders", MetaData(), key)
    table.create(database.engine)
    yield table
    table.drop(database.engine)


def run_async(database, scenario):
    """Run `await scenario(engine)` with an asyncpg engine on the same PostgreSQL."""
    require_module("asyncpg")
    require_module("greenlet")
    from sqlalchemy.ext.asyncio import create_async_engine

    async def run():
        engine = create_async_engine(database.engine.url.set(drivername="postgresql+asyncpg"))
        try:
            return await scenario(engine)
        finally:
            await engine.dispose()

    return asyncio.run(run())


def run_on_engine(scenario, url, **options):
    """Call `scenario(engine)` with the application's own engine, which has every default.

    For an async driver it runs in a greenlet, where blocking style works.
    """
    engine = create_engine(url, **options)

    def whole():
        try:
            return scenario(engine)
        finally:
            engine.dispose()

    return asyncio.run(greenlet_spawn(whole)) if engine.dialect.is_async else whole()


def in_thread(function, *arguments, **keywords):
    """Start a call, and return its future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def listening(engine, name, listener):
    """Hear the engine's events, on connections opened from now on."""
    # SQLAlchemy fails if its list of listeners changes while another thread goes through it.
    by_name = _LISTENERS.setdefault(engine, {})
    if name not in by_name:
        by_name[name] = []

        def tell(*call):
            for each in by_name[name][:]:
                each(*call)

        event.listen(engine, name, tell)
    by_name[name].append(listener)
    try:
        yield
    finally:
        by_name[name].remove(listener)


@contextmanager
def paused(database, function, *, before):
    """Run `function` on a thread, held just before its first statement that matches `before`.

    The block runs meanwhile, and gets the future. `before="COMMIT"` holds it before its commit.
    """
    arrived, released, held = threading.Event(), threading.Event(), []

    def hold(statement):
        is_ours = threading.get_ident() in held and not arrived.is_set()
        if is_ours and re.search(before, statement, re.DOTALL):
            arrived.set()
            released.wait(PATIENCE)

    def run():
        held.append(threading.get_ident())
        return function()

    with (
        listening(database.engine, "before_cursor_execute", lambda *call: hold(call[2])),
        listening(database.engine, "commit", lambda _connection: hold("COMMIT")),
    ):
        future = in_thread(run)
        try:
            _wait_for(lambda: arrived.is_set() or future.done())
            assert arrived.is_set(), f"never reached {before}, and gave {future.result()!r}"
            yield future
        finally:
            released.set()
            future.exception(PATIENCE)


def blocked_or_done(database, future, waiters=1):
    """Wait until the call has ended (False) or is waiting for a lock on our tables (True).

    `waiters` includes the calls that were waiting already.
    SQLite cannot say who waits, so there a call counts as blocked if it lasts 0.2 s.
    """
    if kind_of(database) == "sqlite":
        deadline = time.monotonic() + 0.2
        _wait_for(lambda: future.done() or time.monotonic() > deadline)
        return not future.done()

    def is_waiting():
        time.sleep(0.01)
        with database.engine.connect() as connection:
            return sum(database.prefix in str(each) for each in _lock_waits(connection)) >= waiters

    _wait_for(lambda: future.done() or is_waiting())
    return not future.done()


def _lock_waits(connection):
    """For each transaction that waits for a lock, a text that names its table."""
    if connection.dialect.name == "postgresql":
        query = "SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    elif connection.dialect.is_mariadb:  # Its views of locks are cached, and this is not.
        status = connection.exec_driver_sql("SHOW ENGINE INNODB STATUS").one().Status
        return re.findall("TRX HAS BEEN WAITING.*\n(.*)", status)
    else:  # MySQL's status leaves out a transaction that has written nothing.
        query = (
            "SELECT object_name FROM performance_schema.data_locks WHERE lock_status = 'WAITING'"
        )
    return connection.exec_driver_sql(query).scalars()


def _wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the interleaving never came about"
        time.sleep(0.002)


@contextmanager
def statements(database):
    """Collects `(sql, parameters)` of everything sent."""
    sent = []

    def note(_connection, _cursor, statement, parameters, _context, many):
        sent.append((statement, parameters[0] if many and type(parameters) is list else parameters))

    with listening(database.engine, "before_cursor_execute", note):
        yield sent


def analyze(database, *names):
    verb = "ANALYZE TABLE" if kind_of(database) == "mariadb" else "ANALYZE"
    with database.engine.begin() as connection:
        for name in names:
            connection.exec_driver_sql(f"{verb} {database.prefix}{name}")


def full_scans(database, function, *names):
    """The statements of `function()` whose plans read all of a named table, with those plans.

    Fill the tables and `analyze` them first: a planner rightly scans a small table.
    """
    with statements(database) as sent:
        function()
    tables, found = [database.prefix + name for name in names], []
    reads = [each for each in sent if any(table in each[0] for table in tables)]
    assert reads, "nothing touched these tables"
    with database.engine.connect() as connection:
        for statement, parameters in reads:
            if not re.match(r"\s*INSERT[^(]*\([^)]*\) VALUES", statement):
                scans = _SCANS[kind_of(database)](connection, statement, parameters)
                found += [(statement, scan) for scan in scans if any(t in scan for t in tables)]
    return found


def _sqlite_scans(connection, statement, parameters):
    plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
    return [step.detail for step in plan if step.detail.startswith("SCAN")]


def _postgresql_scans(connection, statement, parameters):
    plan = connection.exec_driver_sql(f"EXPLAIN {statement}", parameters).scalars()
    return [line for line in plan if "Seq Scan" in line]


def _mariadb_scans(connection, statement, parameters):
    explain = "EXPLAIN FORMAT=TRADITIONAL"  # MySQL's default is a tree.
    plan = connection.exec_driver_sql(f"{explain} {statement}", parameters).mappings()
    return [
        json.dumps(dict(step), default=str) for step in plan if step["type"] in ("ALL", "index")
    ]


_SCANS = {"sqlite": _sqlite_scans, "postgresql": _postgresql_scans, "mariadb": _mariadb_scans}
