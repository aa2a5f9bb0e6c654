"""The worlds of one saga, whose services may answer anything. Honest ones are `_saga_system`'s."""

from duraspec.saga import Policy
from duraspec.worlds._saga._data import CANCELLABLE, LOCAL, RESOLVE_ONLY, UNDO, workflow
from duraspec.worlds._saga._narrow import Bounds, NarrowWorld
from duraspec.worlds._saga._wide import WideWorld

WORLD = WideWorld()


def _limits(cancels: int, undos: int, queries: int) -> Policy:
    return Policy(cancels, undos, queries, enable_manual_close=True)


def explorations(deep: bool) -> list[NarrowWorld]:
    once, undone = _limits(1, 1, 1), workflow(CANCELLABLE, late=UNDO)
    worlds = [
        NarrowWorld(undone, Bounds(once, retries=1)),
        NarrowWorld(undone, Bounds(once, pauses=True, deadline=True, overdue=1)),
        NarrowWorld(
            workflow(RESOLVE_ONLY, LOCAL), Bounds(_limits(1, 1, 2), deadline=True, overdue=1)
        ),
        NarrowWorld(workflow(CANCELLABLE), Bounds(_limits(2, 1, 1), retries=1, overdue=1)),
        NarrowWorld(workflow(LOCAL, late=UNDO), Bounds(once, purges=True, overdue=2)),
        NarrowWorld(workflow(RESOLVE_ONLY, LOCAL, late=UNDO), Bounds(once, retries=1, overdue=1)),
        NarrowWorld(workflow(LOCAL, LOCAL, LOCAL, pivot=True), Bounds(_limits(1, 2, 1), overdue=1)),
    ]
    if deep:
        twice = _limits(2, 2, 2)
        worlds += [
            NarrowWorld(undone, Bounds(twice, retries=1, overdue=3)),
            NarrowWorld(undone, Bounds(once, purges=True, overdue=2)),
            NarrowWorld(workflow(CANCELLABLE, CANCELLABLE, late=UNDO), Bounds(once, retries=1)),
            NarrowWorld(workflow(RESOLVE_ONLY, LOCAL, CANCELLABLE, pivot=True), Bounds(once)),
        ]
    return worlds
