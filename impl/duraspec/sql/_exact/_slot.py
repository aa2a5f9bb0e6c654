"""One key of `RecoveryRecords`, in the terms of a runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from duraspec import exact
from duraspec.recovery import Problem, RecordStoreError
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._errors import (
    CommitUnknownError,
    CorruptRowError,
    RetryableError,
    StoreError,
    UnavailableError,
)
from duraspec.sql._exact._rows import UnknownFormatError

if TYPE_CHECKING:
    from duraspec.sql._exact._records import RecoveryRecords


class Slot:
    """Every write is a transaction of its own, because it must be durable before a submit."""

    def __init__(self, records: "RecoveryRecords", key: str) -> None:
        self._records, self._key = records, key
        self._backend = records._backend

    def load(self) -> exact.Record | None:
        with _as_problems():
            return self._records.find(self._key)

    def compare_and_swap(self, expected_revision: int | None, record: exact.Record) -> None:
        with _as_problems():
            self._records.compare_and_swap(self._key, expected_revision, record)

    def now(self) -> int:
        with _as_problems():
            return self._records.database.now()

    load_async = asynchronous(load)
    compare_and_swap_async = asynchronous(compare_and_swap)
    now_async = asynchronous(now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        """There is nothing to release."""


@contextmanager
def _as_problems() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise RecordStoreError(_problem_of(error), str(error)) from error


def _problem_of(error: StoreError) -> Problem:
    match error:
        # After a commit in doubt the invocation ends, and the next one reads what happened.
        case UnavailableError() | RetryableError() | CommitUnknownError():
            return Problem.UNAVAILABLE
        case UnknownFormatError():
            return Problem.UNSUPPORTED_FORMAT
        case CorruptRowError():
            return Problem.MALFORMED
    return Problem.INTERNAL
