"""Histories in which the adapter is killed, or several adapters race."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from math import ceil

from duraspec._internal.history_tree import Node, Transition
from duraspec._internal.tour import Rank, Tour
from duraspec.conformance._conflicts import (
    Conflict,
    as_one_commit,
    can_race,
    conflicts_among,
    in_order,
    is_one_commit,
    schedule,
)
from duraspec.conformance._histories import HistoryStep, history_to
from duraspec.conformance._random_histories import Walker

_MOST_KEYS = 6
_RANDOM_RACES = 40
_DEEPEST = 12
_TRIES_FOR_EACH_RACE = 20


class KillsAndRaces:
    def __init__(self, tour: Tour, may_ask: Callable[[frozenset[str]], bool], seed: int) -> None:
        self._chance, self._may_ask = random.Random(seed), may_ask
        self._walker = Walker(tour.nodes, may_ask, self._chance, pure=False)
        self._moves: dict[str, list[Transition]] = defaultdict(list)
        for transition, rank in tour.transitions.items():
            if rank <= Rank.SITUATION and transition.moves and may_ask(transition.requires):
                self._moves[transition.name].append(transition)
        self._raced: Counter[Hashable] = Counter()

    def restarts(self) -> Iterator[list[HistoryStep]]:
        """For each command: several keys take it, the last just before the kill, and go on."""
        for transitions in self._chance.sample(list(self._moves.values()), len(self._moves)):
            chosen = self._chance.sample(transitions, min(len(transitions), _MOST_KEYS))
            keys = {f"k{number}": transition for number, transition in enumerate(chosen, 1)}
            history = [
                step
                for key, transition in keys.items()
                for step in history_to(transition.parent, key)
            ]
            history += (HistoryStep(transition, key) for key, transition in keys.items())
            history[-1] = replace(history[-1], restart=True)
            for key, node in keys.items():  # What was only in memory shows in what follows.
                history += (HistoryStep(transition, key) for transition in self._onward(node, 3))
            yield history

    def interruptions(self, count: int) -> Iterator[list[HistoryStep]]:
        groups = [list(filter(is_one_commit, each)) for each in self._moves.values()]
        groups = [each for each in groups if each]
        self._chance.shuffle(groups)
        for number in range(count if groups else 0):
            transition = self._chance.choice(groups[number % len(groups)])
            yield [*history_to(transition.parent), HistoryStep(transition, interrupt=True)]

    def conflicts(self) -> list[Conflict]:
        leads = map(as_one_commit, chain.from_iterable(self._leads()))
        return conflicts_among(filter(None, leads), self._may_ask)

    def races(self, effort: float) -> list[list[HistoryStep]]:
        """Those of conflicting commands, and then random races of two or three."""
        designed = designed_races(self.conflicts(), self._chance, effort)
        return [*designed, *self._random_races(ceil(_RANDOM_RACES * effort))]

    def _leads(self) -> list[list[Transition]]:
        """For each command, those near the start, or else the nearest."""
        return [
            [it for it in group if it.depth <= _DEEPEST] or [min(group, key=lambda it: it.depth)]
            for group in self._moves.values()
        ]

    def _random_races(self, count: int) -> Iterator[list[HistoryStep]]:
        groups = self._leads()
        for _ in range(count * _TRIES_FOR_EACH_RACE if groups else 0):
            lead = self._chance.choice(self._chance.choice(groups))
            if rivals := self._rivals(lead):
                yield _race(lead.parent, rivals)
                if (count := count - 1) == 0:
                    return

    def _onward(self, node: Node, moves: int) -> Iterator[Transition]:
        for _ in range(moves):
            if (transition := self._walker.choose(self._walker.tried(node))) is None:
                return
            yield (node := transition)

    def _rivals(self, lead: Transition) -> list[Transition]:
        """The lead against its own twin, its alternatives, or a command that could follow it."""
        others = [
            each for node in (lead.parent, lead) for each in self._walker.tried(node) if each.moves
        ]
        self._chance.shuffle(others)
        others.insert(0, lead)
        others.sort(key=lambda other: self._raced[lead.name, other.name])
        rivals = [lead]
        # Numbers that are drawn before the commit need not follow the order of three commits.
        wanted = 2 if lead.latitude.by_order else self._chance.choice((2, 2, 3))
        for other in others:
            if len(rivals) < wanted and can_race(lead.parent, [*rivals, other]):
                rivals.append(other)
                self._raced[lead.name, other.name] += 1
        return rivals if len(rivals) > 1 else []


def designed_races(
    conflicts: Sequence[Conflict], chance: random.Random, effort: float
) -> list[list[HistoryStep]]:
    rounds = [schedule(conflicts, chance) for _ in range(ceil(effort))]
    chosen = islice(chain.from_iterable(rounds), ceil(len(rounds[0]) * effort) if rounds else 0)
    # One of the processes tends to start first, and it should not always have the same command.
    return [_race(each.rivals[0].parent, chance.sample(each.rivals, 2)) for each in chosen]


def _race(node: Node, rivals: Sequence[Transition]) -> list[HistoryStep]:
    racing = enumerate(in_order(node, rivals), 1)
    return [
        *history_to(node),
        *(HistoryStep(transition, process=number) for number, transition in racing),
    ]
