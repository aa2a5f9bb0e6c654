"""Breadth-first search over a world, so that the first counterexample found is a shortest one."""

import gc
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from duraspec.core import Edge, Machine, frozen
from duraspec.verify._expansion import (
    STEP_IS_TOTAL,
    AnyStep,
    AnyWorld,
    Event,
    Expander,
    Expansion,
    Note,
)
from duraspec.verify._graph import Graph, Progress
from duraspec.verify._liveness import lassos
from duraspec.verify._parallel import expansions
from duraspec.worlds import DerivedWorld

MOST_STATES = 1_000_000
MOST_DEPTH = 5_000
"""A state that holds a log grows with its depth, and would fill the memory before MOST_STATES."""
MOST_EXAMPLES = 20
"""Of one property: dead ends and traps are shown once for each place."""
MOST_ENDING_STEPS = 20_000
"""In all examples of endings together. Further endings are only named."""

NO_DEAD_ENDS = "no_dead_ends"
EDGES_AS_DECLARED = "edges_as_declared"


@frozen
class Path:
    """Commands from the start. With `loop_from`, those from that index on repeat for ever."""

    commands: tuple[Any, ...]
    loop_from: int | None = None
    remark: str = ""


@dataclass
class Exploration:
    """What one search found."""

    states: int = 0
    steps: int = 0
    depth: int = 0
    cut_off: int = 0
    complete: bool = False
    """Every state within the world's bounds was visited."""
    edges: set[Edge] = field(default_factory=set)
    violations: dict[str, list[Path]] = field(default_factory=dict)
    examples: dict[str, Path] = field(default_factory=dict)
    """For each goal and known dead end that was reached, and each false claim that was refuted."""
    dead_ends: Counter[str] = field(default_factory=Counter)
    """How many states each known dead end has."""
    endings: dict[str, Path] = field(default_factory=dict)
    progress: dict[str, Progress] = field(default_factory=dict)
    """For each liveness property."""
    untested: set[str] = field(default_factory=set)
    """The properties that no step put to the test."""


def explore(
    world: AnyWorld,
    *,
    most_states: int = MOST_STATES,
    until_broken: Collection[str] = (),
    processes: Callable[[], int] = lambda: 1,
) -> Exploration:
    """Search the world. With `until_broken`, judge only those properties and stop at the first.

    `processes` says how many a large search may use from now on. That changes no result.
    """
    with _without_garbage_collection():
        return _Search(world, until_broken).run(most_states, processes)


def edges_of(machine: AnyWorld | Machine[Any, Any], most_states: int = 100_000) -> tuple[Edge, ...]:
    """The edges that a search of a machine or world takes, for a machine that declares none."""
    world = DerivedWorld(machine) if isinstance(machine, Machine) else machine
    found = explore(world, most_states=most_states, until_broken=[STEP_IS_TOTAL])
    return tuple(sorted(found.edges, key=str))


def follow(world: AnyWorld, commands: Collection[Any]) -> Iterator[AnyStep]:
    """The steps that these commands make from the start."""
    state, ghost = None, world.start()
    for command in commands:
        step = world.take(state, ghost, command)
        state, ghost = step.after, step.ghost
        yield step


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """States hold no cycles, and the collector would walk all of them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Search:
    """Records the expansions in the order of their states, whichever process made them."""

    def __init__(self, world: AnyWorld, only: Collection[str]) -> None:
        self.world, self.only = world, only
        self.found = Exploration()
        self.expander = Expander(world, only)
        self.tree, self.graph = self.expander.tree, self.expander.graph
        self.noted: set[tuple[Event, Any]] = set()
        self.declared = frozenset(world.machine.edges)
        self.ending_steps = 0

    def run(self, most_states: int, processes: Callable[[], int]) -> Exploration:
        found, tree = self.found, self.tree
        number, level_end = 0, 1
        most_depth = max(MOST_DEPTH, most_states // 200) + len(self.world.machine.statuses)
        with closing(expansions(self.expander, self.noted, processes)) as expanded:
            while number < len(tree) <= most_states and not self._is_satisfied():
                if number == level_end:
                    found.depth, level_end = found.depth + 1, len(tree)
                    if found.depth > most_depth:
                        break
                self._record(number, next(expanded))
                number += 1
        found.states, found.complete = len(tree), number == len(tree)
        needing_tests = (each.name for each in self.world.properties if each.tested_by)
        found.untested = {name for name in needing_tests if (Event.TEST, name) not in self.noted}
        if self.graph and not self._is_satisfied():
            self._check_liveness(self.graph)
        return found

    def _is_satisfied(self) -> bool:
        return not self.found.violations.keys().isdisjoint(self.only)

    def _record(self, number: int, expansion: Expansion) -> None:
        if expansion.steps is None:
            self.found.cut_off += 1
            return
        self.found.steps += expansion.steps
        for choice, _, merged, pending in expansion.arrivals:
            self.tree.parents.append(number)
            self.tree.choices.append(choice)
            if self.graph:
                self.graph.add_state(merged, pending)
        if self.graph:
            shows_dead_ends = not self.only or NO_DEAD_ENDS in self.only
            self.graph.add_moves(number, expansion.moves, expansion.is_dead_end and shows_dead_ends)
        for note in expansion.notes:
            if note.event is Event.KNOWN_DEAD_END:
                self.found.dead_ends[note.subject] += 1
            if (note.event, note.subject) not in self.noted:
                self.noted.add((note.event, note.subject))
                self._record_first(number, note)

    def _record_first(self, number: int, note: Note) -> None:
        found, subject = self.found, note.subject
        match note.event:
            case Event.VIOLATION:
                self._violate(subject, number, note.choice, note.remark)
            case Event.EXAMPLE | Event.KNOWN_DEAD_END:
                found.examples[subject] = Path(self.tree.commands_to(number, note.choice))
            case Event.EDGE:
                found.edges.add(subject)
                if self.declared and subject not in self.declared:
                    remark = f"{subject} is not declared"
                    self._violate(EDGES_AS_DECLARED, number, note.choice, remark)
            case Event.DEAD_END:
                self._violate(
                    NO_DEAD_ENDS, number, None, f"nothing leaves {subject or 'the start'}"
                )
            case Event.ENDING:
                self.ending_steps += found.depth
                shown = self.ending_steps <= MOST_ENDING_STEPS
                untold = Path((), remark="too many endings to show the way to each")
                found.endings[subject] = Path(self.tree.commands_to(number)) if shown else untold

    def _violate(self, name: str, number: int, choice: int | None, remark: str) -> None:
        paths = self.found.violations.setdefault(name, [])
        if len(paths) < MOST_EXAMPLES:
            paths.append(Path(self.tree.commands_to(number, choice), remark=remark))

    def _check_liveness(self, graph: Graph) -> None:
        """A loop is a real one even in a search that was stopped early."""
        for claim in graph.claims:
            name = claim.liveness.name
            self.found.progress[name] = graph.progress(claim)
            for entry, loop in islice(lassos(graph, claim), MOST_EXAMPLES):
                lead = self.tree.commands_to(entry)
                state, ghost = self.tree.state_at(entry)
                around = graph.commands_along(state, ghost, loop, self.expander.numbering)
                path = Path((*lead, *around), len(lead))
                self.found.violations.setdefault(name, []).append(path)


def end_of(world: AnyWorld, commands: Collection[Any]) -> tuple[Any, Hashable]:
    """The state and the ghost after these commands."""
    last = deque(follow(world, commands), maxlen=1)
    return (last[0].after, last[0].ghost) if last else (None, world.start())
