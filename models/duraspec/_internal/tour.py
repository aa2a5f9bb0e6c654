"""The tour: a fixed set of histories and calls that covers all that a machine declares.

The search goes breadth first, but only on from states that show a new trait, so it gets deep at
little cost. Wherever it stops it tries the commands that the world offers. If something is still
uncovered when nothing new turns up, it looks for it with other flavours of data. Nothing depends
on a seed or on hashing.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from duraspec._internal.adapter_session import message_line
from duraspec._internal.features import NONE
from duraspec._internal.history_tree import AnyWorld, Item, Node, Query, Transition, queries
from duraspec._internal.traits import Traits
from duraspec.core import Edge, Rejected, command_name

_LEAST_COMMANDS = 8_000
_MOST_COMMANDS = 100_000
_FLAVOURS_AT_START = 12
_CALLS = 1_500
_TEMPLATES = 12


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
    transitions: dict[Transition, Rank] = field(default_factory=dict)
    queries: dict[Query, Rank] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    """Distinct states, each by a short way."""
    witnesses: dict[Item, list[frozenset[str]]] = field(default_factory=dict)
    """For each item reached, the sets of features with which it was."""


def declared_items(world: AnyWorld) -> list[Item]:
    functions = [("functions", function.__name__) for function in world.machine.functions]
    added = _wanted(world.additions, added=True) if world.additions else []
    return list(dict.fromkeys([*_wanted(world, added=False), *added, *functions]))


def _wanted(world: AnyWorld, *, added: bool) -> list[Item]:
    machine = world.machine
    edges = (edge for edge in machine.edges if (edge in machine.added_edges) == added)
    reasons = (each.value for each in machine.reasons if (each in machine.added_reasons) == added)
    return [
        *(("edges", str(edge)) for edge in dict.fromkeys(edges)),
        *(("reasons", reason) for reason in reasons if reason not in world.unreachable_reasons),
        *(("goals", goal.name) for goal in world.goals),
    ]


@lru_cache(maxsize=16)
def tour_of(world: AnyWorld) -> Tour:
    tour = _Search(world, _wanted(world, added=False)).run()
    if world.additions:
        # Searched by themselves, so that a new feature changes no older fixture.
        added = _Search(world.additions, _wanted(world.additions, added=True), tour).run()
        older = frozenset[str]().union(*(each.requires for each in tour.transitions))
        tour.transitions |= {t: rank for t, rank in added.transitions.items() if t.requires - older}
        tour.queries |= {q: rank for q, rank in added.queries.items() if q.requires - older}
        tour.nodes += (node for node in added.nodes if node.requires - older)
        tour.witnesses = added.witnesses | tour.witnesses
    return tour


class Ways:
    """The way to each edge and goal of one world. The search goes only as far as it is asked."""

    def __init__(self, world: AnyWorld, *, added: bool) -> None:
        wanted = _wanted(world, added=added)
        self.destinations = [item for item in wanted if item[0] != "reasons"]
        self._search = _Search(world, wanted)
        self._progress = self._search.visit_states()

    def to(self, destination: Item) -> list[Transition]:
        """The same history whenever it is asked for, and an empty one if none is found."""
        first = self._search.first
        with suppress(Exception):  # A step that raises ends the search. A test will come to it too.
            while destination not in first and next(self._progress, False):
                pass
        return first[destination].path() if destination in first else []


class _Search:
    def __init__(self, world: AnyWorld, wanted: list[Item], earlier: Tour | None = None) -> None:
        self.tour = Tour(world)
        self.first: dict[Item, Transition] = {}
        self._items, self._marks = _Novelty(), _Novelty()
        self._shown, self._states = _TraitNovelty(), _TraitNovelty()
        self._wanted = wanted
        self._covered = set(earlier.witnesses if earlier else ())
        self._queue: list[tuple[tuple[int, ...], int, Node, int]] = []
        self._order = itertools.count()
        self._fingerprints: set[Hashable] = set()
        self._misspelled: set[Hashable] = set()
        self._waiting: Counter[Hashable] = Counter()
        self._tried = 0
        self._state_traits, self._text_traits = Traits(), Traits(texts=True)
        self._start = Node(world)
        self._edge_search = _EdgeSearch(self._start)
        self._attempts = {edge: 0 for edge in world.machine.edges if ("edges", str(edge)) in wanted}

    def run(self) -> Tour:
        for _ in self.visit_states():
            pass
        self._call_functions()
        return self.tour

    def visit_states(self) -> Iterator[bool]:
        start = self._start
        self.tour.nodes.append(start)
        for flavour in range(_FLAVOURS_AT_START):
            self._enqueue(start, (0, flavour > 0, 0), flavour)
        flavours = itertools.count(_FLAVOURS_AT_START)
        while not self._is_done():
            if not self._queue:
                for node in self.tour.nodes:
                    self._enqueue(node, (0, 0, node.depth), next(flavours))
            _, _, node, flavour = heapq.heappop(self._queue)
            self._expand(node, flavour)
            if self._tried >= _LEAST_COMMANDS:
                self._seek_missing_edges()
            yield True

    def _seek_missing_edges(self) -> None:
        """The edges take turns, and together get as much as the broad search."""
        missing = [each for each in self._attempts if ("edges", str(each)) not in self._items.seen]
        for edge in sorted(missing, key=self._attempts.__getitem__):
            if self._edge_search.tried > self._tried - _LEAST_COMMANDS // 2:
                return
            self._attempts[edge] += 1
            if found := self._edge_search.attempt(edge):
                self.tour.transitions[found] = self._rank(found, ())
                self._consider(found, Rank.COVERAGE)

    def _is_done(self) -> bool:
        if self._tried < _LEAST_COMMANDS:
            return False
        covered = all(item in self._items.seen for item in self._wanted)
        return covered or self._tried >= _MOST_COMMANDS

    def _enqueue(self, node: Node, priority: tuple[int, ...], flavour: int) -> None:
        heapq.heappush(self._queue, (priority, next(self._order), node, flavour))

    def _expand(self, node: Node, flavour: int) -> None:
        transitions = [node.after(command) for command in node.offered(flavour)]
        self._tried += len(transitions) + 10
        boundaries = _boundaries_among(transitions)
        for transition in transitions:
            rank = self._rank(transition, boundaries.get(transition, ()))
            if rank < Rank.REPEAT or self._tried <= _LEAST_COMMANDS:
                self.tour.transitions[transition] = rank
            if rank < Rank.REPEAT and transition.step.accepted:
                self._misspell(transition)
            if transition.moves or transition.ghost != node.ghost:
                self._consider(transition, rank)

    def _rank(self, transition: Transition, boundaries: Sequence[Hashable]) -> Rank:
        for item in transition.covers:
            self.first.setdefault(item, transition)
        situation = transition.parent.status, transition.name, _result_of(transition)
        # A deadline that the last command has moved is another deadline.
        details: list[Hashable] = [(_late_arrival(transition.parent), each) for each in boundaries]
        if transition.moves:
            details.append((situation, _late_arrival(transition)))
        step = transition.step
        shown: tuple[Hashable, int] | None = None
        if step.accepted:
            traits = self._text_traits.of((step.command, step.effects))
            shown = (transition.name, transition.moves), traits
        elif self._tried <= _LEAST_COMMANDS:
            shown = situation[1:], self._text_traits.of(step.command)
        return self._ranked(transition, [situation, *boundaries], details, shown)

    def _ranked(
        self,
        question: Transition | Query,
        situations: Iterable[Hashable],
        details: Iterable[Hashable],
        shown: tuple[Hashable, int] | None = None,
    ) -> Rank:
        """`shown` are further details: traits, after the setting in which they count."""
        covers = [item for item in question.covers if item not in self._covered]
        news = (
            self._items.note(covers, question),
            self._marks.note(situations, question),
            self._marks.note(details, question)
            | bool(shown and self._shown.note(*shown, question)),
            True,
        )
        for item in covers if news[0] else ():
            self.tour.witnesses[item] = self._items.seen[item]
        return Rank(news.index(True))

    def _consider(self, transition: Transition, rank: Rank) -> None:
        """Queue a state, so that each way of arriving gets its turn before any gets another."""
        self._edge_search.learn(transition)
        milestones = transition.world.milestones(transition.state, transition.ghost)
        shown = self._state_traits.of((transition.state, transition.ghost))
        shown |= self._state_traits.named(
            [("arrival", _late_arrival(transition)), *(("milestone", each) for each in milestones)]
        )
        fingerprint = shown, transition.requires
        if fingerprint in self._fingerprints and rank > Rank.COVERAGE:
            return
        self._fingerprints.add(fingerprint)
        novel = self._states.note(transition.status, shown, transition)
        if novel or rank <= Rank.SITUATION:
            self.tour.nodes.append(transition)
        if novel:
            self.tour.transitions[transition] = min(rank, Rank.DETAIL)
        arrival = transition.edges[1:] or transition.status, novel or rank is Rank.COVERAGE
        turn = self._waiting[arrival]
        self._waiting[arrival] += 1
        flavour = 0 if turn % 2 == 0 else next(self._order)
        priority = turn if arrival[1] else 8 + 4 * turn, len(transition.requires), transition.depth
        self._enqueue(transition, priority, flavour)

    def _misspell(self, transition: Transition) -> None:
        members = transition.name, *transition.command_json
        if transition.requires or members in self._misspelled:
            return
        self._misspelled.add(members)
        for path, twin in transition.misspelled():
            wrong = type(_member(twin.command_json, path)).__name__
            rank = self._ranked(twin, [], [(transition.name, path, wrong)])
            if rank < Rank.REPEAT:
                self.tour.transitions[twin] = rank

    def _call_functions(self) -> None:
        asked: set[str] = set()
        for query in itertools.islice(self._offered_queries(), 4 * _CALLS):
            text = message_line([query.name, query.arguments, sorted(query.requires)])
            if text not in asked and len(asked) < _CALLS:
                asked.add(text)
                if self._keep(query) <= Rank.SITUATION and query.answer["ok"]:
                    for twin in itertools.islice(query.misspelled(random.Random(len(asked))), 6):
                        self._keep(twin)

    def _offered_queries(self) -> Iterator[Query]:
        nodes = sorted(self.tour.nodes, key=lambda node: len(node.requires))
        by_status: dict[str | None, list[Node]] = defaultdict(list)
        for node in nodes:
            by_status[node.status].append(node)
        turns = itertools.chain.from_iterable(itertools.zip_longest(*by_status.values()))
        ordered = [node for node in turns if node is not None]
        for flavour, node in zip(range(200), itertools.cycle(ordered)):
            yield from queries(node, flavour)

    def _keep(self, query: Query) -> Rank:
        situation = query.name, query.answer.get("reason")
        shown = self._text_traits.of({"input": query.arguments, **query.answer})
        rank = self._ranked(query, [situation], (), (situation, shown))
        self.tour.queries[query] = rank
        return rank


def _member(document: object, path: Sequence[str]) -> object:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document


class _Novelty:
    """A mark is new until it is seen with no more features than now."""

    def __init__(self) -> None:
        self.seen: dict[Hashable, list[frozenset[str]]] = {}
        self._plain: set[Hashable] = set()

    def note(self, marks: Iterable[Hashable], question: Transition | Query) -> bool:
        new = False
        for mark in marks:
            if mark in self._plain:
                continue
            known = self.seen.setdefault(mark, [])
            if not any(features <= question.requires for features in known):
                known.append(question.requires)
                new = True
                if not question.requires:
                    self._plain.add(mark)
        return new


class _TraitNovelty:
    """As `_Novelty`, for whole sets of traits. In each setting they count anew."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, dict[frozenset[str], int]] = defaultdict(lambda: {NONE: 0})

    def note(self, setting: Hashable, traits: int, question: Transition | Query) -> bool:
        seen = self._seen[setting]
        new = traits & ~seen[NONE]
        for features, known in seen.items() if new else ():
            if features <= question.requires:
                new &= ~known
        if new:
            seen[question.requires] = seen.get(question.requires, 0) | new
        return bool(new)


