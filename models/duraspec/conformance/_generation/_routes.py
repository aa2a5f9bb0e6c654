"""Routes: histories over several keys, as they are put to a target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from duraspec.conformance._features import NONE
from duraspec.conformance._generation._moments import Moment, Place
from duraspec.conformance._names import CONCURRENT, RESTART
from duraspec.core import Json
from duraspec.wire import Trace, TraceStep

ACCEPTED = {"ok": True, "state": {}}
"""For a step that only leads the way, and that another case checks in full."""


@dataclass(frozen=True)
class Leg:
    """One command. It follows on the last one for its key. See `TraceStep` for the rest."""

    moment: Moment
    key: str = "a"
    restart: bool = False
    interrupt: bool = False
    process: int | None = None

    @property
    def requires(self) -> frozenset[str]:
        killed = {RESTART} if self.restart or self.interrupt else NONE
        return self.moment.requires | killed | (NONE if self.process is None else {CONCURRENT})


Route: TypeAlias = Sequence[Leg]


def route_to(place: Place, key: str = "a") -> list[Leg]:
    return [Leg(moment, key) for moment in place.path()]


def trace_of(route: Route, name: str = "", checked: set[Moment] | None = None) -> Trace:
    """With `checked`, only the first trace to pass a moment says in full what it expects there."""
    start = route[0].moment.parent
    return Trace(
        machine=start.world.machine.name,
        name=name,
        requires=sorted(NONE.union(*(leg.requires for leg in route))),
        given=start.state_json,
        steps=[
            TraceStep(
                command=leg.moment.command_json,
                expect=_expect(leg.moment, checked),
                key=leg.key,
                restart=leg.restart,
                interrupt=leg.interrupt,
                process=leg.process,
            )
            for leg in route
        ],
    )


def _expect(moment: Moment, checked: set[Moment] | None) -> Json:
    if checked is not None:
        if moment in checked and moment.step.accepted:
            return ACCEPTED
        checked.add(moment)
    return moment.expect


def rerouted(start: Place, steps: Iterable[tuple[Leg, Json]]) -> list[Leg]:
    """The same legs with these commands, from `start`. Raises `WireError` for a bad command."""
    places: dict[str, Place] = {}
    route = []
    for leg, command in steps:
        moment = places[leg.key] = places.get(leg.key, start).after_spelled(command)
        route.append(replace(leg, moment=moment))
    return route


def route_of(start: Place, trace: Trace) -> list[Leg]:
    places: dict[str, Place] = {}
    route = []
    for step in trace.steps:
        moment = places[step.key] = places.get(step.key, start).after_spelled(step.command)
        route.append(Leg(moment, step.key, step.restart, step.interrupt, step.process))
    return route
