"""The worlds of a registry of capabilities."""

from duraspec.worlds._capability._world import NarrowWorld, WideWorld, behind_a_broker, over_http

WORLD = WideWorld()


def explorations(deep: bool) -> list[NarrowWorld]:
    replicas = "abc" if deep else "ab"
    return [over_http(replicas), behind_a_broker(replicas)]
