"""Which sequences are played: every short one of a few shapes, and then random ones."""

from collections.abc import Iterable, Iterator
from itertools import count, product
from random import Random

from duraspec.conformance._guarantees._harness import AWKWARD_ERRORS, AWKWARD_TEXTS
from duraspec.conformance._guarantees._queue._model import (
    KEYS,
    RACERS,
    Cancel,
    Capabilities,
    Claim,
    Enqueue,
    Heartbeat,
    Lapse,
    Linger,
    Model,
    Move,
    Outcome,
    Race,
    Remove,
    Settle,
    Twin,
)
from duraspec.conformance._guarantees._queue._workers import most_blockings, most_crashes

SUCCESS, RETRY, FAIL = Outcome

_PAYLOADS = (*AWKWARD_TEXTS, "", " padded \n", "null", "007", '{"b": 1.0, "a": 9007199254740993}')
_LONG_PAYLOAD = "0123456789" * 7_000
_RACES = 5
_MOST_JOBS = 3
_FIRST_CLOSING_WORKER = 1_000


def systematic(capabilities: Capabilities) -> Iterator[list[Move]]:
    """The plainest come first, so that they are the ones to be told."""
    shapes = (_takeovers, _endings, _neighbours, _limits, _texts, _options, _afterlives, _twins)
    for shape in shapes:
        yield from shape(capabilities)


def _takeovers(_: Capabilities) -> Iterator[list[Move]]:
    """However the first worker lost the job, whatever the second has done, the first reports."""
    yield [Enqueue(1), Claim(1), Claim(2), Lapse(), Claim(3), Claim(4)]
    losses: list[Move] = [Lapse(), Settle(1, RETRY)]
    for loss, outcome in product(losses, Outcome):
        takeover: list[Move] = [Enqueue(1), Claim(1), loss, Claim(2)]
        yield [*takeover, Settle(1, outcome), Claim(3)]
    for since, outcome in product(Outcome, Outcome):
        yield [Enqueue(1), Claim(1), Lapse(), Claim(2), Settle(2, since), Settle(1, outcome)]
    for outcome in Outcome:  # By deliveries alone, the harm shows only once B gives the job back.
        yield [Enqueue(1), Claim(1), Lapse(), Claim(2), Settle(1, outcome), Settle(2, RETRY)]


def _endings(_: Capabilities) -> Iterator[list[Move]]:
    for first in (SUCCESS, FAIL):
        again = [Settle(1, outcome) for outcome in Outcome]
        yield [Enqueue(1), Claim(1), Settle(1, first), *again, Heartbeat(1), Cancel(1)]
        yield [Enqueue(1), Claim(1), Settle(1, first), Enqueue(2), Claim(2), *again]
    for late in Outcome:
        yield [Enqueue(1), Claim(1), Lapse(), Settle(1, late)]


def _neighbours(_: Capabilities) -> Iterator[list[Move]]:
    """What is done to one job leaves the others, held or waiting, alone."""
    for outcome in Outcome:
        yield [Enqueue(1), Enqueue(2), Enqueue(3), Claim(1), Claim(2), Settle(1, outcome)]
    yield [Enqueue(1), Enqueue(2), Claim(1), Linger(), Claim(2), Linger(), Claim(3), Claim(4)]


def _limits(capabilities: Capabilities) -> Iterator[list[Move]]:
    if capabilities.max_attempts:
        workers = range(1, capabilities.max_attempts + 2)
        yield [Enqueue(1), *_retrying(workers)]
        yield [Enqueue(1), *_crashing(workers)]
        yield [Enqueue(1), *_retrying(workers[:-2]), *_crashing(workers[-2:])]
        stale: list[Move] = [Enqueue(1), Claim(1), Lapse(), Claim(2), Settle(1, RETRY)]
        yield [*stale, Settle(2, RETRY), *_retrying(workers[2:])]
    if capabilities.max_attempts or capabilities.max_crashes:
        yield [Enqueue(1), *_crashing(range(most_crashes(capabilities) + 1))]
    workers = range(1, most_blockings(capabilities) + 1)
    yield [Enqueue(1), Enqueue(2), *_retrying(workers)]
    crashes = (move for each in workers for move in (Claim(each), Claim(-each), Lapse()))
    yield [Enqueue(1), Enqueue(2), *crashes]


