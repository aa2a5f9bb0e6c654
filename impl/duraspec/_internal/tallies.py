"""What a store counts for the metrics of its process. A store is made without any."""

from typing import Literal, Protocol, TypeAlias
from weakref import WeakSet

Name: TypeAlias = Literal["saga_refusals", "saga_stage_seconds"]


class Listener(Protocol):
    def _tally(self, name: Name, labels: tuple[str, ...], amount: float) -> None: ...


listeners: WeakSet[Listener] = WeakSet()


def tally(name: Name, *labels: str, amount: float = 1) -> None:
    for listener in tuple(listeners):
        listener._tally(name, labels, amount)
