"""The worlds of one batch step's fault budget."""

from duraspec.worlds._fault._world import Limits, NarrowWorld, WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[NarrowWorld]:
    if deep:
        return [NarrowWorld([Limits(3, 3, 2), Limits(2, 2, 3), Limits(1, 1, 5)], positions=2)]
    return [NarrowWorld([Limits(2, 2, 1), Limits(1, 1, 2), Limits(3, 1, 0)], positions=1)]
