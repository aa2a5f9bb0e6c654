"""Tries every command in one state, and judges the steps. This is nearly all of a search's work.

A visited state costs its packed key and two numbers: where it was reached from, and by which of
that state's commands. Paths, and states that were met in another process, are rebuilt from those.
"""

from array import array
from collections import deque
from collections.abc import Collection, Hashable
from enum import IntEnum, auto
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from duraspec.core import Accepted, Rejected, frozen
from duraspec.verify._graph import Graph, Numbering
from duraspec.worlds import Pick, Step, World

AnyWorld: TypeAlias = World[Any, Any, Any]
AnyStep: TypeAlias = Step[Any, Any, Any]

STEP_IS_TOTAL = "step_is_total"
PLAIN = Pick()


class Event(IntEnum):
    """What an expansion can note. The comments say what the note's subject is."""

    VIOLATION = auto()  # a property's name
    EXAMPLE = auto()  # a goal's or a false claim's
    TEST = auto()  # the name of a property that a step put to the test
    EDGE = auto()  # an edge
    DEAD_END = auto()  # a status
    KNOWN_DEAD_END = auto()  # its name; noted every time, and all others only once
    ENDING = auto()  # its words


class Note(NamedTuple):
    event: Event
    subject: Any
    choice: int | None = None
    """Which of the state's commands, if it is about a step."""
    remark: str = ""


Arrival: TypeAlias = tuple[int, Hashable, Hashable, int]
"""At a new state: by which command, its key, its key for liveness, and what is pending there."""


class Expansion(NamedTuple):
    """What came of one state. States are known by the numbers that their expander gave them."""

    number: int
    steps: int | None
    """`None` if the world cuts the search off here."""
    arrivals: list[Arrival]
    """In the order in which they were numbered."""
    moves: list[tuple[int, int]] | None
    """If a liveness property is pending: each step's target, and its facts."""
    is_dead_end: bool
    notes: list[Note]


class _Stop(NamedTuple):
    number: int
    command: Any
    state: Any
    ghost: Any


class Tree:
    """The first way to each state. The start has the number 0."""

    def __init__(self, world: AnyWorld) -> None:
        self._world = world
        self.parents, self.choices = array("I", [0]), array("I", [0])
        self._last_way = [_Stop(0, None, None, world.start())]

    def __len__(self) -> int:
        return len(self.parents)

    def state_at(self, number: int) -> tuple[Any, Any]:
        """The state and the ghost."""
        return self._way_to(number)[-1][2:]

    def commands_to(self, number: int, then: int | None = None) -> tuple[Any, ...]:
        """From the start to that state, and `then` one of its own."""
        way = self._way_to(number)
        last = () if then is None else (self._command(way[-1], then),)
        return (*(stop.command for stop in way[1:]), *last)

    def _way_to(self, number: int) -> list[_Stop]:
        """Neighbours share most of their way, so only the rest of it is taken again."""
        way, rest = self._last_way, []
        while number != way[-1].number:
            if number < way[-1].number:
                way.pop()
            else:
                rest.append(number)
                number = self.parents[number]
        for each in reversed(rest):
            command = self._command(way[-1], self.choices[each])
            step = self._world.take(way[-1].state, way[-1].ghost, command)
            way.append(_Stop(each, command, step.after, step.ghost))
        return way

    def _command(self, stop: _Stop, choice: int) -> Any:
        return next(islice(self._world.commands(stop.state, stop.ghost, PLAIN), choice, None))


@frozen
class _Watch:
    """A predicate on steps whose first `sought` answer is worth a note."""

    name: str
    holds: Any
    sought: bool
    event: Event
    accepted_only: bool


