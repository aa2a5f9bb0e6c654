"""Commands and calls that no world offers: an offered one, with one member changed.

The specification answers far more of them than are worth asking. A variation is kept if it is
accepted, or if that kind of change, to that member, has not had that result before. Every one fits
the machine's schema, and changes something that the machine reads.
"""

import random
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

from duraspec._internal.history_tree import Node, Query, Transition
from duraspec._internal.misspelling import malformed_members, with_member
from duraspec._internal.tour import Rank, Tour
from duraspec.conformance import _edits as edits
from duraspec.conformance._edits import Edit, Path, Scale, members, names_in
from duraspec.core import MAX_SAFE_INTEGER, Data, Json
from duraspec.wire import machine_codec
from duraspec.worlds import Pick

Question: TypeAlias = Transition | Query
Asked = TypeVar("Asked", bound=Question)
Option = TypeVar("Option")

_MOST_LIMITS = 3
_MEMBERS_AT_ONCE = 3
_MOST_ORIGINALS = 60


class Variations:
    def __init__(
        self, tour: Tour, may_ask: Callable[[frozenset[str]], bool], chance: random.Random
    ) -> None:
        self._may_ask, self._chance = may_ask, chance
        self._vocabulary = edits.Vocabulary(machine_codec(tour.world.machine).schema())
        self._originals: dict[str, list[Question]] = defaultdict(list)
        self._refusing = {each.name for each in tour.queries if not each.answer["ok"]}
        self._state_types = {type(node.state) for node in tour.nodes} - {type(None)}
        self._seen: Counter[Hashable] = Counter()
        self._landmarks = [2**power for power in range(64)]
        self._tried = 0
        ranked: list[tuple[Question, Rank]] = [*tour.transitions.items(), *tour.queries.items()]
        for question, rank in ranked:
            if rank < Rank.REPEAT and may_ask(question.requires) and _is_typed(question):
                self._vocabulary.learn(question.name, _document(question))
                self.remember(question)

    def remember(self, question: Question) -> None:
        """It may be varied later."""
        alike = self._originals[_situation(question)]
        alike.append(question)
        if len(alike) > _MOST_ORIGINALS:
            del alike[self._chance.randrange(len(alike))]

    def questions(self, tries: int) -> Iterator[Question]:
        """Until the specification has answered so many. At least a third are drawn at random."""
        began = self._tried
        yield from self._of_each_member(until=began + tries * 2 // 3)
        yield from self._at_random(until=began + tries)

    def _of_each_member(self, until: int) -> Iterator[Question]:
        """For every member of every command and call: each edit, and both sides of its limits."""
        places: dict[Hashable, list[tuple[Question, Path]]] = defaultdict(list)
        for original in (it for alike in self._originals.values() for it in alike):
            for path in self._paths(original) if _is_accepted(original) else ():
                places[original.name, names_in(path)].append((original, path))
        for alike in self._chance.sample(list(places.values()), len(places)):
            if self._tried >= until:
                return
            present = [it for it in alike if _member(_document(it[0]), it[1]) is not None]
            original, path = self._chance.choice(present or alike)
            yield from self._novel(original, path, self._edits(original, path))
            yield from self._at_limits(original, path)

    def _at_random(self, until: int) -> Iterator[Question]:
        """Every situation is equally likely, and what gives a new result is varied in turn."""
        while self._originals and self._tried < until:
            original = self._chance.choice(self._chance.choice(list(self._originals.values())))
            paths = self._paths(original)
            self._tried += 1
            for path in self._chance.sample(paths, min(len(paths), _MEMBERS_AT_ONCE)):
                chosen = edits.some(list(self._edits(original, path)), self._chance)
                yield from self._novel(original, path, chosen)

    def of(self, original: Transition) -> Iterator[Transition]:
        """A few, of one member."""
        if paths := self._paths(original):
            path = self._chance.choice(paths)
            for _, value in edits.some(list(self._edits(original, path)), self._chance):
                if varied := self._varied(original, path, value):
                    yield varied

    def _paths(self, original: Question) -> list[Path]:
        document = _document(original)
        found = [path for path, _ in members(document)]
        found += self._vocabulary.absent(original.name, document)
        return [path for path in found if isinstance(original, Query) or path != ("type",)]

    def _edits(self, original: Question, path: Path) -> Iterator[Edit]:
        chance, vocabulary = self._chance, self._vocabulary
        value = _member(document := _document(original), path)
        usual = vocabulary.values(original.name, path)
        if self._trusts_its_input(original):
            if len(path) == 1:
                yield from (("usual", each) for each in edits.some(usual, chance))
            return
        yield "absent", None
        yield from (("usual", each) for each in edits.some(usual, chance))
        yield from (("namesake", it) for it in edits.some(vocabulary.namesakes(path), chance)[:1])
        if value is None and usual:
            value = chance.choice(usual)
        if alternatives := vocabulary.alternatives(value):
            yield from ((each, each) for each in alternatives)
        yield from edits.near(value, chance)
        state = original.parent.state_json if isinstance(original, Transition) else None
        yield from edits.borrowed(value, (it for _, it in members([state, document])), chance)
        yield "made up", edits.any_json(chance)

    def _trusts_its_input(self, original: Question) -> bool:
        """A function that refuses nothing may assume that each argument is sound."""
        return isinstance(original, Query) and original.name not in self._refusing

    def _novel(self, original: Question, path: Path, chosen: Iterable[Edit]) -> Iterator[Question]:
        place = _situation(original), names_in(path)
        for kind, value in chosen:
            if varied := self._varied(original, path, value):
                result = _situation(varied)
                if self._is_first(place, result):
                    self.remember(varied)
                if self._is_first(place, kind, result) or _is_accepted(varied):
                    yield varied

    def _is_first(self, *mark: Hashable) -> bool:
        self._seen[mark] += 1
        return self._seen[mark] == 1

    def _at_limits(self, original: Question, path: Path) -> Iterator[Question]:
        value = _member(_document(original), path)
        for scale in () if self._trusts_its_input(original) else edits.scales(value):
            yield from self._along(original, path, scale)

    def _along(self, original: Question, path: Path, scale: Scale) -> Iterator[Question]:
        """The two sides of each step on the scale at which the result changes, found by halving."""

        @cache
        def varied(size: int) -> Question | None:
            value = scale.value_at(size)
            return original if size == scale.own else self._varied(original, path, value)

        def result(size: int) -> str | None:
            return _situation(found) if (found := varied(size)) else None

        spans, limits = [(scale.least, scale.own), (scale.own, scale.most)], 0
        while spans and limits < _MOST_LIMITS:
            low, high = spans.pop()
            if high <= low or result(low) == result(high):
                continue
            if high - low > 1:
                middle = self._between(low, high)
                spans += (middle, high), (low, middle)
                continue
            limits += 1
            for size in {low, high}.difference(self._landmarks):
                insort(self._landmarks, size)
            yield from filter(None, map(varied, (low, high)))

    def _between(self, low: int, high: int) -> int:
        """Members share their limits, so those found already are the best guesses."""
        first, last = bisect_right(self._landmarks, low), bisect_left(self._landmarks, high)
        known = self._landmarks[first:last]
        return known[len(known) // 2] if known else (low + high) // 2

    def _varied(self, original: Asked, path: Path, value: Json) -> Asked | None:
        self._tried += 1
        document = with_member(_document(original), path, value)
        varied: Question
        with suppress(Exception):  # A codec, or a user's machine, need not cope with it.
            if isinstance(original, Query):
                varied = original.with_arguments(document)
            else:
                varied = original.parent.after_spelled(document)
            if self._is_fair(original, varied, value) and self._may_ask(varied.requires):
                return cast(Asked, varied)
        return None

    def _is_fair(self, original: Question, varied: Question, value: Json) -> bool:
        """Whether a port that keeps to the manual must agree on it."""
        given = _decoded(varied)
        # A port may check the type of a member that the machine never reads.
        if given == _decoded(original) or not _is_typed(varied):
            return False
        # No command leaves such a value in a state, so the manual need not say what it means.
        is_extreme = value == "" or (type(value) is int and not 0 <= value <= MAX_SAFE_INTEGER)
        arguments = given.values() if is_extreme and isinstance(varied, Query) else ()
        return self._state_types.isdisjoint(map(type, arguments))


def _decoded(question: Question) -> Any:
    return question.decoded if isinstance(question, Query) else question.step.command


def _is_typed(question: Question) -> bool:
    return not malformed_members(_decoded(question))


def _document(question: Question) -> Json:
    return question.arguments if isinstance(question, Query) else question.command_json


def _member(document: Json, path: Path) -> Json:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else document[name]
    return document


def _is_accepted(question: Question) -> bool:
    return bool(question.answer["ok"] if isinstance(question, Query) else question.step.accepted)


def _situation(question: Question) -> str:
    if isinstance(question, Query) and isinstance(value := question.answer.get("value"), bool):
        return f"{question.name}/{value}"
    return question.situation


def repeats(node: Node, chance: random.Random, most: int) -> Iterator[Transition]:
    """Earlier commands of this history again: as they were, or at the latest time."""
    earlier = node.path()
    latest = max(
        (now for it in earlier if type(now := it.command_json.get("now")) is int), default=0
    )
    for each in chance.sample(earlier, min(most, len(earlier))):
        is_late = "now" in each.command_json and chance.random() < 0.5
        yield node.after_spelled(each.command_json | ({"now": latest} if is_late else {}))


class Generating(Pick):
    """Wherever a world picks the caller's data, this makes some up."""

    def __init__(self, flavour: int, chance: random.Random) -> None:
        super().__init__(flavour)
        self._chance = chance

    def __call__(self, options: Sequence[Option]) -> Option:
        chosen = super().__call__(options)
        if isinstance(chosen, Data):
            return cast("Option", Data.of(edits.any_json(self._chance)))
        return chosen
