"""One run: the jobs and the worker's steps in order of time, restarts, and the user's checks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from duraspec._internal.clock import VirtualClock, use_clock
from duraspec._internal.observer import observed_by
from duraspec._internal.stepping import Step, steps_of
from duraspec._internal.virtual_loop import outside_any_loop
from duraspec.sql import Sagas
from duraspec.testing._simulator._agenda import Agenda
from duraspec.testing._simulator._database import ScratchFile
from duraspec.testing._simulator._glances import Leftover
from duraspec.testing._simulator._http import Network
from duraspec.testing._simulator._injector import Injector, is_a_failed_test
from duraspec.testing._simulator._messages import Messages, saga_mark
from duraspec.testing._simulator._outside import Outside
from duraspec.testing._simulator._plans import SimulationError, fault_count
from duraspec.testing._simulator._story import StoryEvent, counted, shown_error, shown_time
from duraspec.testing._simulator._tasks import Tasks
from duraspec.workers import Worker

Application: TypeAlias = Worker | Callable[[], Worker] | None
Function: TypeAlias = Callable[[], Any]

START = 1_735_689_600_000
"""The first instant of 2025. It lies in the past, so no deadline from the real clock is over."""

_MOST_JOB_TRIES = 40
_LONGEST_JOB_PAUSE_MS = 3_600_000
_REAL_WAIT_SECONDS = 2.0
_NARRATION = {"timer": "a saga's timer fires", "sweep": "a lease has run out"}


@dataclass(eq=False)
class _Job:
    function: Function
    due: int
    failures: int = 0


class _Clock(VirtualClock):
    """Lands each late call at its own instant, even while a handler or a job sleeps."""

    outside: Outside

    def __init__(self) -> None:
        super().__init__(START)
        self._threads = threading.active_count()

    def real_wait(self, *, has_sockets: bool) -> float:
        """A handler's own threads and sockets take real time, which must not pass for a hang."""
        return _REAL_WAIT_SECONDS * (has_sockets or threading.active_count() > self._threads)

    def advance_to(self, instant: int) -> None:
        while (landing := self.outside.next_landing()) is not None and landing <= instant:
            super().advance_to(landing)
            self.outside.land_next()
        super().advance_to(instant)


