"""What the verbs need to know about one kind of record."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from sqlalchemy import Connection

from duraspec.core import Json
from duraspec.sql import Capabilities, Completions, Database, Outbox, Participant, Sagas
from duraspec.wire import codec

Record = TypeVar("Record")

PAGE = 500


@dataclass(frozen=True)
class Row:
    id: str
    state: str
    cells: Mapping[str, object]
    """What a line of a listing shows besides."""
    record: Any

    @property
    def document(self) -> Json:
        kind: Any = type(self.record)
        return codec(kind).encode(self.record)


@dataclass(frozen=True)
class Action:
    states: tuple[str, ...] = ()
    """Those that a filter without `--state` selects. None listed means any."""
    takes_reason: bool = False
    needs_reason: bool = False
    options: tuple[str, ...] = ()
    """Its own options. An action that has any takes ids, and no filters, unless `in_bulk`."""
    in_bulk: bool = False


@dataclass(frozen=True)
class Change:
    verb: str
    actor: str
    reason: str | None
    options: Mapping[str, Json]


@dataclass(frozen=True)
class Selection:
    states: Sequence[str] = ()
    filters: Mapping[str, Any] = field(default_factory=dict)


class StoreView(ABC):
    """The records of one store."""

    machine: ClassVar[str]
    store_type: ClassVar[type[Outbox | Completions | Sagas | Participant | Capabilities]]
    states: ClassVar[tuple[str, ...]]
    filters: ClassVar[tuple[str, ...]] = ()
    actions: ClassVar[Mapping[str, Action]] = {}

    def __init__(self, database: Database, store: str) -> None:
        self.database = database
        self.store = store

    @abstractmethod
    def rows(self, selection: Selection) -> Iterator[Row]: ...

    @abstractmethod
    def find(self, name: str) -> list[Row]:
        """The record with this id, or else those that people know by this name."""

    @abstractmethod
    def counts(self) -> Mapping[str, int]:
        """Of the records that are unfinished or need an operator, by state."""

    def listed(self, row: Row) -> Json:
        """The record as a listing gives it, which is without the user's data."""
        return row.document

    def details(self, row: Row, *, with_data: bool) -> Json:
        return row.document

    def outlined(self, details: Json) -> Json:
        """What a person is shown of the details."""
        return details

    def hint(self, row: Row) -> str | None:
        """What to try after a change was refused."""
        return None

    def act(self, change: Change, row: Row, connection: Connection | None) -> str:
        """Gives the state afterwards, or raises `RejectedError`."""
        raise NotImplementedError


def each_or_any(values: Sequence[str]) -> Sequence[str | None]:
    """For a store's filter, which takes one value, or `None` for all."""
    anything: list[str | None] = [None]
    return values or anything


def paged(read: Callable[[Record | None], Sequence[Record]]) -> Iterator[Record]:
    """`read` is given the last record of the page before."""
    page = read(None)
    yield from page
    while len(page) == PAGE:
        page = read(page[-1])
        yield from page


def without(document: Json, *names: str) -> Json:
    """At any depth."""
    if isinstance(document, list):
        return [without(each, *names) for each in document]
    if isinstance(document, dict):
        return {key: without(each, *names) for key, each in document.items() if key not in names}
    return document
