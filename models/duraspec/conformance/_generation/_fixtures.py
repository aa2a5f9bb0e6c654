"""Fixtures: the best of a tour that fits in a small file, as named cases."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._moments import AnyWorld, Moment, journeys
from duraspec.conformance._generation._routes import Leg, Route, trace_of
from duraspec.conformance._generation._tour import Rank, Tour, tour_of
from duraspec.conformance._targets._target import message_line
from duraspec.wire import Case

_TRACE_BYTES = 200_000
_CALL_BYTES = 80_000


@dataclass(frozen=True)
class Fixture:
    case: Case
    question: Route | Query


@lru_cache(maxsize=16)
def fixtures_of(world: AnyWorld) -> list[Fixture]:
    tour, names = tour_of(world), Counter[str]()

    def unique(name: str) -> str:
        names[name] += 1
        return name if names[name] == 1 else f"{name}/{names[name]}"

    fixtures = []
    checked: set[Moment] = set()
    for journey in journeys(_chosen_moments(tour)):
        last = max(journey, key=lambda moment: (moment.moves, moment.depth))
        route = [Leg(moment) for moment in journey]
        fixtures.append(Fixture(trace_of(route, unique(last.situation), checked), route))
    fixtures += (Fixture(each.case(unique(each.situation)), each) for each in _chosen_queries(tour))
    return fixtures


def _chosen_moments(tour: Tour) -> Iterator[Moment]:
    spent = 0
    for moment in sorted(tour.moments, key=tour.moments.__getitem__):
        rank = tour.moments[moment]
        if rank is Rank.REPEAT or (rank > Rank.COVERAGE and spent > _TRACE_BYTES):
            return
        way = moment.path() if moment.moves else [moment]
        size = len(message_line([moment.expect, *(each.command_json for each in way)]))
        if rank is Rank.COVERAGE or size < _TRACE_BYTES // 20:
            spent += size + 50 * len(way)
            yield moment


def _chosen_queries(tour: Tour) -> list[Query]:
    """Within a rank the functions take turns, so that none crowds the others out."""
    turns: Counter[tuple[str, Rank]] = Counter()
    order = {}
    for query, rank in tour.queries.items():
        turns[query.name, rank] += 1
        order[query] = rank, turns[query.name, rank]
    chosen, spent = [], 0
    for query in sorted(order, key=order.__getitem__):
        size = len(message_line([query.arguments, query.answer])) + 120
        fits = spent < _CALL_BYTES and size < _CALL_BYTES // 20
        if fits or order[query][0] is Rank.COVERAGE:
            chosen.append(query)
            spent += size
    return sorted(chosen, key=lambda query: query.name)
