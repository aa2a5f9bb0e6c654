"""Reads the schema's version, and brings it up to date through Alembic.

Alembic's global `op` and `context` are never touched, so this can run inside somebody else's
migration, or on two threads.
"""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Dialect, func, inspect, select

from duraspec.sql._errors import RetryableError, SchemaError
from duraspec.sql._schema._builder import Schema
from duraspec.sql._schema._versions import MIGRATIONS, VERSION_TABLE, create
from duraspec.sql._types import MARIADB

_LOCK_SECONDS = 600


def stored_version(connection: Connection, schema: Schema) -> int:
    """0 without tables. Raises for a version that this release does not know."""
    table = schema[VERSION_TABLE]
    if not inspect(connection).has_table(table.name):
        return 0
    found = connection.execute(select(table)).scalars().all() or ["0"]
    if len(found) > 1 or not found[0].isdecimal():
        raise SchemaError(f"{table.name} should hold one version number, and holds {found!r}")
    if int(found[0]) > len(MIGRATIONS):
        raise SchemaError(
            f"the tables {schema.prefix}* have schema version {found[0]}, and this release of "
            f"duraspec knows versions up to {len(MIGRATIONS)}: install a newer release"
        )
    return int(found[0])


def require_current(connection: Connection, schema: Schema) -> None:
    version = stored_version(connection, schema)
    if version < len(MIGRATIONS):
        problem = f"have the old schema version {version}" if version else "do not exist"
        raise SchemaError(
            f"the tables {schema.prefix}* {problem}: "
            "run `duraspec db upgrade` or call `Database.upgrade()`"
        )


def upgrade(connection: Connection, schema: Schema) -> int:
    with _alone(connection, schema.prefix):
        _migrate(schema, stored_version(connection, schema), connection=connection)
    return len(MIGRATIONS)


def upgrade_script(dialect: Dialect, schema: Schema, version: int) -> str:
    if not 0 <= version <= len(MIGRATIONS):
        raise SchemaError(f"there is no schema version {version}; the last is {len(MIGRATIONS)}")
    script = io.StringIO()
    options = {"as_sql": True, "literal_binds": True, "output_buffer": script}
    _migrate(schema, version, dialect=dialect, opts=options)
    return "\n".join(line.rstrip() for line in script.getvalue().split("\n"))


def _migrate(schema: Schema, version: int, **target: Any) -> None:
    if version == len(MIGRATIONS):
        return
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    operations, table = Operations(MigrationContext.configure(**target)), schema[VERSION_TABLE]
    create(operations, table)
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        migration(operations, schema.prefix)
        stamp = table.insert() if number == 1 else table.update()
        operations.execute(stamp.values(version_num=str(number)))


@contextmanager
def _alone(connection: Connection, prefix: str) -> Iterator[None]:
    """Keep other upgrades out until this one has committed. SQLite's write lock already does."""
    lock = zlib.crc32(f"duraspec {prefix}".encode())
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(lock)))
    if connection.dialect.name not in MARIADB:
        yield
        return
    name = f"duraspec {lock}"
    if not connection.scalar(select(func.get_lock(name, _LOCK_SECONDS))):
        raise RetryableError("another process is still upgrading the schema")
    try:
        yield
        # Schema changes commit on MariaDB anyway; the version must too, before the lock goes.
        connection.exec_driver_sql("COMMIT")
    finally:
        if not connection.invalidated:
            connection.execute(select(func.release_lock(name)))
