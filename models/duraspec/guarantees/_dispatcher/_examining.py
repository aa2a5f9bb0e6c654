"""The examination of a dispatcher."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

from duraspec.guarantees import _catalog as names
from duraspec.guarantees._dispatcher._judging import Judge
from duraspec.guarantees._dispatcher._plans import Plan, plainer, random_round, systematic
from duraspec.guarantees._dispatcher._receiver import Receiver
from duraspec.guarantees._dispatcher._round import Arrival, Happening, Round
from duraspec.guarantees._examination import (
    AdapterFaultError,
    Examination,
    Trial,
    UnsupportedError,
    shorter,
    with_one_changed,
)

_RANDOM_ROUNDS = 5
_PATIENCE_SECONDS = 5.0


class DispatcherExamination(Examination[Plan]):
    most_shrinks = 12  # Each may take all of the patience.
    _ordered = True

    def self_check(self) -> None:
        if self._arrival_of(Plan()).id is None:
            field = self.declaration.id_field
            self.excuse(f"no header or member {field!r}; see id_field", names.STABLE_IDS)
        try:
            self._arrival_of(Plan(key="key"))
        except UnsupportedError:
            self._ordered = False
            self.excuse("no enqueue_in_order", names.ORDER_KEPT)
        if self.declaration.max_attempts is None:
            self.excuse("no max_attempts", names.BOUNDED_ATTEMPTS)

    def trials(
        self, random: Random, effort: float, broken: Collection[str]
    ) -> Iterator[Trial[Plan]]:
        limit = self.declaration.max_attempts
        yield from map(self.play, systematic(limit, ordered=self._ordered))
        for _ in range(round(_RANDOM_ROUNDS * effort)):
            yield self.play(random_round(random, limit, ordered=self._ordered))

    def play(self, moves: Sequence[Plan]) -> Trial[Plan]:
        plans = moves if self._ordered else [replace(each, key=None) for each in moves]
        try:
            log = self._run(plans)
        except AdapterFaultError as fault:
            return Trial(fault=str(fault))
        return Judge(plans, self.declaration.max_attempts, self._patience).judge(log)

    def simpler(self, moves: tuple[Plan, ...]) -> Iterator[tuple[Plan, ...]]:
        if len(moves) > 2:
            yield from ((each,) for each in moves if each.mishaps and each.key is None)
            keys = dict.fromkeys(each.key for each in moves if each.key is not None)
            lines = (tuple(each for each in moves if each.key == key) for key in keys)
            yield from (line for line in lines if line != moves)
        yield from shorter(moves)
        for at, plan in enumerate(moves):
            yield from (with_one_changed(moves, at, each) for each in plainer(plan))

    def close(self) -> None:
        if "_receiver" in vars(self):
            self._receiver.close()

    @cached_property
    def _receiver(self) -> Receiver:
        return Receiver(self.declaration.id_field)

    @property
    def _patience(self) -> float:
        return self.declaration.patience or _PATIENCE_SECONDS

    def _run(self, plans: Sequence[Plan]) -> list[Happening]:
        playing = Round(plans, self.declaration.max_attempts)
        return playing.run(self.client, self._receiver, self._patience)

    def _arrival_of(self, plan: Plan) -> Arrival:
        for happening in self._run([plan]):
            if isinstance(happening, Arrival):
                return happening
        raise AdapterFaultError(
            f"after restart and enqueue, no POST with the payload in its body "
            f"reached the URL within {self._patience:g} s"
        )
