"""Enqueuing and draining on PostgreSQL, beside pgqueuer, procrastinate and bare statements."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from multiprocessing import get_context
from statistics import quantiles

import pytest
from sqlalchemy import make_url

from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import Lap, scaled
from tests.benchmarks.postgres import sql
from tests.benchmarks.queues import BATCH, batches, ours, pgqueuer, procrastinate, raw

PAIR = {"duraspec": ours, "pgqueuer": pgqueuer}
WRITERS = 16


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
    contest.report(f"enqueue by {size}/pgqueuer", ratios, at_least=0.85)


@contextmanager
def writing(queue, url, count):
    sql(url, queue.EMPTY)
    with queue.writers(url, WRITERS) as write:
        write(*batches(10))
        yield Lap(partial(write, *batches(count, count)), count * WRITERS)
    assert sql(url, queue.WAITING) == ((count + 10) * WRITERS,)


@pytest.mark.parametrize("flush_us", [0, 2_000])
def test_writers(contest, postgres, flush_us):
    """On this disk, and on one whose flush takes 2 ms longer, as a network's volume does."""
    sql(postgres, "CREATE TABLE orders (number bigserial PRIMARY KEY)")
    for setting in (f"commit_delay = {flush_us}", "commit_siblings = 0"):
        sql(postgres, f"ALTER DATABASE {make_url(postgres).database} SET {setting}")
    for queue in PAIR.values():
        queue.install(postgres)
    contenders = {name: partial(writing, it, postgres, scaled(60)) for name, it in PAIR.items()}
    laps = contest.run(contenders, rounds=5)
    ratios = laps["duraspec"].rate_over(laps["pgqueuer"])
    contest.report(f"{WRITERS} writers, flush +{flush_us} us/pgqueuer", ratios, at_least=1)


@contextmanager
def trickling(queue, url, process, count, waits):
    """The time is taken just before each enqueue. The first ten warm both sides up."""

    def run():
        working = process.submit(queue.time_each, url, count + 10)
        time.sleep(1)
        for _ in range(count + 10):
            enqueue([[time.monotonic()]])
            time.sleep(0.06)
        waits.append(working.result()[10:])

    sql(url, queue.EMPTY)
    with queue.producer(url) as enqueue:
        yield Lap(run, count)


def test_latency(contest, postgres):
    waits = {name: [] for name in PAIR}
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        for queue in PAIR.values():
            queue.install(postgres)
        lap = partial(trickling, url=postgres, process=process, count=100)
        contest.run({it: partial(lap, PAIR[it], waits=waits[it]) for it in PAIR}, rounds=3)
    for percent in (50, 99):
        mine, theirs = (quantiles(chain(*waits[name]), n=100)[percent - 1] for name in PAIR)
        contest.note(f"percentile {percent}: {mine * 1e3:.1f} ms; pgqueuer {theirs * 1e3:.1f} ms")
        contest.report(f"latency, percentile {percent}/pgqueuer", [mine / theirs], at_most=1)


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
    for peer, target in {"pgqueuer": 0.9, "procrastinate": 15, "raw psycopg": None}.items():
        contest.report(f"drain/{peer}", laps["duraspec"].rate_over(laps[peer]), at_least=target)


def test_workers(contest, postgres):
    with ExitStack() as stack:
        contenders = {}
        for name, queue in PAIR.items():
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
