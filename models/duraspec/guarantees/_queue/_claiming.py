"""Claims and the passing of time, and what must come of them."""

import time
from typing import NoReturn

from duraspec.core import Json
from duraspec.guarantees import _catalog as names
from duraspec.guarantees._examination import RefusedError
from duraspec.guarantees._queue import _jobs as jobs
from duraspec.guarantees._queue._jobs import HELD, LEASE, LINGERING, WAITING, Holder, Job, Traits
from duraspec.guarantees._queue._moves import RACERS, Claim, Race
from duraspec.guarantees._queue._scene import Derailed, Scene, first_difference

_LEAST_ROUNDS = 3
_PAUSE_SECONDS = 0.05
_BLOCKINGS_WITHOUT_A_LIMIT = 10


def most_blockings(traits: Traits) -> int:
    """A job may keep others waiting for as many attempts as it has, and a little longer."""
    return traits.max_attempts + 2 if traits.max_attempts else _BLOCKINGS_WITHOUT_A_LIMIT


def lapse(scene: Scene) -> None:
    leases = sum(job.is_leased for job in scene.jobs.values())
    scene.tell(("time passes", "the lease lapses", "the leases lapse")[min(leases, 2)])
    _let_pass(scene, "lapse", LEASE)


def linger(scene: Scene) -> None:
    scene.tell("two thirds of a lease pass")
    _let_pass(scene, "linger", LINGERING)


def claim(scene: Scene, move: Claim) -> None:
    _note_the_tests_of_a_claim(scene)
    reply = _ask(scene)
    if reply is None:
        scene.look()
        _judge_stale_heartbeats(scene)
        reply = _insist(scene)
    if reply is not None:
        _hand_out(scene, move.worker, reply)
    else:
        scene.tell("a claim finds nothing")
        for job in scene.jobs.values():
            if job.is_leased:
                note_blocking(scene, job)
    scene.look()


def race(scene: Scene, move: Race) -> None:
    _note_the_tests_of_a_claim(scene)
    scene.tell(f"{RACERS} workers ask at once")
    replies = scene.client("claim_together", workers=RACERS)["claims"]
    for worker, reply in enumerate(replies[:RACERS], move.worker):
        if reply.get("job") is not None:
            _hand_out(scene, worker, reply)
    scene.look()


def note_blocking(scene: Scene, job: Job) -> None:
    """A worker was free for a fresh job during this attempt, and has not got one."""
    fresh = next((each for each in scene.jobs.values() if each.is_owed and not each.attempts), None)
    if fresh:
        job.blockings.add(job.attempts)
        if len(job.blockings) >= most_blockings(scene.traits):
            problem = f"It was not handed out in {len(job.blockings)} attempts at {job.name}."
            scene.note_breach(names.NO_POISON_BLOCKING, f"{fresh.name} still waits", problem)


def _let_pass(scene: Scene, op: str, thirds: int) -> None:
    scene.client(op)
    for holder in scene.holders.values():
        had_the_lease = holder.has_the_lease
        holder.age += thirds
        holder.silence += thirds
        holder.job.lapses += had_the_lease and not holder.has_the_lease
    scene.look()


def _note_the_tests_of_a_claim(scene: Scene) -> None:
    for job in scene.jobs.values():
        if job.holder and job.is_leased:
            by_heartbeat = job.holder.lives_by_heartbeat
            scene.tested(names.HEARTBEAT_KEEPS_LEASE if by_heartbeat else names.ONE_HOLDER)
        elif job.is_finished:
            scene.tested(names.FINISHED_STAYS_FINISHED)


def _ask(scene: Scene) -> Json:
    try:
        reply = scene.client("claim")
    except RefusedError:
        if not any(job.is_awkward and not job.is_finished for job in scene.jobs.values()):
            raise
        return None
    return None if reply.get("job") is None else reply


