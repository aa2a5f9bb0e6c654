"""What every store has."""

from sqlalchemy import Table

from duraspec.core import is_text
from duraspec.sql._database import Database
from duraspec.sql._errors import StoreError


class Store:
    """Stores of one kind share their tables, and `name` keeps their rows apart."""

    def __init__(self, database: Database, name: str = "default") -> None:
        if not isinstance(database, Database):
            raise StoreError(f"expected a duraspec.sql.Database, not {type(database).__name__}")
        if not is_text(name, 256):
            raise StoreError(f"a store's name is text of 1 to 256 bytes, not {name!r}")
        self.database = database
        self.name = name
        self._backend = database._backend
        self._run = database._backend.run

    def _table(self, name: str) -> Table:
        return self._backend.schema[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.database!r}, {self.name!r})"
