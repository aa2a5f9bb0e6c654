"""The worlds of a keyring."""

from duraspec.worlds._credentials._world import NarrowWorld, WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[NarrowWorld]:
    if deep:
        return [NarrowWorld(keys=3, most_listed=2, longest_overlap_ms=2, grants=True)]
    return [
        NarrowWorld(keys=2, most_listed=2, longest_overlap_ms=2, grants=True),
        NarrowWorld(keys=3, most_listed=1, longest_overlap_ms=1, grants=False),
    ]
