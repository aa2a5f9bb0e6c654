"""Says which fields of a command are to blame for its refusal."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from duraspec.core import Machine, Rejected
from duraspec.verify._expansion import AnyWorld
from duraspec.worlds import Pick, load_world

_FLAVOURS = 4
_LONGEST_VALUE = 80


def explain_refusal(machine: str | AnyWorld, state: Any, command: Any) -> str | None:
    """Why `step(state, command)` is refused, in a sentence; `None` if it is accepted.

    `machine` is one of our names, or a `World`. The command is compared with those of its kind that
    the world offers, to find the fewest fields that would have to differ.
    """
    world = load_world(machine) if isinstance(machine, str) else machine
    refusal = world.machine.step(state, command)
    if not isinstance(refusal, Rejected):
        return None
    nearest = (
        _nearest(world.machine, state, command, other, refusal)
        for other in _offered(world, state)
        if type(other) is type(command) and world.machine.step(state, other) != refusal
    )

    def distance(other: Any) -> tuple[bool, int]:
        return isinstance(world.machine.step(state, other), Rejected), len(
            _differing(command, other)
        )

    if (mended := min(nearest, key=distance, default=None)) is None:
        where = "from nothing" if state is None else f"in status {world.machine.status(state)}"
        return f"{refusal.reason.value}: every such command that was tried is refused so {where}"
    fields = (
        f"{it} is {_shown(getattr(command, it))}, where {_shown(getattr(mended, it))} would do"
        for it in _differing(command, mended)
    )
    return f"{refusal.reason.value}: {'; '.join(fields)}"


def _offered(world: AnyWorld, state: Any) -> Iterator[Any]:
    """The state's own ghost is not known, and the world may not cope with the first one."""
    for flavour in range(_FLAVOURS):
        with suppress(Exception):
            yield from world.commands(state, world.start(), Pick(flavour))


def _nearest(
    machine: Machine[Any, Any], state: Any, command: Any, other: Any, refusal: Rejected[Any]
) -> Any:
    """`other`, with each field of `command` that does not make its result worse."""
    result = machine.step(state, other)
    for _ in range(2):  # A field may be harmless only beside one that comes after it.
        for name in _differing(command, other):
            trial = dataclasses.replace(other, **{name: getattr(command, name)})
            found = machine.step(state, trial)
            if not isinstance(found, Rejected) or (
                isinstance(result, Rejected) and found != refusal
            ):
                other, result = trial, found
    return other


def _differing(command: Any, other: Any) -> list[str]:
    """By their text, since 1.0 equals 1."""
    names = (field.name for field in dataclasses.fields(command))
    return [it for it in names if repr(getattr(command, it)) != repr(getattr(other, it))]


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
