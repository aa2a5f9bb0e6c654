"""`make bench`. The files are named `bench_*.py`, so `make test` collects none of them."""

import pytest

from tests.benchmarks.measuring import SCALE, Figure, take_turns
from tests.benchmarks.postgres import own_database

_LINES, _FIGURES = [], []


class Contest:
    def __init__(self, benchmark):
        self._benchmark = benchmark

    def run(self, contenders, *, rounds):
        laps = take_turns(self._benchmark, contenders, rounds)
        _LINES.append(self._benchmark.name)
        for name, each in laps.items():
            self._benchmark.extra_info[name] = [lap.count / lap.seconds for lap in each]
            self.note(f"{name:<24}{each}")
        return laps

    def note(self, line):
        _LINES.append(f"  {line}")

    def report(self, name, values, **target):
        """A missed target is told, and fails nothing."""
        figure = Figure(name, values, **target)
        self._benchmark.extra_info[name] = figure.median
        self.note(f"= {figure.in_full()}")
        _FIGURES.append(figure)


@pytest.fixture
def contest(benchmark):
    return Contest(benchmark)


@pytest.fixture
def postgres():
    with own_database() as url:
        yield url


def pytest_terminal_summary(terminalreporter):
    for line in _LINES:
        terminalreporter.write_line(line)


def pytest_unconfigure():
    if _FIGURES:
        scale = "" if SCALE == 1 else f"at scale {SCALE}: "
        print(scale + "; ".join(str(each) for each in _FIGURES if each.has_target))
