"""Seeded random histories.

Commands drawn blindly are nearly all refused. So each move looks at the state: it tries a handful
of the commands that the world offers there, and goes on by an accepted one whose edges have been
taken least. The others cost no depth, and the rarer of them are asked as well.

Now and then a history goes on by a variation of the chosen command. So it reaches states in which
values differ that the world always makes alike.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from duraspec._internal.history_tree import Node, Query, Transition, queries
from duraspec.conformance._histories import HistoryStep, history_to
from duraspec.conformance._variations import Generating, Variations, repeats
from duraspec.worlds import Pick

KEYS = ("a", "A", "b")
_KEY_WEIGHTS = (4, 2, 1)
_MOVES = 40
_MOST_ASIDES = 40
_MOST_REPEATS = 12
_COMMON = 3
"""After so many, commands of one kind are asked ever more seldom."""

Asked = TypeVar("Asked", bound=Transition | Query)


@dataclass
class Walk:
    history: list[HistoryStep] = field(default_factory=list)
    asides: list[Transition] = field(default_factory=list)
    """Commands that the history did not take."""
    queries: list[Query] = field(default_factory=list)


class Walker:
    """Makes walks. It remembers, across them, which edges have had their share."""

    def __init__(
        self,
        nodes: Sequence[Node],
        may_ask: Callable[[frozenset[str]], bool],
        chance: random.Random,
        *,
        pure: bool,
        variations: Variations | None = None,
        misspells_calls: bool = False,
    ) -> None:
        """A `pure` target can be asked anything in any state, so nothing tried need be wasted."""
        self._start = nodes[0]
        self._nodes = [node for node in nodes if may_ask(node.requires)]
        self._may_ask, self._chance, self._pure = may_ask, chance, pure
        self._variations, self._misspells_calls = variations, misspells_calls
        self._taken: Counter[Hashable] = Counter()

    def walk(self) -> Walk:
        walk, chance = Walk(), self._chance
        nodes: dict[str, Node] = {}
        for _ in range(_MOVES):
            key = KEYS[0] if self._pure else chance.choices(KEYS, _KEY_WEIGHTS)[0]
            if key not in nodes:  # Half begin at a state of the tour, and so begin deep.
                nodes[key] = self._start if chance.random() < 0.5 else chance.choice(self._nodes)
                walk.history += () if self._pure else history_to(nodes[key], key)
            if chosen := self._move(nodes[key], key, walk):
                nodes[key] = chosen
            elif self._pure:
                del nodes[key]
        return walk

    def tried(self, node: Node) -> list[Transition]:
        """Some of the offered commands; if any of them changes the state, then a few that do."""
        offered = self._offered(node)
        self._chance.shuffle(offered)
        least = _MOST_ASIDES if self._pure else 8
        tried: list[Transition] = []
        moving = 0
        for transition in _after_each(node, offered):
            if (transition.moves or len(tried) < least) and self._may_ask(transition.requires):
                tried.append(transition)
                moving += transition.moves
            if moving >= 5 and len(tried) >= least:
                break
        return tried

    def choose(self, tried: Sequence[Transition]) -> Transition | None:
        onward = [each for each in tried if each.moves or each.ghost != each.parent.ghost]
        if not onward:
            return None
        chosen = self._chance.choices(onward, [self._weight(each) for each in onward])[0]
        self._taken[chosen.edges] += 1
        return chosen

    def _move(self, node: Node, key: str, walk: Walk) -> Transition | None:
        tried = self.tried(node)
        chosen = self.choose(tried)
        others = [each for each in tried if each is not chosen]
        if chosen and self._chance.random() < 0.25:
            twins = (twin for _, twin in islice(chosen.misspelled(self._chance), 1))
            others[:0] = self._askable(twins)
        if self._pure:
            others += self._askable(repeats(node, self._chance, _MOST_REPEATS))
            walk.asides += filter(self._is_rare, others)
            walk.queries += self._calls(node) if self._chance.random() < 0.15 else ()
            return self._go_on(chosen and self._perhaps_varied(chosen, walk), key, walk)
        others += self._askable(repeats(node, self._chance, _MOST_REPEATS // 3))
        if idle := [each for each in others if not each.moves]:
            rarest = min(idle, key=lambda each: self._taken[each.situation])
            self._taken[rarest.situation] += 1
            walk.history.append(HistoryStep(rarest, key))
        return self._go_on(chosen, key, walk)

    def _go_on(self, chosen: Transition | None, key: str, walk: Walk) -> Transition | None:
        if chosen:
            walk.history.append(HistoryStep(chosen, key))
        return chosen

    def _is_rare(self, transition: Transition) -> bool:
        arrival = transition.parent.edges if isinstance(transition.parent, Transition) else ()
        kind = arrival, transition.situation, transition.is_offered
        self._taken[kind] += 1
        return self._chance.random() * self._taken[kind] < _COMMON

    def _perhaps_varied(self, chosen: Transition, walk: Walk) -> Transition:
        if self._variations is None:
            return chosen
        self._variations.remember(chosen)
        # What a record is made with lasts for its whole life.
        makes_a_record = any(edge.source is None for edge in chosen.edges)
        for _ in range(self._chance.choice((0, 2, 6) if makes_a_record else (0, 0, 0, 1))):
            for varied in self._variations.of(chosen):
                if varied.moves:
                    chosen = varied
                    break
                walk.asides.append(varied)
        return chosen

    def _offered(self, node: Node) -> list[Any]:
        flavour = self._flavour()
        pick = Generating(flavour, self._chance) if flavour % 3 == 1 else Pick(flavour)
        offered: list[Any] = []
        with _tolerating(node):
            offered += node.world.commands(node.state, node.ghost, pick)
        return offered

    def _askable(self, questions: Iterable[Asked]) -> list[Asked]:
        return [each for each in questions if self._may_ask(each.requires)]

    def _calls(self, node: Node) -> list[Query]:
        offered: list[Query] = []
        with _tolerating(node):
            offered += queries(node, self._flavour())
        chosen = self._chance.sample(offered, min(len(offered), 24))
        chosen += (
            islice(chosen[0].misspelled(self._chance), 1)
            if chosen and self._misspells_calls
            else ()
        )
        return self._askable(chosen)

    def _flavour(self) -> int:
        return 0 if self._chance.random() < 0.1 else self._chance.getrandbits(32)

    def _weight(self, transition: Transition) -> float:
        ends = True
        with _tolerating(transition):
            ends = transition.world.is_finished(transition.state, transition.ghost)
        weight = (0.2 if ends else 1) * (1 if transition.moves else 0.2)
        return weight / (1 + self._taken[transition.edges])


def _is_offered(node: Node) -> bool:
    return not isinstance(node, Transition) or node.is_offered


def _tolerating(node: Node) -> AbstractContextManager[None]:
    """A world need not cope with a state that only a variation leads to."""
    return nullcontext() if _is_offered(node) else suppress(Exception)


def _after_each(node: Node, commands: Iterable[Any]) -> Iterator[Transition]:
    """After a variation, the world's properties can judge nothing."""
    for command in commands:
        with _tolerating(node):
            transition = node.after(command)
            transition.is_offered = _is_offered(node)
            yield transition
