"""Judges a saved counterexample again, from its commands alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duraspec.core import Accepted, DuraspecError, Rejected
from duraspec.verify._checks import STRUCTURE
from duraspec.verify._expansion import PLAIN, STEP_IS_TOTAL, AnyStep, AnyWorld
from duraspec.verify._search import EDGES_AS_DECLARED, MOST_STATES, follow
from duraspec.verify._subject import subject_of, subject_of_definition
from duraspec.wire import Trace, Violation, machine_codec
from duraspec.worlds import EVERY_STEP, Liveness


def violation_in(trace: Trace) -> str | None:
    """The property that a saved counterexample still breaks, in words; `None` if it is mended."""
    if (claimed := trace.violates) is None:
        return None
    world = _world(trace.machine, claimed)
    wire = machine_codec(world.machine)
    commands = [wire.decode_command(step.command) for step in trace.steps]
    statement = broken_by(world, claimed.property, commands, claimed.loop_from)
    return None if statement is None else f"violates {claimed.property}: {statement}"


def _world(source: str, claimed: Violation) -> AnyWorld:
    if claimed.definition is None:
        subject = subject_of(source, deep=claimed.deep)
    else:
        subject = subject_of_definition(source, Path(claimed.definition), deep=claimed.deep)
    if claimed.exploration >= len(subject.worlds):
        raise DuraspecError(f"violates.exploration: {source} has no number {claimed.exploration}")
    return subject.worlds[claimed.exploration]


def broken_by(
    world: AnyWorld, name: str, commands: Sequence[Any], loop_from: int | None = None
) -> str | None:
    """The statement of the property, if these commands break it."""
    try:
        steps = list(follow(world, commands))
    except Exception as error:  # as in the search, whatever `step` raises is a fault
        return f"step raises {type(error).__name__}: {error}"
    if name in STRUCTURE:
        return STRUCTURE[name] if _breaks_structure(world, name, steps) else None
    for liveness in world.liveness:
        if liveness.name == name:
            endless = loop_from is not None and _is_fair_loop(world, liveness, steps, loop_from)
            return liveness.statement if endless else None
    states = [step.after for step in steps if step.after is not None]
    judged: list[tuple[Any, list[Any]]] = [
        *((each, states) for each in world.machine.invariants),
        *((each, steps) for each in (*world.properties, *world.false_claims)),
    ]
    named = [pair for pair in judged if pair[0].name == name]
    if not named:
        raise DuraspecError(f"violates.property: {world.machine.name} has no property {name!r}")
    for claim, values in named:
        if getattr(claim, "accepted_only", False):
            values = [step for step in values if step.accepted]
        if not all(map(claim.holds, values)):
            return str(claim.statement)
    return None


def _breaks_structure(world: AnyWorld, name: str, steps: Sequence[AnyStep]) -> bool:
    if name == STEP_IS_TOTAL:
        return not all(isinstance(step.result, Accepted | Rejected) for step in steps)
    if name == EDGES_AS_DECLARED:
        return any(
            edge not in world.machine.edges
            for step in steps
            if isinstance(step.result, Accepted)
            for edge in world.machine.edges_taken(step.before, step.command, step.result)
        )
    place = steps[-1].after, steps[-1].ghost
    excused = world.is_finished(*place) or any(
        known.matches(*place) for known in world.known_dead_ends
    )
    return not excused and not _moves(world, *place)


def _is_fair_loop(
    world: AnyWorld, liveness: Liveness[Any, Any, Any], steps: Sequence[AnyStep], loop_from: int
) -> bool:
    loop, end = steps[loop_from:], (steps[-1].after, steps[-1].ghost)
    places = [(step.before, step.ghost_before) for step in loop] or [end]
    closes = world.reduce_for_liveness(*places[0]) == world.reduce_for_liveness(*end)
    waits = all(liveness.pending(*place) for place in places)
    if not (closes and waits and all(map(liveness.allowed, loop))):
        return False
    if EVERY_STEP in liveness.fairness:
        return _is_trap(world, liveness, end)
    taken = [step for step in loop if _changes(world, step)]
    offers = [list(filter(liveness.allowed, _moves(world, *place))) for place in places]
    return all(
        any(map(fairness.covers, taken))
        or not (any if fairness.strong else all)(any(map(fairness.covers, each)) for each in offers)
        for fairness in liveness.fairness
    )


def _is_trap(world: AnyWorld, liveness: Liveness[Any, Any, Any], start: tuple[Any, Any]) -> bool:
    seen, waiting = {world.reduce_for_liveness(*start)}, [start]
    while waiting and len(seen) < MOST_STATES:
        for step in filter(liveness.allowed, _moves(world, *waiting.pop())):
            place = step.after, step.ghost
            if not liveness.pending(*place):
                return False
            if (key := world.reduce_for_liveness(*place)) not in seen:
                seen.add(key)
                waiting.append(place)
    return not waiting


def _moves(world: AnyWorld, state: Any, ghost: Any) -> list[AnyStep]:
    steps = (world.take(state, ghost, each) for each in world.commands(state, ghost, PLAIN))
    return [step for step in steps if _changes(world, step)]


def _changes(world: AnyWorld, step: AnyStep) -> bool:
    return world.reduce(step.before, step.ghost_before) != world.reduce(step.after, step.ghost)
