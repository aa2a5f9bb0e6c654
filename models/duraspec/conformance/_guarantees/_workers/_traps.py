"""Finding a job's fetch and its acknowledgement in traffic whose protocol is unknown."""

import base64
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

from duraspec.conformance._guarantees._workers._faults import Point
from duraspec.conformance._guarantees._workers._proxy import Link

_SHORTEST_ID = 8
"""A shorter one, such as 17, would be found in anything."""
_WORD = re.compile(rb"[A-Za-z_]{3,}")
_HEXADECIMAL = b"abcdefABCDEF"
_FRAME_HEADER_BYTES = 11


def spellings(payload: str, identifier: object = None) -> Iterator[bytes]:
    """How a job may be named: by its id, or by its payload as text, hexadecimal or base64."""
    text = payload.encode()
    yield from (text, text.hex().encode())
    for start in range(3):
        yield base64.b64encode(text[start:])[: (len(text) - start) // 3 * 4]
    if len(name := str(identifier)) >= _SHORTEST_ID:
        yield name.encode()


def words_in(request: bytes) -> set[bytes]:
    """What tells one kind of request from another. In a binary frame, its first bytes do."""
    words = {word for word in _WORD.findall(request) if word.strip(_HEXADECIMAL)}
    return words or {request[:_FRAME_HEADER_BYTES]}


@dataclass
class Trap:
    """Counts the exchanges of one fetch, report or enqueue, and acts at one of them."""

    point: Point
    names: tuple[bytes, ...]
    nth: int = 0
    """With 0 it only counts."""
    act: Callable[[Link], Awaitable[None]] | None = None
    usual_words: set[bytes] | None = None
    """The `unnamed_words` of this report without a fault, by which a heartbeat is told from it."""
    count: int = 0
    unnamed_words: set[bytes] = field(default_factory=set)
    """The new words of the report's requests that do not name the job."""
    _links: set[Link] = field(default_factory=set)

    def is_sprung_by(self, link: Link, data: bytes, is_request: bool, new: set[bytes]) -> bool:
        """`new`: a request's words that the worker had not sent when its first handler ended."""
        if is_request == (self.point is Point.FETCH):
            return False
        belongs = any(name in data for name in self.names)
        if not belongs and self.point in (Point.SUCCESS, Point.FAILURE):
            belongs = bool(new if self.usual_words is None else new & self.usual_words)
            self.unnamed_words |= new
        # What follows on the same connection counts too, since a COMMIT names nothing.
        follows = link in self._links
        if belongs:
            self._links.add(link)
        elif self.point is not Point.FETCH:
            self._links.discard(link)
        self.count += belongs or follows
        return (belongs or follows) and self.count == self.nth
