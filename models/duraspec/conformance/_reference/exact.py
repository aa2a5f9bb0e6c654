"""The machine `exact` on `RecoveryRecords`."""

from typing import Any

from duraspec import exact
from duraspec.core import Rejected
from duraspec.sql import Database, RecoveryRecords, RejectedError


class Binding:
    features: frozenset[str] = frozenset()

    def __init__(self, database: Database) -> None:
        self._records = RecoveryRecords(database)

    def apply(self, key: str, command: exact.Command) -> tuple[()] | Rejected[Any]:
        try:
            self._records.apply(key, command)
        except RejectedError as error:
            return Rejected(error.reason)
        return ()

    def read(self, key: str) -> exact.Record | None:
        return self._records.find(key)
