"""Comparing an answer with what a case expects.

Every member that the expectation gives must be equal, at any depth; one that it leaves out is not
compared; null means absent or null. Lists match by position and length. Free text is never
compared, and the caller's own data is compared whole.
"""

from collections.abc import Iterator

from duraspec.core import Json, Latitude, canonical_json, frozen
from duraspec.wire._records import Record
from duraspec.wire._shapes import ANY, CALLER_DATA, PROSE, Shape

_SCALARS = frozenset({str, int, bool, type(None)})


@frozen
class Difference:
    """One place where an answer differs from what was expected."""

    path: str
    expected: Json
    actual: Json

    def __str__(self) -> str:
        return self.between("expected", "got")

    def between(self, one: str, other: str) -> str:
        return f"{self.path}: {one} {_shown(self.expected)}, {other} {_shown(self.actual)}"


def _shown(document: Json) -> str:
    text = "nothing" if document is None else canonical_json(document)
    return text if len(text) <= 120 else f"{text[:100]}... ({len(text)} characters)"


class Matcher:
    """Compares the answers of one trace. It remembers the latitude granted so far.

    With `exact_numbers`, `1.0` differs from `1`; without, they are one number.
    """

    def __init__(self, *, exact_numbers: bool = True) -> None:
        self._exact_numbers = exact_numbers
        self._latitude = Latitude()
        self._orders: dict[str, dict[int, int]] = {}

    def grant(self, latitude: Latitude) -> None:
        self._latitude = Latitude(
            self._latitude.ignored | latitude.ignored, self._latitude.by_order | latitude.by_order
        )

    def differences(self, shape: Shape, expected: Json, actual: Json) -> list[Difference]:
        if expected.get("ok") is not actual.get("ok"):
            return [Difference("verdict", _verdict(expected), _verdict(actual))]
        return list(self._compare(shape, expected, actual, ""))

    def _compare(
        self, shape: Shape, expected: Json, actual: Json, path: str
    ) -> Iterator[Difference]:
        shape = shape.narrowed(actual if isinstance(actual, dict) else expected)
        if shape is PROSE:
            return
        if isinstance(expected, dict) and isinstance(actual, dict):
            yield from self._compare_objects(shape, expected, actual, path)
        elif isinstance(expected, list) and isinstance(actual, list):
            if len(expected) != len(actual):
                yield Difference(f"{path}.length", len(expected), len(actual))
                return
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                inner = shape if shape is CALLER_DATA else shape.item(index)
                yield from self._compare(inner, *pair, f"{path}[{index}]")
        elif not self._same_scalar(expected, actual):
            yield Difference(path, expected, actual)

    def _compare_objects(
        self, shape: Shape, expected: Json, actual: Json, path: str
    ) -> Iterator[Difference]:
        if shape is CALLER_DATA and expected.keys() != actual.keys():
            yield Difference(path, expected, actual)
            return
        members = shape.members(actual)
        for name, value in expected.items():
            found = actual.get(name)
            is_same = type(value) is type(found) and type(value) in _SCALARS and value == found
            if is_same and name not in self._latitude.by_order:
                continue
            inner = shape if shape is CALLER_DATA else members.get(name, ANY)
            where = f"{path}.{name}" if path else name
            if name in members and name in self._latitude.ignored:
                continue
            if name in members and name in self._latitude.by_order and value is not None:
                if not self._keeps_order(name, value, found):
                    yield Difference(where, f"a number in the place of {value}", found)
            else:
                yield from self._compare(inner, value, found, where)

    def _same_scalar(self, expected: Json, actual: Json) -> bool:
        if type(expected) is type(actual):
            return bool(expected == actual)
        numbers = {type(expected), type(actual)} == {int, float}
        return numbers and not self._exact_numbers and expected == actual

    def _keeps_order(self, name: str, expected: int, actual: Json) -> bool:
        if type(actual) is not int:
            return False
        seen = self._orders.setdefault(name, {})
        return seen.setdefault(expected, actual) == actual and all(
            (other < expected) == (theirs < actual) and (other == expected) == (theirs == actual)
            for other, theirs in seen.items()
        )


def _verdict(reply: Json) -> str:
    return "accepted" if reply.get("ok") is True else f"rejected: {reply.get('reason')}"


def expectation(shape: Shape, reply: Json) -> Json:
    """The strictest expectation that a reply meets: what is absent is spelled out as null."""
    return {name: _complete(shape.members(reply)[name], reply[name]) for name in reply}


def _complete(shape: Shape, document: Json) -> Json:
    if not isinstance(document, (list, dict)):
        return document
    shape = shape.narrowed(document)
    if isinstance(document, list):
        return [_complete(shape.item(index), each) for index, each in enumerate(document)]
    if not (members := shape.members(document)):
        return document
    fields = shape.fields if isinstance(shape, Record) else ()
    unused = {each.name for each in fields if each.added and each.name not in document}
    return {
        name: _complete(inner, document.get(name))
        for name, inner in members.items()
        if inner.narrowed(None) is not PROSE and name not in unused
    }
