"""Rounds in which we and the peers take turns, and the ratios that come of them.

A contender is a function that gives a context manager. Entering it prepares one lap, only the lap's
`run` is timed, and leaving it checks that the work was really done.
"""

import gc
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

SCALE = float(os.environ.get("BENCH_SCALE", "1"))


def scaled(count):
    """`BENCH_SCALE=0.1` gives a tenth of the work and of the rounds, to try a change quickly."""
    return max(1, round(count * SCALE))


@dataclass
class Lap:
    run: Callable[[], object]
    count: int
    seconds: float = 0
    """By the wall clock, unless the contender then corrects it."""
    own_cpu: float = 0
    """Of this process, to which a contender adds that of its children."""
    machine_cpu: float = 0
    """Of every process. On a quiet machine, the rest of it is the database's."""
    peak_bytes: int | None = None
    result: object = field(default=None, repr=False)

    def timed(self):
        before = _clocks()
        self.result = self.run()
        spent = (now - then for now, then in zip(_clocks(), before, strict=True))
        self.seconds, self.own_cpu, self.machine_cpu = spent


def _clocks():
    busy = 0
    with suppress(OSError):
        user, nice, system, _, _, hard, soft = Path("/proc/stat").read_text().split()[1:8]
        busy = sum(map(int, (user, nice, system, hard, soft))) / os.sysconf("SC_CLK_TCK")
    return time.perf_counter(), time.process_time(), busy


def peak_bytes(process="self"):
    """Linux only. `ru_maxrss` would start from the peak of the parent."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class Laps(list):
    """One contender's, round by round."""

    def median(self, name):
        return statistics.median(getattr(lap, name) / lap.count for lap in self)

    @property
    def peak_bytes(self):
        return statistics.median(lap.peak_bytes for lap in self)

    def rate_over(self, other):
        """In each round, how many times the other's rate this one's was."""
        pairs = zip(self, other, strict=True)
        return [(a.count / a.seconds) / (b.count / b.seconds) for a, b in pairs]

    def memory_over(self, other):
        return [a.peak_bytes / b.peak_bytes for a, b in zip(self, other, strict=True)]

    def __str__(self):
        own, machine = self.median("own_cpu") * 1e6, self.median("machine_cpu") * 1e6
        memory = f"  peak {self.peak_bytes / 1e6:.0f} MB" if self[0].peak_bytes else ""
        rate = 1 / self.median("seconds")
        return f"{rate:>10,.0f}/s  CPU {own:8,.1f} us own, {machine:8,.1f} us in all{memory}"


def take_turns(benchmark, contenders, rounds):
    """pytest-benchmark times the first contender. The others go before and after it by turns."""
    laps = {name: Laps() for name in contenders}
    first, *others = contenders

    def run_others(*, after):
        if len(laps[first]) % 2 == after:
            for name in others[::-1] if after else others:
                with contenders[name]() as lap:
                    gc.collect()
                    lap.timed()
                laps[name].append(lap)

    def prepare():
        run_others(after=False)
        lap = stack.enter_context(contenders[first]())
        gc.collect()
        return (lap,), {}

    def finish(lap):
        stack.close()
        run_others(after=True)
        laps[first].append(lap)

    with ExitStack() as stack:
        benchmark.pedantic(Lap.timed, setup=prepare, teardown=finish, rounds=scaled(rounds))
    return laps


@dataclass(frozen=True)
class Figure:
    name: str
    values: list[float]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    @property
    def median(self):
        return statistics.median(self.values)

    @property
    def has_target(self):
        return (self.at_least, self.at_most) != (None, None)

    @property
    def is_missed(self):
        return not (self.at_least or 0) <= self.median <= (self.at_most or self.median)

    def __str__(self):
        return f"{self.name} {self.median:.2f}{self.unit}" + " (missed)" * self.is_missed

    def in_full(self):
        spread = f"{min(self.values):.2f} to {max(self.values):.2f} in {len(self.values)} rounds"
        target = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        return f"{self}; {spread}" + f"; the target is {target}" * self.has_target
