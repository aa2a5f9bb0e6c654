"""A whole run: cut into independent jobs, which share the processor's cores."""

import mmap
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from duraspec._internal.catalog import OUR_NAMES
from duraspec._internal.processes import side_by_side, usable_cores
from duraspec.core import DuraspecError, Machine, Verdict, frozen
from duraspec.verify._checks import Findings, sample, search
from duraspec.verify._expansion import AnyWorld
from duraspec.verify._proofs import proof_jobs
from duraspec.verify._results import Report
from duraspec.verify._search import MOST_STATES
from duraspec.verify._subject import Subject, subject_of, subject_of_definition
from duraspec.verify._verdicts import machine_report, summary

MOST_STATES_DEEP = 20_000_000
_MOST_PROCESSES = 4
Watcher: TypeAlias = Callable[[int, int], None]


@frozen
class _Job:
    subject: int
    source: str
    run: Callable[[], Findings]


class _Cores:
    """Jobs share the cores best side by side. A search is divided only once a core has no job."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.jobs_left = memoryview(mmap.mmap(-1, 4)).cast("i")
        """One number, in memory that the forks share."""

    def for_one_search(self) -> int:
        return self.count if self.jobs_left[0] < self.count else 1


def verify(
    *machines: str | AnyWorld | Machine[Any, Any],
    deep: bool = False,
    definition: Path | None = None,
    prove: bool | None = None,
    most_states: int | None = None,
    processes: int | None = 1,
    on_progress: Watcher | None = None,
) -> Report:
    """Search, sample and prove the properties of these machines: by default, all of ours.

    By default only our own machines are proved. `processes=None` takes one for each core, up to 4.
    `on_progress` is called with the number of jobs done, and their total.
    """
    if definition is None:
        subjects = [subject_of(each, deep=deep) for each in dict.fromkeys(machines or OUR_NAMES)]
    elif len(machines) == 1 and isinstance(machines[0], str):
        subjects = [subject_of_definition(machines[0], definition, deep=deep)]
    else:
        raise DuraspecError("a definition belongs to one machine: verify saga --definition FILE")
    limit = most_states or (MOST_STATES_DEEP if deep else MOST_STATES)
    cores = _Cores(processes or min(usable_cores(), _MOST_PROCESSES))
    jobs = [
        _Job(index, subject.source, run)
        for index, subject in enumerate(subjects)
        for run in _pieces(subject, limit, prove, cores)
    ]
    done = _run_all(jobs, cores, on_progress)
    reports = [
        machine_report(subject, [done[at] for at, job in enumerate(jobs) if job.subject == index])
        for index, subject in enumerate(subjects)
    ]
    not_run = [note for findings in done for note in findings.not_run]
    if not deep and any(subject.source in OUR_NAMES for subject in subjects):
        not_run.append("the larger bounds and wider proofs of --deep")
    verdict = max((report.verdict for report in reports), key=list(Verdict).index)
    return Report(deep, (*reports,), (*dict.fromkeys(not_run),), verdict, summary(reports, verdict))


def _pieces(
    subject: Subject, most_states: int, prove: bool | None, cores: _Cores
) -> Iterator[Callable[[], Findings]]:
    for index in range(len(subject.explorations)):
        yield partial(search, subject, index, most_states, cores.for_one_search)
    yield partial(sample, subject)
    yield from proof_jobs(subject, wanted=prove)


def _run_all(jobs: Sequence[_Job], cores: _Cores, on_progress: Watcher | None) -> list[Findings]:
    cores.jobs_left[0] = len(jobs)

    def count_one() -> None:
        cores.jobs_left[0] -= 1
        if on_progress:
            on_progress(len(jobs) - cores.jobs_left[0], len(jobs))

    processes = min(cores.count, len(jobs))
    return list(side_by_side(lambda at: _run(jobs[at]), range(len(jobs)), processes, count_one))


def _run(job: _Job) -> Findings:
    try:
        return job.run()
    except DuraspecError:
        raise
    except Exception as error:  # a user's world may raise anything
        place = traceback.extract_tb(error.__traceback__)[-1]
        hint = "; states must be frozen and hold tuples" if "unhashable" in str(error) else ""
        raise DuraspecError(
            f"{job.source}: its world raised {type(error).__name__}: {error}{hint} "
            f"({place.filename}:{place.lineno})"
        ) from error
