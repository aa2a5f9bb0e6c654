"""A record as a row: each member of its JSON object in the column of the same name."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar, cast

from sqlalchemy import Column, Table

from duraspec._internal.logs import once_a_minute
from duraspec.core import Json, canonical_json
from duraspec.sql._errors import CorruptRowError
from duraspec.sql._statements import Row
from duraspec.sql._types import JsonText
from duraspec.wire import WireError, codec

Record = TypeVar("Record")

log = logging.getLogger("duraspec.sql")


class _Member(NamedTuple):
    """Where a column's value lies in the JSON object."""

    column: str
    parents: list[str]
    name: str
    is_json: bool
    nullable: bool


def _member(column: Column[Any], path: str) -> _Member:
    *parents, name = path.split(".")
    is_json = isinstance(column.type, JsonText)
    return _Member(column.name, parents, name, is_json, bool(column.nullable))


class RowMapping(Generic[Record]):
    """Maps any type that has a codec. A `JsonText` column takes a member of any shape.

    `paths` places a column elsewhere in the object, as in `{"tenant": "scope.tenant"}`.
    `extra` names the columns that are no part of the record, and `rest` a `JsonText` column for
    every member without a column. A record that fails `check` is corrupt.
    """

    def __init__(
        self,
        record_type: type[Record],
        table: Table,
        *,
        paths: Mapping[str, str] | None = None,
        extra: Iterable[str] = (),
        rest: str | None = None,
        check: Callable[[Record], bool] | None = None,
    ) -> None:
        self.table = table
        self._codec = codec(cast(Any, record_type))
        self._rest = rest
        self._check = check
        foreign = {*extra, rest}
        self._members = [
            _member(column, (paths or {}).get(column.name, column.name))
            for column in table.columns
            if column.name not in foreign
        ]

    def row(self, record: Record, **extra: object) -> dict[str, Any]:
        document, row = self._codec.encode(record), dict(extra)
        for column, parents, name, is_json, nullable in self._members:
            value = _take(document, [*parents, name]) if parents else document.pop(name, None)
            is_plain = not is_json or (value is None and nullable)
            row[column] = value if is_plain else canonical_json(value)
        if self._rest:
            row[self._rest] = canonical_json(document)
        elif lost := [name for name, value in document.items() if value is not None]:
            raise LookupError(f"{self.table.name} has no column for {', '.join(lost)}")
        return row

    def record(self, row: Row) -> Record:
        """Raises `CorruptRowError`."""
        try:
            record: Record = self._codec.decode(self._document(row))
        except (WireError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise corrupt(self.table, row, str(error)) from None
        if self._check is not None and not self._check(record):
            raise corrupt(self.table, row, "it breaks the rules of its machine")
        return record

    def sound_records(self, rows: Iterable[Row]) -> list[Record]:
        return list(sound(rows, self.record))

    def _document(self, row: Row) -> Json:
        document = json.loads(row[self._rest]) if self._rest else {}
        for column, parents, name, is_json, _ in self._members:
            value = row[column]
            if value is not None:
                holder = document
                for parent in parents:
                    holder = holder.setdefault(parent, {})
                holder[name] = json.loads(value) if is_json else value
        return document


def sound(rows: Iterable[Row], read: Callable[[Row], Record]) -> Iterator[Record]:
    """The records of a batch. A row that `read` finds corrupt is only logged."""
    for row in rows:
        try:
            yield read(row)
        except CorruptRowError as error:
            report(error)


def report(error: CorruptRowError) -> None:
    """Log it, once a minute at most: a worker meets the same row at every poll."""
    once_a_minute(log.error, "%s", str(error))


def corrupt(table: Table, row: Row, problem: str) -> CorruptRowError:
    return CorruptRowError(table.name, tuple(row[each.name] for each in table.primary_key), problem)


def _take(document: Json, path: list[str]) -> Json:
    """Remove a member, and any object that this leaves empty."""
    name, *deeper = path
    if not deeper:
        return document.pop(name, None)
    if not document.get(name):
        document.pop(name, None)
        return None
    value = _take(document[name], deeper)
    if not document[name]:
        del document[name]
    return value
