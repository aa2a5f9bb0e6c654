"""What can notice a mutant: recorded vectors, fixtures, short searches and quick tests."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pytest
from _pytest.runner import runtestprotocol

from duraspec._internal.catalog import OUR_NAMES
from duraspec.verify._search import explore
from duraspec.wire import read_cases
from duraspec.worlds import explorations_of
from tests.mutants.operators import PACKAGES, SPECIFICATION
from tests.support import ROOT
from tests.support.vectors import first_difference

STATES_SEARCHED = 100
SLOWEST_JUDGE = 0.8
"""CPU seconds, while its calls are recorded. A slower test judges no mutant."""


@dataclass
class Judge:
    kind: str
    name: str
    passes: Callable[[], bool]


class OutOfTime(BaseException):
    pass


def with_unit_tests(work):
    """What `work` makes of the tests of `spec/`, which can be run only while pytest is."""
    results = []

    class Plugin:
        def pytest_runtestloop(self, session):
            results.append(work(session.items))
            return True

    folders = [ROOT / "tests" / package.name for package in sorted(PACKAGES.iterdir())]
    options = ["-qq", "-s", "--tb=no", "--timeout=0", "-p", "no:cacheprovider"]
    pytest.main([*options, *(str(each) for each in folders if each.exists())], plugins=[Plugin()])
    return results[0]


def judges_of(tests, *, recorded=True):
    folders = {"vectors": ROOT.parent / "shared" / "vectors", "fixtures": ROOT / "fixtures"}
    for kind, folder in folders.items() if recorded else ():
        for path in sorted(folder.glob("*.jsonl")):
            for line, case in read_cases(path):
                yield Judge(kind, f"{kind}/{path.name}:{line}", partial(_replays, case))
    for name in OUR_NAMES:
        for index, world in enumerate(explorations_of(name)):
            yield Judge("searches", f"{name} [{index + 1}]", partial(_holds, world))
    for test in tests:
        yield Judge("tests", test.nodeid, partial(_passes, test))


def _replays(case):
    return first_difference(case) is None


def _holds(world):
    return not explore(world, most_states=STATES_SEARCHED).violations


def _passes(test):
    return not any(report.failed for report in runtestprotocol(test, log=False))


def approves(judge, most_seconds):
    """Raising, or running far longer than it did, is noticing too."""
    try:
        with cpu_limit(most_seconds):
            return judge.passes()
    except (Exception, OutOfTime):
        return False


def survey(judges):
    """For each judge that approves of the real code: its time, and the functions that it runs."""
    found = {}
    for judge in judges:
        started = time.process_time()
        with _code_run() as codes:
            approved = approves(judge, SLOWEST_JUDGE)
        if approved:
            found[judge.name] = time.process_time() - started, set(map(_extent, codes)) - {None}
    return found


def _extent(code):
    if not code.co_filename.startswith(str(SPECIFICATION)):
        return None
    lines = [line for *_, line in code.co_lines() if line]
    return code.co_filename, min(lines), max(lines)


@contextmanager
def _code_run():
    codes = {}

    def on_call(frame, _event, _argument):
        code = frame.f_code
        codes[id(code)] = code  # hashing code is slow

    sys.settrace(on_call)
    try:
        yield codes.values()
    finally:
        sys.settrace(None)


@contextmanager
def cpu_limit(seconds):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
