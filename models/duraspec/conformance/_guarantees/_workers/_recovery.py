"""After a fault: does a worker still take jobs, and does every job run?

Silence alone is never a finding. A probe, which is a fresh job, has to show that the broker and
some worker were answering at the time.
"""

import time

from duraspec._internal import guarantee_names as names
from duraspec.conformance._guarantees._workers._testbed import (
    LONG_WAIT_SECONDS,
    START_SECONDS,
    InconclusiveError,
    Job,
    Testbed,
    Worker,
)

_MOST_WORKERS = 24
_OBSERVE_SECONDS = 0.5
_FIRST_PROBE_SECONDS = 5.0
"""The fault may have swallowed that one, so a second follows."""


async def start_and_probe(bed: Testbed) -> Worker:
    """Returns once a probe has run. With no other worker about, the new one ran it."""
    if len(bed.workers) >= _MOST_WORKERS:
        raise InconclusiveError(f"{_MOST_WORKERS} workers were started, and all have exited")
    worker = await bed.start_worker()
    probes: list[Job] = []
    deadline = time.monotonic() + START_SECONDS
    while worker.is_working and time.monotonic() < deadline:
        probes.append(await bed.enqueue_probe())
        seconds = (bed.system.patience + bed.slack) * len(probes)
        await bed.until(lambda: _any_ran(probes) or not worker.is_working, seconds)
        if _any_ran(probes) or (worker.is_leaving and len(bed.workers) > 1):
            return worker
    if not worker.is_working and any(job.attempts for job in bed.jobs):
        return await start_and_probe(bed)  # It met a job that kills, before the probe.
    what = "ran no job" if worker.is_working else f"exited with status {worker.tree.status}"
    await bed.kill(worker)
    output = "\n  | ".join(
        ["; the end of its output:", *worker.tree.last_output.splitlines()[-12:]]
    )
    raise InconclusiveError(f"a new worker {what}{output * bool(worker.tree.last_output)}")


async def probe(bed: Testbed) -> bool:
    """Returns whether a worker that was already there ran it. If not, a new one has."""
    probes: list[Job] = []
    patience = bed.system.patience
    for seconds in (min(patience, _FIRST_PROBE_SECONDS), patience):
        if bed.working:
            probes.append(await bed.enqueue_probe())
        with bed.suspicious_if_long():
            await bed.until(lambda: _any_ran(probes) or not bed.working, seconds + 2 * bed.slack)
        if _any_ran(probes):
            return True
    deaf = bed.working
    for worker in deaf:
        bed.log(f"worker {worker.name}", f"{worker.name} lives, and takes no new job")
    fresh = await start_and_probe(bed)
    if deaf and bed.blame.deaf and fresh.has_served:
        problem = f"It left two jobs waiting for over {patience:g} s."
        bed.note_violation(bed.blame.deaf, f"{fresh.name} takes new jobs", problem)
    for worker in deaf:
        bed.log(f"worker {worker.name}", f"{worker.name} is killed")
        await bed.kill(worker)
    return False


def _any_ran(probes: list[Job]) -> bool:
    return any(each.attempts for each in probes)


async def drain(bed: Testbed, *, has_waited: bool = False) -> None:
    """Faults have stopped. Every job has to run, at the latest once its worker is replaced.

    A scenario that `has_waited` for a recovery already goes on to that replacement sooner.
    """
    patience = bed.system.patience
    first_wait = min(patience, LONG_WAIT_SECONDS) if has_waited else patience
    if first_wait == patience and bed.is_repetition:
        # What came back after the replacement may have needed only the time, and not a new worker.
        first_wait *= 2
    if await probe(bed):
        bed.tested(bed.blame.exited, bed.blame.deaf)
    with bed.suspicious_if_long():
        stuck = await await_jobs(bed, first_wait)
    for job in stuck:
        bed.suspect()
        state = "stays held" if job.successes else "does not run"
        bed.log("", f"{job.name} {state} for {first_wait:g} s, though new jobs run")
    missing = stuck
    # Some systems recover only as a worker starts, and only what was held by one long dead.
    for seconds in (patience, 0):
        if missing:
            for worker in bed.working:
                bed.log(f"worker {worker.name}", f"{worker.name} is killed")
                await bed.kill(worker)
            await start_and_probe(bed)
            missing = await await_jobs(bed, seconds)
    for job in bed.jobs:
        if job.is_owed:
            was_stuck = job in stuck and first_wait >= patience
            _judge(bed, job, was_stuck=was_stuck, is_missing=job in missing)
    bed.tested(bed.blame.lost, bed.blame.stranded)


async def await_jobs(bed: Testbed, seconds: float) -> list[Job]:
    """Returns those that stayed open for so long after the last attempt, and through a probe."""
    attempts, deadline, is_probed = -1, 0.0, False
    while missing := await _open_jobs(bed):
        if not bed.working:
            await start_and_probe(bed)
            attempts = -1
        if attempts != _attempts(bed) or any(job.running for job in missing):
            attempts, deadline = _attempts(bed), time.monotonic() + seconds + bed.slack
            is_probed = False
        elif time.monotonic() >= deadline:
            if is_probed:
                break
            is_probed = await probe(bed)
            deadline = time.monotonic() + bed.slack + (0 if is_probed else seconds)
        await bed.until(
            lambda: not bed.working or not any(map(_is_open, bed.jobs)), _OBSERVE_SECONDS
        )
    return missing


def _attempts(bed: Testbed) -> int:
    return sum(job.attempts for job in bed.jobs if job.is_owed and job.successes < 2)


async def _open_jobs(bed: Testbed) -> list[Job]:
    for job in bed.jobs:
        if _is_open(job) or (job.is_owed and job.state is None):
            await bed.observe(job)
    return list(filter(_is_open, bed.jobs))


def _is_open(job: Job) -> bool:
    if not job.is_owed or job.state == "dead":
        return False
    return not job.successes or job.state in ("waiting", "held")


def _judge(bed: Testbed, job: Job, *, was_stuck: bool, is_missing: bool) -> None:
    system = bed.system
    if is_missing and job.successes:
        problem = "Its handler had succeeded, but it never became done."
        bed.note_violation(bed.blame.stranded, f"{job.name} is still {job.state}", problem)
    elif is_missing:
        seen = f" The system calls it {job.state}." if job.state else ""
        problem = f"It never succeeded, and new workers did not recover it.{seen}"
        ending = f"{job.name} never runs{' again' * bool(job.attempts)}"
        bed.note_violation(bed.blame.lost, ending, problem)
    elif was_stuck:
        bed.note_violation(bed.blame.stranded, "", "It came back only once a worker was replaced.")
    elif job.successes:
        bed.tested(names.REDELIVERY if job.attempts > job.errors + 1 else None)
    elif bed.blame.lost in (names.POISON_SPARES_OTHERS, names.ANY_ERROR_TEXT):
        bed.note_violation(bed.blame.lost, f"{job.name} is dead", "It would have succeeded.")
    elif system.max_crashes != 1 and job.errors + 1 < (system.max_attempts or job.errors + 2):
        bed.note_violation(names.REDELIVERY, f"{job.name} is dead", "It had attempts left.")
