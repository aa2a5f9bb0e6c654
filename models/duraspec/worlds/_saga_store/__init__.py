"""The worlds of a store of sagas."""

from duraspec.worlds._saga_store._base import StoreWorld
from duraspec.worlds._saga_store._narrow import Lifecycles, Rates, Timers
from duraspec.worlds._saga_store._wide import WideWorld

WORLD = WideWorld()


def explorations(deep: bool) -> list[StoreWorld]:
    return [Timers(), Lifecycles(starts=3 if deep else 2), Rates()]
