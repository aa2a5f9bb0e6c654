"""`duraspec trace` on one and ten million rows about the same ten thousand deliveries."""

import sys
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from io import StringIO

from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import scaled

KEYS = 10_000
ATTEMPT = ("claimed", "attempting", "retry_scheduled")


def write_history(path, attempts, keys):
    """Gives the number of rows. Each has a time of its own."""
    states = ["queued", *ATTEMPT * attempts]
    states[-1] = "acknowledged"
    with path.open("w") as file:
        file.write("key,state,time\n")
        for number, state in enumerate(states):
            second = f"{datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number):%FT%T}"
            file.writelines(f"order-{key},{state},{second}.{key:06}Z\n" for key in range(keys))
    return len(states) * keys


def trace(path, rows):
    from duraspec.cli import main

    sys.argv[1:] = ["trace", "outbox", str(path)]
    with redirect_stdout(StringIO()) as output, suppress(SystemExit):
        main()
    summary = output.getvalue().splitlines()[-1]
    assert summary.startswith("held"), summary
    assert f"{rows:,} rows" in summary, summary


@contextmanager
def tracing(path, rows):
    with Crew(trace) as crew, crew.lap(rows, path, rows) as lap:
        yield lap


def test_trace(contest, tmp_path):
    contenders = {}
    for name, attempts in {"10 million rows": 333, "1 million rows": 33}.items():
        path = tmp_path / f"{attempts}.csv"
        contenders[name] = partial(tracing, path, write_history(path, attempts, scaled(KEYS)))
    try:
        large, small = contest.run(contenders, rounds=1).values()
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
    contest.report("trace 10x rows: cost of a row", small.rate_over(large), at_most=1.3)
    contest.report("trace 10x rows: memory", large.memory_over(small), at_most=1.1)