def _texts(capabilities: Capabilities) -> Iterator[list[Move]]:
    for payload in (*_PAYLOADS, _LONG_PAYLOAD):
        yield [Enqueue(1, payload), Enqueue(2), Claim(1), Settle(1, RETRY)]
    yield [Enqueue(1, "twins"), Enqueue(2, "twins")]
    for error in AWKWARD_ERRORS:
        yield [Enqueue(1), Claim(1), Settle(1, FAIL, error)]
        yield [Enqueue(1), *_retrying(range(capabilities.max_attempts or 1), error)]


def _options(capabilities: Capabilities) -> Iterator[list[Move]]:
    if "enqueue_once" not in capabilities.lacks:
        first, again = Enqueue(1, key=KEYS[0]), Enqueue(2, key=KEYS[0])
        yield [first, again, Claim(1), again, Settle(1, RETRY), again]
        yield [Enqueue(job, key=key) for job, key in enumerate(KEYS)]
    if "enqueue_in_transaction" not in capabilities.lacks:
        yield [Enqueue(1, commit=False), Enqueue(2, commit=True)]
    if "cancel" not in capabilities.lacks:
        yield [Enqueue(1), Cancel(1)]
        yield [Enqueue(1), Claim(1), Settle(1, RETRY), Cancel(1)]
        sequels: list[Move] = [Lapse(), *(Settle(1, outcome) for outcome in Outcome)]
        for then in sequels:
            yield [Enqueue(1), Claim(1), Cancel(1), then]
        last = capabilities.max_attempts or 2
        at_its_last: list[Move] = [Enqueue(1), *_retrying(range(1, last)), Claim(last), Cancel(1)]
        yield from ([*at_its_last, Lapse()], [*at_its_last, Settle(last, RETRY)])
        yield [*map(Enqueue, (1, 2, 3)), Claim(1), Claim(2), Cancel(1), Cancel(3), Lapse()]
    if "heartbeat" not in capabilities.lacks:
        beat: list[Move] = [Linger(), Heartbeat(1), Linger()]
        yield [Enqueue(1), Claim(1), *beat, Claim(2), Heartbeat(1), Linger(), Claim(3)]
        yield [Enqueue(1), Claim(1), Lapse(), Claim(2), *beat, Claim(3)]
    if "race" not in capabilities.lacks:
        for _ in range(_RACES):
            yield [Enqueue(1), Race(1), Lapse(), Race(1 + RACERS)]


def _afterlives(capabilities: Capabilities) -> Iterator[list[Move]]:
    """However a job ends, its key is used again, and then the old job is meddled with."""
    attempts = range(1, (capabilities.max_attempts or 1) + 1)
    endings: list[list[Move]] = [
        [Claim(1), Settle(1, SUCCESS)],
        [Claim(1), Settle(1, FAIL)],
        [Cancel(1)],
        _retrying(attempts),
        [*_crashing(attempts), Claim(0), Lapse()],
    ]
    old, new, again = (Enqueue(job, key=KEYS[0]) for job in (1, 2, 3))
    meddling: list[Move] = [Settle(1, SUCCESS), Settle(1, FAIL), Cancel(1), Remove(1)]
    for ending in endings:
        if "remove" not in capabilities.lacks:
            yield [Enqueue(1), *ending, Enqueue(2), Remove(1), *meddling]
            yield [old, *ending, Remove(1), new, again]
        if "enqueue_once" not in capabilities.lacks:
            yield [old, *ending, new, *(move for each in meddling for move in (each, again))]
            # Where the key is the id, the new job may inherit what was left of the old one.
            yield [old, *ending, new, *_retrying(range(-len(attempts), 0))]
    if "enqueue_once" not in capabilities.lacks:
        yield [old, Claim(1), Lapse(), again, Claim(2), Settle(1, FAIL), again]


