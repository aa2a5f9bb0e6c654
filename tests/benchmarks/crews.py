"""Workers in processes of their own. They stay from round to round, so no import is timed."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from multiprocessing import get_context

from tests.benchmarks.measuring import Lap, peak_bytes


def _load(module):
    import_module(module)


def _measured(work, *arguments):
    before = time.process_time()
    work(*arguments)
    return time.process_time() - before, peak_bytes()


class Crew(ExitStack):
    def __init__(self, work, size=1):
        super().__init__()
        self._work = work
        self._members = [
            self.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(size)
        ]
        self._all(_load, work.__module__)

    @contextmanager
    def lap(self, count, *arguments, size=None):
        """In which so many of them each call `work(*arguments)`."""
        lap = Lap(lambda: self._all(_measured, self._work, *arguments, size=size), count)
        yield lap
        seconds, peaks = zip(*lap.result, strict=True)
        lap.own_cpu += sum(seconds)
        lap.peak_bytes = max(peaks)

    def _all(self, *call, size=None):
        calls = [member.submit(*call) for member in self._members[:size]]
        return [each.result() for each in calls]
