"""A worker's reports, and what must come of them.

The holder of the lease is obeyed. A late worker, whose lease has ended but whose job nobody has
claimed since, may be obeyed or ignored. A stale one, whose job was taken over, must be ignored.
Whether a report is answered with an error does not matter; only the jobs are judged.
"""

from contextlib import suppress
from typing import NoReturn

from duraspec.guarantees import _catalog as names
from duraspec.guarantees._examination import RefusedError, quoted
from duraspec.guarantees._queue import _jobs as jobs
from duraspec.guarantees._queue._claiming import note_blocking
from duraspec.guarantees._queue._jobs import DEAD, Holder, Job
from duraspec.guarantees._queue._moves import Heartbeat, Outcome, Settle
from duraspec.guarantees._queue._scene import Scene

STALE = {
    Outcome.SUCCESS: names.STALE_SUCCESS,
    Outcome.RETRY: names.STALE_RETRY,
    Outcome.FAIL: names.STALE_FAILURE,
}
_VERBS = {Outcome.SUCCESS: "succeeds", Outcome.RETRY: "retries", Outcome.FAIL: "fails"}
_KEPT_CHARACTERS = 200


def settle(scene: Scene, move: Settle) -> None:
    holder = scene.holders[move.worker]
    job, error_before = holder.job, holder.job.error
    error = f"error of {holder.name}" if move.error is None else move.error
    manner = "" if move.error is None else f" with the error {quoted(move.error)}"
    scene.tell(f"{holder.name} {_VERBS[move.outcome]}{manner}")
    refusal = _report(scene, holder, move.outcome, error)
    if holder.is_stale:
        _judge_stale(scene, holder, STALE[move.outcome], error_before)
    elif job.is_finished:
        scene.tested(names.FINISHED_STAYS_FINISHED)
        scene.look()
    elif holder.has_the_lease and not job.may_be_cancelled:
        _judge_holder(scene, holder, move, refusal)
        _judge_error_text(scene, job, error, is_awkward=move.error is not None)
    else:
        job.late_retries += move.outcome is Outcome.RETRY
        holder.settled |= job.may_be_cancelled
        obeyed = jobs.settled_states(job, move.outcome, scene.traits)
        scene.look(job, obeyed | jobs.unprompted_states(job, scene.traits))


def heartbeat(scene: Scene, move: Heartbeat) -> None:
    holder = scene.holders[move.worker]
    job, error_before = holder.job, holder.job.error
    scene.tell(f"{holder.name} sends a heartbeat")
    with suppress(RefusedError):
        scene.client("heartbeat", claim=holder.claim)
    if not holder.is_stale:
        holder.silence = 0 if holder.has_the_lease else holder.silence
        scene.look()
        return
    if job.holder and job.is_leased and job.holder.silence:
        job.holder.has_a_stale_heartbeat = True
    _judge_stale(scene, holder, names.STALE_HEARTBEAT, error_before)


def _report(scene: Scene, holder: Holder, outcome: Outcome, error: str) -> str:
    """Returns the refusal, as a sentence, if there was one."""
    text = "" if outcome is Outcome.SUCCESS else error
    try:
        scene.client("settle", claim=holder.claim, outcome=outcome.value, error_text=text)
    except RefusedError as refusal:
        return f" Its {str(refusal).splitlines()[0]}"
    return ""


def _judge_holder(scene: Scene, holder: Holder, move: Settle, refusal: str) -> None:
    job, by_heartbeat = holder.job, holder.lives_by_heartbeat

    def blame(_: Job, state: str) -> tuple[str, str]:
        problem = f"{holder.name} held the lease.{refusal}"
        if move.error is not None:
            return names.ERROR_TEXTS_SURVIVE, problem
        if move.outcome is Outcome.RETRY and state == DEAD:
            limit = scene.traits.max_attempts
            return names.BOUNDED_ATTEMPTS, f"That was attempt {job.attempts} of {limit or 'many'}."
        return names.HEARTBEAT_KEEPS_LEASE if by_heartbeat else names.NO_LOSS, problem

    holder.settled = True
    job.retries += move.outcome is Outcome.RETRY
    scene.look(job, jobs.settled_states(job, move.outcome, scene.traits), blame)
    if move.outcome is Outcome.RETRY and not job.is_finished:
        note_blocking(scene, job)


def _judge_error_text(scene: Scene, job: Job, error: str, *, is_awkward: bool) -> None:
    """A system may wrap a text, cut a long one, and do as it likes with U+0000."""
    if job.state != DEAD or not scene.traits.keeps_errors:
        return
    if is_awkward:
        scene.tested(names.ERROR_TEXTS_SURVIVE)
    kept = error.partition("\0")[0][:_KEPT_CHARACTERS]
    if kept not in (job.error or ""):
        ending = f"the error of {job.name} reads {quoted(job.error)}"
        scene.note_breach(names.ERROR_TEXTS_SURVIVE, ending, f"It should hold {quoted(kept)}.")


def _judge_stale(scene: Scene, holder: Holder, name: str, error_before: str | None) -> None:
    scene.tested(name)
    scene.stale_moves[len(scene.moves) - 1] = name
    for job, state in scene.survey():
        if state not in jobs.unprompted_states(job, scene.traits):
            _convict(scene, holder, name, job, state)
        if job is holder.job and state == job.state and job.error != error_before:
            ending = f"the error of {job.name} reads {quoted(job.error)}"
            scene.derail(name, ending, f"It read {quoted(error_before)} before.")
        scene.accept(job, state)


def _convict(scene: Scene, stale: Holder, name: str, job: Job, state: str) -> NoReturn:
    ending = f"{job.name} is {state}"
    problem = f"It was {job.state} until {stale.name} reported on a lease that had been taken over."
    if job.is_finished:
        scene.note_breach(names.FINISHED_STAYS_FINISHED, ending, f"It was {job.state} before.")
    elif job.holder and job.is_leased and state == DEAD:
        # Show the harm, if it lasts: work that succeeded stands as failed.
        _report(scene, job.holder, Outcome.SUCCESS, "")
        if scene.observe(job.id)[0] == DEAD:
            scene.tell(f"{job.holder.name} succeeds")
            scene.survey()
    scene.derail(name, ending, problem)
