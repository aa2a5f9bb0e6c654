"""The machine `fault` on `FaultBudgets`. A key is the name of a step."""

from typing import Any

from duraspec import fault
from duraspec.core import Rejected
from duraspec.sql import Database, FaultBudgets, RejectedError


class Binding:
    features: frozenset[str] = frozenset()

    def __init__(self, database: Database) -> None:
        self._budgets = FaultBudgets(database)

    def apply(self, key: str, command: fault.Command) -> tuple[fault.Effect, ...] | Rejected[Any]:
        try:
            return self._budgets.apply(key, command).effects
        except RejectedError as error:
            return Rejected(error.reason)

    def read(self, key: str) -> fault.Budget | None:
        record = self._budgets.find(key)
        return None if record is None else record.budget
