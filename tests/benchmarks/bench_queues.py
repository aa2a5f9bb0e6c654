"""Enqueuing and draining on PostgreSQL, beside pgqueuer, procrastinate and bare statements."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import Lap, scaled
from tests.benchmarks.postgres import sql
from tests.benchmarks.queues import BATCH, batches, ours, pgqueuer, procrastinate, raw


@contextmanager
def enqueuing(queue, url, count, size):
    sql(url, queue.EMPTY)
    with queue.producer(url) as enqueue:
        enqueue(batches(10 * size, size))  # Connect, and prepare the statements.
        yield Lap(partial(enqueue, batches(count, size)), count)
    assert sql(url, queue.WAITING) == (count + 10 * size,)


@contextmanager
def draining(queue, url, crew, count, size=1):
    sql(url, queue.EMPTY)
    with queue.producer(url) as enqueue:
        enqueue(batches(count, 1_000))
    sql(url, "VACUUM ANALYZE")
    with crew.lap(count, url, size=size) as lap:
        yield lap
    finished, seconds = sql(url, queue.FINISHED)
    assert finished == count
    lap.seconds = float(seconds)


@pytest.mark.parametrize(("size", "count"), [(1, 1_000), (BATCH, 5_000)], ids=["singly", "batches"])
def test_enqueue(contest, postgres, size, count):
    queues = {"duraspec": ours, "pgqueuer": pgqueuer, "raw psycopg": raw}
    for queue in queues.values():
        queue.install(postgres)
    lap = partial(enqueuing, url=postgres, count=scaled(count), size=size)
    laps = contest.run({name: partial(lap, queue) for name, queue in queues.items()}, rounds=7)
    ratios = laps["duraspec"].rate_over(laps["pgqueuer"])
    contest.report(f"enqueue by {size}/pgqueuer", ratios, at_least=1)


def test_drain(contest, postgres):
    queues = {
        "duraspec": (ours, 20_000),
        "pgqueuer": (pgqueuer, 20_000),
        "procrastinate": (procrastinate, 1_000),
        "raw psycopg": (raw, 20_000),
    }
    with ExitStack() as stack:
        contenders = {}
        for name, (queue, count) in queues.items():
            queue.install(postgres)
            crew = stack.enter_context(Crew(queue.work))
            contenders[name] = partial(draining, queue, postgres, crew, scaled(count))
        laps = contest.run(contenders, rounds=5)
    for peer, target in {"pgqueuer": 1, "procrastinate": 10, "raw psycopg": None}.items():
        contest.report(f"drain/{peer}", laps["duraspec"].rate_over(laps[peer]), at_least=target)


def test_workers(contest, postgres):
    with ExitStack() as stack:
        contenders = {}
        for name, queue in {"duraspec": ours, "pgqueuer": pgqueuer}.items():
            queue.install(postgres)
            crew = stack.enter_context(Crew(queue.work, 4))
            for size in (1, 2, 4):
                lap = partial(draining, queue, postgres, crew, scaled(10_000), size)
                contenders[f"{name} x{size}"] = lap
        laps = contest.run(contenders, rounds=3)
    for size in (2, 4):
        together = laps[f"duraspec x{size}"]
        contest.report(f"{size} workers/1", together.rate_over(laps["duraspec x1"]))
        contest.report(f"{size} workers/pgqueuer's", together.rate_over(laps[f"pgqueuer x{size}"]))
