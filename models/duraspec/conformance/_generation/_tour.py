"""The tour: a fixed set of histories and calls that covers all that a machine declares.

The search goes breadth first, but only on from states that show a new trait, so it gets deep at
little cost. Wherever it stops it tries the commands that the world offers. If something is still
uncovered when nothing new turns up, it hunts for it with other flavours of data. Nothing depends
on a seed or on hashing.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from duraspec.conformance._generation._calls import Query, queries
from duraspec.conformance._generation._hunting import Hunter
from duraspec.conformance._generation._marks import (
    Novelty,
    boundaries_among,
    late_arrival,
    result_of,
)
from duraspec.conformance._generation._misspelling import misspelled_commands
from duraspec.conformance._generation._moments import AnyWorld, Item, Moment, Place
from duraspec.conformance._generation._traits import Memory, traits
from duraspec.conformance._targets._target import message_line

_LEAST_COMMANDS = 8_000
_MOST_COMMANDS = 100_000
_FLAVOURS_AT_START = 12
_CALLS = 1_500


class Rank(IntEnum):
    """Why a question is worth asking. Where questions are dear, the lower ranks go first."""

    COVERAGE = 0
    """The first of an edge, reason, goal or function."""
    SITUATION = 1
    """The first such answer to this command in this status, or a side of a time boundary."""
    DETAIL = 2
    """A new trait in the command, the state or the effects."""
    REPEAT = 3


@dataclass
class Tour:
    world: AnyWorld
    moments: dict[Moment, Rank] = field(default_factory=dict)
    queries: dict[Query, Rank] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)
    """Distinct states, each by a short way."""
    witnesses: dict[Item, list[frozenset[str]]] = field(default_factory=dict)
    """For each item reached, the sets of features with which it was."""


def declared_items(world: AnyWorld) -> list[Item]:
    machine = world.machine
    reasons = [reason.value for reason in machine.reasons]
    return [
        *(("edges", str(edge)) for edge in dict.fromkeys(machine.edges)),
        *(("reasons", reason) for reason in reasons if reason not in world.unreachable_reasons),
        *(("goals", goal.name) for goal in world.goals),
        *(("functions", function.__name__) for function in machine.functions),
    ]


@lru_cache(maxsize=16)
def tour_of(world: AnyWorld) -> Tour:
    search = _Search(world)
    search.visit_states()
    search.call_functions()
    return search.tour


class _Search:
    def __init__(self, world: AnyWorld) -> None:
        self.tour = Tour(world)
        self._items, self._marks, self._states = Novelty(), Novelty(), Novelty()
        self._wanted = [item for item in declared_items(world) if item[0] != "functions"]
        self._queue: list[tuple[tuple[int, ...], int, Place, int]] = []
        self._order = itertools.count()
        self._pictures: set[Hashable] = set()
        self._misspelled: set[Hashable] = set()
        self._waiting: Counter[Hashable] = Counter()
        self._tried = 0
        self._memory: Memory = {}
        self._start = Place(world)
        self._hunter = Hunter(self._start)
        self._hunts = dict.fromkeys(world.machine.edges, 0)

    def visit_states(self) -> None:
        start = self._start
        self.tour.places.append(start)
        for flavour in range(_FLAVOURS_AT_START):
            self._enqueue(start, (0, flavour > 0, 0), flavour)
        flavours = itertools.count(_FLAVOURS_AT_START)
        while not self._is_done():
            if not self._queue:
                for place in self.tour.places:
                    self._enqueue(place, (0, 0, place.depth), next(flavours))
            _, _, place, flavour = heapq.heappop(self._queue)
            self._expand(place, flavour)
            if self._tried >= _LEAST_COMMANDS:
                self._hunt()

    def _hunt(self) -> None:
        """The edges take turns, and together get as much as the broad search."""
        missing = [each for each in self._hunts if ("edges", str(each)) not in self._items.seen]
        for edge in sorted(missing, key=self._hunts.__getitem__):
            if self._hunter.tried > self._tried - _LEAST_COMMANDS // 2:
                return
            self._hunts[edge] += 1
            if found := self._hunter.attempt(edge):
                self.tour.moments[found] = self._rank(found, ())
                self._consider(found, Rank.COVERAGE)

    def _is_done(self) -> bool:
        if self._tried < _LEAST_COMMANDS:
            return False
        covered = all(item in self._items.seen for item in self._wanted)
        return covered or self._tried >= _MOST_COMMANDS

    def _enqueue(self, place: Place, priority: tuple[int, ...], flavour: int) -> None:
        heapq.heappush(self._queue, (priority, next(self._order), place, flavour))

    def _expand(self, place: Place, flavour: int) -> None:
        moments = [place.after(command) for command in place.offered(flavour)]
        self._tried += len(moments) + 10
        self._memory.clear()
        boundaries = boundaries_among(moments)
        for moment in moments:
            rank = self._rank(moment, boundaries.get(moment, ()))
            if rank < Rank.REPEAT or self._tried <= _LEAST_COMMANDS:
                self.tour.moments[moment] = rank
            if rank < Rank.REPEAT and moment.step.accepted:
                self._misspell(moment)
            if moment.moves or moment.ghost != place.ghost:
                self._consider(moment, rank)

    def _rank(self, moment: Moment, boundaries: Sequence[Hashable]) -> Rank:
        situation = moment.parent.status, moment.name, result_of(moment)
        # A deadline that the last command has moved is another deadline.
        details: list[Hashable] = [(late_arrival(moment.parent), each) for each in boundaries]
        if moment.moves:
            details.append((situation, late_arrival(moment)))
        if moment.step.accepted:
            shown = traits((moment.step.command, moment.step.effects), texts=True)
            details += [(moment.name, moment.moves, trait) for trait in shown]
        elif self._tried <= _LEAST_COMMANDS:
            details += [(situation[1:], each) for each in traits(moment.step.command, texts=True)]
        return self._ranked(moment, [situation, *boundaries], details)

    def _ranked(
        self, question: Moment | Query, situations: Iterable[Hashable], details: Iterable[Hashable]
    ) -> Rank:
        news = (
            self._items.note(question.covers, question),
            self._marks.note(situations, question),
            self._marks.note(details, question),
            True,
        )
        for item in question.covers if news[0] else ():
            self.tour.witnesses[item] = self._items.seen[item]
        return Rank(news.index(True))

    def _consider(self, moment: Moment, rank: Rank) -> None:
        """Queue a state, so that each way of arriving gets its turn before any gets another."""
        self._hunter.learn(moment)
        shown = traits((moment.state, moment.ghost), memory=self._memory)
        shown |= {
            ("milestone", each) for each in moment.world.milestones(moment.state, moment.ghost)
        }
        shown.add(("arrival", late_arrival(moment)))
        picture = hash((frozenset(shown), moment.requires))
        if picture in self._pictures and rank > Rank.COVERAGE:
            return
        self._pictures.add(picture)
        novel = self._states.note([(moment.status, trait) for trait in shown], moment)
        if novel or rank <= Rank.SITUATION:
            self.tour.places.append(moment)
        if novel:
            self.tour.moments[moment] = min(rank, Rank.DETAIL)
        arrival = moment.edges[1:] or moment.status, novel or rank is Rank.COVERAGE
        turn = self._waiting[arrival]
        self._waiting[arrival] += 1
        flavour = 0 if turn % 2 == 0 else next(self._order)
        priority = turn if arrival[1] else 8 + 4 * turn, len(moment.requires), moment.depth
        self._enqueue(moment, priority, flavour)

    def _misspell(self, moment: Moment) -> None:
        members = moment.name, *moment.command_json
        if moment.requires or members in self._misspelled:
            return
        self._misspelled.add(members)
        for path, twin in misspelled_commands(moment):
            wrong = type(_member(twin.command_json, path)).__name__
            rank = self._ranked(twin, [], [(moment.name, path, wrong)])
            if rank < Rank.REPEAT:
                self.tour.moments[twin] = rank

    def call_functions(self) -> None:
        asked: set[str] = set()
        for query in itertools.islice(self._offered_queries(), 4 * _CALLS):
            text = message_line([query.name, query.arguments, sorted(query.requires)])
            if text not in asked and len(asked) < _CALLS:
                asked.add(text)
                if self._keep(query) <= Rank.SITUATION and query.answer["ok"]:
                    for twin in itertools.islice(query.misspelled(random.Random(len(asked))), 6):
                        self._keep(twin)

    def _offered_queries(self) -> Iterator[Query]:
        places = sorted(self.tour.places, key=lambda place: len(place.requires))
        by_status: dict[str | None, list[Place]] = defaultdict(list)
        for place in places:
            by_status[place.status].append(place)
        turns = itertools.chain.from_iterable(itertools.zip_longest(*by_status.values()))
        ordered = [place for place in turns if place is not None]
        for flavour, place in zip(range(200), itertools.cycle(ordered)):
            yield from queries(place, flavour)

    def _keep(self, query: Query) -> Rank:
        situation = query.name, query.answer.get("reason")
        shown = traits({"input": query.arguments, **query.answer}, texts=True)
        rank = self._ranked(query, [situation], [(situation, trait) for trait in shown])
        self.tour.queries[query] = rank
        return rank


def _member(document: object, path: Sequence[str]) -> object:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document
