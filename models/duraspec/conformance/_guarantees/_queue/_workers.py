"""The workers' moves and the passing of time, and what must come of them.

The holder of the lease is obeyed. A late worker, whose lease has ended but whose job nobody has
claimed since, may be obeyed or ignored. A stale one, whose job was taken over, must be ignored.
Whether a report is answered with an error does not matter; only the jobs are checked.
"""

import time
from contextlib import suppress
from typing import NoReturn

from duraspec._internal import guarantee_names as names
from duraspec.conformance._guarantees._harness import RefusedError, quoted
from duraspec.conformance._guarantees._queue._model import (
    DEAD,
    DONE,
    HELD,
    LEASE,
    LINGERING,
    RACERS,
    VERBS,
    WAITING,
    Aborted,
    Capabilities,
    Claim,
    Heartbeat,
    Holder,
    Job,
    Model,
    Outcome,
    Race,
    Settle,
    allowed_states,
    blame_for_loss,
    blame_for_state,
    first_difference,
    guarantee_of_cancel,
    settled_states,
)
from duraspec.core import Json

_LEAST_ROUNDS = 3
_PAUSE_SECONDS = 0.05
_BLOCKINGS_WITHOUT_A_LIMIT = 10
STALE = {
    Outcome.SUCCESS: names.STALE_SUCCESS,
    Outcome.RETRY: names.STALE_RETRY,
    Outcome.FAIL: names.STALE_FAILURE,
}
_KEPT_CHARACTERS = 200


def most_blockings(capabilities: Capabilities) -> int:
    """A job may keep others waiting for as many attempts as it has, and a little longer."""
    return (
        capabilities.max_attempts + 2 if capabilities.max_attempts else _BLOCKINGS_WITHOUT_A_LIMIT
    )


def most_crashes(capabilities: Capabilities) -> int:
    """Far past any limit that was declared."""
    limits = capabilities.max_attempts or 0, capabilities.max_crashes or 0
    return sum(limits) + _BLOCKINGS_WITHOUT_A_LIMIT


def lapse(model: Model) -> None:
    leases = sum(job.is_leased for job in model.jobs.values())
    model.log(("time passes", "the lease lapses", "the leases lapse")[min(leases, 2)])
    _let_pass(model, "lapse", LEASE)


def linger(model: Model) -> None:
    model.log("two thirds of a lease pass")
    _let_pass(model, "linger", LINGERING)


def claim(model: Model, move: Claim) -> None:
    _note_the_tests_of_a_claim(model)
    reply = _ask(model)
    if reply is None:
        model.check_jobs()
        _check_stale_heartbeats(model)
        reply = _wait_for_a_job(model) or _wait_for_cancels(model)
    if reply is not None:
        _hand_out(model, move.worker, reply)
    else:
        model.log("a claim finds nothing")
        for job in model.jobs.values():
            if job.is_leased:
                note_blocking(model, job)
            elif job.cancelled_while_held:
                model.tested(guarantee_of_cancel(job))
            elif job.may_be_finished and not job.may_be_cancelled:
                model.note_ending(job)
    model.check_jobs()


def race(model: Model, move: Race) -> None:
    _note_the_tests_of_a_claim(model)
    model.log(f"{RACERS} workers ask at once")
    replies = model.client("claim_together", workers=RACERS)["claims"]
    for worker, reply in enumerate(replies[:RACERS], move.worker):
        if reply.get("job") is not None:
            _hand_out(model, worker, reply)
    model.check_jobs()


def note_blocking(model: Model, job: Job) -> None:
    """A worker was free for a fresh job during this attempt, and has not got one."""
    fresh = next((each for each in model.jobs.values() if each.is_owed and not each.attempts), None)
    if fresh and not job.is_written_off:
        job.blockings.add(job.attempts)
        if len(job.blockings) >= most_blockings(model.capabilities):
            problem = f"It was not handed out in {len(job.blockings)} attempts at {job.name}."
            model.note_violation(names.NO_POISON_BLOCKING, f"{fresh.name} still waits", problem)


