"""The producer's moves, and what must come of them."""

from contextlib import suppress

from duraspec.core import Json
from duraspec.guarantees import _catalog as names
from duraspec.guarantees._examination import RefusedError, quoted
from duraspec.guarantees._queue._jobs import FINISHED, GONE, OPEN, Job
from duraspec.guarantees._queue._moves import Cancel, Enqueue
from duraspec.guarantees._queue._scene import Scene


def first_with_key(scene: Scene, key: str | None) -> Job | None:
    return next((job for job in scene.jobs.values() if key is not None and job.key == key), None)


def guarantee_of_key(first: Job) -> str:
    return names.KEYS_LAST if first.attempts else names.KEYS_DEDUPLICATE


def enqueue(scene: Scene, move: Enqueue) -> None:
    if first := first_with_key(scene, move.key):
        _enqueue_again(scene, first)
        return
    name = scene.new_job_name()
    payload = f"payload of {name}" if move.payload is None else move.payload
    scene.tell(f"{name} is enqueued{_manner(move)}")
    try:
        identifier = _send(scene, move, payload)
    except RefusedError:
        if move.payload is None and move.key is None:
            raise
        scene.tell("that is refused")
        scene.unwanted[payload] = None
    else:
        if move.commit is False:
            _roll_back(scene, name, identifier, payload)
        else:
            _admit(scene, move, Job(name, identifier, payload))
    scene.look()


def cancel(scene: Scene, move: Cancel) -> None:
    job = scene.jobs[move.job]
    scene.tell(f"{job.name} is cancelled")
    with suppress(RefusedError):
        scene.client("cancel", job=job.id)
    if job.is_finished:
        scene.look()
    elif job.is_leased or job.has_lapsed or job.may_be_cancelled:
        job.may_be_cancelled = True
        scene.look()
    else:
        scene.tested(names.CANCEL_STOPS)
        job.cancelled = True
        scene.look(job, FINISHED)


def _manner(move: Enqueue) -> str:
    manner = "" if move.payload is None else f" with the payload {quoted(move.payload)}"
    if move.key is not None:
        return f"{manner} under the key {quoted(move.key)}"
    if move.commit is not None:
        return f"{manner} in a transaction that {'commits' if move.commit else 'rolls back'}"
    return manner


def _send(scene: Scene, move: Enqueue, payload: str) -> Json:
    if move.key is not None:
        reply = scene.client("enqueue_once", payload=payload, key=move.key)
    elif move.commit is not None:
        reply = scene.client("enqueue_in_transaction", payload=payload, commit=move.commit)
    else:
        reply = scene.client("enqueue", payload=payload)
    if reply.get("job") is None and move.payload is not None:
        raise RefusedError("enqueue gave no id")
    return reply.get("job")


def _admit(scene: Scene, move: Enqueue, job: Job) -> None:
    other = scene.job_with(job.id)
    if job.id is None or (other and other.state != GONE):
        name = names.NO_LOSS if move.key is None else names.KEYS_DEDUPLICATE
        ending = f"it is taken for {other.name if other else 'a duplicate'}"
        scene.derail(name, ending, "It was a new job.")
    job.is_awkward = move.payload is not None
    job.key = move.key
    job.in_transaction = bool(move.commit)
    scene.jobs[move.job] = job


def _roll_back(scene: Scene, name: str, identifier: Json, payload: str) -> None:
    scene.tested(names.TRANSACTIONAL_ENQUEUE)
    scene.unwanted[payload] = names.TRANSACTIONAL_ENQUEUE
    if identifier is not None and (state := scene.observe(identifier)[0]) in OPEN:
        scene.derail(names.TRANSACTIONAL_ENQUEUE, f"{name} is {state}", "It should not exist.")


def _enqueue_again(scene: Scene, first: Job) -> None:
    name = guarantee_of_key(first)
    scene.tell(f"{first.name} is enqueued again under its key")
    scene.tested(name)
    scene.unwanted[first.payload] = name
    identifier = None
    with suppress(RefusedError):
        identifier = scene.client("enqueue_once", payload=first.payload, key=first.key).get("job")
    if identifier not in (None, first.id) and scene.observe(identifier)[0] in OPEN:
        scene.derail(name, "a second job exists", f"The first was still {first.state}.")
    scene.look()
