"""Reductions: a key for symmetric states, and a check that a world's key hides nothing."""

import dataclasses
import random
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from duraspec.verify._expansion import PLAIN, AnyStep, AnyWorld
from duraspec.verify._search import Path
from duraspec.worlds import World

REDUCTION_IS_SOUND = "reduction_is_sound"
_LONGEST_WALK = 200


def up_to_symmetry(value: object, parties: Iterable[Hashable]) -> Hashable:
    """A key for `World.reduce`, equal for values that differ only in how `parties` are named.

    Parties are found by equality inside dataclasses, tuples and frozensets, so give them names that
    no other value has. A tuple keeps its order: hold the parties' own states in a frozenset.
    """
    names = tuple(parties)
    numberings = (dict(zip(names, each, strict=True)) for each in permutations(range(len(names))))
    return min(_spelled(value, each) for each in numberings)


def _spelled(value: Any, numbers: Mapping[Hashable, int]) -> str:
    if value in numbers:
        return f"#{numbers[value]}"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(_spelled(each, numbers) for each in value))}}}"
    if isinstance(value, tuple):
        return f"({','.join(_spelled(each, numbers) for each in value)})"
    if dataclasses.is_dataclass(value):
        members = tuple(getattr(value, each.name) for each in dataclasses.fields(value))
        return type(value).__name__ + _spelled(members, numbers)
    return repr(value)


def reductions_of(world: AnyWorld) -> tuple[str, ...]:
    """The methods by which this world merges states."""
    own = ("reduce", "reduce_for_liveness")
    return tuple(name for name in own if getattr(type(world), name) is not getattr(World, name))


@dataclass
class Comparison:
    """What walks that ignore a world's `reduce` found."""

    merged: int = 0
    """How often they met another state with the key of an earlier one."""
    conflict: tuple[Path, Path] | None = None
    """The ways to two states with one key and different futures."""
    violations: dict[str, Path] = field(default_factory=dict)


def compare_with_unreduced(world: AnyWorld, most_steps: int) -> Comparison:
    """States with one key must break the same properties, and lead to the same keys.

    If all do, then by induction the reduced search finds what the unreduced one would.
    """
    found, chance = Comparison(), random.Random(0)
    first: dict[Hashable, tuple[Any, Any, Path]] = {}
    start: tuple[Any, Any] = None, world.start()
    here, commands = start, list[Any]()
    while most_steps > 0:
        steps = [] if world.is_cut_off(*here) else _steps_from(world, *here)
        most_steps -= len(steps) + 1
        broken = [tuple(each.name for each in world.broken(step)) for step in steps]
        for step, names in zip(steps, broken, strict=True):
            for name in names:
                found.violations.setdefault(name, Path((*commands, step.command)))
        if not world.is_cut_off(*here):
            future, path = _future(world, here, steps, broken), Path(tuple(commands))
            other, expected, way = first.setdefault(world.reduce(*here), (here, future, path))
            found.merged += other != here
            if future != expected and found.conflict is None:
                found.conflict = way, path
        onward = [step for step in steps if (step.after, step.ghost) != here]
        if onward and len(commands) < _LONGEST_WALK:
            step = chance.choice(onward)
            here, commands = (step.after, step.ghost), [*commands, step.command]
        else:
            here, commands = start, []
    return found


def _steps_from(world: AnyWorld, state: Any, ghost: Any) -> list[AnyStep]:
    return [world.take(state, ghost, each) for each in world.commands(state, ghost, PLAIN)]


def _future(
    world: AnyWorld, here: tuple[Any, Any], steps: Sequence[AnyStep], broken: Sequence[Hashable]
) -> Hashable:
    """Steps that keep the key and break nothing are left out: which are offered may differ."""
    key = world.reduce(*here)
    outcomes = {
        (world.reduce(it.after, it.ghost), names) for it, names in zip(steps, broken, strict=True)
    }
    pending = tuple(bool(each.pending(*here)) for each in world.liveness)
    return world.is_finished(*here), pending, frozenset(outcomes - {(key, ())})
