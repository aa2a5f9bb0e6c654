"""The machine `capability` on `Capabilities`. A key is the name of a store."""

from typing import Any

from duraspec import capability
from duraspec.core import Rejected
from duraspec.sql import Capabilities, Database, RejectedError


class Binding:
    features: frozenset[str] = frozenset()

    def __init__(self, database: Database) -> None:
        self._database = database

    def apply(
        self, key: str, command: capability.Command
    ) -> tuple[capability.Effect, ...] | Rejected[Any]:
        try:
            return Capabilities(self._database, key).apply(command)
        except RejectedError as error:
            return Rejected(error.reason)

    def read(self, key: str) -> capability.Registry | None:
        return Capabilities(self._database, key).export()
