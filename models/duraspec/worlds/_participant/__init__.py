"""The worlds of a participant."""

from duraspec.worlds._participant._narrow import GateWorld, RedeliveryWorld
from duraspec.worlds._participant._wide import ParticipantWorld, WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[ParticipantWorld]:
    return [GateWorld(gates=2 if deep else 1), RedeliveryWorld(max_retries=64 if deep else 16)]
