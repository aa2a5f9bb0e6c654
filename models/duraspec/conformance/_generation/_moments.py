"""Moments: the histories of the specification, as a tree of single commands."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from duraspec.conformance._features import NONE, may_be_inexact, number_features
from duraspec.conformance._generation._lazy import lazy
from duraspec.core import Accepted, Edge, Json, Latitude, Machine, Rejected, command_name
from duraspec.wire import expectation, machine_codec
from duraspec.worlds import Pick, Step, World

AnyWorld: TypeAlias = World[Any, Any, Any]
Item: TypeAlias = tuple[str, str]
"""Something to cover: ("edges" | "reasons" | "goals" | "functions", its name)."""


class Place:
    """A state of the specification, and the way there. A bare `Place` is the start."""

    requires: frozenset[str] = NONE
    latitude = Latitude()
    depth = 0

    def __init__(self, world: AnyWorld, given: Json = None) -> None:
        self.world = world
        self.state: Any = machine_codec(world.machine).state.decode(given)
        self.ghost = world.start()

    @property
    def status(self) -> str | None:
        return None if self.state is None else str(self.world.machine.status(self.state))

    @lazy
    def state_json(self) -> Json:
        return machine_codec(self.world.machine).state.encode(self.state)

    def offered(self, flavour: int) -> list[Any]:
        return list(self.world.commands(self.state, self.ghost, Pick(flavour)))

    def after(self, command: Any) -> "Moment":
        return Moment(self, self.world.take(self.state, self.ghost, command))

    def after_spelled(self, document: Json) -> "Moment":
        """As `after`, for any command in JSON, whether or not the world would offer it."""
        command = machine_codec(self.world.machine).decode_command(document)
        result = self.world.machine.step(self.state, command)
        state, ghost = result.state if isinstance(result, Accepted) else self.state, self.ghost
        with suppress(Exception):  # a world need not cope with what it never offers
            ghost = self.world.remember(ghost, self.state, command, result)
        moment = Moment(self, Step(self.state, self.ghost, command, result, state, ghost))
        moment.is_offered, moment.command_json = False, document
        return moment

    def path(self) -> list["Moment"]:
        return []


class Moment(Place):
    """The place that one more command leads to, whether it was accepted or not."""

    def __init__(self, parent: Place, step: Step[Any, Any, Any]) -> None:
        self.world = parent.world
        self.state, self.ghost = step.after, step.ghost
        self.parent = parent
        self.step = step
        self.depth = parent.depth + 1
        self.latitude = _widened(parent.latitude, self.world.machine, step)
        self.is_offered = True
        """False for a command that the world did not offer, and so cannot judge."""
        self._features = self.world.machine.features(step.command)

    def misspelled(self, document: Json) -> "Moment":
        """This moment with a command that is spelled wrongly."""
        twin = self.parent.after_spelled(document)
        twin._features |= self._features
        return twin

    @property
    def situation(self) -> str:
        """From where, by which command, to where or to which refusal."""
        edge = self.edges[-1] if self.edges else None
        source = edge.source if edge else self.parent.status
        result = (edge.target or "none") if edge else self.answer["reason"]
        return f"{source or 'none'}/{self.name or 'malformed'}/{result}"

    @property
    def name(self) -> str:
        return command_name(self.step.command)

    @lazy
    def moves(self) -> bool:
        """Whether the state changed."""
        return self.state is not self.parent.state and bool(self.state != self.parent.state)

    @lazy
    def edges(self) -> tuple[Edge, ...]:
        step = self.step
        if isinstance(step.result, Rejected):
            return ()
        return self.world.machine.edges_taken(step.before, step.command, step.result)

    @lazy
    def covers(self) -> tuple[Item, ...]:
        step = self.step
        found = [("edges", str(edge)) for edge in self.edges]
        if isinstance(step.result, Rejected):
            found.append(("reasons", step.result.reason.value))
        if self.is_offered:
            found += [("goals", goal.name) for goal in self.world.goals if goal.holds(step)]
        return tuple(found)

    @lazy
    def command_json(self) -> Json:
        document = machine_codec(self.world.machine).command.encode(self.step.command)
        if self.moves and self.depth % 3:  # so a repeat mostly differs from its original
            return document
        return {name: reordered(value) for name, value in document.items()}

    @lazy
    def state_json(self) -> Json:
        if not self.moves:
            return self.parent.state_json
        return machine_codec(self.world.machine).state.encode(self.state)

    @lazy
    def answer(self) -> Json:
        wire = machine_codec(self.world.machine)
        if isinstance(self.step.result, Rejected):
            return wire.encode_result(self.step.result)
        effects = wire.effects.encode(self.step.effects)
        return {"ok": True, "state": self.state_json, "effects": effects}

    @lazy
    def requires(self) -> frozenset[str]:
        step, requires = self.step, self.parent.requires | self._features
        if may_be_inexact((step.command, step.effects, step.after), (None, None, step.before)):
            requires |= number_features(self.command_json, self.answer)
        return requires

    @lazy
    def expect(self) -> Json:
        return expectation(machine_codec(self.world.machine).reply_shape(), self.answer)

    def path(self) -> list["Moment"]:
        """The commands from the start to here."""
        moments, place = [], self
        while True:
            moments.append(place)
            if not isinstance(place.parent, type(self)):
                return moments[::-1]
            place = place.parent


def _widened(had: Latitude, machine: Machine[Any, Any], step: Step[Any, Any, Any]) -> Latitude:
    if not step.accepted:
        return had
    granted = machine.latitude(step.command)
    return Latitude(had.ignored | granted.ignored, had.by_order | granted.by_order)


def reordered(document: Json) -> Json:
    """The same JSON with the members of the caller's data, which come sorted, the other way round.

    Their order means nothing, and an implementation that hashes them as written must be caught.
    """
    if type(document) is not dict:
        return list(map(reordered, document)) if type(document) is list else document
    names = list(document)
    ordered = names[::-1] if names == sorted(names) else names
    return {name: reordered(document[name]) for name in ordered}


def journeys(moments: Iterable[Moment]) -> list[list[Moment]]:
    """Few histories from the start that pass through all these moments.

    A command that changes nothing rides along on a history that passes its state anyway, unless
    it would make that history need more features.
    """
    wanted = sorted(moments, key=lambda moment: (not moment.moves, -moment.depth))
    routes: list[list[Moment]] = []
    passing: dict[tuple[Place, frozenset[str]], list[Moment]] = {}
    for moment in wanted:
        if (moment, moment.requires) in passing:
            continue
        route = None if moment.moves else passing.get((moment.parent, moment.requires))
        if route is not None:
            position = route.index(moment.parent) + 1 if isinstance(moment.parent, Moment) else 0
            route.insert(position, moment)
            continue
        routes.append(route := moment.path())
        for place in (route[0].parent, *route):
            passing.setdefault((place, moment.requires), route)
    return sorted(routes, key=lambda route: max(moment.depth for moment in route))
