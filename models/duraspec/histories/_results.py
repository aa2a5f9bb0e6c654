"""The result of checking a history. Its JSON is what `--json` writes and `--html` shows."""

from typing import ClassVar

from duraspec.core import Json, Outline, Verdict, frozen
from duraspec.wire import codec

MOST_FINDINGS = 100_000
"""Illegal moves beyond this many are counted, but not kept."""


@frozen
class IllegalMove:
    line: int
    key: str
    source: str | None
    target: str | None
    problem: str
    alternatives: tuple[str, ...]
    """The states that could have followed `source`."""


@frozen
class Unfinished:
    line: int
    key: str
    state: str


@frozen
class MoveCount:
    source: str | None
    target: str | None
    count: int
    legal: bool


@frozen
class Report:
    kind: ClassVar[str] = "trace"
    format: ClassVar[int] = 1
    machine: str
    outline: Outline
    file: str
    rows: int
    keys: int
    moves: tuple[MoveCount, ...]
    illegal_count: int
    illegal: tuple[IllegalMove, ...]
    unfinished: tuple[Unfinished, ...]
    warnings: tuple[str, ...]
    verdict: Verdict
    summary: str

    def to_json(self) -> Json:
        return codec(Report).encode(self)
