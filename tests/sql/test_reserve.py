"""A worker's own transactions never wait for the application's pool."""

import asyncio
import threading
import time

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from duraspec._internal.connections import ConnectionReserve
from duraspec.sql import Database, Outbox, ScratchDatabase
from tests.sql.outbox.helpers import add, drain
from tests.support.databases import PATIENCE, in_thread, on

ONE = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 0.1}


def test_stores_work_while_the_only_pooled_connection_is_taken(database):
    engine, reserve = create_engine(database.url, **ONE), ConnectionReserve()
    outbox = Outbox(ScratchDatabase(engine, join=database.prefix))
    with engine.connect(), reserve.use(), reserve.connect(engine):
        add(outbox, "a")
        assert drain(outbox) == ["a"]
    assert (engine.pool.size(), engine.pool.checkedin()) == (1, 1)
    reserve.close()
    engine.dispose()


@on("postgresql")
def test_an_async_engine_serves_threads_and_the_loop_alike(database):
    engine = create_async_engine(database.engine.url.set(drivername="postgresql+asyncpg"), **ONE)
    outbox, reserve = Outbox(ScratchDatabase(engine, join=database.prefix)), ConnectionReserve()

    def on_a_thread(name):
        with reserve.use():
            add(outbox, name)

    async def scenario():
        async with engine.connect():
            for each in [in_thread(on_a_thread, name) for name in "abc"]:
                each.result(PATIENCE)
            with reserve.use():
                claimed = await outbox.claim_async(limit=5)
        await reserve.close_async()
        await engine.dispose()
        return claimed

    assert len(asyncio.run(scenario())) == 3
    outbox.database.close()


def test_a_database_in_memory_stays_the_same_database():
    with Database("sqlite://") as database:
        database.upgrade()
        add(Outbox(database), "a")
        with ConnectionReserve().use():
            assert drain(Outbox(database)) == ["a"]


def test_threads_that_each_hold_a_connection_can_each_take_a_second(database):
    url = database.engine.url.update_query_string("pool_size=2&max_overflow=0&pool_timeout=0.1")
    with ScratchDatabase(url, join=database.prefix) as small:
        all_hold_one = threading.Barrier(2)

        def handler(name):
            with small.engine.connect():
                all_hold_one.wait(PATIENCE)
                with small.engine.connect():
                    add(Outbox(small), name)
                all_hold_one.wait(PATIENCE)

        for each in [in_thread(handler, name) for name in "ab"]:
            each.result(PATIENCE)
        with small.engine.connect(), small.engine.connect():  # Others still wait their turn.
            assert "QueuePool limit" in str(in_thread(small.engine.connect).exception(PATIENCE))


@on("mariadb")
def test_first_connections_from_two_pools_wait_for_the_dialect(database):
    with ScratchDatabase(database.url, join=database.prefix) as fresh:
        initialize, reserve = fresh.engine.dialect.initialize, ConnectionReserve()
        fresh.engine.dialect.initialize = lambda first: (time.sleep(0.2), initialize(first))

        def ask():
            with reserve.use():
                return fresh.schema_version()

        assert [each.result(PATIENCE) for each in [in_thread(ask), in_thread(ask)]] == [2, 2]
        reserve.close()


@on("mariadb")
@pytest.mark.parametrize("slow_step", ["_get_server_version_info", "_get_default_schema_name"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_worker_waits_for_the_applications_first_connection(database, slow_step, is_cut):
    with ScratchDatabase(database.url, join=database.prefix) as fresh:
        dialect, reserve, has_begun = fresh.engine.dialect, ConnectionReserve(), threading.Event()

        def slowly(first):
            delattr(dialect, slow_step)
            has_begun.set()
            time.sleep(0.2)
            if is_cut:
                raise ConnectionResetError
            return getattr(dialect, slow_step)(first)

        setattr(dialect, slow_step, slowly)
        application = in_thread(lambda: fresh.engine.connect().close())
        assert has_begun.wait(PATIENCE)
        with reserve.use():
            assert fresh.schema_version() == 2
        assert bool(application.exception(PATIENCE)) == is_cut
        reserve.close()
