"""Which state may follow which, when some steps may have gone unlogged."""

from typing import Any

from duraspec.core import Machine


class Moves:
    def __init__(self, machine: Machine[Any, Any], unlogged: int = 0) -> None:
        self.states = [str(status.name) for status in machine.statuses]
        direct: dict[str | None, set[str | None]] = {each: set() for each in (None, *self.states)}
        for edge in machine.edges:
            direct[edge.source].add(edge.target)
        for targets in direct.values():
            if None in targets:  # the record is deleted, which no row shows, and its key is free
                targets.update(direct[None])
        self.after = {source: _within(direct, source, 1 + unlogged) for source in direct}

    def alternatives(self, source: str | None) -> tuple[str, ...]:
        return tuple(state for state in self.states if state in self.after[source])

    def allow_anything(self, *, but_leaving_an_end: bool = False) -> bool:
        return all(
            self.after[state].issuperset(self.states)
            or (but_leaving_an_end and not self.after[state])
            for state in self.states
        )


def _within(
    direct: dict[str | None, set[str | None]], source: str | None, steps: int
) -> frozenset[str | None]:
    reached = set(direct[source])
    for _ in range(min(steps - 1, len(direct))):
        reached.update(*(direct[each] for each in tuple(reached)))
    return frozenset(reached)
