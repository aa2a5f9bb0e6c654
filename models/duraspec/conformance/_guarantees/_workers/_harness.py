"""The harness of real workers: scenarios side by side, each finding repeated before it counts."""

import asyncio
from collections.abc import Collection, Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from random import Random

from duraspec._internal import guarantee_names as names
from duraspec._internal.messages import Declaration
from duraspec.conformance._guarantees._harness import (
    AdapterFaultError,
    Client,
    Harness,
    Trial,
    UnsupportedError,
    Violation,
)
from duraspec.conformance._guarantees._workers import _scenarios
from duraspec.conformance._guarantees._workers._faults import (
    KINDS_AT,
    Fault,
    Kind,
    Point,
    blame_for,
    chosen_faults,
)
from duraspec.conformance._guarantees._workers._loop import ScenarioLoop
from duraspec.conformance._guarantees._workers._system import System
from duraspec.conformance._guarantees._workers._testbed import InconclusiveError, Testbed

_TRIES = 3
"""At a fault that did not fire, and at repeating a finding."""
_AT_ONCE = 64
_STALL_SECONDS = 3.0
"""Or a fifth of the patience. In so long a stall, leases and waits may run out unfairly."""
_ALSO_TESTED = {
    Kind.ERRORS: names.BOUNDED_ATTEMPTS,
    Kind.POISON: names.BOUNDED_CRASHES,
    Kind.SLOW: names.ONE_HOLDER,
    Kind.PAUSE: names.FINISHED_STAYS_FINISHED,
}