def _let_pass(model: Model, op: str, thirds: int) -> None:
    model.client(op)
    for holder in model.holders.values():
        had_the_lease = holder.has_the_lease
        holder.age += thirds
        holder.silence += thirds
        holder.job.lapses += had_the_lease and not holder.has_the_lease
    model.check_jobs()


def _note_the_tests_of_a_claim(model: Model) -> None:
    for job in model.jobs.values():
        if job.holder and job.is_leased:
            by_heartbeat = job.holder.lives_by_heartbeat
            model.tested(names.HEARTBEAT_KEEPS_LEASE if by_heartbeat else names.ONE_HOLDER)
        elif job.is_finished:
            model.tested(names.FINISHED_STAYS_FINISHED)


def _ask(model: Model) -> Json:
    try:
        reply = model.client("claim")
    except RefusedError:
        if not any(job.is_awkward and not job.is_finished for job in model.jobs.values()):
            raise
        return None
    return None if reply.get("job") is None else reply


def _check_stale_heartbeats(model: Model) -> None:
    """A lease that outlasts its time was renewed, unless it never ends, which is another fault."""
    for job in model.jobs.values():
        holder = job.holder
        if not (holder and holder.has_a_stale_heartbeat and job.has_lapsed and job.state == HELD):
            continue
        holder.has_a_stale_heartbeat = False
        if holder.silence == 2 * LINGERING and len(model.jobs) == 1 and job.is_owed:
            model.log(f"{job.name} is still held")
            _wait_for_a_job(model)
            problem = f"{holder.name} had been silent for longer than a lease."
            model.abort(names.STALE_HEARTBEAT, "only then is it released", problem)


def _wait_for_a_job(model: Model) -> Json:
    """Backoff is the system's business. But with nobody at work, a job must come out in the end."""
    if any(job.is_leased for job in model.jobs.values()):
        return None
    deadline, rounds = time.monotonic() + model.capabilities.patience, 0
    while owed := [job for job in model.jobs.values() if job.is_owed]:
        if rounds >= _LEAST_ROUNDS:
            if time.monotonic() >= deadline:
                _give_up(model, owed)
            time.sleep(_PAUSE_SECONDS)
        if not rounds:
            model.log("time passes")
        rounds += 1
        _let_pass(model, "lapse", LEASE)
        for _ in owed:
            if (reply := _ask(model)) is not None:
                return reply
    return None


def _wait_for_cancels(model: Model) -> Json:
    """A cancel may wait for the holder, but not for one who has reported or is gone."""
    if "lapse" in model.capabilities.lacks or any(job.is_leased for job in model.jobs.values()):
        return None
    for job in model.visible_jobs:
        if job.cancelled_while_held and job.state == HELD and not job.is_written_off:
            model.log("time passes")
            for _ in range(_LEAST_ROUNDS):
                _let_pass(model, "lapse", LEASE)
                if (reply := _ask(model)) is not None:
                    return reply
            if job.state == HELD:
                ending = f"{job.name} is still held"
                model.abort(guarantee_of_cancel(job), ending, "Nobody was at work on it.", job)
    return None


def _give_up(model: Model, owed: list[Job]) -> NoReturn:
    job = min(owed, key=lambda each: (each.is_awkward, each.attempts))
    others = [each for each in model.jobs.values() if each is not job]
    if job.has_lapsed:
        name = names.REDELIVERY
    elif not (job.attempts or job.is_awkward) and any(map(_is_troubled, others)):
        name = names.NO_POISON_BLOCKING
    else:
        name = blame_for_loss(job)
    state = "away" if model.is_blind else job.state
    problem = f"It stayed {state}, however much time passed, though nobody was at work."
    model.abort(name, f"no claim gets {job.name} any more", problem, *owed)


def _is_troubled(job: Job) -> bool:
    return job.state != DONE and bool(job.is_awkward or job.attempts)


