"""What each operation costs as the history, the backlog and the number of sagas grow."""

import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from duraspec.sql import ScratchDatabase
from tests.benchmarks import routines
from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import Lap, scaled
from tests.benchmarks.postgres import own_database, sql
from tests.benchmarks.queues import batches
from tests.benchmarks.queues import ours as queue
from tests.support.databases import KINDS, server_url

MOST_GROWTH = 1.3


@contextmanager
def operating(routine, repeats):
    """The lap's result is the median seconds of each operation."""

    def run():
        seconds = defaultdict(list)

        def timed(operation, *arguments, **keywords):
            started = time.perf_counter()
            result = operation(*arguments, **keywords)
            seconds[operation.__name__].append(time.perf_counter() - started)
            return result

        for _ in range(repeats):
            routine(timed)
        return {name: statistics.median(each) for name, each in seconds.items()}

    yield Lap(run, repeats)


def compare_sizes(contest, name, url, fill, sizes):
    """Reports the operation that grew the most."""
    with ExitStack() as stack:
        contenders = {}
        for size in sizes:
            routine = fill(stack.enter_context(ScratchDatabase(url)), size)
            contenders[f"{size:,} records"] = partial(operating, routine, 5)
        large, small = contest.run(contenders, rounds=21).values()
    growth = []
    for operation in large[0].result:
        pairs = [
            (a.result[operation], b.result[operation]) for a, b in zip(large, small, strict=True)
        ]
        growth.append([more / fewer for more, fewer in pairs])
        usual = statistics.median(more for more, _ in pairs) * 1e6
        contest.note(f"{operation:<24}{usual:>10,.0f} us  {statistics.median(growth[-1]):.2f}x")
    contest.report(name, max(growth, key=statistics.median), at_most=MOST_GROWTH)


@pytest.mark.parametrize(
    ("store", "kind"),
    [
        *(("outbox", kind) for kind in KINDS),
        *((store, "postgresql") for store in ("completions", "budgets", "recovery")),
    ],
)
def test_history(contest, store, kind):
    url, sizes = None if kind == "sqlite" else server_url(kind), (scaled(1_000_000), 1_000)
    compare_sizes(contest, f"1000x {store} on {kind}", url, getattr(routines, store), sizes)


def test_saga_count(contest, postgres):
    compare_sizes(contest, "10x sagas", postgres, routines.sagas, (scaled(100_000), scaled(10_000)))


@contextmanager
def working_off(url, backlog, most):
    """A new worker each time, for its peak memory. What it finished is then put back."""
    waiting = sql(url, queue.WAITING)[0]
    with queue.producer(url) as enqueue:
        enqueue(batches(backlog - waiting, 1_000))
    sql(url, "DELETE FROM duraspec_outbox_deliveries WHERE state = 'acknowledged'")
    sql(url, "VACUUM ANALYZE")
    with Crew(queue.work) as crew, crew.lap(most, url, most) as lap:
        yield lap
    lap.count, seconds = sql(url, queue.FINISHED)
    lap.seconds = float(seconds)
    assert lap.count >= most


def test_backlog(contest):
    with ExitStack() as stack:
        contenders = {}
        for backlog in (scaled(100_000), scaled(10_000)):
            queue.install(url := stack.enter_context(own_database()))
            contenders[f"{backlog:,} waiting"] = partial(working_off, url, backlog, scaled(9_000))
        large, small = contest.run(contenders, rounds=3).values()
    contest.report("10x backlog", small.rate_over(large), at_most=1.15)
    contest.report("10x backlog: memory", large.memory_over(small), at_most=1.1)