class Run:
    def __init__(self, scratch: ScratchFile, max_steps: int) -> None:
        self.database = scratch.database
        self.clock = _Clock()
        self.injector = Injector(self.clock, lambda: self._tasks.interrupt())
        self.outside = self.clock.outside = Outside(self.injector, self.clock)
        self.network = Network(self.outside)
        self.always: list[Function] = []
        self.at_rest: list[Function] = []
        self.is_handed_over = False
        self._scratch = scratch
        self._max_steps = max_steps
        self._messages = Messages(self.injector, self.clock, self.network, scratch.glances)
        self._tasks = Tasks(self.clock, self._messages.raised)
        self._jobs: list[_Job] = []
        self._application: Application = None
        self._agenda = Agenda(scratch.glances, [])

    @contextmanager
    def open(self) -> Iterator[None]:
        with self._scratch.used_by(self.injector), use_clock(self.clock, self.database):
            try:
                yield
            finally:
                self._tasks.close()

    def add_job(self, function: Function) -> None:
        self._jobs.append(_Job(function, self.clock.now()))

    def start(self, application: Application) -> None:
        """Start the process. This is part of the set-up, so its errors are raised."""
        self._application = application
        self.injector.forgets_in_a_crash = callable(application)
        worker = application() if callable(application) else application
        if not isinstance(worker, Worker | None):
            raise SimulationError(
                "expected a Worker, a function that makes one, or None for jobs alone, "
                f"not {type(worker).__name__}"
            )

        async def on_the_loop() -> list[Step]:
            return steps_of(worker, self._messages.around) if worker else []

        steps = self._tasks.call(on_the_loop)
        for step in steps:
            database = step.store.database
            if (database.engine, database.prefix) != (self.database.engine, self.database.prefix):
                raise SimulationError(f"{step.store!r} is not on sim.database")
        self._agenda = Agenda(self._scratch.glances, steps)
        self._messages.sagas = [step.store for step in steps if isinstance(step.store, Sagas)]

    def run_for(self, milliseconds: int) -> None:
        end = self.clock.now() + milliseconds
        self._run_until(end)
        if not self.injector.failure:
            self.clock.advance_to(end)

    def run_to_rest(self) -> None:
        earlier = self._scratch.glances.leftovers()  # From the set-up, or an earlier `sim.run`.
        self._run_until(None)
        injector = self.injector
        if injector.failure:
            return
        faults = fault_count(tuple(injector.schedule.made)) if injector.schedule else 0
        left = self._scratch.glances.leftovers()
        for text in dict.fromkeys(each.text for each in left):
            injector.tell(text, actor="operator")
        self.is_handed_over = bool(left)
        self._check(self.always)
        self._judge_dead_letters([each for each in left if each not in earlier], faults)
        if not (left and faults):
            self._check(self.at_rest)

    def story(self) -> tuple[StoryEvent, ...]:
        """The events so far, with each saga called by its business key, and then their states."""
        self._scratch.roll_back()
        self.injector.is_dead = False
        names, endings = {}, []
        for store in self._messages.sagas:
            for record in store.export().sagas:
                saga = record.saga
                names[saga_mark(saga.saga_id)] = saga.business_key
                why = f" ({saga.failure_code})" if saga.failure_code else ""
                text = f"the {saga.definition.name} saga {saga.business_key} is {saga.status}{why}"
                endings.append(StoryEvent(self.clock.now() - START, "worker", text))
        return (*(each.renamed(names) for each in self.injector.events), *endings)

    def _run_until(self, end: int | None) -> None:
        injector, steps, since = self.injector, 0, self.clock.now()
        with outside_any_loop(), observed_by(self._messages):
            while not injector.failure and (found := self._next(end)):
                due, act = found
                self.clock.advance_to(due)
                if end is not None and due > since:  # A run with an end need only let time pass.
                    steps, since = 0, due
                steps += 1
                if steps > self._max_steps:
                    self._fail_restless()
                elif not injector.failure:
                    self._step(act)
                if injector.abort:
                    raise injector.abort

    def _next(self, end: int | None) -> tuple[int, Function] | None:
        """The first thing that is due by `end`. Of those due already, jobs come first."""
        now, later = self.clock.now(), []
        if end is not None and now > end:  # A handler has slept past the end.
            return None
        for due, act in self._candidates():
            if due is not None and due <= now:
                return now, act
            if due is not None and (end is None or due <= end):
                later.append((due, act))
        return min(later, key=lambda each: each[0], default=None)

    def _candidates(self) -> Iterator[tuple[int | None, Function]]:
        yield self.outside.next_landing(), lambda: None  # The clock lands it.
        for job in self._jobs:
            yield job.due, partial(self._run_job, job)
        for due, step in self._agenda:
            yield due, partial(self._run_step, step)

    def _step(self, act: Function) -> None:
        injector = self.injector
        try:
            act()
        except BaseException as error:
            if not injector.is_dead or isinstance(error, KeyboardInterrupt):
                raise
        if injector.is_dead:
            self._end_process()
            if not (injector.failure or injector.abort):
                self._restart()
        self._check(self.always)

    def _run_step(self, step: Step) -> None:
        self._messages.last_sent = None
        self._agenda.forget(step)
        if step.kind == "completion":  # Its lease, request and settlement are its places.
            with self.injector.exposing("the worker"):
                self.injector.tell_start("the worker sends a completion")
                self._tasks.call(step.run)
        elif self._tasks.call(step.run) and step.kind in _NARRATION:
            self.injector.tell(_NARRATION[step.kind])
        with self.injector.exposing("a background task"):
            self._tasks.finish()
        # Only a new worker could tell this crash from none, by what it has forgotten.
        if (sent := self._messages.last_sent) and self.injector.forgets_in_a_crash:
            self.injector.may_crash("message.after", f"just after it is done with {sent}")

    def _run_job(self, job: _Job) -> None:
        injector, name = self.injector, _name_of(job.function)
        with injector.exposing(f"the job {name}"):
            injector.tell_start(f"the job {name} starts")
            try:
                self._tasks.call(job.function)
                self._tasks.finish()
                injector.require_alive()
            except BaseException as error:
                self._messages.raised(error)
                injector.require_alive()
                self._retry_later(job, error)
            else:
                injector.tell("returns")
                self._jobs.remove(job)

    def _retry_later(self, job: _Job, error: BaseException) -> None:
        self._scratch.roll_back()  # The error's traceback may keep a connection of the job's open.
        job.due = self.clock.now() + min(1_000 * 2**job.failures, _LONGEST_JOB_PAUSE_MS)
        job.failures += 1
        if job.failures == _MOST_JOB_TRIES:
            self.injector.fail(f"{self.injector.actor} never returns", error)

    def _end_process(self) -> None:
        with self.injector.exposing("worker"):  # What a task does as it is cancelled must fail too.
            self._tasks.close()
        self._tasks = Tasks(self.clock, self._messages.raised)
        self._scratch.roll_back()
        self.injector.is_dead = False

    def _restart(self) -> None:
        try:
            self.start(self._application)
        except Exception as error:
            self.injector.fail("the worker could not be made again after the crash", error)

    def _check(self, checks: list[Function]) -> None:
        for check in checks:
            if self.injector.failure or self.injector.abort:
                return
            try:
                if self._tasks.call(check) is False:  # As a `lambda` would, which cannot assert.
                    raise AssertionError("it returned False")
            except BaseException as error:
                if not (isinstance(error, Exception) or is_a_failed_test(error)):
                    raise
                self.injector.fail(f"the check {_name_of(check)} failed", error)

    def _judge_dead_letters(self, left: list[Leftover], faults: int) -> None:
        for each in left:
            if each.dead_after > faults:
                attempts = counted(each.dead_after, "attempt")
                why = f"it had {attempts}, which {counted(faults, 'fault')} cannot explain"
                self._fail_with_last_error(each.text, why)

    def _fail_restless(self) -> None:
        elapsed = shown_time(self.clock.now() - START)
        why = f"it is still busy after {self._max_steps:,} steps (max_steps), at {elapsed}"
        self._fail_with_last_error("the work never comes to rest", why)

    def _fail_with_last_error(self, what: str, why: str) -> None:
        cause = self._messages.last_error
        error = AssertionError(f"{why}; the last error was {shown_error(cause)}" if cause else why)
        error.__cause__ = cause
        self.injector.fail(what, error)


def _name_of(function: Function) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)
