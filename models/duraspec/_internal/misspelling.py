"""Commands and calls with one member missing, or of the wrong JSON type."""

import dataclasses
import random
from collections.abc import Callable, Iterator
from typing import Any

from duraspec.core import Json, Malformed
from duraspec.wire import WireError

INVALID = "invalid_"
"""How the reasons begin that refuse input for its form."""

_DEEPEST = 3
_Path = tuple[str, ...]


def misspellings(
    document: Json, decode: Callable[[Json], Any], chance: random.Random | None = None
) -> Iterator[tuple[_Path, Json]]:
    """Each changed member, with the changed document. With `chance`, they come in random order.

    Only variants that the codec reads as `Malformed` count, for only there has the machine said
    what the answer is.
    """
    already = malformed_members(decode(document))
    changes = list(_changes(document, ()))
    if chance:
        chance.shuffle(changes)
    for path, wrong in changes:
        variant = with_member(document, path, wrong)
        try:
            decoded = decode(variant)
        except WireError:
            continue
        if malformed_members(decoded) - already:
            yield path, variant


def with_member(document: Json, path: tuple[str | int, ...], value: Json) -> Json:
    """A copy with that member or item replaced, or left out if the value is `None`."""
    changed = document.copy()
    changed[path[0]] = with_member(document[path[0]], path[1:], value) if path[1:] else value
    if changed[path[0]] is None:
        del changed[path[0]]
    return changed


def _changes(document: Json, path: _Path) -> Iterator[tuple[_Path, Json]]:
    for name, value in document.items():
        if value is None or (name == "type" and not path):
            continue
        yield from (((*path, name), wrong) for wrong in (None, *_wrong_types(value)))
        if isinstance(value, dict) and len(path) + 1 < _DEEPEST:
            yield from _changes(value, (*path, name))


def _wrong_types(value: Json) -> tuple[Json, ...]:
    """What a lax reader would take for the value."""
    if isinstance(value, bool):
        return int(value), str(value).lower()
    if isinstance(value, int):
        return str(value), True, value % 1_000_000 + 0.5
    if isinstance(value, str):
        return 7, [value]
    return ("text", []) if isinstance(value, dict) else ("text", {})


def malformed_members(value: object, path: str = "") -> set[str]:
    if isinstance(value, Malformed):
        return {path}
    if isinstance(value, tuple | list | frozenset):
        parts = [(path, each) for each in value]
    elif isinstance(value, dict):
        parts = [(f"{path}.{name}", each) for name, each in value.items()]
    elif dataclasses.is_dataclass(value):
        parts = [(f"{path}.{it.name}", getattr(value, it.name)) for it in dataclasses.fields(value)]
    else:
        return set()
    inner = ((at, part) for at, part in parts if not isinstance(part, str | int | None))
    return {found for at, part in inner for found in malformed_members(part, at)}


def is_ill_formed(given: object, answer: Json) -> bool:
    """Whether a command or arguments have a malformed member, or are refused as invalid."""
    return str(answer.get("reason")).startswith(INVALID) or bool(malformed_members(given))
