"""Numbers for keys, in order of first appearance, held in little memory and without collisions."""

from array import array
from collections import defaultdict
from collections.abc import Hashable
from itertools import count


class Numbering:
    """The parts of a tuple recur in many keys, so each is kept once, under a number."""

    def __init__(self) -> None:
        self._parts: defaultdict[Hashable, int] = defaultdict(count().__next__)
        self._keys: defaultdict[Hashable, int] = defaultdict(count().__next__)

    def of(self, key: Hashable) -> int:
        if type(key) is not tuple:
            return self._keys[key,]
        return self._keys[array("I", map(self._parts.__getitem__, key)).tobytes()]
