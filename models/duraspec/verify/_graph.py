"""The graph on which liveness is judged, recorded during the search.

Its nodes are the classes of `World.reduce_for_liveness`. A step that changes nothing is no edge.
One that changes only what the classes leave out, such as a counter, is a loop on its node.
Sets of facts are integers with one bit for each fact.
"""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

from duraspec.core import DuraspecError, frozen
from duraspec.worlds import EVERY_STEP, Liveness, Pick, Step, World

Arc: TypeAlias = tuple[int, int, int]
"""Source node, target node, and the facts of the step."""


class Numbering:
    """The parts of a tuple recur in many keys, so each is kept once, under a number."""

    def __init__(self) -> None:
        self._parts: defaultdict[Hashable, int] = defaultdict(count().__next__)
        self._keys: defaultdict[Hashable, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self._keys)

    def of(self, key: Hashable) -> int:
        if type(key) is not tuple:
            return self._keys[key,]
        return self._keys[array("I", map(self._parts.__getitem__, key)).tobytes()]


@frozen
class Progress:
    """What became of the states in which a liveness property was pending."""

    pending: int
    fulfilled: int
    """Steps that ended the wait."""
    undecided: int
    """Steps that left the bounds while still waiting."""


@dataclass
class Claim:
    liveness: Liveness[Any, Any, Any]
    bit: int
    """Of a node: it is pending. Of a step: it is allowed."""
    fair_bits: list[int]
    """Of a step, for each kind of fairness: it is allowed, and of that kind."""
    stuck: int | None = None
    """The first state that is pending and offers no step that fairness would force."""
    all_fair: int = field(init=False)

    def __post_init__(self) -> None:
        self.all_fair = sum(self.fair_bits)

    @property
    def is_about_traps(self) -> bool:
        return any(each is EVERY_STEP for each in self.liveness.fairness)


class Graph:
    def __init__(
        self, world: World[Any, Any, Any], liveness: Sequence[Liveness[Any, Any, Any]]
    ) -> None:
        self._world = world
        bits = (1 << position for position in count())
        self.claims = [
            Claim(each, next(bits), [next(bits) for _ in each.fairness]) for each in liveness
        ]
        asked = [(each.allowed, *(fair.covers for fair in each.fairness)) for each in liveness]
        self._questions = list(dict.fromkeys(question for each in asked for question in each))
        self._facts: dict[tuple[bool, ...], int] = {}
        merges = type(world).reduce_for_liveness is not World.reduce_for_liveness
        self._classes = Numbering() if merges else None
        self._node_of = array("I")
        self.first_state = array("I")
        self.pending: list[int] = []
        self.offered: list[int | None] = []
        """What every visited state of a node offers. `None`: the search never went on from it."""
        self._sources, self._targets = array("I"), array("I")
        self._labels: list[int] = []

    def describe(self, state: Any, ghost: Any) -> tuple[Hashable, int]:
        """What `add_state` needs: the key of the state's class, and the claims that are pending."""
        key = None if self._classes is None else self._world.reduce_for_liveness(state, ghost)
        return key, sum([each.bit for each in self.claims if each.liveness.pending(state, ghost)])

    def add_state(self, key: Hashable, pending: int) -> None:
        number = len(self._node_of)
        node = number if self._classes is None else self._classes.of(key)
        self._node_of.append(node)
        if node == len(self.pending):
            self.first_state.append(number)
            self.pending.append(0)
            self.offered.append(None)
        self.pending[node] |= pending

    def add_moves(
        self, number: int, moves: Sequence[tuple[int, int]] | None, is_reported: bool
    ) -> None:
        """Each move has a state and facts. There are none to tell if nothing is pending.

        `is_reported`: the state is shown as a dead end, and need not be shown as a trap too.
        """
        node, offered = self._node_of[number], 0
        if moves is not None:
            pending = self.pending[node]
            arcs = dict.fromkeys([(self._node_of[to], facts) for to, facts in moves])
            for target, facts in arcs:
                self._sources.append(node)
                self._targets.append(target)
                self._labels.append(facts)
                offered |= facts
            for claim in self.claims:
                if pending & claim.bit and not offered & claim.all_fair and claim.stuck is None:
                    claim.stuck = None if is_reported and claim.is_about_traps else number
        earlier = self.offered[node]
        self.offered[node] = offered if earlier is None else earlier & offered

    def facts(self, step: Step[Any, Any, Any]) -> int:
        answers = tuple([bool(question(step)) for question in self._questions])
        if answers not in self._facts:
            says = dict(zip(self._questions, answers, strict=True))
            self._facts[answers] = sum(
                claim.bit + sum(bit for bit, fair in _kinds(claim) if says[fair.covers])
                for claim in self.claims
                if says[claim.liveness.allowed]
            )
        return self._facts[answers]

    def arcs(self, claim: Claim) -> Iterator[Arc]:
        """The allowed steps from pending nodes."""
        for arc in zip(self._sources, self._targets, self._labels, strict=True):
            if self.pending[arc[0]] & arc[2] & claim.bit:
                yield arc

    def progress(self, claim: Claim) -> Progress:
        fulfilled = undecided = 0
        for _, target, _ in self.arcs(claim):
            if not self.pending[target] & claim.bit:
                fulfilled += 1
            elif self.offered[target] is None:
                undecided += 1
        return Progress(sum(bool(each & claim.bit) for each in self.pending), fulfilled, undecided)

    def commands_along(
        self, state: Any, ghost: Any, arcs: Sequence[Arc], numbering: Numbering
    ) -> list[Any]:
        """Real commands that follow these arcs from a state of the first one's source."""
        world, commands = self._world, []
        classes = numbering if self._classes is None else self._classes
        for _, target, facts in arcs:
            here = world.reduce(state, ghost)
            for command in world.commands(state, ghost, Pick()):
                step = world.take(state, ghost, command)
                arrives = classes.of(world.reduce_for_liveness(step.after, step.ghost)) == target
                moves = world.reduce(step.after, step.ghost) != here
                if arrives and moves and self.facts(step) == facts:
                    break
            else:
                raise DuraspecError(
                    f"{world.machine.name}: the world's reduction merges states with different "
                    f"futures: a loop in its graph cannot be followed from {state!r}"
                )
            commands.append(command)
            state, ghost = step.after, step.ghost
        return commands


def _kinds(claim: Claim) -> Iterator[tuple[int, Any]]:
    return zip(claim.fair_bits, claim.liveness.fairness, strict=True)
