"""Random histories, drawn by Hypothesis.

Commands drawn blindly are nearly all refused. So each move looks at the state: it tries a handful
of the commands that the world offers there, and goes on by an accepted one whose edges have been
taken least. The refused ones cost no depth, and are asked as well.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice

import hypothesis
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from duraspec.conformance._generation._calls import Query, queries
from duraspec.conformance._generation._misspelling import misspelled_commands
from duraspec.conformance._generation._moments import Moment, Place
from duraspec.conformance._generation._routes import Leg, route_to

KEYS = ("a", "A", "b")
_KEY_WEIGHTS = (4, 2, 1)
_MOVES = 40
_MOST_ASIDES = 40
_NUMBERS = strategies.integers(0, 2**32 - 1)


@dataclass
class Walk:
    """What one example asks."""

    route: list[Leg] = field(default_factory=list)
    asides: list[Moment] = field(default_factory=list)
    """Commands that the route did not take."""
    queries: list[Query] = field(default_factory=list)


@dataclass(frozen=True)
class Habits:
    keys: Sequence[str]
    pure: bool
    """The target can be asked anything in any state, so nothing tried need be wasted."""
    may_ask: Callable[[frozenset[str]], bool]


class _Enough(BaseException):
    """Ends the run. Not an `Exception`, which Hypothesis would take for a failure to shrink."""


class Walker:
    """Makes moves. It remembers, across histories, which edges have had their share."""

    def __init__(self, places: Sequence[Place], habits: Habits) -> None:
        self.start = places[0]
        self._places = [place for place in places if habits.may_ask(place.requires)]
        self._habits = habits
        self._taken: Counter[Hashable] = Counter()

    def somewhere(self, chance: random.Random) -> Place:
        """The start, or one of the tour's states, so that histories also begin deep."""
        return self.start if chance.random() < 0.5 else chance.choice(self._places)

    def tried(self, place: Place, flavour: int, chance: random.Random) -> list[Moment]:
        """Some of the offered commands; if any of them changes the state, then a few that do."""
        offered = place.offered(flavour)
        chance.shuffle(offered)
        least = _MOST_ASIDES if self._habits.pure else 8
        moments: list[Moment] = []
        moving = 0
        for command in offered:
            moment = place.after(command)
            if (moment.moves or len(moments) < least) and self._habits.may_ask(moment.requires):
                moments.append(moment)
                moving += moment.moves
            if moving >= 5 and len(moments) >= least:
                break
        return moments

    def choose(self, moments: Sequence[Moment], chance: random.Random) -> Moment | None:
        onward = [each for each in moments if each.moves or each.ghost != each.parent.ghost]
        if not onward:
            return None
        chosen = chance.choices(onward, [self._weight(each) for each in onward])[0]
        self._taken[chosen.edges] += 1
        return chosen

    def rarest(self, moments: Sequence[Moment]) -> Moment:
        chosen = min(moments, key=lambda moment: self._taken[moment.situation])
        self._taken[chosen.situation] += 1
        return chosen

    def _weight(self, moment: Moment) -> float:
        ends = moment.world.is_finished(moment.state, moment.ghost)
        return (0.2 if ends else 1) * (1 if moment.moves else 0.2) / (1 + self._taken[moment.edges])


def take_walks(
    places: Sequence[Place], habits: Habits, seed: int, examine: Callable[[Walk], bool]
) -> None:
    """Hand each example to `examine`, until that returns False."""
    walker, examples = Walker(places, habits), count()
    errors: list[Exception] = []

    class Model(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.walk = Walk()
            self.places: dict[str, Place] = {}
            self.chance = random.Random(seed)

        # Hypothesis makes its first fifty examples mostly of zeros, and a run has few more than
        # that. So its draws are salted with the number of the example.
        @initialize(salt=_NUMBERS)
        def begin(self, salt: int) -> None:
            self.chance = random.Random(f"{seed} {next(examples)} {salt}")

        @rule(draw=_NUMBERS)
        def move(self, draw: int) -> None:
            key = self.chance.choices(habits.keys, _KEY_WEIGHTS[: len(habits.keys)])[0]
            flavour = 0 if self.chance.random() < 0.1 else draw ^ self.chance.getrandbits(32)
            place = self.places.get(key) or self._arrive(key)
            moments = walker.tried(place, flavour, self.chance)
            chosen = walker.choose(moments, self.chance)
            others = [each for each in moments if each is not chosen]
            if chosen and self.chance.random() < 0.25:
                twins = (twin for _, twin in misspelled_commands(chosen, self.chance))
                others[:0] = [twin for twin in islice(twins, 1) if habits.may_ask(twin.requires)]
            if habits.pure:
                self.walk.asides += others
                self._call(place, flavour)
            elif idle := [each for each in others if not each.moves]:
                self.walk.route.append(Leg(walker.rarest(idle), key))
            if chosen:
                self.walk.route.append(Leg(chosen, key))
                self.places[key] = chosen
            elif habits.pure:
                del self.places[key]

        def _arrive(self, key: str) -> Place:
            place = self.places[key] = walker.somewhere(self.chance)
            if not habits.pure:
                self.walk.route += route_to(place, key)
            return place

        def _call(self, place: Place, flavour: int) -> None:
            if self.chance.random() < 0.15:
                offered = list(queries(place, flavour))
                chosen = self.chance.sample(offered, min(len(offered), 24))
                chosen += islice(chosen[0].misspelled(self.chance), 1) if chosen else ()
                self.walk.queries += [each for each in chosen if habits.may_ask(each.requires)]

        def teardown(self) -> None:
            try:
                if self.places and not examine(self.walk):
                    raise _Enough
            except Exception as error:  # Hypothesis would try it again, and call it flaky.
                errors.append(error)
                raise _Enough from error

    settings = hypothesis.settings(
        max_examples=100_000,
        stateful_step_count=_MOVES,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        database=None,
        deadline=None,
        derandomize=False,
    )
    with suppress(_Enough):
        run_state_machine_as_test(hypothesis.seed(seed)(Model), settings=settings)
    if errors:
        raise errors[0]
