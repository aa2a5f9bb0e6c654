"""One search on several cores, with the very result that it has on one.

Each fork expands some of the states, and numbers those that it meets for itself. It sends the keys
that are new to it, and this process compares and numbers them in the order of a search by one.
Whole states never travel: a state goes to the fork that met it, or else is rebuilt from its path.
"""

import dataclasses
import io
import pickle
from array import array
from bisect import bisect
from collections import deque
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from functools import cache
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from duraspec._internal.processes import Forks
from duraspec.verify._expansion import Arrival, Event, Expander, Expansion

LEAST_FRONTIER = 200
"""A narrower search would leave the forks waiting for each other."""
BATCH = 100


def expansions(
    expander: Expander, noted: Collection[tuple[Event, Any]], processes: Callable[[], int]
) -> Generator[Expansion, None, None]:
    """Of each state in turn. Record one in the tree, and in `noted`, before asking for the next."""
    number = 0
    while len(expander.tree) - number < LEAST_FRONTIER or (forks := processes()) < 2:
        yield expander.expand(number)
        number += 1
    with suppress(_NotDivisibleError), Forks(_ForkedExpander(expander), forks) as pool:
        division = _Division(expander, pool, number)
        while True:
            yield division.expansion_of(number)
            number += 1
    expander.stop_watching(noted)
    yield from map(expander.expand, count(number))


class _NotDivisibleError(Exception):
    """The world raised in a fork, or its keys do not survive pickling. One process takes over."""


class _Batch(NamedTuple):
    numbers: list[int]
    parents: "array[int]"
    choices: "array[int]"
    """The part of the tree that the fork has not been told yet."""


class _ForkedExpander:
    def __init__(self, expander: Expander) -> None:
        self._expander = expander

    def __call__(self, batch: _Batch) -> bytes | None:
        self._expander.tree.parents += batch.parents
        self._expander.tree.choices += batch.choices
        with suppress(Exception):
            expanded = [tuple(self._expander.expand(number)) for number in batch.numbers]
            _KeyPickler(file := io.BytesIO()).dump(expanded)
            pickled = file.getvalue()
            # A key that is compared by identity would arrive as a state that nobody has met.
            if pickle.loads(pickled) == expanded:
                return pickled
        return None


class _KeyPickler(pickle.Pickler):
    """Sends a dataclass as a call of its constructor, in a third of the time of the usual way."""

    def reducer_override(self, value: object) -> Any:
        kind: type = type(value)
        arguments = _arguments_of(kind)
        return (kind, arguments(value)) if arguments else NotImplemented


@cache
def _arguments_of(kind: type) -> Callable[[object], tuple[Any, ...]] | None:
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__post_init__"):
        return None
    fields = dataclasses.fields(kind)
    is_plain = len(fields) > 1 and all(each.init and not each.kw_only for each in fields)
    return attrgetter(*(each.name for each in fields)) if is_plain else None


class _Share:
    """What this process knows of one fork."""

    def __init__(self, states: int) -> None:
        self.waiting: list[int] = []
        """The states that it was the first to meet, and that no fork has been given."""
        self.given: deque[int] = deque()
        self.answers: deque[tuple[Any, ...]] = deque()
        """For the first few of `given`."""
        self.last_given = -1
        self.told = states
        self.our_numbers = array("I", range(states))
        """By the fork's own."""


class _Division:
    def __init__(self, expander: Expander, forks: Forks[_Batch, bytes | None], first: int) -> None:
        self._tree, self._numbering, self._forks = expander.tree, expander.numbering, forks
        self._shares = [_Share(len(self._tree)) for _ in forks.unanswered]
        frontier, parts = range(first, len(self._tree)), len(self._shares)
        for at, share in enumerate(self._shares):
            share.waiting += frontier[
                len(frontier) * at // parts : len(frontier) * (at + 1) // parts
            ]

    def expansion_of(self, number: int) -> Expansion:
        while True:
            for share in self._shares:
                if share.answers and share.given[0] == number:
                    return self._renumbered(share, share.given.popleft(), share.answers.popleft())
            self._give_out()
            fork, reply = self._forks.receive()
            if not isinstance(reply, bytes):
                raise _NotDivisibleError
            self._give_out()
            self._shares[fork].answers += pickle.loads(reply)

    def _give_out(self) -> None:
        tree, waiting = self._tree, sum(len(each.waiting) for each in self._shares)
        size = min(BATCH, waiting // len(self._shares) + 1)
        for fork, share in enumerate(self._shares):
            if not self._forks.unanswered[fork] and (numbers := self._next_for(share, size)):
                share.given += numbers
                share.last_given = numbers[-1]
                news = slice(share.told, len(tree))
                share.told = len(tree)
                self._forks.send(fork, _Batch(numbers, tree.parents[news], tree.choices[news]))

    def _next_for(self, share: _Share, size: int) -> list[int]:
        """Its own states, or else another's. A fork never goes back, so its first is the first."""
        waiting = share.waiting or max((each.waiting for each in self._shares), key=len)
        start = bisect(waiting, share.last_given)
        numbers = waiting[start : start + size]
        del waiting[start : start + size]
        return numbers

    def _renumbered(self, share: _Share, number: int, answer: tuple[Any, ...]) -> Expansion:
        theirs, steps, arrivals, moves, is_dead_end, notes = answer
        ours = share.our_numbers
        new: list[Arrival] = []
        if theirs == len(ours):  # It was rebuilt there, and only then got a number.
            ours.append(number)
        for arrival in arrivals:
            ours.append(self._numbering.of(arrival[1]))
            if ours[-1] == len(self._tree) + len(new):
                new.append(arrival)
                share.waiting.append(ours[-1])
        moves = moves and [(ours[target], facts) for target, facts in moves]
        return Expansion(number, steps, new, moves, is_dead_end, notes)
