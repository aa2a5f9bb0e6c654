"""Three-step sagas on PostgreSQL, started and finished, beside DBOS's three-step workflows."""

from contextlib import contextmanager
from functools import partial

import pytest

from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import scaled
from tests.benchmarks.postgres import sql
from tests.benchmarks.workflows import dbos, ours


@contextmanager
def running(system, url, crew, count):
    sql(url, system.EMPTY)
    with crew.lap(count, url, count) as lap:
        yield lap
    finished, seconds = sql(url, system.FINISHED)
    assert finished == count
    lap.seconds = float(seconds)


@pytest.mark.parametrize(
    ("work", "count", "target"),
    [(ours.work, 2_000, 2.5), (ours.work_by_default, 600, 1)],
    ids=["batched", "default"],
)
def test_sagas(contest, postgres, request, work, count, target):
    with Crew(work) as our_crew, Crew(dbos.work) as their_crew:
        contenders = {
            "duraspec": partial(running, ours, postgres, our_crew, scaled(count)),
            "DBOS": partial(running, dbos, postgres, their_crew, scaled(count)),
        }
        for crew in (our_crew, their_crew):
            with crew.lap(10, postgres, 10) as lap:  # This makes the tables.
                lap.timed()
        laps = contest.run(contenders, rounds=3)
    ratios = laps["duraspec"].rate_over(laps["DBOS"])
    contest.report(f"{request.node.callspec.id} sagas/DBOS", ratios, at_least=target)
