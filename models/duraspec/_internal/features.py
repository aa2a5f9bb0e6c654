"""Optional features: what a case needs, and what a target offers."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache, lru_cache
from itertools import zip_longest
from operator import attrgetter
from typing import Any

from duraspec._internal.adapter_session import message_line
from duraspec._internal.levels import CONCURRENT, RESTART
from duraspec.core import MAX_SAFE_INTEGER, Data, Json, Machine
from duraspec.wire import Call, Case, machine_codec

EXACT_NUMBERS = "exact_numbers"
EVERY_ADDITION = "*"
"""Declared by the specification itself: every optional command, member and function."""

NONE: frozenset[str] = frozenset()
_PERHAPS_INEXACT = re.compile(r"[:,\[]-?(?:\d{16}|\d+\.0\b|[\d.]+e)")


def lacking(required: Iterable[str], declared: frozenset[str]) -> frozenset[str]:
    missing = frozenset(required) - declared
    return missing & {EXACT_NUMBERS, RESTART, CONCURRENT} if EVERY_ADDITION in declared else missing


def number_features(*documents: Json) -> frozenset[str]:
    """`exact_numbers`, if a reader that knows only doubles would change one of the documents."""
    inexact = _PERHAPS_INEXACT.search(message_line(documents)) and _is_inexact(documents)
    return frozenset({EXACT_NUMBERS}) if inexact else NONE


def may_be_inexact(values: Iterable[Any], earlier: Iterable[Any] = ()) -> bool:
    """A quick look at typed values, sparing the parts that they share with `earlier` ones."""
    for value, before in zip_longest(values, earlier):
        kind: type = type(value)
        if value is before or value is None or kind is str:
            continue
        if kind is int:
            found = not -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER
        elif kind is Data:
            found = _may_spell_inexact(value.text)
        elif parts := _parts_of(kind):
            found = may_be_inexact(parts(value), parts(before) if type(before) is kind else ())
        else:
            found = not isinstance(value, bool | str | Enum)
        if found:
            return True
    return False


@cache
def _parts_of(kind: type) -> Callable[[Any], Iterable[Any]] | None:
    if issubclass(kind, tuple):
        return iter
    if not dataclasses.is_dataclass(kind):
        return None
    names = [field.name for field in dataclasses.fields(kind)]
    return attrgetter(*names) if names[1:] else lambda it: [getattr(it, name) for name in names]


@lru_cache(maxsize=256)
def _may_spell_inexact(text: str) -> bool:
    return bool(_PERHAPS_INEXACT.search(f"[{text}"))


def _is_inexact(document: Json) -> bool:
    if isinstance(document, dict):
        return any(map(_is_inexact, document.values()))
    if isinstance(document, list | tuple):
        return any(map(_is_inexact, document))
    if isinstance(document, float):
        return document.is_integer()
    return isinstance(document, int) and abs(document) > MAX_SAFE_INTEGER


def function_features(machine: Machine[Any, Any], function: str) -> frozenset[str]:
    return frozenset({function}) if function in machine.added_functions else NONE


def case_features(machine: Machine[Any, Any], case: Case) -> frozenset[str]:
    """What a case needs, whether or not it says so. Raises `WireError` if it cannot be read."""
    wire = machine_codec(machine)
    if isinstance(case, Call):
        wire.decode_arguments(case.function, case.input)
        found = [
            function_features(machine, case.function),
            number_features(case.input, case.expect),
        ]
    else:
        wire.state.decode(case.given)
        found = [number_features(case.given)]
        for step in case.steps:
            found.append(machine.features(wire.decode_command(step.command)))
            found.append(number_features(step.command, step.expect))
            found.append(frozenset({RESTART}) if step.restart or step.interrupt else NONE)
            found.append(NONE if step.process is None else frozenset({CONCURRENT}))
    return frozenset(case.requires).union(*found)
