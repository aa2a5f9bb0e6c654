"""The scenarios. Each begins with one worker that has run a job, and brings about one fault."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import cycle, islice

from duraspec._internal import guarantee_names as names
from duraspec.conformance._guarantees._harness import AWKWARD_ERRORS, RefusedError
from duraspec.conformance._guarantees._workers._faults import Fault, Kind, Point
from duraspec.conformance._guarantees._workers._proxy import Link
from duraspec.conformance._guarantees._workers._recovery import (
    await_jobs,
    drain,
    probe,
    start_and_probe,
)
from duraspec.conformance._guarantees._workers._testbed import (
    PLAIN_ERROR,
    START_SECONDS,
    Attempt,
    InconclusiveError,
    Job,
    Script,
    Testbed,
    Worker,
)
from duraspec.conformance._guarantees._workers._traps import Trap, spellings

_THE_JOB = "the job"
_MOST_WAITS = 30
_OUTAGES = 12
_OUTAGE_SHARES = (0.5, 0, 0.1, 1)
_LONGEST_OUTAGE_SECONDS = 2.0
_SETTLING_SECONDS = 0.3
"""For a signal to be handled, or a report to pass. No verdict rests on its being enough."""
_CRASHES_WITHOUT_A_LIMIT = 3
_PLACES = {
    Point.ENQUEUE: "the enqueue",
    Point.FETCH: "the fetch",
    Point.SUCCESS: "the acknowledgement",
    Point.FAILURE: "the report of the failure",
}
_SIGNALS = {
    Kind.KILL: "{} is killed",
    Kind.PAUSE: "{} is paused",
    Kind.TERMINATE: "{} gets SIGTERM",
    Kind.TERMINATE_ALL: "every process of {} gets SIGTERM",
}


async def play(bed: Testbed) -> None:
    worker = await start_and_probe(bed)
    seconds = _MOST_WAITS * (bed.system.patience + bed.slack) + START_SECONDS
    try:
        async with asyncio.timeout(seconds):
            if bed.fault.at is Point.ENQUEUE:
                await _disturb_the_producer(bed)
            else:
                await _SCENARIOS.get(bed.fault.kind, _interrupt)(bed, worker)
    except TimeoutError:
        raise InconclusiveError(f"it had not ended after {seconds:.0f} s") from None


async def count_exchanges(bed: Testbed) -> dict[Point, int]:
    """Without a fault: how many exchanges with the broker a fetch and each report take."""
    await start_and_probe(bed)
    traps = {at: Trap(at, ()) for at in (Point.FETCH, Point.SUCCESS, Point.FAILURE)}
    job = await _count_a_report(bed, traps[Point.SUCCESS], traps[Point.FETCH])
    if await await_jobs(bed, bed.system.patience) or _is_dead(job):
        raise InconclusiveError(f"after a success, observe should say done, not {job.state}")
    await _count_a_report(bed, traps[Point.FAILURE])
    bed.system.usual_words = {at: trap.unnamed_words for at, trap in traps.items() if trap.count}
    return {at: trap.count for at, trap in traps.items()}


async def _count_a_report(bed: Testbed, report: Trap, fetch: Trap | None = None) -> Job:
    job = await bed.enqueue(bed.new_job(_THE_JOB, _arming(bed, report)), fetch)
    await _expect(bed, lambda: job.successes + job.errors, "a plain job did not run")
    await bed.until(lambda: report.count, bed.slack)
    await asyncio.sleep(_SETTLING_SECONDS)
    bed.trap = None
    return job


def _is_dead(job: Job) -> bool:
    return job.state == "dead"


async def _expect(bed: Testbed, condition: Callable[[], object], otherwise: str) -> None:
    if not await bed.until(condition, bed.system.patience + 10 * bed.slack):
        raise InconclusiveError(otherwise)


# One signal, or one dropped connection


async def _interrupt(bed: Testbed, worker: Worker) -> None:
    fault, resumed = bed.fault, asyncio.Event()

    async def act(link: Link | None) -> None:
        if fault.kind in _SIGNALS:
            await _signal(bed, worker, resumed)
        elif link:
            _drop(bed, f"worker {worker.name}", link)

    async def in_the_handler(attempt: Attempt) -> str | None:
        if attempt.number > 1:
            return None
        await act(None)
        return PLAIN_ERROR if attempt.job.successes else None

    trap = Trap(fault.at, (), fault.nth, act, bed.system.usual_words.get(fault.at))
    job = bed.new_job(_THE_JOB)
    if fault.at is not Point.FETCH:
        job.script = in_the_handler if fault.at is Point.HANDLER else _arming(bed, trap)
    await bed.enqueue(job, trap if fault.at is Point.FETCH else None)

    def is_too_late() -> bool:
        return bool(job.attempts if fault.at is Point.FETCH else job.attempts > 1)

    await _expect(bed, lambda: bed.has_fired or job.attempts, "the job did not run")
    await bed.until(lambda: bed.has_fired or is_too_late(), 5 * bed.slack)
    if not bed.has_fired:
        raise InconclusiveError("the proxy saw no such exchange")
    if fault.kind is Kind.PAUSE:
        await _take_over(bed, worker, job, resumed)
    elif worker.is_leaving:
        await _await_exit(bed, worker)
    await drain(bed, has_waited=fault.kind is Kind.PAUSE)


def _arming(bed: Testbed, trap: Trap) -> Script:
    """A handler whose first report the trap waits for."""

    async def script(attempt: Attempt) -> str | None:
        if attempt.number > 1:
            return None
        await asyncio.sleep(_SETTLING_SECONDS)
        trap.names, bed.trap = tuple(spellings(attempt.job.payload, attempt.job.id)), trap
        return PLAIN_ERROR if trap.point is Point.FAILURE else None

    return script


def _place(fault: Fault) -> str:
    exchange = f"exchange {fault.nth} of " * (fault.nth > 1)
    return "in the handler" if fault.at is Point.HANDLER else f"at {exchange}{_PLACES[fault.at]}"


async def _signal(bed: Testbed, worker: Worker, resumed: asyncio.Event) -> None:
    """The bytes or the answer that the worker was about to exchange wait until this returns."""
    kind = bed.fault.kind
    worker.is_paused, worker.is_leaving = kind is Kind.PAUSE, kind is not Kind.PAUSE
    bed.fire(f"worker {worker.name}", f"{_SIGNALS[kind].format(worker.name)} {_place(bed.fault)}")
    if kind is Kind.KILL:
        await bed.kill(worker)
    elif kind is Kind.PAUSE:
        worker.tree.pause()
        await resumed.wait()
    else:
        send = worker.tree.signal_main if kind is Kind.TERMINATE else worker.tree.signal_all
        send(signal.SIGTERM)
        if bed.fault.at in (Point.SUCCESS, Point.FAILURE):
            bed.delay_replies(bed.slack)  # A request that was sent arrives, even after an exit.
        else:
            await bed.until(lambda: worker.tree.status is not None, bed.slack)


def _drop(bed: Testbed, lane: str, link: Link) -> None:
    is_request = bed.fault.kind is Kind.DROP_REQUEST
    what = "request" if is_request else "reply"
    bed.fire(lane, f"the {what} is dropped with its connection {_place(bed.fault)}")
    if is_request or bed.fault.at is Point.FETCH:
        link.cut()
    else:
        link.cut_at_reply(bed.slack)


async def _await_exit(bed: Testbed, worker: Worker) -> None:
    """As under any service manager, SIGKILL follows a SIGTERM that was not obeyed."""
    if not await bed.until(lambda: worker.tree.status is not None, 10 * bed.slack):
        bed.log(f"worker {worker.name}", f"{worker.name} has not stopped, and is killed")
        await bed.kill(worker)


async def _take_over(bed: Testbed, paused: Worker, job: Job, resumed: asyncio.Event) -> None:
    """Another worker finishes the job if it can. Then the paused one goes on where it was."""
    patience, lane = bed.system.patience, f"worker {paused.name}"
    await start_and_probe(bed)
    with bed.suspicious_if_long():
        await bed.until(lambda: _was_taken_over(bed, job), patience + bed.slack)
    if not _was_taken_over(bed, job):
        bed.log(lane, f"the connections of {paused.name} time out")  # Its lease may be those.
        paused.proxy.cut()
        await bed.until(lambda: _was_taken_over(bed, job), 2 * bed.slack)
    is_finished = _was_taken_over(bed, job) and not await await_jobs(bed, patience)
    if is_finished:
        await probe(bed)
        await asyncio.sleep(bed.slack)  # Without observe, this is how its report is known to be in.
    attempts = job.attempts
    bed.log(lane, f"{paused.name} resumes")
    paused.is_paused = False
    paused.tree.signal_all(signal.SIGCONT)
    resumed.set()
    if is_finished and job.state != "dead":
        # After a pause at the fetch, its own first run is still to come.
        allowed = attempts + (bed.fault.at is Point.FETCH)
        if await bed.until(lambda: job.attempts > allowed, patience + bed.slack):
            bed.note_violation(names.FINISHED_STAYS_FINISHED, "", "It had succeeded before.")
        await bed.observe(job)
        bed.tested(names.FINISHED_STAYS_FINISHED)


def _was_taken_over(bed: Testbed, job: Job) -> bool:
    return job.successes > (bed.fault.at is Point.SUCCESS)


async def _disturb_the_producer(bed: Testbed) -> None:
    async def act(link: Link) -> None:
        _drop(bed, "producer", link)

    job = bed.new_job(_THE_JOB)
    bed.trap = Trap(Point.ENQUEUE, tuple(spellings(job.payload)), bed.fault.nth, act)
    with suppress(RefusedError):
        await bed.enqueue(job)
    await bed.until(lambda: bed.has_fired, 5 * bed.slack)  # It need not have awaited a reply.
    bed.trap = None
    if not bed.has_fired:
        raise InconclusiveError("the proxy saw no such exchange")
    bed.log("producer", "the enqueue returns" if job.is_owed else "the enqueue raises")
    await drain(bed)
    await bed.until(lambda: job.attempts > 1, bed.slack)
    if job.attempts > 1:
        bed.note_violation(names.NO_DUPLICATE_AT_ENQUEUE, "", "It was enqueued only once.")
    bed.tested(names.NO_DUPLICATE_AT_ENQUEUE)


# Handlers that misbehave


async def _errors(bed: Testbed, _: Worker) -> None:
    """One job fails at all its attempts but the last, and the other at all."""
    limit = bed.system.max_attempts

    async def flaky(attempt: Attempt) -> str | None:
        return PLAIN_ERROR if attempt.number < (limit or 2) else None

    async def doomed(attempt: Attempt) -> str | None:
        if limit and attempt.job.errors >= limit:
            problem = f"That is attempt {attempt.number} of {limit}."
            bed.note_violation(names.BOUNDED_ATTEMPTS, "", problem)
            return None
        return PLAIN_ERROR

    bed.has_fired = True
    first = await bed.enqueue(bed.new_job("job 1", flaky))
    if limit:
        second = await bed.enqueue(bed.new_job("job 2", doomed))
        second.is_owed = False
    await drain(bed)
    if not limit:
        return
    if _is_dead(first) or (not first.successes and first.errors > 1):
        problem = f"It had {first.attempts} of {limit} attempts."
        bed.note_violation(names.BOUNDED_ATTEMPTS, "job 1 is given up", problem)
    await bed.until(lambda: second.attempts > limit, bed.system.patience + bed.slack)
    bed.tested(names.BOUNDED_ATTEMPTS if second.errors >= limit else None)


async def _error_texts(bed: Testbed, _: Worker) -> None:
    def failing_once(text: str) -> Script:
        async def script(attempt: Attempt) -> str | None:
            return text if attempt.number == 1 else None

        return script

    control = await bed.enqueue(bed.new_job("job 1", failing_once(PLAIN_ERROR)))
    await _expect(bed, lambda: control.successes, "even a plain error is not retried")
    bed.has_fired = True
    for number, text in enumerate(AWKWARD_ERRORS, 2):
        await bed.enqueue(bed.new_job(f"job {number}", failing_once(text)))
    await drain(bed)


async def _slow(bed: Testbed, _: Worker) -> None:
    is_over = asyncio.Event()

    async def script(attempt: Attempt) -> None:
        if attempt.number == 1:
            bed.fire(f"worker {attempt.worker.name}", "the handler takes its time")
            await is_over.wait()
            if attempt.job.attempts > 1 and not attempt.call.is_abandoned:
                bed.note_violation(names.ONE_HOLDER, "", "Its first run was still going on.")

    job = await bed.enqueue(bed.new_job(_THE_JOB, script))
    await _expect(bed, lambda: bed.has_fired, "the job did not run")
    await start_and_probe(bed)
    await bed.until(lambda: job.attempts > 1, bed.system.patience + bed.slack)
    is_over.set()
    await bed.until(lambda: not job.running, bed.slack)
    await drain(bed)
    bed.tested(names.ONE_HOLDER)


async def _kill_the_handler(bed: Testbed, attempt: Attempt) -> None:
    worker = attempt.worker
    if worker.tree.kill_owner_of(attempt.call.port):
        bed.fire(f"worker {worker.name}", f"{attempt.job.name} kills its process")
        while not attempt.call.is_abandoned:
            await asyncio.sleep(0.02)


async def _crash(bed: Testbed, _: Worker) -> None:
    async def script(attempt: Attempt) -> None:
        if attempt.number == 1:
            await _kill_the_handler(bed, attempt)

    await bed.enqueue(bed.new_job(_THE_JOB, script))
    await _expect(bed, lambda: bed.has_fired, "the handler's process was not found")
    await drain(bed)


async def _poison(bed: Testbed, _: Worker) -> None:
    """Its neighbours take their time, so that they are in flight if the worker allows it."""
    limit = bed.system.max_crashes
    most = (limit or _CRASHES_WITHOUT_A_LIMIT) + 1

    async def poisonous(attempt: Attempt) -> None:
        if limit and attempt.number > limit:
            problem = f"That is run {attempt.number}, and {limit} may end in a crash."
            bed.note_violation(names.BOUNDED_CRASHES, "", problem)
        if attempt.number <= most:
            await asyncio.sleep(_SETTLING_SECONDS)
            await _kill_the_handler(bed, attempt)

    async def innocent(attempt: Attempt) -> None:
        await asyncio.sleep(3 * _SETTLING_SECONDS)

    poison = await bed.enqueue(bed.new_job("the poison", poisonous))
    poison.is_owed = False
    for name in ("job 2", "job 3"):
        await bed.enqueue(bed.new_job(name, innocent))
    await _expect(bed, lambda: bed.has_fired, "the handler's process was not found")
    await drain(bed)
    poison.is_owed = True
    await await_jobs(bed, bed.system.patience)
    bed.tested(names.BOUNDED_CRASHES)


# A broker that is away


async def _outage(bed: Testbed, worker: Worker) -> None:
    """A handler succeeds and another fails while their reports cannot be made."""
    is_away = asyncio.Event()

    def ending(error: str | None) -> Script:
        async def script(attempt: Attempt) -> str | None:
            await is_away.wait()
            return error if attempt.number == 1 else None

        return script

    may_fail = bed.system.max_attempts != 1
    jobs = [
        await bed.enqueue(bed.new_job(f"job {number}", ending(error)))
        for number, error in enumerate((PLAIN_ERROR if may_fail else None, None, None), 1)
    ]
    await _expect(bed, lambda: any(job.attempts for job in jobs), "no job ran")
    if bed.fault.kind is Kind.RESTART:
        bed.fire("broker", "the broker is killed, and started again")
        await bed.restart_broker(is_away)
    else:
        await asyncio.gather(_be_away(bed, worker, 1), _set_soon(is_away))
    await drain(bed)


async def _set_soon(event: asyncio.Event) -> None:
    await asyncio.sleep(0.02)
    event.set()


async def _outages(bed: Testbed, worker: Worker) -> None:
    """A worker may go deaf at only one reconnection in many."""
    for share in islice(cycle(_OUTAGE_SHARES), _OUTAGES):
        await asyncio.sleep(min(_SETTLING_SECONDS, bed.system.patience / 10))
        await _be_away(bed, worker, share)
        if not await probe(bed):
            return
    bed.tested(bed.blame.exited, bed.blame.deaf)


async def _be_away(bed: Testbed, worker: Worker, share: float) -> None:
    seconds = share * min(_LONGEST_OUTAGE_SECONDS, bed.system.patience / 4)
    reset = bed.fault.kind is Kind.RESETS
    if not worker.proxy.was_used.is_set():
        raise InconclusiveError("the worker does not connect through the proxy")
    worker.proxy.refuse()
    worker.proxy.cut(reset=reset)
    away = f" and refused for {seconds:.2g} s" if seconds else ""
    bed.fire("broker", f"connections are {'reset' if reset else 'closed'}{away}")
    await asyncio.sleep(seconds)
    await worker.proxy.open()


_SCENARIOS: dict[Kind, Callable[[Testbed, Worker], Awaitable[None]]] = {
    Kind.ERRORS: _errors,
    Kind.ERROR_TEXTS: _error_texts,
    Kind.SLOW: _slow,
    Kind.CRASH: _crash,
    Kind.POISON: _poison,
    Kind.OUTAGE: _outage,
    Kind.RESTART: _outage,
    Kind.CLOSES: _outages,
    Kind.RESETS: _outages,
}
