"""When each of a worker's steps is next due, without asking stores that have not changed."""

from collections.abc import Iterator

from duraspec._internal.stepping import Step
from duraspec.testing._simulator._glances import Glances

_READS = {"send": "outbox", "completion": "completion", "timer": "saga", "sweep": "outbox"}
"""The kind of store that each kind of step reads, in the order of their turns."""
_NEEDS = {"send": "waiting", "sweep": "leased"}
"""Without a delivery in this phase, such a step has nothing to do."""


class Agenda:
    """Asking every store after every step would take half of a run."""

    def __init__(self, glances: Glances, steps: list[Step]) -> None:
        self._glances = glances
        in_turn = sorted(steps, key=lambda step: list(_READS).index(step.kind))
        self._known: dict[Step, tuple[int, int | None]] = dict.fromkeys(in_turn, (0, None))
        """The count of writes when each was asked, and its answer. An empty store has no work."""

    def __iter__(self) -> Iterator[tuple[int | None, Step]]:
        """Each step with its time, which is asked for only if the caller reads so far."""
        writes = self._glances.count_writes()
        for step, (seen, due) in self._known.items():
            if (count := writes.get((_READS[step.kind], step.store.name), 0)) != seen:
                self._known[step] = count, (due := self._ask(step))
            yield due, step

    def forget(self, step: Step) -> None:
        self._known[step] = -1, None

    def _ask(self, step: Step) -> int | None:
        if step.kind in _NEEDS and not self._glances.has_delivery(step.store, _NEEDS[step.kind]):
            return None
        if step.kind == "timer" and not self._glances.has_running_timer(step.store):
            return None
        return step.next_due()