def _hand_out(model: Model, worker: int, reply: Json) -> None:
    name, job = model.new_worker_name(), model.job_with(reply["job"])
    if job is None:
        _fail_unknown_job(model, name, reply.get("payload") or "")
    model.log(f"{name} claims {job.name}")
    if (job.is_finished or job.is_leased) and not job.is_written_off:
        guarantee, problem = blame_for_state(job, WAITING)
        model.abort(guarantee, "", problem, job)
    if job.cancelled_while_held:
        model.note_violation(guarantee_of_cancel(job), "", "It had been cancelled.")
    job.may_be_finished = False
    if not job.is_written_off:
        _check_attempts(model, job)
    _check_payload(model, job, reply.get("payload") or "")
    if job.has_lapsed:
        model.tested(names.REDELIVERY)
    if not job.attempts and any(each.retries or each.lapses for each in model.jobs.values()):
        model.tested(names.NO_POISON_BLOCKING)
    job.attempts += 1
    token = job.id if reply.get("claim") is None else reply["claim"]
    job.holder = model.holders[worker] = Holder(name, job, token)


def _fail_unknown_job(model: Model, worker: str, payload: str) -> NoReturn:
    name = model.unwanted.get(payload, names.ONE_HOLDER)
    if name is None:
        raise Aborted  # An enqueue that ended in an error may have happened.
    model.abort(name, f"{worker} claims a job that should not exist", "No enqueue gave its id.")


def _check_attempts(model: Model, job: Job) -> None:
    limit, crashes = model.capabilities.max_attempts, model.capabilities.max_crashes
    # Lapses that have a limit of their own do not count as attempts.
    if limit is not None and (job.retries if crashes else job.attempts) >= limit:
        name = names.BOUNDED_ATTEMPTS if job.retries >= limit else names.BOUNDED_CRASHES
        model.note_violation(name, "", f"That is attempt {job.attempts + 1} of {limit}.")
    elif crashes and job.attempts - job.retries - job.late_retries >= crashes:
        model.note_violation(names.BOUNDED_CRASHES, "", f"Only {crashes} may end in a lapse.")
    if (limit or crashes) and job.lapses >= most_crashes(model.capabilities):
        model.note_violation(names.CRASHES_END, "", f"Its lease had lapsed {job.lapses} times.")


def _check_payload(model: Model, job: Job, payload: str) -> None:
    if job.is_awkward:
        model.tested(names.PAYLOADS_SURVIVE)
    if payload != job.payload:
        problem = first_difference(job.payload, payload)
        model.note_violation(names.PAYLOADS_SURVIVE, "its payload has changed", problem)


def settle(model: Model, move: Settle) -> None:
    holder = model.holders[move.worker]
    job, error_before = holder.job, holder.job.error
    error = f"error of {holder.name}" if move.error is None else move.error
    manner = "" if move.error is None else f" with the error {quoted(move.error)}"
    model.log(f"{holder.name} {VERBS[move.outcome]}{manner}")
    refusal = _report(model, holder, move.outcome, error)
    is_in_time = not holder.is_stale and holder.silence < LEASE
    job.reported_since_its_cancel |= job.cancelled_while_held and is_in_time
    if holder.is_stale and not job.is_written_off:
        _check_stale(model, holder, STALE[move.outcome], error_before)
    elif job.is_finished:
        model.tested(names.FINISHED_STAYS_FINISHED)
        model.check_jobs()
    elif holder.has_the_lease and not job.is_uncertain:
        _check_holder(model, holder, move, refusal)
        _check_error_text(model, job, error, is_awkward=move.error is not None)
    else:
        job.late_retries += move.outcome is Outcome.RETRY
        holder.settled |= job.may_be_cancelled or job.is_written_off
        obeyed = settled_states(job, move.outcome, model.capabilities)
        model.check_jobs(job, obeyed | allowed_states(job, model.capabilities))


def heartbeat(model: Model, move: Heartbeat) -> None:
    holder = model.holders[move.worker]
    job, error_before = holder.job, holder.job.error
    model.log(f"{holder.name} sends a heartbeat")
    with suppress(RefusedError):
        model.client("heartbeat", claim=holder.claim)
    if not holder.is_stale or job.is_written_off:
        holder.silence = 0 if holder.has_the_lease else holder.silence
        model.check_jobs()
        return
    if job.holder and job.is_leased and job.holder.silence:
        job.holder.has_a_stale_heartbeat = True
    _check_stale(model, holder, names.STALE_HEARTBEAT, error_before)


