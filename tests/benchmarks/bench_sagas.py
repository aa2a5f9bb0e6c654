"""Three-step sagas on PostgreSQL, started and finished, beside DBOS's three-step workflows."""

from contextlib import contextmanager
from functools import partial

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


def test_sagas(contest, postgres):
    with Crew(ours.work) as our_crew, Crew(dbos.work) as their_crew:
        contenders = {
            "duraspec": partial(running, ours, postgres, our_crew, scaled(2_000)),
            "DBOS": partial(running, dbos, postgres, their_crew, scaled(2_000)),
        }
        for crew in (our_crew, their_crew):
            with crew.lap(10, postgres, 10) as lap:  # This makes the tables.
                lap.timed()
        laps = contest.run(contenders, rounds=3)
    contest.report("sagas/DBOS", laps["duraspec"].rate_over(laps["DBOS"]), at_least=2)
