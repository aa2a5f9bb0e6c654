"""Other values for one member of a JSON document: near its own, borrowed, or made up."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from duraspec.core import MAX_SAFE_INTEGER, Json

Path: TypeAlias = tuple[Any, ...]
"""The names and positions that lead to a member."""
Edit: TypeAlias = tuple[Hashable, Json]
"""The kind of a change, and the new value. `None` leaves the member out."""

_CHARACTERS = 'aAbZ019 _-"\\/\n\0\x7f\xe9\u2028\uff5e\U0001f600'
_INSERTED = " \nA\xe9-.,:=%"
_NUMBERS = (0, 1, -1, 255, 2**31, -(2**31) - 1, 2**32, MAX_SAFE_INTEGER, -MAX_SAFE_INTEGER, 0.5)
_TOKENS = re.compile(r"[0-9]+|[A-Za-z]+|.", re.DOTALL)
_DIGITS = re.compile(r"(?<![0-9a-f])[0-9]{1,4}(?![0-9a-f])")
_DEEPEST_DATA = 4
_LONGEST_TEXT = 300_000
_LONGEST_LIST = 40
_MOST_REMEMBERED = 40
_SOME = 3


def members(document: Json, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """At any depth, the outer ones first."""
    if isinstance(document, dict | list):
        for name, value in document.items() if isinstance(document, dict) else enumerate(document):
            yield (*path, name), value
            yield from members(value, (*path, name))


def names_in(path: Path) -> Path:
    """The same for every item of a list."""
    return tuple(each if isinstance(each, str) else "[]" for each in path)


class Vocabulary:
    """The values that each member has had, and the members that each object has had."""

    def __init__(self, schema: Json) -> None:
        self._values: dict[Path, list[Json]] = defaultdict(list)
        self._names: dict[Path, dict[str, None]] = defaultdict(dict)
        self._choices: list[list[Json]] = []
        for path, options in members(schema):
            if path[-1] == "enum" and options not in self._choices:
                self._choices.append(options)

    def learn(self, subject: str, document: Json) -> None:
        """`subject` is the name of the command or function."""
        for path, value in members(document):
            place = (subject, *names_in(path))
            self._names[place[:-1]][place[-1]] = None
            for known in (self._values[place], self._values[place[-1:]]):
                if value is not None and len(known) < _MOST_REMEMBERED and value not in known:
                    known.append(value)

    def values(self, subject: str, path: Path) -> list[Json]:
        return self._values[(subject, *names_in(path))]

    def namesakes(self, path: Path) -> list[Json]:
        """The values of members with this name, anywhere."""
        return self._values[names_in(path[-1:])]

    def absent(self, subject: str, document: Json) -> Iterator[Path]:
        """The members that this document could have, and has not."""
        for path, value in [((), document), *members(document)]:
            if isinstance(value, dict):
                known = self._names[(subject, *names_in(path))]
                yield from ((*path, name) for name in known if name not in value)

    def alternatives(self, value: Json) -> list[Json]:
        """The other options of each enum that has this one."""
        options = (it for each in self._choices if value in each for it in each if it != value)
        return list(dict.fromkeys(options))


def some(options: list[Json], chance: random.Random) -> list[Json]:
    return chance.sample(options, min(len(options), _SOME))


def near(value: Json, chance: random.Random) -> Iterator[Edit]:
    """Values of the same type that differ a little, or are extreme."""
    if isinstance(value, bool):
        yield "flipped", not value
    elif isinstance(value, int):
        yield from (("less", value - 1), ("more", value + 1), ("double", value * 2))
        yield from ((each, each) for each in (-1, 0, 1, 2, 2**32, MAX_SAFE_INTEGER))
    elif isinstance(value, str):
        yield from _near_text(value, chance)
    elif isinstance(value, list):
        yield from (("empty", []), ("reversed", value[::-1]), ("repeated", value + value[-1:]))
        if value:
            yield "longer", _grown(value, len(value) + chance.randint(1, 6))
    elif isinstance(value, dict):
        yield "empty", {}


def _near_text(text: str, chance: random.Random) -> Iterator[Edit]:
    yield from (("empty", ""), ("case", text.swapcase()), ("shorter", text[:-1]))
    yield from (("longer", text + text[-1:]), ("padded", f" {text}"), ("control", f"{text}\n"))
    if text.isascii() and text.isdigit() and len(text) <= len(str(2**64)):
        yield from ((kind, str(each)) for kind, each in near(int(text), chance))
    if tokens := _TOKENS.findall(text[:1_000]):
        at = chance.randrange(len(tokens))
        before, token = "".join(tokens[:at]), tokens[at]
        after = text[len(before) + len(token) :]
        yield "cut", before + after
        yield "doubled", before + token * 2 + after
        yield "other", before + re.sub("[0-9a-z]", "0" if token[0] != "0" else "1", token) + after
        for character in chance.sample(_INSERTED, 2):
            yield character, before + character + token + after


def _grown(items: list[Json], length: int) -> list[Json]:
    """Copies of the first item go before it. Each has a name of its own."""
    copies = (_renamed(items[0], str(number)) for number in range(length - len(items)))
    return [*copies, *items][:length]


def _renamed(item: Json, suffix: str) -> Json:
    if not isinstance(item, dict):
        return item + suffix if isinstance(item, str) else item
    ids = (name for name in item if name == "name" or name.endswith(("id", "key", "token")))
    return item | {name: _renamed(item[name], suffix) for name in ids}


@dataclass(frozen=True)
class Scale:
    """A way to make a value larger or smaller, along which a limit may lie."""

    value_at: Callable[[int], Json]
    least: int
    own: int
    most: int


def scales(value: Json) -> Iterator[Scale]:
    if type(value) is int:
        yield Scale(int, -1, value, MAX_SAFE_INTEGER + 1)
    elif isinstance(value, list) and value:
        yield Scale(lambda length: _grown(value, length), 0, len(value), _LONGEST_LIST)
    elif isinstance(value, str) and re.fullmatch("[0-9]{1,20}", value):
        yield Scale(str, 0, int(value), 2**64)
    elif isinstance(value, str):
        # Limits are in bytes, so wide characters reach them sooner.
        for filler in ("a", "\xe9"):
            yield Scale(_lengthening(value, filler), len(value), len(value), _LONGEST_TEXT)
        fields = list(_DIGITS.finditer(value[:64]))
        for field in fields if len(fields) > 1 else ():
            yield Scale(_counting(field), 0, int(field[0]), 10 ** len(field[0]) - 1)


def _lengthening(text: str, filler: str) -> Callable[[int], str]:
    return lambda length: text + filler * (length - len(text))


def _counting(field: re.Match[str]) -> Callable[[int], str]:
    before, after = field.string[: field.start()], field.string[field.end() :]
    return lambda number: before + str(number).zfill(len(field[0])) + after


def borrowed(value: Json, elsewhere: Iterable[Json], chance: random.Random) -> Iterator[Edit]:
    """Values of the same type from elsewhere: wrong, but plausible."""
    if type(value) in (str, int):
        others = dict.fromkeys(it for it in elsewhere if type(it) is type(value) and it != value)
        for other in some(list(others), chance):
            yield "borrowed", other + chance.choice((0, 0, -1, 1)) if type(other) is int else other


def any_json(chance: random.Random, depth: int = 0) -> Json:
    def text() -> str:
        return "".join(chance.choices(_CHARACTERS, k=chance.choice((0, 1, 1, 2, 3, 40))))

    size = chance.choice((0, 1, 2, 3, 12) if depth == 0 else (0, 1, 2, 3))
    match chance.randrange(7 if depth < _DEEPEST_DATA else 3):
        case 0:
            return chance.choice((True, False, None) if depth else (True, False))
        case 1:
            return chance.choice(_NUMBERS)
        case 2:
            return text()
        case 3 | 4:
            return [any_json(chance, depth + 1) for _ in range(size)]
    return {text(): any_json(chance, depth + 1) for _ in range(size)}
