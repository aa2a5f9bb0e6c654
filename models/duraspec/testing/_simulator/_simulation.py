"""The `sim` that a scenario is given, and that an example test makes for itself."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import timedelta
from typing import Any, Self, TypeVar

from duraspec.core import is_integer
from duraspec.sql import Database
from duraspec.testing._simulator._database import ScratchFile
from duraspec.testing._simulator._http import Receiver
from duraspec.testing._simulator._plans import SimulationError
from duraspec.testing._simulator._run import Application, Run
from duraspec.testing._simulator._story import timeline

Fake = TypeVar("Fake")
Function = TypeVar("Function", bound=Callable[[], Any])

_LINES_IN_A_NOTE = 60


class Simulation:
    """A scratch database and a virtual clock, on which a real worker runs without waiting.

    Use it in a `with` block for an example test. `simulate` gives one to each run of a scenario.
    """

    def __init__(self, *, max_steps: int = 10_000) -> None:
        self._max_steps = require_count(max_steps, "max_steps", 1)
        self._current: Run | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._current:
            raise SimulationError("this simulation has begun already")
        with ExitStack() as stack:
            run = Run(stack.enter_context(closing(ScratchFile.open())), self._max_steps)
            stack.enter_context(run.open())
            self._current, self._stack = run, stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._current = None
        self._stack.close()

    @property
    def database(self) -> Database:
        """An upgraded database that starts empty, and may hold your own tables too."""
        return self._run.database

    def now(self) -> int:
        """Give the virtual time, in milliseconds since 1970."""
        return self._run.clock.now()

    def outside(self, fake: Fake) -> Fake:
        """Give a proxy of a fake, whose methods can fail when a handler or a job calls them."""
        proxy: Fake = self._run.outside.proxy(fake)
        return proxy

    def serve(self, url: str, receiver: Receiver) -> None:
        """Answer the worker's HTTP requests to every URL that begins with `url`.

        `receiver` takes an `httpx.Request`, and gives a status, an `httpx.Response` or `None` for
        204. Each request is an outside call.
        """
        self._run.network.add(url, receiver)

    def job(self, function: Function) -> Function:
        """Run a function under faults, and again after a crash or an error until it returns."""
        self._run.add_job(_without_arguments(function, "job"))
        return function

    def always(self, check: Function) -> Function:
        """Run a check after each message, timer and job, and at rest. It fails by raising."""
        self._run.always.append(_without_arguments(check, "always"))
        return check

    def at_rest(self, check: Function) -> Function:
        """Run a check when nothing is left to do, unless faults left work with an operator."""
        self._run.at_rest.append(_without_arguments(check, "at_rest"))
        return check

    def run(self, worker: Application = None, duration: timedelta | None = None) -> None:
        """Run the worker and the jobs to rest and then check, or for exactly `duration`.

        A failed check or assertion is raised here, with the story as a note.
        """
        run = self._run
        if duration is not None and not (isinstance(duration, timedelta) and duration.days >= 0):
            raise SimulationError(f"duration should be a timedelta from 0 up, not {duration!r}")
        run.start(worker)
        if duration is None:
            run.run_to_rest()
        else:
            run.run_for(duration // timedelta(milliseconds=1))
        if failure := run.injector.failure:
            story = timeline(run.story(), _LINES_IN_A_NOTE)
            run.injector.failure = None
            failure.error.add_note("\n".join([f"In the simulation, {failure.what}:", *story]))
            raise failure.error

    @property
    def _run(self) -> Run:
        if self._current is None:
            raise SimulationError("a simulation works inside `with Simulation() as sim:`")
        return self._current


def simulation_of(run: Run) -> Simulation:
    simulation = Simulation()
    simulation._current = run
    return simulation


def require_count(value: int, name: str, least: int) -> int:
    if not is_integer(value, least):
        raise SimulationError(f"{name} should be a whole number from {least} up, not {value!r}")
    return value


def _without_arguments(function: Function, decorator: str) -> Function:
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise SimulationError(f"sim.{decorator} takes a function without arguments") from None
    except ValueError:
        pass  # A built-in function may have no signature.
    if inspect.isgeneratorfunction(function):
        raise SimulationError(f"sim.{decorator} would never run the body of a generator")
    return function
