"""The workflows that are searched: ours, chosen to cover the protocol, or a user's own."""

from itertools import product
from pathlib import Path
from typing import TypeAlias

from duraspec import saga
from duraspec.core import DuraspecError
from duraspec.saga import CancelMode, TimeoutPolicy
from duraspec.wire import read_workflow
from duraspec.worlds._saga_system._properties import FALSE_CLAIMS, GOALS
from duraspec.worlds._saga_system._world import Bounds, SystemWorld

Terms: TypeAlias = tuple[CancelMode, TimeoutPolicy]

LOCAL = CancelMode.LOCAL_FENCEABLE
CANCELLABLE = CancelMode.EXTERNALLY_CANCELLABLE
RESOLVE_ONLY = CancelMode.RESOLVE_ONLY
ACCEPT = TimeoutPolicy.ACCEPT_LATE_SUCCESS
UNDO = TimeoutPolicy.COMPENSATE_LATE_SUCCESS

MOST_STEPS = 24
"""Of a user's workflow. Its states grow with the cube of its length."""


def explorations(deep: bool) -> list[SystemWorld]:
    """The bounds multiply, so each search widens only a few of them."""
    if deep:
        return _deep()
    return [
        *(world_of_steps(Bounds(), (mode, ACCEPT), (mode, UNDO)) for mode in CancelMode),
        world_of_steps(Bounds(), (LOCAL, ACCEPT), (CANCELLABLE, ACCEPT)),
        world_of_steps(Bounds(), (CANCELLABLE, ACCEPT), (RESOLVE_ONLY, ACCEPT)),
        world_of_steps(
            Bounds(queries=2, troubled_steps=1), (RESOLVE_ONLY, ACCEPT), (LOCAL, ACCEPT)
        ),
        world_of_steps(Bounds(cancels=2, undos=2, retries=1), (LOCAL, UNDO)),
        world_of_steps(Bounds(retries=1), (CANCELLABLE, UNDO)),
        world_of_steps(Bounds(undos=2, deadline=True, crashes=True), (RESOLVE_ONLY, UNDO)),
        world_of_steps(Bounds(purge=True), (LOCAL, UNDO)),
    ]


def _deep() -> list[SystemWorld]:
    alone = (
        Bounds(cancels=2, undos=2, queries=2, crashes=True),
        Bounds(retries=2, deadline=True),
        Bounds(purge=True),
    )
    return [
        *(
            world_of_steps(Bounds(), (first, ACCEPT), (second, ACCEPT), (third, UNDO))
            for first, second, third in product(CancelMode, repeat=3)
        ),
        *(world_of_steps(bounds, (mode, UNDO)) for bounds, mode in product(alone, CancelMode)),
    ]


def explorations_of_file(path: Path, deep: bool) -> list[SystemWorld]:
    definition = read_workflow(path)
    length = len(definition.steps)
    if length > MOST_STEPS:
        raise DuraspecError(f"{path}: has {length:,} steps; at most {MOST_STEPS} can be explored")
    bounds = [Bounds(troubled_steps=None if length <= 3 else 1)]
    if deep:
        bounds += (
            Bounds(cancels=2, undos=2, troubled_steps=1),
            Bounds(queries=2, troubled_steps=1),
            Bounds(retries=1, troubled_steps=1),
            Bounds(deadline=True, crashes=True, troubled_steps=1),
        )
    title = f"{definition.name} version {definition.version}"
    return [SystemWorld(definition, each, title) for each in bounds]


def world_of_steps(bounds: Bounds, *steps: Terms) -> SystemWorld:
    """A workflow of up to three steps, each with a cancel mode and a timeout policy."""
    names = ("reserve", "charge", "ship")
    definition = saga.Definition("order", 1, tuple(map(_step, names, steps)))
    title = ", then ".join(
        mode + (" (a late success is undone)" if policy is UNDO else "") for mode, policy in steps
    )
    world = SystemWorld(definition, bounds, title)
    world.goals, world.false_claims = GOALS, FALSE_CLAIMS
    return world


def _step(name: str, terms: Terms) -> saga.StepDefinition:
    mode, policy = terms
    resolution = None if mode is LOCAL else saga.Resolution(saga.ResolutionMode.POLL, 10)
    return saga.StepDefinition(
        name, f"{name}-service", saga.Compensability.COMPENSABLE, mode, resolution, 1, policy
    )
