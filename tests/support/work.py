"""How much a database reads, by its own counters. A plan can use an index and still walk it all."""

from contextlib import contextmanager

from tests.support.databases import kind_of, listening

_SQLITE_STEPS_A_ROW = 3  # The least that its virtual machine spends on passing one row.


@contextmanager
def rows_read(database, name):
    """Gives a function for the rows that this thread's calls in the block have read.

    Only PostgreSQL counts by table. There `name` is the table, and elsewhere every table counts.
    """
    if kind_of(database) == "postgresql":  # Or a closing connection would report its reads late.
        for connection in [database.engine.connect() for _ in range(database.engine.pool.size())]:
            with connection:
                _flush(connection)
    database.engine.dispose()  # From here on, one connection does all the work.
    if kind_of(database) == "sqlite":
        steps = []

        def count(driver, _record):
            driver.set_progress_handler(lambda: steps.append(100), 100)

        with listening(database.engine, "connect", count):
            yield lambda: sum(steps) / _SQLITE_STEPS_A_ROW
        database.engine.dispose()
        return
    total = _postgresql_total if kind_of(database) == "postgresql" else _mariadb_total
    before, after = total(database, name), []
    yield lambda: after[0] - before
    after.append(total(database, name))


def _flush(connection):
    connection.exec_driver_sql("SELECT pg_stat_force_next_flush()")
    connection.commit()


def _postgresql_total(database, name):
    table = f"'{database.prefix}{name}'::regclass"
    by_index = f"SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = {table}"
    with database.engine.connect() as connection:
        _flush(connection)
        return connection.exec_driver_sql(
            f"SELECT seq_tup_read + ({by_index}) FROM pg_stat_user_tables WHERE relid = {table}"
        ).scalar_one()


def _mariadb_total(database, _name):
    with database.engine.connect() as connection:
        counters = connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler%%'")
        reads = ("Handler_read", "Handler_icp_attempts")
        return sum(int(value) for name, value in counters if name.startswith(reads))
