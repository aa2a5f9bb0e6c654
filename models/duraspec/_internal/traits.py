"""Traits: a coarse description of any value, by which a search tells the new from the known."""

import dataclasses
from collections.abc import Hashable, Iterable
from enum import Enum
from typing import Any

from duraspec.core import MAX_SAFE_INTEGER, Data

_COUNTED_UP_TO = 3
_LONG_TEXT = 100
_MOST_REMEMBERED = 5_000
_NO_CLASSES = frozenset({"None", "True", "False", "text", "data"})


class Traits:
    """Classes, flags, small counts and what is absent; with `texts`, also the kinds of data.

    A trait is a kind of value at a position, such as a count of two in `.deliveries`. Each gets a
    bit when it is first met, and a set of traits is an integer.
    """

    def __init__(self, *, texts: bool = False) -> None:
        self._texts = texts
        self._all: list[tuple[_Position, Hashable]] = []
        self._root, self._outside = _Position(self._all), _Position(self._all)
        self._repeats: dict[int, int] = {}

    def of(self, value: object) -> int:
        return self._inside(self._root, value)

    def named(self, names: Iterable[Hashable]) -> int:
        """Traits that the caller knows of, which lie in no value."""
        return sum({self._outside[name] for name in names})

    def _at(self, position: "_Position", value: Any) -> int:
        if type(value) is str:
            return position[_kind_of_text(value) if self._texts else "text"]
        if value is None:
            return position["None"]
        if type(value) is int:
            return position[_kind_of_number(value)]
        # A state shares nearly all of its records with the one before.
        if known := position.remembered.get(id(value)):
            return known[1]
        if len(position.remembered) > _MOST_REMEMBERED:
            position.remembered.clear()
        found = self._inside(position, value)
        position.remembered[id(value)] = value, found
        return found

    def _inside(self, position: "_Position", value: Any) -> int:
        if (fields := position.fields.get(type(value))) is not None:
            found = position[type(value).__name__]
            for name, inner in fields:
                found |= self._at(inner, getattr(value, name))
            return found
        if isinstance(value, tuple | list | frozenset):
            return position[min(len(value), _COUNTED_UP_TO)] | self._in_items(position, value)
        if isinstance(value, bool | Enum):
            return position[str(value)]
        if isinstance(value, str | int):  # of a subclass
            return self._at(position, str(value) if isinstance(value, str) else int(value))
        if isinstance(value, Data):
            return position[value.text[:12] if self._texts else "data"]
        if isinstance(value, dict):
            found = 0
            for name, each in value.items():
                found |= self._at(position.member(name), each)
            return found
        names = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        position.fields[type(value)] = [(each.name, position.member(each.name)) for each in names]
        return self._inside(position, value)

    def _in_items(self, position: "_Position", items: Iterable[object]) -> int:
        """In a state it also counts that several records are of one kind, such as two leased."""
        found = repeated = 0
        for each in items:
            own = self._at(position, each)
            repeated |= own & found
            found |= own
        if not repeated or self._texts or position is self._root:
            return found
        if repeated not in self._repeats:
            traits = [self._all[bit] for bit in range(repeated.bit_length()) if repeated >> bit & 1]
            classes = (each for each in traits if _is_a_class(each[1]))
            self._repeats[repeated] = sum(at["several", kind] for at, kind in classes)
        return found | self._repeats[repeated]


class _Position(dict[Hashable, int]):
    """The bit of each kind of value that was met at one position."""

    def __init__(self, all_traits: "list[tuple[_Position, Hashable]]") -> None:
        self._all = all_traits
        self._members: dict[str, _Position] = {}
        self.fields: dict[type, list[tuple[str, _Position]]] = {}
        self.remembered: dict[int, tuple[object, int]] = {}
        """The traits of values, by id. Each entry keeps its value alive, and so its id."""

    def __missing__(self, kind: Hashable) -> int:
        self[kind] = 1 << len(self._all)
        self._all.append((self, kind))
        return self[kind]

    def member(self, name: str) -> "_Position":
        if name not in self._members:
            self._members[name] = _Position(self._all)
        return self._members[name]


def _is_a_class(kind: Hashable) -> bool:
    return isinstance(kind, str) and kind not in _NO_CLASSES


def _kind_of_number(number: int) -> Hashable:
    if number < 0:
        return "negative"
    if number <= _COUNTED_UP_TO:
        return number
    return "many" if number < 2**31 else "huge" if number < MAX_SAFE_INTEGER else "greatest"


def _kind_of_text(text: str) -> Hashable:
    odd = not text.isprintable() or text != text.strip()
    return not text, text.isascii(), odd, len(text) > _LONG_TEXT
