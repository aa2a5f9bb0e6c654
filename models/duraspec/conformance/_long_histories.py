"""Long histories that put off their end, to reach late attempts and large counts.

A random history ends after a few attempts, because most moves lead to a final status. These take
only moves that end nothing, so the ones that begin with a generous budget go on and on.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from duraspec._internal.history_tree import AnyWorld, Node, Transition
from duraspec.core import Edge, Json, command_name
from duraspec.wire import machine_codec

_LONGEST = 240
_MOST_IN_ONE_STATUS = 8
_CANDIDATES = 2
_OPENINGS = 5


def long_histories(
    world: AnyWorld, may_ask: Callable[[frozenset[str]], bool], seed: int, moves: int
) -> list[Transition]:
    """The ends of as many as so many moves make, the longest first."""
    runner, ends = _Generator(world, may_ask, random.Random(seed)), []
    while runner.moves < moves:
        if isinstance(end := runner.run(), Transition):
            ends.append(end)
    return sorted(ends, key=lambda end: -end.depth)


class _Generator:
    def __init__(
        self, world: AnyWorld, may_ask: Callable[[frozenset[str]], bool], chance: random.Random
    ) -> None:
        self._world = world
        self._may_ask = may_ask
        self._chance = chance
        self._final = {None, *(each.name for each in world.machine.statuses if each.final)}
        self._turning = [each for each in world.machine.edges if each.source != each.target]
        self._taken: Counter[Hashable] = Counter()
        self._settings: set[Hashable] = set()
        self._entered: set[str | None] = set()
        self._left: set[str | None] = set()
        self.moves = 0

    def run(self) -> Node:
        node, turned_at = Node(self._world), 0
        while node.depth < min(_LONGEST, turned_at + _MOST_IN_ONE_STATUS):
            self.moves += 1
            if (transition := self._next(node)) is None:
                break
            if any(edge.source is None for edge in transition.edges):
                transition = self._opening(transition)
            for edge in _turns(transition):
                self._entered.add(edge.target)
                self._left.add(edge.source)
                turned_at = transition.depth
            node = transition
        return node

    def _opening(self, first: Transition) -> Transition:
        """Budgets are set when a record is made, so each takes numbers that none has had."""
        node, encode = first.parent, machine_codec(self._world.machine).command.encode

        def news(command: Any) -> int:
            return len({*_numbers(encode(command))} - self._settings)

        offered = [each for _ in range(_OPENINGS) for each in self._offered(node, first.name)]
        least, ranked = news(first.step.command), [(news(each), each) for each in offered]
        better = (it for count, it in sorted(ranked, key=lambda it: -it[0]) if count > least)
        chosen = next(filter(_turns, self._lasting(node, better)), first)
        self._settings.update(_numbers(chosen.command_json))
        return chosen

    def _next(self, node: Node) -> Transition | None:
        options, promising = [], 0
        for transition in self._lasting(node, self._offered(node)):
            options.append(transition)
            promising += not any(self._drawbacks(transition))
            if promising == _CANDIDATES:
                break
        if not options:
            return None
        chosen = min(options, key=lambda it: (self._drawbacks(it), self._taken[it.edges]))
        self._taken[chosen.edges] += 1
        return chosen

    def _drawbacks(self, transition: Transition) -> tuple[bool, bool, bool]:
        """The worst first: it stays put; it may be a trap; it starts a new record afresh."""
        turns, never_left = _turns(transition), self._entered - self._left
        return (
            not turns,
            any(edge.target in never_left for edge in turns),
            any(edge.source is None for edge in turns),
        )

    def _offered(self, node: Node, only: str | None = None) -> list[Any]:
        """In random order, but the promising commands first."""
        offered = node.offered(self._chance.getrandbits(32))
        offered = [each for each in offered if only in (None, command_name(each))]
        self._chance.shuffle(offered)
        status = node.edges[-1].target if isinstance(node, Transition) and node.edges else None
        likely = {edge.command for edge in self._turning if edge.source == status}
        return sorted(offered, key=lambda command: command_name(command) not in likely)

    def _lasting(self, node: Node, commands: Iterable[Any]) -> Iterator[Transition]:
        """The moves that end nothing."""
        for transition in map(node.after, commands):
            if (
                transition.moves
                and not self._ends(transition)
                and self._may_ask(transition.requires)
            ):
                yield transition

    def _ends(self, transition: Transition) -> bool:
        return any(edge.source and edge.target in self._final for edge in _turns(transition))


def _turns(transition: Transition) -> list[Edge]:
    return [edge for edge in transition.edges if edge.source != edge.target]


def _numbers(document: Json, name: str = "") -> Iterator[tuple[str, int]]:
    if isinstance(document, dict):
        for member, value in document.items():
            yield from _numbers(value, member)
    elif type(document) is int:
        yield name, document
