"""A PostgreSQL database that a benchmark has to itself."""

import secrets
from contextlib import contextmanager

from sqlalchemy import make_url

from tests.support.databases import server_url


def sql(url, statement):
    """Run and commit it, and give its first row, if any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


@contextmanager
def own_database():
    server, name = server_url("postgresql"), f"duraspec_bench_{secrets.token_hex(4)}"
    durability = "SELECT current_setting('fsync'), current_setting('synchronous_commit')"
    assert sql(server, durability) == ("on", "on"), "commits must reach the disk"
    sql(server, f"CREATE DATABASE {name}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        sql(server, f"DROP DATABASE {name} WITH (FORCE)")
