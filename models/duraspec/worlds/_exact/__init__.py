"""The worlds of one recovery record. `_exact_system` joins it to replicas and an authority."""

from duraspec.worlds._exact._world import NarrowWorld, WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[NarrowWorld]:
    return [NarrowWorld(8 if deep else 2)]
