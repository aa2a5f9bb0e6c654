"""Runs of a scenario under given plans, in this process or on every core."""

import inspect
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from duraspec.testing._simulator._database import ScratchFile
from duraspec.testing._simulator._injector import Failure
from duraspec.testing._simulator._plans import (
    Choice,
    Decision,
    Place,
    Plan,
    RandomSchedule,
    Schedule,
    SimulationError,
)
from duraspec.testing._simulator._run import Application, Run
from duraspec.testing._simulator._simulation import Simulation, simulation_of
from duraspec.testing._simulator._story import StoryEvent

Scenario: TypeAlias = Callable[[Simulation], Application]

_MORE_FAULTS_IN_A_SAMPLE = 3
_TRIALS_IN_A_TASK = 8


class Outcome(NamedTuple):
    """How one run went."""

    plan: Plan
    places: tuple[Place, ...]
    settled: int
    is_handed_over: bool
    checks: int
    """How many checks the scenario has."""
    failure: Failure | None = None
    events: tuple[StoryEvent, ...] = ()

    def successors(self, *, free: bool) -> Iterator["Trial"]:
        """The plans with one more decision after this plan's last: a landing, or else a fault."""
        for position, choice in self._choices(free):
            plan = (*self.plan, Decision(str(self.places[position]), choice))
            yield Trial(plan, self.places[: position + 1], len(self.places))

    def count_successors(self, *, free: bool) -> int:
        return sum(1 for _ in self._choices(free))

    def _choices(self, free: bool) -> Iterator[tuple[int, Choice]]:
        if self.plan and self.places[self.settled - 1].is_absorbed:
            return
        for position, place in enumerate(self.places[self.settled :], self.settled):
            if not (self.plan and place.is_absorbed):
                yield from ((position, it) for it in place.choices if (it is Choice.LANDS) == free)


class Trial(NamedTuple):
    """A run that is yet to be made."""

    plan: Plan = ()
    expected: tuple[Place, ...] = ()
    likely_places: int = 0
    seed: int | None = None
    """For a sample, which goes on at random after its plan."""

    def schedule(self) -> Schedule:
        if self.seed is None:
            return Schedule(self.plan, self.expected)
        more, places = self.seed % (_MORE_FAULTS_IN_A_SAMPLE + 1), self.likely_places
        return RandomSchedule(self.plan, self.expected, seed=self.seed, more=more, places=places)


class Runner:
    """Makes runs of one scenario, one after another."""

    def __init__(self, scenario: Scenario, max_steps: int, parent: Path | None = None) -> None:
        self.scenario, self.max_steps = scenario, max_steps
        self.scratch = ScratchFile.open(parent)
        self.shares_a_fake = False
        """Two runs in a row had the very same fake, so one may have spoiled the next."""
        self._fakes: list[object] = []

    def close(self) -> None:
        self.scratch.close()

    def run(self, trial: Trial, *, with_story: bool = False) -> Outcome:
        run, schedule = Run(self.scratch, self.max_steps), trial.schedule()
        with run.open():
            application = self.scenario(simulation_of(run))
            if inspect.iscoroutine(application):
                application = run.clock.run(application)
            run.start(application)
            run.injector.schedule = schedule
            run.run_to_rest()
            if run.injector.abort:
                raise run.injector.abort
            schedule.finish()
            failure = run.injector.failure
            events = run.story() if failure or with_story else ()
        self.shares_a_fake |= any(a is b for a in run.outside.fakes for b in self._fakes)
        self._fakes = run.outside.fakes
        return Outcome(
            tuple(schedule.made),
            tuple(schedule.places),
            schedule.settled,
            run.is_handed_over,
            len(run.always) + len(run.at_rest),
            failure,
            events,
        )

    def explore(self, trial: Trial) -> Iterator[Outcome]:
        """The trial's run, and then one for each other place where its late calls can land."""
        yield (outcome := self.run(trial))
        if trial.seed is None:
            for successor in outcome.successors(free=True):
                yield from self.explore(successor)


def usable_cores() -> int:
    """Scenarios are closures, so other processes can only get them by `fork`."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0))


def explore_in_parallel(
    runner: Runner, trials: Iterable[Trial], processes: int
) -> Iterator[Outcome]:
    """Gives what `explore` would for each trial, in the same order.

    A trial that fails or raises elsewhere is made again here, which brings its exception. If it
    then holds, the processes were in each other's way, and the rest is made here too.
    """
    waiting = iter(trials)
    started: deque[tuple[list[Trial], Future[list[Outcome] | None]]] = deque()
    context, arguments = multiprocessing.get_context("fork"), (runner,)
    pool = ProcessPoolExecutor(processes, context, _start_process, arguments)
    try:
        while True:
            while len(started) < 4 * processes and (
                task := list(islice(waiting, _TRIALS_IN_A_TASK))
            ):
                started.append((task, pool.submit(_explore_all, task)))
            if not started or started[0][1].exception() or not (found := started[0][1].result()):
                break
            started.popleft()
            yield from found
    finally:
        pool.shutdown(cancel_futures=True)
    for trials_left in (*(task for task, _ in started), waiting):
        for trial in trials_left:
            yield from runner.explore(trial)


_own_runner: Runner | None = None


def _start_process(inherited: Runner) -> None:
    global _own_runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _own_runner = Runner(inherited.scenario, inherited.max_steps, inherited.scratch.folder)


def _end_with_parent() -> None:
    """If the parent is killed, the pool would leave this process waiting for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _explore_all(trials: list[Trial]) -> list[Outcome] | None:
    """`None` unless all of them held."""
    assert _own_runner
    found = []
    try:
        for trial in trials:
            for outcome in _own_runner.explore(trial):
                if outcome.failure:
                    return None
                found.append(outcome)
    except SimulationError:
        return None
    return found
