"""The phases that take one command at a time: fixtures, tour and random histories."""

from duraspec.conformance._examining import Examiner
from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._fixtures import fixtures_of
from duraspec.conformance._generation._marathons import marathons
from duraspec.conformance._generation._model import KEYS, Habits, Walk, take_walks
from duraspec.conformance._generation._moments import Moment, journeys
from duraspec.conformance._generation._routes import Leg, route_to
from duraspec.conformance._generation._tour import Rank, tour_of
from duraspec.conformance._names import STORE, TRANSITION

RANDOM_COMMANDS = {TRANSITION: 30_000, STORE: 1_200}
_MARATHON_MOVES = 600
_MOST_IDLE_WALKS = 50


def run_fixtures(examiner: Examiner) -> None:
    pure = examiner.judge.level != STORE
    fixtures = fixtures_of(examiner.world)
    asked = (each for each in fixtures if pure or not isinstance(each.question, Query))
    examiner.ask_cases((each.question, each.case) for each in asked)


def run_tour(examiner: Examiner) -> None:
    tour = tour_of(examiner.world)
    telling = [moment for moment, rank in tour.moments.items() if rank < Rank.REPEAT]
    examiner.check_properties(telling)
    if examiner.judge.level != STORE:
        examiner.ask_directly([*tour.moments, *tour.queries])
        return
    checked = _checked_by_fixtures(examiner)
    routes = journeys(moment for moment in telling if moment not in checked)
    examiner.ask_routes(([Leg(moment) for moment in each] for each in routes), checked)
    covering = journeys(moment for moment in telling if tour.moments[moment] is Rank.COVERAGE)
    examiner.ask_routes(filter(None, map(_on_two_keys, covering)))


def _on_two_keys(journey: list[Moment]) -> list[Leg]:
    """The same ids and tokens under keys that differ only in case, which must not meet."""
    return [Leg(moment, key) for moment in journey if moment.moves for key in KEYS[:2]]


def _checked_by_fixtures(examiner: Examiner) -> set[Moment]:
    """After a failure the rest of its case went unasked, so then the tour asks everything."""
    if examiner.failed or not examiner.covered:
        return set()
    return {
        leg.moment
        for each in fixtures_of(examiner.world)
        if not isinstance(each.question, Query)
        and examiner.judge.may_ask(frozenset(each.case.requires))
        for leg in each.question
    }


def run_random(examiner: Examiner, seed: int, effort: float) -> None:
    ledger, level = examiner.ledger, examiner.judge.level
    enough = ledger.commands + round(RANDOM_COMMANDS[level] * effort)
    _run_marathons(examiner, seed, round(_MARATHON_MOVES * effort))
    walks = idle = 0

    def examine(walk: Walk) -> bool:
        nonlocal walks, idle
        before, walks = ledger.commands, walks + 1
        taken = [leg.moment for leg in walk.route]
        examiner.check_properties(taken)
        if level == STORE:
            examiner.ask_routes([walk.route] if taken else [])
        else:
            examiner.ask_directly([*taken, *walk.asides, *walk.queries])
            if taken and walks % 4 == 0:  # now and then on the target's own states
                examiner.ask_routes([route_to(max(taken, key=lambda moment: moment.depth))])
        idle = idle + 1 if ledger.commands == before else 0
        return ledger.commands < enough and idle < _MOST_IDLE_WALKS

    if ledger.commands < enough:
        habits = Habits(
            KEYS if level == STORE else KEYS[:1], level != STORE, examiner.judge.may_ask
        )
        take_walks(tour_of(examiner.world).places, habits, seed, examine)


def _run_marathons(examiner: Examiner, seed: int, moves: int) -> None:
    ends = marathons(examiner.world, examiner.judge.may_ask, seed, moves)
    routes = [route_to(end) for end in (ends[:2] if examiner.judge.level == STORE else ends)]
    examiner.check_properties(leg.moment for route in routes for leg in route)
    examiner.ask_routes(routes)
