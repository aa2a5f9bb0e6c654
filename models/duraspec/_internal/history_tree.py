"""The specification's histories as a tree of single commands, and calls of its functions.

Each knows the specification's answer in JSON, and the features that a target needs for it.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeAlias, TypeVar

from duraspec._internal.features import NONE, function_features, may_be_inexact, number_features
from duraspec._internal.misspelling import misspellings
from duraspec._internal.reply_comparison import expectation_after
from duraspec.core import Accepted, Edge, Json, Latitude, Machine, Malformed, Rejected, command_name
from duraspec.wire import Call, expectation, machine_codec
from duraspec.worlds import Pick, Step, World

Value = TypeVar("Value")
AnyWorld: TypeAlias = World[Any, Any, Any]
Item: TypeAlias = tuple[str, str]
"""Something to cover: ("edges" | "reasons" | "goals" | "functions", its name)."""


class lazy(Generic[Value]):  # noqa: N801 - used as a decorator
    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self._name = compute.__name__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


class Node:
    """A state of the specification, and the way there. A bare `Node` is the start."""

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

    def after(self, command: Any) -> "Transition":
        return Transition(self, self.world.take(self.state, self.ghost, command))

    def after_spelled(self, document: Json) -> "Transition":
        """As `after`, for any command in JSON, whether or not the world would offer it."""
        command = machine_codec(self.world.machine).decode_command(document)
        result = self.world.machine.step(self.state, command)
        state, ghost = result.state if isinstance(result, Accepted) else self.state, self.ghost
        with suppress(Exception):  # a world need not cope with what it never offers
            ghost = self.world.remember(ghost, self.state, command, result)
        transition = Transition(self, Step(self.state, self.ghost, command, result, state, ghost))
        transition.is_offered, transition.command_json = False, document
        return transition

    def path(self) -> list["Transition"]:
        return []


class Transition(Node):
    """The node that one more command leads to, whether it was accepted or not."""

    def __init__(self, parent: Node, step: Step[Any, Any, Any]) -> None:
        self.world = parent.world
        self.state, self.ghost = step.after, step.ghost
        self.parent = parent
        self.step = step
        self.depth = parent.depth + 1
        self.latitude = _widened(parent.latitude, self.world.machine, step)
        self.is_offered = True
        """False for a command that the world did not offer, and so cannot runner."""
        self._features = self.world.machine.features(step.command)

    def misspelled(
        self, chance: random.Random | None = None
    ) -> Iterator[tuple[tuple[str, ...], "Transition"]]:
        """This command with one member spelled wrongly, in each way, and that member's path."""
        if isinstance(self.step.command, Malformed):
            return
        decode = machine_codec(self.world.machine).decode_command
        for path, variant in misspellings(self.command_json, decode, chance):
            twin = self.parent.after_spelled(variant)
            twin._features |= self._features
            yield path, twin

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
        shape = machine_codec(self.world.machine).reply_shape()
        return expectation_after(self.parent.state_json, shape, self.answer)

    def broken_by(self, reply: Json) -> list[Any]:
        """The properties that a target's reply to this command breaks, and ours does not."""
        world, right = self.world, self.step
        wire = machine_codec(world.machine)
        result: Accepted[Any, Any] | Rejected[Any]
        with suppress(Exception):  # What the target gave may not even be a state.
            if reply["ok"]:
                after = wire.state.decode(reply["state"])
                result = Accepted(after, wire.effects.decode(reply.get("effects") or []))
            else:
                reasons = {reason.value: reason for reason in world.machine.reasons}
                after, result = right.before, Rejected(reasons[reply["reason"]])
            ghost = world.remember(right.ghost_before, right.before, right.command, result)
            wrong = Step(right.before, right.ghost_before, right.command, result, after, ghost)
            return [each for each in world.broken(wrong) if each not in world.broken(right)]
        return []

    def path(self) -> list["Transition"]:
        """The commands from the start to here."""
        transitions, node = [], self
        while True:
            transitions.append(node)
            if not isinstance(node.parent, type(self)):
                return transitions[::-1]
            node = node.parent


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


def covering_paths(transitions: Iterable[Transition]) -> list[list[Transition]]:
    """Few histories from the start that pass through all these transitions.

    A command that changes nothing rides along on a history that passes its state anyway, unless
    it would make that history need more features.
    """
    wanted = sorted(transitions, key=lambda transition: (not transition.moves, -transition.depth))
    histories: list[list[Transition]] = []
    passing: dict[tuple[Node, frozenset[str]], list[Transition]] = {}
    for transition in wanted:
        if (transition, transition.requires) in passing:
            continue
        history = (
            None if transition.moves else passing.get((transition.parent, transition.requires))
        )
        if history is not None:
            position = (
                history.index(transition.parent) + 1
                if isinstance(transition.parent, Transition)
                else 0
            )
            history.insert(position, transition)
            continue
        histories.append(history := transition.path())
        for node in (history[0].parent, *history):
            passing.setdefault((node, transition.requires), history)
    return sorted(histories, key=lambda history: max(transition.depth for transition in history))


class Query:
    """One call, with the specification's answer."""

    def __init__(self, node: Node, function: str, arguments: Json) -> None:
        self._place, self.world = node, node.world
        self._wire = machine_codec(node.world.machine)
        self.name = function
        self.arguments = arguments

    @lazy
    def decoded(self) -> dict[str, Any]:
        return self._wire.decode_arguments(self.name, self.arguments)

    @lazy
    def answer(self) -> Json:
        return self._wire.call(self.name, self.arguments)

    @lazy
    def requires(self) -> frozenset[str]:
        """The arguments may come from the state, so they need whatever the way there needed."""
        own = function_features(self._wire.machine, self.name)
        return self._place.requires | own | number_features(self.arguments, self.answer)

    @property
    def covers(self) -> tuple[Item, ...]:
        return (("functions", self.name),)

    @property
    def situation(self) -> str:
        return f"{self.name}/{self.answer.get('reason', 'value')}"

    def case(self, name: str = "") -> Call:
        return Call(
            machine=self._wire.machine.name,
            name=name,
            requires=sorted(self.requires),
            function=self.name,
            input=self.arguments,
            expect=expectation(self._wire.reply_shape(self.name), self.answer),
        )

    def misspelled(self, chance: random.Random | None = None) -> Iterator[Self]:
        decode = partial(self._wire.decode_arguments, self.name)
        for _, variant in misspellings(self.arguments, decode, chance):
            yield self.with_arguments(variant)

    def with_arguments(self, arguments: Json) -> Self:
        return type(self)(self._place, self.name, arguments)


def queries(node: Node, flavour: int) -> Iterator[Query]:
    wire = machine_codec(node.world.machine)
    for call in node.world.calls(node.state, Pick(flavour)):
        name = call.function.__name__
        arguments = wire.encode_arguments(name, call.arguments)
        yield Query(node, name, reordered(arguments) if flavour % 2 else arguments)
