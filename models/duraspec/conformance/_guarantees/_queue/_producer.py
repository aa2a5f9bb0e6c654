"""The producer's moves, and what must come of them."""

from contextlib import suppress

from duraspec._internal import guarantee_names as names
from duraspec.conformance._guarantees._harness import RefusedError, quoted
from duraspec.conformance._guarantees._queue._model import (
    FINISHED,
    GONE,
    OPEN,
    Aborted,
    Cancel,
    Enqueue,
    Job,
    Model,
    Remove,
    Twin,
)
from duraspec.core import Json


def first_with_key(model: Model, key: str | None) -> Job | None:
    """The job that has the key now, or had it last."""
    keyed = (job for job in reversed(model.jobs.values()) if key is not None and job.key == key)
    return next(keyed, None)


def guarantee_of_key(first: Job) -> str:
    if first.is_finished:
        return names.REMOVAL_IS_CLEAN if first.is_removed else names.KEYS_ARE_FREED
    if first.reuses_a_key and not first.attempts:
        return names.REUSED_KEYS_DEDUPLICATE
    return names.KEYS_LAST if first.attempts else names.KEYS_DEDUPLICATE


def enqueue(model: Model, move: Enqueue) -> None:
    if first := first_with_key(model, move.key):
        if first.is_finished:
            _reuse_key(model, move, first)
        else:
            _enqueue_again(model, first)
        return
    name = model.new_job_name()
    payload = f"payload of {name}" if move.payload is None else move.payload
    model.log(f"{name} is enqueued{_manner(move)}")
    try:
        identifier = _send(model, move, payload)
    except RefusedError:
        if move.payload is None and move.key is None:
            raise
        model.log("that is refused")
        model.unwanted[payload] = None
        if _has_a_neighbour(model, move) and move.key not in model.capabilities.refused_keys:
            model.note_violation(names.KEYS_ARE_EXACT, "", "An empty queue takes that key.")
    else:
        if move.commit is False:
            _roll_back(model, name, identifier, payload)
        else:
            _admit(model, move, Job(name, identifier, payload))
    model.check_jobs()


def claimed_with_a_key(model: Model) -> Job | None:
    jobs = (job for job in model.jobs.values() if not (job.is_finished or job.is_uncertain))
    return next((job for job in jobs if job.key and job.attempts), None)


def add_twin(model: Model, move: Twin) -> None:
    first = claimed_with_a_key(model)
    assert first is not None
    name = model.new_job_name()
    payload = f"payload of {name}"
    model.log(f"{name} is enqueued under the key of {first.name}")
    model.tested(names.SHARED_KEYS_LOSE_NOTHING)
    identifier = _enqueue_under(model, first.key, payload)
    if identifier in (None, first.id) or model.is_blind or not _is_open(model, identifier):
        raise Aborted  # It was taken for a duplicate, or may have been.
    model.jobs[move.job], model.has_twins = Job(name, identifier, payload), True
    model.check_jobs()


def cancel(model: Model, move: Cancel) -> None:
    job = model.jobs[move.job]
    model.log(f"{job.name} is cancelled")
    is_accepted = False
    with suppress(RefusedError):
        model.client("cancel", job=job.id)
        is_accepted = True
    if job.is_leased and not is_accepted:
        model.tested(names.CANCEL_STICKS, names.CANCEL_OUTLASTS_LAPSE)
        model.check_jobs()  # A refusal has to leave the job as it was.
    elif job.is_finished:
        model.check_jobs()
    elif job.is_leased or job.has_lapsed or job.is_uncertain:
        job.cancelled_while_held |= job.is_leased
        job.may_be_cancelled = True
        model.check_jobs()
    else:
        model.tested(names.CANCEL_STOPS)
        job.cancelled = True
        model.check_jobs(job, FINISHED)


def remove(model: Model, move: Remove) -> None:
    job = model.jobs[move.job]
    model.log(f"{job.name} is removed")
    with suppress(RefusedError):
        model.client("remove", job=job.id)
        job.is_removed = True
    if job.is_removed and not model.is_blind:
        model.tested(names.REMOVAL_IS_CLEAN)
        model.check_jobs(job, frozenset({GONE}), lambda *_: (names.REMOVAL_IS_CLEAN, "It stayed."))
    else:
        model.check_jobs()


