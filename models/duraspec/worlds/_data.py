"""Awkward data for worlds to pick from. The first option is always the plainest."""

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from duraspec.core import MAX_SAFE_INTEGER, Data, Json

Option = TypeVar("Option")


class Pick:
    """Chooses among options on behalf of a world.

    Flavour 0 always takes the first option. The explorer uses only that, and Hypothesis shrinks
    towards it, so whatever an exhaustive search must see is offered as a command of its own.
    """

    def __init__(self, flavour: int = 0) -> None:
        self._random = random.Random(flavour) if flavour else None

    def __call__(self, options: Sequence[Option]) -> Option:
        return self._random.choice(options) if self._random else options[0]


def longest_text(most_bytes: int) -> str:
    """A text of exactly so many UTF-8 bytes, in far fewer characters."""
    return "\N{GRINNING FACE}" * (most_bytes // 4) + "x" * (most_bytes % 4)


def texts(plain: str, most_bytes: int, *, controls: bool = True) -> tuple[str, ...]:
    """`plain`, and texts that a careless store would mangle or take for it."""
    awkward = (
        plain.swapcase(),
        f"{plain}\N{LATIN SMALL LETTER E WITH ACUTE}",
        f"{plain}e\N{COMBINING ACUTE ACCENT}",
        # These two sort one way as UTF-8 and the other way as UTF-16.
        f"{plain}\N{GRINNING FACE}",
        f"{plain}\N{FULLWIDTH TILDE}",
        f"{plain}'\"\\%_<&>",
        longest_text(most_bytes),
    )
    return (plain, *awkward, *((f"{plain} ", f"{plain}\0") if controls else ()))


_VALUES: tuple[Json, ...] = (
    {"order": 1},
    {"b": {"d": None, "c": [2, 1]}, "a": "\N{GRINNING FACE}\0"},
    {"id": MAX_SAFE_INTEGER, "ratio": 0.5, "camelCase": True},
    {"id": MAX_SAFE_INTEGER + 2},
    0,
    False,
    "",
    [],
    {},
)
CALLER_DATA = tuple(map(Data.of, _VALUES))


def around(deadlines: Iterable[int], not_before: int = 0) -> list[int]:
    """The instants just before, at and just after each deadline, in order."""
    instants = {deadline + offset for deadline in deadlines for offset in (-1, 0, 1)}
    return sorted(instant for instant in instants if instant >= not_before)
