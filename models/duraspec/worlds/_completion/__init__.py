"""The worlds of one subscription."""

from duraspec.completion._limits import MAX_GENERATION
from duraspec.worlds._completion._world import NarrowWorld, WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[NarrowWorld]:
    return [NarrowWorld(MAX_GENERATION if deep else 3)]
