"""What a store raises. Each error says whether anything was written."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeVar

from duraspec.core import DuraspecError, Rejected

Value = TypeVar("Value")


def _short(text: str) -> str:
    """Without its middle if it is long, since it may repeat a huge argument."""
    return text if len(text) <= 700 else f"{text[:400]} ... {text[-200:]}"


class StoreError(DuraspecError):
    """The base of every error in `duraspec.sql`."""

    def __init__(self, *details: object) -> None:
        super().__init__(*(_short(each) if isinstance(each, str) else each for each in details))


class RejectedError(StoreError):
    """The specification refused the command for `reason`. Nothing changed."""

    def __init__(self, reason: Enum, subject: str = "") -> None:
        super().__init__(reason, subject)
        self.reason = reason
        self.subject = _short(subject)

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason.value}" if self.subject else str(self.reason.value)


class RetryableError(StoreError):
    """The transaction lost to another. Roll it back and run all of it again."""


class UnavailableError(StoreError):
    """The database cannot be reached or used. The transaction did not commit."""


class CommitUnknownError(StoreError):
    """A commit got no answer, so it may or may not have happened. Read before acting again."""

    attempts: Sequence[Any] = ()
    """From an outbox's claim: what it has leased if the commit happened. `begin` tells which."""


class SchemaError(StoreError):
    """The tables are missing, or belong to another release."""


class CorruptRowError(StoreError):
    """A row holds something that the specification could not have written. It is left as it is."""

    def __init__(self, table: str, key: tuple[object, ...], problem: str) -> None:
        super().__init__(table, key, problem)
        self.table = table
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return _short(f"the row {self.key!r} of {self.table} is corrupt: {self.problem}")


def accepted(result: Value | Rejected[Any], subject: str = "") -> Value:
    """The specification's answer, with a refusal raised."""
    if isinstance(result, Rejected):
        raise RejectedError(result.reason, subject)
    return result