class Expander:
    """Is given states in the order of their numbers, though perhaps not all of them.

    With `only`, it judges no other properties than those.
    """

    def __init__(self, world: AnyWorld, only: Collection[str]) -> None:
        def chosen(claims: Collection[Any]) -> list[Any]:
            return [each for each in claims if not only or each.name in only]

        self.world, self.tree, self.numbering = world, Tree(world), Numbering()
        liveness = chosen(world.liveness)
        self.graph = Graph(world, liveness) if liveness else None
        self._invariants = chosen(world.machine.invariants)
        self._watches = [
            _Watch(each.name, each.holds, sought, event, each.accepted_only)
            for group, sought, event in (
                (world.properties, False, Event.VIOLATION),
                (world.goals, True, Event.EXAMPLE),
                (world.false_claims, False, Event.EXAMPLE),
            )
            for each in chosen(group)
        ]
        self._untested = [each for each in world.properties if each.tested_by]
        self._noted: set[tuple[Event, Any]] = set()
        self._notes: list[Note] = []
        self._frontier: deque[tuple[tuple[int, int], Any, Any, int, int]] = deque()
        """The only whole states: each after its parent and choice, with its number and pending."""
        self.stop_watching(())
        state, ghost = self.tree.state_at(0)
        self.numbering.of(world.reduce(state, ghost))
        if self.graph:
            self.graph.add_state(*self.graph.describe(state, ghost))

    def stop_watching(self, noted: Collection[tuple[Event, Any]]) -> None:
        self._noted.update(noted)
        self._watches = [it for it in self._watches if (it.event, it.name) not in self._noted]
        self._refusal_watches = [it for it in self._watches if not it.accepted_only]

    def expand(self, number: int) -> Expansion:
        """`number` is the state's in the tree."""
        world, graph, number_of = self.world, self.graph, self.numbering.of
        state, ghost, own_number, pending = self._take(number)
        if world.is_cut_off(state, ghost):
            return Expansion(own_number, None, [], None, False, [])
        transition, remember, reduce = world.machine.step, world.remember, world.reduce
        self._notes = []
        arrivals: list[Arrival] = []
        moves: list[tuple[int, AnyStep]] = []
        choice, next_number = -1, len(self.numbering)
        for choice, command in enumerate(world.commands(state, ghost, PLAIN)):
            try:
                result = transition(state, command)
            except Exception as error:  # a refusal is a value, so whatever is raised is a fault
                remark = f"{type(error).__name__}: {error}"
                self._note(Event.VIOLATION, STEP_IS_TOTAL, choice, remark)
                continue
            if isinstance(result, Rejected):
                next_ghost = remember(ghost, state, command, result)
                if next_ghost is ghost and not self._refusal_watches:
                    continue
                step = Step(state, ghost, command, result, state, next_ghost)
                self._check_step(choice, step, self._refusal_watches)
            elif isinstance(result, Accepted):
                next_ghost = remember(ghost, state, command, result)
                step = Step(state, ghost, command, result, result.state, next_ghost)
                self._check_step(choice, step, self._watches)
                self._check_state(choice, step, result)
            else:
                remark = f"step gave a {type(result).__name__}, neither Accepted nor Rejected"
                self._note(Event.VIOLATION, STEP_IS_TOTAL, choice, remark)
                continue
            if (after := step.after) is state and next_ghost is ghost:
                continue
            target = number_of(key := reduce(after, next_ghost))
            if target == next_number:
                next_number += 1
                merged, waits = graph.describe(after, next_ghost) if graph else (None, 0)
                arrivals.append((choice, key, merged, waits))
                self._frontier.append(((number, choice), after, next_ghost, target, waits))
            if target != own_number:
                moves.append((target, step))
        is_dead_end = not moves and not world.is_finished(state, ghost)
        if is_dead_end:
            self._note_dead_end(state, ghost)
        if (ending := world.ending(state, ghost)) is not None:
            self._note(Event.ENDING, ending)
        facts = [(to, graph.facts(step)) for to, step in moves] if graph and pending else None
        return Expansion(own_number, choice + 1, arrivals, facts, is_dead_end, self._notes)

    def _take(self, number: int) -> tuple[Any, Any, int, int]:
        """From the frontier, unless another expander was the first to meet the state."""
        frontier, origin = self._frontier, (self.tree.parents[number], self.tree.choices[number])
        while frontier and frontier[0][0] < origin:
            frontier.popleft()
        if frontier and frontier[0][0] == origin:
            return frontier.popleft()[1:]
        state, ghost = self.tree.state_at(number)
        own_number = self.numbering.of(self.world.reduce(state, ghost))
        return state, ghost, own_number, self.graph.describe(state, ghost)[1] if self.graph else 0

    def _check_step(self, choice: int, step: AnyStep, watches: list[_Watch]) -> None:
        for each in self._untested:
            if each.tested_by and each.tested_by(step):
                self._note(Event.TEST, each.name)
                self._untested = [other for other in self._untested if other is not each]
        for watch in watches:
            if bool(watch.holds(step)) is watch.sought:
                self._note(watch.event, watch.name, choice)
                self.stop_watching(())

    def _check_state(self, choice: int, step: AnyStep, result: Accepted[Any, Any]) -> None:
        if step.after is not step.before:
            for invariant in self._invariants:
                if not invariant.holds(step.after):
                    self._note(Event.VIOLATION, invariant.name, choice)
        for edge in self.world.machine.edges_taken(step.before, step.command, result):
            if (Event.EDGE, edge) not in self._noted:
                self._note(Event.EDGE, edge, choice)

    def _note_dead_end(self, state: Any, ghost: Any) -> None:
        for known in self.world.known_dead_ends:
            if known.matches(state, ghost):
                self._notes.append(Note(Event.KNOWN_DEAD_END, known.name))
                return
        self._note(Event.DEAD_END, None if state is None else str(self.world.machine.status(state)))

    def _note(
        self, event: Event, subject: Any, choice: int | None = None, remark: str = ""
    ) -> None:
        if (event, subject) not in self._noted:
            self._noted.add((event, subject))
            self._notes.append(Note(event, subject, choice, remark))