def _report(model: Model, holder: Holder, outcome: Outcome, error: str) -> str:
    """Returns the refusal, as a sentence, if there was one."""
    text = "" if outcome is Outcome.SUCCESS else error
    try:
        model.client("settle", claim=holder.claim, outcome=outcome.value, error_text=text)
    except RefusedError as refusal:
        return f" Its {str(refusal).splitlines()[0]}"
    return ""


def _check_holder(model: Model, holder: Holder, move: Settle, refusal: str) -> None:
    job, by_heartbeat = holder.job, holder.lives_by_heartbeat

    def blame(_: Job, state: str) -> tuple[str, str]:
        problem = f"{holder.name} held the lease.{refusal}"
        if move.error is not None:
            return names.ERROR_TEXTS_SURVIVE, problem
        if move.outcome is Outcome.RETRY and state == DEAD:
            limit = model.capabilities.max_attempts
            return names.BOUNDED_ATTEMPTS, f"That was attempt {job.attempts} of {limit or 'many'}."
        return names.HEARTBEAT_KEEPS_LEASE if by_heartbeat else names.NO_LOSS, problem

    holder.settled = True
    job.retries += move.outcome is Outcome.RETRY
    model.check_jobs(job, settled_states(job, move.outcome, model.capabilities), blame)
    if move.outcome is Outcome.RETRY and not job.is_finished:
        note_blocking(model, job)


def _check_error_text(model: Model, job: Job, error: str, *, is_awkward: bool) -> None:
    """A system may wrap a text, cut a long one, and do as it likes with U+0000."""
    if not model.capabilities.keeps_errors or job.is_written_off:
        return
    if job.state == WAITING and not is_awkward:
        model.tested(names.ERRORS_SURVIVE_RETRIES)
        if error not in (job.error or ""):
            ending = f"the error of {job.name} reads {quoted(job.error)}"
            problem = f"It should hold {quoted(error)}."
            model.note_violation(names.ERRORS_SURVIVE_RETRIES, ending, problem)
    if job.state != DEAD:
        return
    if is_awkward:
        model.tested(names.ERROR_TEXTS_SURVIVE)
    kept = error.partition("\0")[0][:_KEPT_CHARACTERS]
    if kept not in (job.error or ""):
        ending = f"the error of {job.name} reads {quoted(job.error)}"
        model.note_violation(names.ERROR_TEXTS_SURVIVE, ending, f"It should hold {quoted(kept)}.")


def _check_stale(model: Model, holder: Holder, name: str, error_before: str | None) -> None:
    model.tested(name)
    model.stale_moves[len(model.moves) - 1] = name
    for job, state in model.observe_all():
        if state not in allowed_states(job, model.capabilities):
            _fail_stale_report(model, holder, name, job, state)
        if job is holder.job and state == job.state and job.error != error_before:
            ending = f"the error of {job.name} reads {quoted(job.error)}"
            model.abort(name, ending, f"It read {quoted(error_before)} before.", job)
        model.accept(job, state)


def _fail_stale_report(model: Model, stale: Holder, name: str, job: Job, state: str) -> NoReturn:
    ending = f"{job.name} is {state}"
    problem = f"It was {job.state} until {stale.name} reported on a lease that had been taken over."
    if job.is_finished:
        model.note_violation(names.FINISHED_STAYS_FINISHED, ending, f"It was {job.state} before.")
    elif job.holder and job.is_leased and state == DEAD:
        # Show the harm, if it lasts: work that succeeded stands as failed.
        _report(model, job.holder, Outcome.SUCCESS, "")
        if model.observe(job.id)[0] == DEAD:
            model.log(f"{job.holder.name} succeeds")
            model.observe_all()
    model.abort(name, ending, problem, job)
