"""Routes on which the adapter is killed, or several adapters race."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from duraspec.conformance._generation._model import Habits, Walker
from duraspec.conformance._generation._moments import Moment, Place
from duraspec.conformance._generation._routes import Leg, route_to
from duraspec.conformance._generation._tour import Rank, Tour

_MOST_KEYS = 6
_DEEPEST = 12
_TRIES_FOR_EACH_RACE = 20


def is_one_commit(moment: Moment) -> bool:
    """A command that commits record by record is one commit only for one item and one edge."""
    machine = moment.world.machine
    if moment.name in machine.piecewise_commands:
        if any(isinstance(each, list) and len(each) > 1 for each in moment.command_json.values()):
            return False
    elif moment.name not in machine.skipping_commands:
        return True
    return len(moment.edges) == 2 or not moment.moves


class Hazards:
    def __init__(self, tour: Tour, may_ask: Callable[[frozenset[str]], bool], seed: int) -> None:
        self._chance = random.Random(seed)
        self._walker = Walker(tour.places, Habits((), False, may_ask))
        self._moves: dict[str, list[Moment]] = defaultdict(list)
        for moment, rank in tour.moments.items():
            if rank <= Rank.SITUATION and moment.moves and may_ask(moment.requires):
                self._moves[moment.name].append(moment)
        self._raced: Counter[Hashable] = Counter()

    def restarts(self) -> Iterator[list[Leg]]:
        """For each command: several keys take it, the last just before the kill, and go on."""
        for moments in self._chance.sample(list(self._moves.values()), len(self._moves)):
            chosen = self._chance.sample(moments, min(len(moments), _MOST_KEYS))
            keys = {f"k{number}": moment for number, moment in enumerate(chosen, 1)}
            route = [leg for key, moment in keys.items() for leg in route_to(moment.parent, key)]
            route += (Leg(moment, key) for key, moment in keys.items())
            route[-1] = replace(route[-1], restart=True)
            for key, place in keys.items():  # What was only in memory shows in what follows.
                route += (Leg(moment, key) for moment in self._onward(place, 3))
            yield route

    def interruptions(self, count: int) -> Iterator[list[Leg]]:
        groups = [list(filter(is_one_commit, each)) for each in self._moves.values()]
        groups = [each for each in groups if each]
        self._chance.shuffle(groups)
        for number in range(count if groups else 0):
            moment = self._chance.choice(groups[number % len(groups)])
            yield [*route_to(moment.parent), Leg(moment, interrupt=True)]

    def races(self, count: int) -> Iterator[list[Leg]]:
        """Commands that are each fine alone, and whose order matters."""
        groups = [
            [each for each in group if each.depth <= _DEEPEST] for group in self._moves.values()
        ]
        groups = [each for each in groups if each]
        for _ in range(count * _TRIES_FOR_EACH_RACE if groups else 0):
            lead = self._chance.choice(self._chance.choice(groups))
            if rivals := self._rivals(lead):
                yield _race(lead.parent, rivals)
                if (count := count - 1) == 0:
                    return

    def _onward(self, place: Place, moves: int) -> Iterator[Moment]:
        for _ in range(moves):
            if (moment := self._walker.choose(self._tried(place), self._chance)) is None:
                return
            yield (place := moment)

    def _tried(self, place: Place) -> list[Moment]:
        return self._walker.tried(place, self._chance.getrandbits(32), self._chance)

    def _rivals(self, lead: Moment) -> list[Moment]:
        """The lead against its own twin, its alternatives, or a command that could follow it."""
        others = [
            each for place in (lead.parent, lead) for each in self._tried(place) if each.moves
        ]
        self._chance.shuffle(others)
        others.insert(0, lead)
        others.sort(key=lambda other: self._raced[lead.name, other.name])
        rivals = [lead]
        # Numbers that are drawn before the commit need not follow the order of three commits.
        wanted = 2 if lead.latitude.by_order else self._chance.choice((2, 2, 3))
        for other in others:
            if len(rivals) < wanted and _can_race(lead.parent, [*rivals, other]):
                rivals.append(other)
                self._raced[lead.name, other.name] += 1
        return rivals if len(rivals) > 1 else []


def _in_order(place: Place, moments: Sequence[Moment]) -> list[Moment]:
    return [place := place.after_spelled(moment.command_json) for moment in moments]


def _can_race(place: Place, rivals: Sequence[Moment]) -> bool:
    """Every order must be one that the target can be asked, and be made of single commits."""
    allowed = frozenset[str]().union(*(each.requires for each in rivals))
    return all(
        is_one_commit(moment)
        and moment.requires <= allowed
        and (len(rivals) == 2 or not moment.latitude.by_order)
        for order in permutations(rivals)
        for moment in _in_order(place, order)
    )


def _race(place: Place, rivals: Sequence[Moment]) -> list[Leg]:
    racing = enumerate(_in_order(place, rivals), 1)
    return [*route_to(place), *(Leg(moment, process=number) for number, moment in racing)]