def _reuse_key(model: Model, move: Enqueue, last: Job) -> None:
    guarantee, name = guarantee_of_key(last), model.new_job_name()
    payload = f"payload of {name}"
    model.log(f"{name} is enqueued under the key of {last.name}")
    model.tested(guarantee)
    identifier = _enqueue_under(model, move.key, payload)
    other = model.job_with(identifier)
    if other and model.is_blind:
        raise Aborted  # Its id may be used again, or be a duplicate's.
    if identifier is None or (other and not (other.is_finished and _is_open(model, identifier))):
        model.unwanted[payload] = None
        model.note_violation(guarantee, "it is taken for a duplicate", f"{last.name} had finished.")
    else:
        model.jobs[move.job] = Job(name, identifier, payload, key=move.key, reuses_a_key=True)
    model.check_jobs()


def _enqueue_under(model: Model, key: str | None, payload: str) -> Json:
    """The id that comes back, if any. To raise is one way of reporting a duplicate."""
    with suppress(RefusedError):
        return model.client("enqueue_once", payload=payload, key=key).get("job")
    return None


def _is_open(model: Model, identifier: Json) -> bool:
    return model.observe(identifier)[0] in OPEN


def _manner(move: Enqueue) -> str:
    manner = "" if move.payload is None else f" with the payload {quoted(move.payload)}"
    if move.key is not None:
        return f"{manner} under the key {quoted(move.key)}"
    if move.commit is not None:
        return f"{manner} in a transaction that {'commits' if move.commit else 'rolls back'}"
    return manner


def _send(model: Model, move: Enqueue, payload: str) -> Json:
    if move.key is not None:
        reply = model.client("enqueue_once", payload=payload, key=move.key)
    elif move.commit is not None:
        reply = model.client("enqueue_in_transaction", payload=payload, commit=move.commit)
    else:
        reply = model.client("enqueue", payload=payload)
    if reply.get("job") is None and move.payload is not None:
        raise RefusedError("enqueue gave no id")
    return reply.get("job")


def _has_a_neighbour(model: Model, move: Enqueue) -> bool:
    return move.key is not None and any(each.key for each in model.jobs.values())


def _admit(model: Model, move: Enqueue, job: Job) -> None:
    other = model.job_with(job.id)
    has_a_neighbour = _has_a_neighbour(model, move)
    model.tested(*[names.KEYS_ARE_EXACT] * has_a_neighbour)
    if other and model.is_blind and (other.is_finished or other.is_uncertain):
        raise Aborted  # Its id may be used again, or be a duplicate's.
    if job.id is None or (other and other.state != GONE):
        name = names.KEYS_ARE_EXACT if has_a_neighbour else names.KEYS_DEDUPLICATE
        ending = f"it is taken for {other.name if other else 'a duplicate'}"
        model.abort(names.NO_LOSS if move.key is None else name, ending, "It was a new job.")
    job.is_awkward = move.payload is not None
    job.key = move.key
    job.in_transaction = bool(move.commit)
    model.jobs[move.job] = job


def _roll_back(model: Model, name: str, identifier: Json, payload: str) -> None:
    model.tested(names.TRANSACTIONAL_ENQUEUE)
    model.unwanted[payload] = names.TRANSACTIONAL_ENQUEUE
    if identifier is not None and (state := model.observe(identifier)[0]) in OPEN:
        model.abort(names.TRANSACTIONAL_ENQUEUE, f"{name} is {state}", "It should not exist.")


def _enqueue_again(model: Model, first: Job) -> None:
    name = guarantee_of_key(first)
    model.log(f"{first.name} is enqueued again under its key")
    model.tested(name)
    model.unwanted[first.payload] = name
    identifier = _enqueue_under(model, first.key, first.payload)
    if identifier not in (None, first.id) and _is_open(model, identifier):
        model.abort(name, "a second job exists", f"The first was still {first.state}.")
    model.check_jobs()
