"""The phases of a store's optional features: kills, and races."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from math import ceil

from duraspec.conformance._examining import Examiner
from duraspec.conformance._generation._hazards import Hazards
from duraspec.conformance._generation._routes import Leg, Route, rerouted, trace_of
from duraspec.conformance._generation._tour import tour_of

INTERRUPTIONS = 8
RACES = 120


def run_restarts(examiner: Examiner, seed: int, effort: float) -> None:
    hazards = _hazards(examiner, seed)
    restarts = list(hazards.restarts())
    del restarts[ceil(len(restarts) * effort) :]
    for route in (*restarts, *hazards.interruptions(ceil(INTERRUPTIONS * effort))):
        _ask(examiner, route)


def run_races(examiner: Examiner, seed: int, effort: float) -> None:
    for route in sorted(_hazards(examiner, seed).races(ceil(RACES * effort)), key=len):
        _ask(examiner, route)


def _hazards(examiner: Examiner, seed: int) -> Hazards:
    return Hazards(tour_of(examiner.world), examiner.judge.may_ask, seed)


def _ask(examiner: Examiner, route: Route) -> None:
    """A kill or a race is only blamed for what does not go wrong without it."""
    lead_in = set() if route[-1].process is None else {leg.moment for leg in route[:-1]}
    outcome = examiner.judge.run(trace_of(route, checked=lead_in))
    for calm in () if outcome.passed or outcome.unsupported else _calm_versions(route):
        if not (plain := examiner.judge.run(trace_of(calm))).passed:
            route, outcome = calm, plain
            break
    examiner.note(route, outcome)
    examiner.ledger.pause()


def _calm_versions(route: Route) -> Iterator[list[Leg]]:
    in_turn = [leg for leg in route if leg.process is None]
    for order in permutations(leg for leg in route if leg.process is not None):
        legs = [
            replace(leg, restart=False, interrupt=False, process=None) for leg in (*in_turn, *order)
        ]
        yield rerouted(route[0].moment.parent, ((leg, leg.moment.command_json) for leg in legs))
