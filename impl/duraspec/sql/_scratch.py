"""Tables for one test run, beside a user's own and never the same."""

import secrets
import tempfile
from contextlib import ExitStack
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sqlalchemy import URL, Engine, Executable, Table, exists, select
from sqlalchemy.schema import DropTable

from duraspec.sql._database import SCRATCH, Database
from duraspec.sql._schema._versions import VERSION_TABLE
from duraspec.sql._transaction import Transaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine


class ScratchDatabase(Database):
    """A database of new tables for a test, under a random prefix, which `close` drops.

    No `Database` may use such a prefix. Without a URL the tables are in a temporary SQLite file.
    Another process reaches them with `ScratchDatabase(scratch.url, join=scratch.prefix)`, and
    leaves them when it closes.
    """

    PREFIX_START: ClassVar[str] = SCRATCH
    """Every scratch prefix is this, twelve hexadecimal digits and an underscore."""

    _PREFIX = f"{SCRATCH}[0-9a-f]{{12}}_"
    _PREFIX_RULE = "only the prefix of a scratch database can be joined"

    def __init__(
        self,
        url_or_engine: "str | URL | Engine | AsyncEngine | None" = None,
        *,
        join: str | None = None,
    ) -> None:
        with ExitStack() as undo:
            if url_or_engine is None:
                folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="duraspec-"))
                url_or_engine = URL.create("sqlite", database=str(Path(folder, "scratch.db")))
            prefix = f"{SCRATCH}{secrets.token_hex(6)}_" if join is None else join
            super().__init__(url_or_engine, prefix=prefix)
            undo.callback(super().close)
            if join is None:
                self.schema_version()  # If this fails there is nothing to drop.
                undo.callback(self.drop)
                self.upgrade()
            self._undo = undo.pop_all()

    @property
    def url(self) -> str:
        """The database's URL, with its password."""
        return self.engine.url.render_as_string(hide_password=False)

    def empty(self) -> None:
        """Delete every row."""
        self._backend.run(self._delete_rows)

    def drop(self) -> None:
        """Drop the tables, even if another process made them."""
        self._backend.run(self._drop, any_schema=True)

    def close(self) -> None:
        """Drop the tables if this object made them, and close the connections."""
        self._undo.close()

    def _tables(self) -> list[Table]:
        return self._backend.schema.metadata.sorted_tables[::-1]

    @cached_property
    def _emptying(self) -> tuple[Executable, list[Executable]]:
        """A query for which tables have rows, and for each the statement that deletes them."""
        tables = [table for table in self._tables() if table.name != self.prefix + VERSION_TABLE]
        in_use = select(*(exists().select_from(each) for each in tables))
        return in_use, [each.delete() for each in tables]

    def _delete_rows(self, transaction: Transaction) -> None:
        in_use, deletions = self._emptying
        for deletion in compress(deletions, transaction.execute(in_use).one()):
            transaction.execute(deletion)

    def _drop(self, transaction: Transaction) -> None:
        for table in self._tables():
            transaction.execute(DropTable(table, if_exists=True))