def _twins(capabilities: Capabilities) -> Iterator[list[Move]]:
    """A job that comes back, or ends, finds its key taken. A third job stands by."""
    if "enqueue_once" not in capabilities.lacks:
        held: list[Move] = [Enqueue(1, key=KEYS[0]), Claim(1), Enqueue(2), Claim(2)]
        sequels: list[Move] = [Lapse(), *(Settle(1, outcome) for outcome in Outcome)]
        for then in sequels:
            yield [*held, Twin(3), then]
        yield [*held, Settle(1, RETRY), Twin(3), Claim(3), Claim(4), Lapse()]


def _retrying(workers: Iterable[int], error: str | None = None) -> list[Move]:
    return [move for each in workers for move in (Claim(each), Settle(each, RETRY, error))]


def _crashing(workers: Iterable[int]) -> list[Move]:
    return [move for each in workers for move in (Claim(each), Lapse())]


def random_moves(model: Model, random: Random) -> Iterator[Move]:
    """Looks at the model, since a blind choice would seldom have a job to work on."""
    most_jobs = random.randint(1, _MOST_JOBS)
    for number in range(0, RACERS * random.randint(8, 30), RACERS):
        choices = list(_choices(model, random, number, most_jobs))
        moves, weights = zip(*choices, strict=True)
        yield random.choices(moves, weights)[0]


def _choices(
    model: Model, random: Random, number: int, most_jobs: int
) -> Iterator[tuple[Move, float]]:
    jobs = model.jobs.values()
    unfinished = sum(not job.is_finished for job in jobs)
    if unfinished < most_jobs and len(jobs) <= _MOST_JOBS:
        eagerness = 1 if unfinished else 6
        yield Enqueue(number), 3 * eagerness
        yield Enqueue(number, random.choice(_PAYLOADS)), eagerness / 2
        yield Enqueue(number, commit=random.random() < 0.5), eagerness / 2
    yield Enqueue(number, key=random.choice(KEYS[:2])), 1 if unfinished else 4
    yield from (
        (Enqueue(number, key=job.key), 2) for job in jobs if job.key and not job.is_finished
    )
    yield Claim(number), 8 if any(job.is_owed for job in jobs) else 1
    yield Race(number), 0.3
    yield Lapse(), 3 if any(job.is_leased for job in jobs) else 0.3
    yield Linger(), 2.5 if any(job.is_leased for job in jobs) else 0.3
    yield from ((Cancel(job), 0.15) for job in model.jobs)
    if "remove" not in model.capabilities.lacks:
        yield from ((Remove(at), 1) for at, job in model.jobs.items() if job.is_finished)
    for worker, holder in model.holders.items():
        weight = 0.2 if holder.job.is_finished else 1
        error = (
            random.choice(AWKWARD_ERRORS)
            if holder.has_the_lease and random.random() < 0.1
            else None
        )
        yield Settle(worker, RETRY, error), weight * (2.5 if holder.has_the_lease else 0.7)
        yield Settle(worker, SUCCESS), weight * 0.6
        yield Settle(worker, FAIL, error), weight * 0.6
        yield Heartbeat(worker), weight * (8 if holder.has_the_lease and holder.silence else 0.5)


def finish_all_jobs(model: Model) -> Iterator[Move]:
    """Faults stop. Every job has to finish now, and to stay finished when time passes."""
    workers = count(_FIRST_CLOSING_WORKER)
    for _ in range(len(model.jobs) + 1):
        for worker, holder in list(model.holders.items()):
            if holder.has_the_lease:
                yield Settle(worker, SUCCESS)
        if not any(job.is_owed for job in model.jobs.values()):
            break
        yield Claim(next(workers))
    yield Lapse()
    yield Claim(next(workers))