def _result_of(transition: Transition) -> Hashable:
    result = transition.step.result
    return (
        result.reason
        if isinstance(result, Rejected)
        else (frozenset(transition.edges), transition.moves)
    )


def _boundaries_among(transitions: Sequence[Transition]) -> dict[Transition, list[Hashable]]:
    """The commands just before, at and just after an instant at which their results change."""
    results: dict[tuple[str, int], set[Hashable]] = defaultdict(set)
    timed = [(each, now) for each in transitions if (now := _now(each)) is not None]
    for transition, now in timed:
        results[transition.name, now].add(_result_of(transition))
    found: dict[Transition, list[Hashable]] = defaultdict(list)
    for transition, now in timed:
        result = _result_of(transition)
        for side, offset in (("before", 1), ("at", -1), ("after", -2)):
            if result not in results.get((transition.name, now + offset), {result}):
                found[transition].append((transition.parent.status, transition.name, result, side))
    return found


def _late_arrival(node: Node) -> Hashable:
    """The command that led here, if time had passed since the one before."""
    if not isinstance(node, Transition) or not isinstance(node.parent, Transition):
        return None
    now, earlier = _now(node), _now(node.parent)
    return node.name if now and earlier and now > earlier else None


def _now(transition: Transition) -> int | None:
    now = getattr(transition.step.command, "now", None)
    return now if isinstance(now, int) else None


class _EdgeSearch:
    def __init__(self, start: Node) -> None:
        self._start = start
        self._chance = random.Random(0)
        self._arrivals: dict[str | None, list[Transition]] = defaultdict(list)
        self._known: set[tuple[Edge, ...]] = set()
        self.tried = 0

    def learn(self, transition: Transition) -> None:
        if transition.edges and transition.edges not in self._known:
            self._known.add(transition.edges)
            self._arrivals[transition.edges[-1].target].append(transition)

    def attempt(self, edge: Edge) -> Transition | None:
        templates = self._arrivals[edge.source][:_TEMPLATES]
        node: Node | None = self._start
        for model in self._chance.choice(templates).path() if templates else ():
            alike = (it for it in self._options(node, model.name) if it.edges == model.edges)
            if (node := next(alike, None)) is None:
                break
        return next((it for it in self._options(node, edge.command) if edge in it.edges), None)

    def _options(self, node: Node | None, name: str) -> Iterator[Transition]:
        if node is None:
            return
        offered = node.offered(self._chance.getrandbits(32))
        named = [each for each in offered if command_name(each) == name]
        self._chance.shuffle(named)
        self.tried += 10
        for command in named:
            self.tried += 1
            yield node.after(command)