def _judge_stale_heartbeats(scene: Scene) -> None:
    """A lease that outlasts its time was renewed, unless it never ends, which is another fault."""
    for job in scene.jobs.values():
        holder = job.holder
        if not (holder and holder.has_a_stale_heartbeat and job.has_lapsed and job.state == HELD):
            continue
        holder.has_a_stale_heartbeat = False
        if holder.silence == 2 * LINGERING and len(scene.jobs) == 1 and job.is_owed:
            scene.tell(f"{job.name} is still held")
            _insist(scene)
            problem = f"{holder.name} had been silent for longer than a lease."
            scene.derail(names.STALE_HEARTBEAT, "only then is it released", problem)


def _insist(scene: Scene) -> Json:
    """Backoff is the system's business. But with nobody at work, a job must come out in the end."""
    if any(job.is_leased for job in scene.jobs.values()):
        return None
    deadline, rounds = time.monotonic() + scene.traits.patience, 0
    while owed := [job for job in scene.jobs.values() if job.is_owed]:
        if rounds >= _LEAST_ROUNDS:
            if time.monotonic() >= deadline:
                _give_up(scene, owed)
            time.sleep(_PAUSE_SECONDS)
        if not rounds:
            scene.tell("time passes")
        rounds += 1
        _let_pass(scene, "lapse", LEASE)
        for _ in owed:
            if (reply := _ask(scene)) is not None:
                return reply
    return None


def _give_up(scene: Scene, owed: list[Job]) -> NoReturn:
    job = min(owed, key=lambda each: (each.is_awkward, each.attempts))
    others = [each for each in scene.jobs.values() if each is not job]
    if job.has_lapsed:
        name = names.REDELIVERY
    elif not (job.attempts or job.is_awkward) and any(map(_is_troubled, others)):
        name = names.NO_POISON_BLOCKING
    else:
        name = jobs.blame_for_losing(job)
    problem = f"It stayed {job.state}, however much time passed, though nobody was at work."
    scene.derail(name, f"no claim gets {job.name} any more", problem)


def _is_troubled(job: Job) -> bool:
    return job.state != jobs.DONE and bool(job.is_awkward or job.attempts)


def _hand_out(scene: Scene, worker: int, reply: Json) -> None:
    name, job = scene.new_worker_name(), scene.job_with(reply["job"])
    if job is None:
        _reject_a_stranger(scene, name, reply.get("payload") or "")
    scene.tell(f"{name} claims {job.name}")
    if job.is_finished or job.is_leased:
        guarantee, problem = jobs.blame_for_straying(job, WAITING)
        scene.derail(guarantee, "", problem)
    _judge_attempts(scene, job)
    _judge_payload(scene, job, reply.get("payload") or "")
    if job.has_lapsed:
        scene.tested(names.REDELIVERY)
    if not job.attempts and any(each.retries or each.lapses for each in scene.jobs.values()):
        scene.tested(names.NO_POISON_BLOCKING)
    job.attempts += 1
    token = job.id if reply.get("claim") is None else reply["claim"]
    job.holder = scene.holders[worker] = Holder(name, job, token)


def _reject_a_stranger(scene: Scene, worker: str, payload: str) -> NoReturn:
    name = scene.unwanted.get(payload, names.ONE_HOLDER)
    if name is None:
        raise Derailed  # An enqueue that ended in an error may have happened.
    scene.derail(name, f"{worker} claims a job that should not exist", "No enqueue gave its id.")


def _judge_attempts(scene: Scene, job: Job) -> None:
    limit = scene.traits.max_attempts
    if limit is not None and job.attempts >= limit:
        name = names.BOUNDED_ATTEMPTS if job.retries >= limit else names.BOUNDED_CRASHES
        scene.note_breach(name, "", f"That is attempt {job.attempts + 1} of {limit}.")


def _judge_payload(scene: Scene, job: Job, payload: str) -> None:
    if job.is_awkward:
        scene.tested(names.PAYLOADS_SURVIVE)
    if payload != job.payload:
        problem = first_difference(job.payload, payload)
        scene.note_breach(names.PAYLOADS_SURVIVE, "its payload has changed", problem)