class WorkersHarness(Harness[Fault]):
    most_shrinks = 0  # A scenario has one fault.

    def __init__(self, client: Client, declaration: Declaration) -> None:
        super().__init__(client, declaration)
        self._places = asyncio.Semaphore(declaration.at_once or _AT_ONCE)
        self._stall_seconds = max(_STALL_SECONDS, (declaration.patience or 0) / 5)
        self._exchanges: dict[Point, int] = {}
        self._confirmed: set[tuple[str, Hashable]] = set()

    def self_check(self) -> None:
        self._system = system = System(self.declaration, self._loop.ask)
        try:
            self._exchanges = self._loop.run(self._count_exchanges())
        except InconclusiveError as error:
            raise AdapterFaultError(error) from None
        if system.max_attempts is None:
            self.mark_uncheckable("no max_attempts", names.BOUNDED_ATTEMPTS)
        if system.max_crashes is None:
            self.mark_uncheckable("no max_attempts or max_crashes", names.BOUNDED_CRASHES)
        if system.max_attempts == 1:
            self.mark_uncheckable("no retries", names.NO_LOSS_AT_RETRY, names.ANY_ERROR_TEXT)

    def trials(
        self, random: Random, effort: float, broken: Collection[str]
    ) -> Iterator[Trial[Fault]]:
        faults = filter(self._applies, chosen_faults(self._exchanges, random, effort))
        pending = [self._loop.start(self._confirmed_trial(each)) for each in dict.fromkeys(faults)]
        while pending:
            yield self._next_done(pending).result()

    def play(self, moves: Sequence[Fault]) -> Trial[Fault]:
        if len(moves) != 1 or moves[0].kind not in KINDS_AT[moves[0].at] or moves[0].nth < 1:
            return Trial(fault="a story of workers is one fault, at a point where it can happen")
        if not self._applies(moves[0]):
            return Trial(was_cut_short=True)
        return self._loop.run(self._confirmed_trial(moves[0]))

    def simpler(self, moves: tuple[Fault, ...]) -> Iterator[tuple[Fault, ...]]:
        return iter(())

    def needs_repeating(self, moves: Sequence[Fault]) -> bool:
        return False  # That was done beside the other scenarios.

    def repeats(self, moves: Sequence[Fault]) -> int:
        return _TRIES if moves[0].kind in (Kind.CLOSES, Kind.RESETS) else 1

    def kind_of(self, violation: Violation[Fault]) -> Hashable:
        return replace(violation.input[0], nth=1)

    def close(self) -> None:
        if "_loop" in vars(self):
            self._loop.close()

    @cached_property
    def _loop(self) -> ScenarioLoop:
        return ScenarioLoop(self.client, self._stall_seconds)

    def _next_done(self, pending: list[Future[Trial[Fault]]]) -> Future[Trial[Fault]]:
        self._loop.answer_until(lambda: any(each.done() for each in pending))
        pending.remove(done := next(each for each in pending if each.done()))
        return done

    def _applies(self, fault: Fault) -> bool:
        needs_a_retry = fault.at is Point.FAILURE or fault.kind is Kind.ERROR_TEXTS
        return not (needs_a_retry and self._system.max_attempts == 1)

    async def _count_exchanges(self) -> dict[Point, int]:
        bed = Testbed(self._system, Fault(Kind.SLOW))
        async with bed.opened(own_broker=False):
            exchanges = await _scenarios.count_exchanges(bed)
            if not bed.workers[0].proxy.was_used.is_set():
                self._system.lacks.add("proxy")
            return exchanges

    async def _confirmed_trial(self, fault: Fault) -> Trial[Fault]:
        """Only what a second run shows too stays a violation.

        That run begins as soon as the first looks bad, since both may have long to wait.
        """
        looks_bad = asyncio.Event()

        async def repeat() -> Trial[Fault]:
            await looks_bad.wait()
            return await self._trial(fault)

        second = asyncio.ensure_future(repeat())
        try:
            trial = await self._trial(fault, looks_bad)
            trial.unrepeated, trial.violations = trial.violations, {}
            if self._has_doubts(trial) or second.done():
                self._compare(trial, await second)
        finally:
            second.cancel()
            await asyncio.wait([second])
        if self._has_doubts(trial):
            self._compare(trial, await self._trial(fault))
        return trial

    def _has_doubts(self, trial: Trial[Fault]) -> bool:
        """What another exchange of the same fault has confirmed needs no repeating."""
        for name, violation in list(trial.unrepeated.items()):
            if (name, self.kind_of(violation)) in self._confirmed:
                del trial.unrepeated[name]
        return bool(trial.unrepeated)

    def _compare(self, trial: Trial[Fault], again: Trial[Fault]) -> None:
        for name, violation in again.violations.items():
            if trial.unrepeated.pop(name, None):
                trial.violations[name] = violation
                self._confirmed.add((name, self.kind_of(violation)))
            elif name not in trial.violations:
                trial.unrepeated[name] = violation

    async def _trial(self, fault: Fault, looks_bad: asyncio.Event | None = None) -> Trial[Fault]:
        """A later exchange need not take place in every run, so missing it spoils no verdict."""
        for _ in range(_TRIES if fault.nth == 1 else 1):
            try:
                return await self._undisturbed_trial(fault, looks_bad)
            except (InconclusiveError, AdapterFaultError) as error:
                if isinstance(error, UnsupportedError) and fault.kind is Kind.RESTART:
                    self.mark_uncheckable("no server", names.NO_LOSS_ON_RESTART)
                    return Trial(was_cut_short=True)
                why = f"{fault.kind} at {fault.at}: {str(error).splitlines()[0]}"
        for name in _guarantees_of(fault):
            if fault.nth == 1:
                self.mark_inconclusive(why, name)
            else:
                self.remarks[name] = "a fault at a later exchange did not fire"
        return Trial(was_cut_short=True)

    async def _undisturbed_trial(
        self, fault: Fault, looks_bad: asyncio.Event | None
    ) -> Trial[Fault]:
        """A stall hits a scenario and its repetition alike, so no finding from then is believed."""
        doubted: set[str] = set()
        for _ in range(_TRIES):
            bed = Testbed(self._system, fault, looks_bad)
            async with self._places, bed.opened(own_broker=fault.kind is Kind.RESTART):
                stalls = self._loop.stalls
                await _scenarios.play(bed)
            if self._loop.stalls == stalls or not bed.trial.violations:
                return bed.trial
            doubted.update(bed.trial.violations)
        why = f"it went wrong only while the machine stood still for {self._stall_seconds:g} s"
        self.mark_inconclusive(why, *doubted)
        return Trial(was_cut_short=True)


def _guarantees_of(fault: Fault) -> Iterator[str]:
    yield from filter(None, (*vars(blame_for(fault)).values(), _ALSO_TESTED.get(fault.kind)))
    if fault.at is Point.ENQUEUE:
        yield names.NO_DUPLICATE_AT_ENQUEUE
