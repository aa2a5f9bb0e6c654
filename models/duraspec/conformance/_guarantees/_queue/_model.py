"""The model of a queue: its moves, what is known of each job, and the story so far.

Moves name jobs and workers by number. One whose job or worker is missing is passed over, so that
any part of a sequence is a sequence too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import ClassVar, NoReturn, TypeAlias

from duraspec._internal import guarantee_names as names
from duraspec.conformance._findings import Finding
from duraspec.conformance._guarantees._harness import Client, Trial, quoted, worker_name
from duraspec.core import Json, frozen
from duraspec.guarantees import Counterexample, Step

RACERS = 4
KEYS = ("order-e", "Order-E", "order-e ", "order-\u00e9", "k" * 199 + "1", "k" * 199 + "2", "other")
"""The last is for a queue that refuses all that are awkward."""
WAITING, HELD, DONE, DEAD, GONE = "waiting", "held", "done", "dead", "gone"
UNKNOWN = "unknown"
OPEN = frozenset({WAITING, HELD})
FINISHED = frozenset({DONE, DEAD, GONE})
LEASE = 3
LINGERING = 2
"""Time passes in thirds of a lease."""
_FIRST = "job 1"


class Outcome(StrEnum):
    SUCCESS = "success"
    RETRY = "retry"
    FAIL = "fail"


VERBS = {Outcome.SUCCESS: "succeeds", Outcome.RETRY: "retries", Outcome.FAIL: "fails"}


@frozen
class Enqueue:
    type: ClassVar[str] = "enqueue"
    job: int
    payload: str | None = None
    """An awkward one. By default it is plain."""
    key: str | None = None
    commit: bool | None = None
    """If given, how the caller's transaction ends."""


@frozen
class Twin:
    """An enqueue under the key of a job that has been claimed. Some queues admit it by design."""

    type: ClassVar[str] = "twin"
    job: int


@frozen
class Claim:
    type: ClassVar[str] = "claim"
    worker: int


@frozen
class Race:
    """Several claims at once, whose workers are numbered from this one on."""

    type: ClassVar[str] = "race"
    worker: int


@frozen
class Lapse:
    type: ClassVar[str] = "lapse"


@frozen
class Linger:
    type: ClassVar[str] = "linger"


@frozen
class Settle:
    type: ClassVar[str] = "settle"
    worker: int
    outcome: Outcome
    error: str | None = None
    """An awkward text. By default it is plain."""


@frozen
class Heartbeat:
    type: ClassVar[str] = "heartbeat"
    worker: int


@frozen
class Cancel:
    type: ClassVar[str] = "cancel"
    job: int


@frozen
class Remove:
    type: ClassVar[str] = "remove"
    job: int


Single: TypeAlias = Enqueue | Claim | Lapse | Settle | Heartbeat | Cancel | Remove


@frozen
class Together:
    """Two moves at once. It ends its sequence."""

    type: ClassVar[str] = "together"
    one: Single
    other: Single


Move: TypeAlias = Single | Twin | Race | Linger | Together


@dataclass
class Capabilities:
    """What the self-check learnt."""

    max_attempts: int | None
    patience: float
    max_crashes: int | None = None
    claims: frozenset[str] = frozenset()
    lacks: set[str] = field(default_factory=set)
    """Verbs and outcomes."""
    succeeded: frozenset[str] = frozenset({DONE, GONE})
    failed: frozenset[str] = frozenset({DEAD, GONE})
    """`gone` is an ending only where the plainest ending was `gone` too."""
    keeps_errors: bool = False
    refused_keys: frozenset[str] = frozenset()
    """Awkward ones that even an empty queue does not take."""


@dataclass(eq=False)
class Job:
    name: str
    id: str | int
    payload: str
    is_awkward: bool = False
    key: str | None = None
    in_transaction: bool = False
    state: str = WAITING
    error: str | None = None
    holder: "Holder | None" = None
    """The last to claim it."""
    attempts: int = 0
    retries: int = 0
    late_retries: int = 0
    lapses: int = 0
    blockings: set[int] = field(default_factory=set)
    """Those of its attempts that kept a fresh job waiting."""
    cancelled: bool = False
    may_be_cancelled: bool = False
    """It was in somebody's hands at the time. Systems differ on what follows."""
    cancelled_while_held: bool = False
    reported_since_its_cancel: bool = False
    may_be_finished: bool = False
    """Without `observe`, only its next delivery would tell."""
    is_written_off: bool = False
    """It broke a guarantee that is not claimed. Nothing more is expected of it."""
    reuses_a_key: bool = False
    is_removed: bool = False

    @property
    def is_uncertain(self) -> bool:
        return self.may_be_cancelled or self.may_be_finished or self.is_written_off

    @property
    def is_finished(self) -> bool:
        return self.state in FINISHED

    @property
    def is_leased(self) -> bool:
        return self.holder is not None and self.holder.has_the_lease

    @property
    def has_lapsed(self) -> bool:
        return self.holder is not None and not self.holder.settled and self.holder.silence >= LEASE

    @property
    def is_owed(self) -> bool:
        """Some claim has to get it, unless it dies first."""
        return not (self.is_finished or self.is_leased or self.is_uncertain)


@dataclass(eq=False)
class Holder:
    name: str
    job: Job
    claim: Json
    settled: bool = False
    age: int = 0
    silence: int = 0
    """Since its claim or its last heartbeat."""
    has_a_stale_heartbeat: bool = False

    @property
    def is_stale(self) -> bool:
        return self.job.holder is not self

    @property
    def has_the_lease(self) -> bool:
        return not (self.is_stale or self.settled or self.job.is_finished) and self.silence < LEASE

    @property
    def lives_by_heartbeat(self) -> bool:
        return self.has_the_lease and self.age >= LEASE


def is_spent(job: Job, capabilities: Capabilities) -> bool:
    """It may be given up on. Some systems have a lower limit of their own for lapses."""
    if job.attempts + job.late_retries >= (capabilities.max_attempts or 2):
        return True
    return job.lapses >= (capabilities.max_crashes or 2)


def allowed_states(job: Job, capabilities: Capabilities) -> frozenset[str]:
    """Where it may be without anybody's word. Systems notice lapses and limits when they like."""
    if job.is_written_off:
        return OPEN | FINISHED
    if job.is_finished:
        return frozenset({job.state, GONE})
    if job.may_be_cancelled:
        return OPEN | FINISHED
    if job.is_leased:
        return frozenset({HELD})
    return OPEN | capabilities.failed if is_spent(job, capabilities) else OPEN


def settled_states(job: Job, outcome: Outcome, capabilities: Capabilities) -> frozenset[str]:
    if outcome is Outcome.RETRY:
        return (
            capabilities.failed | {WAITING} if is_spent(job, capabilities) else frozenset({WAITING})
        )
    return capabilities.succeeded if outcome is Outcome.SUCCESS else capabilities.failed


def blame_for_state(job: Job, state: str) -> tuple[str, str]:
    """The guarantee that a job breaks by being seen in a state, and why."""
    if job.cancelled:
        return names.CANCEL_STOPS, "It had been cancelled."
    if job.is_finished:
        return names.FINISHED_STAYS_FINISHED, f"It was {job.state} before."
    if job.holder and job.holder.lives_by_heartbeat:
        return names.HEARTBEAT_KEEPS_LEASE, f"{job.holder.name} had renewed its lease."
    if job.holder and job.is_leased and state in OPEN:
        return names.ONE_HOLDER, f"{job.holder.name}'s lease had not lapsed."
    if job.has_lapsed and state == DEAD:
        return names.REDELIVERY, "It had attempts left."
    return blame_for_loss(job), "Nobody had ended it so."


def guarantee_of_cancel(job: Job) -> str:
    return names.CANCEL_STICKS if job.reported_since_its_cancel else names.CANCEL_OUTLASTS_LAPSE


def blame_for_loss(job: Job) -> str:
    if job.is_awkward and not job.attempts:
        return names.PAYLOADS_SURVIVE
    if job.in_transaction and not job.attempts:
        return names.TRANSACTIONAL_ENQUEUE
    return names.NO_LOSS


Blame = Callable[[Job, str], tuple[str, str]]


class Aborted(BaseException):
    """After this, nothing can be expected of some jobs, or by default of any."""

    def __init__(self, *jobs: Job) -> None:
        self.jobs = jobs


class Model:
    def __init__(self, client: Client, capabilities: Capabilities) -> None:
        self.client = client
        self.capabilities = capabilities
        self.trial: Trial[Move] = Trial()
        self.moves: list[Move] = []
        self.jobs: dict[int, Job] = {}
        self.holders: dict[int, Holder] = {}
        self.unwanted: dict[str, str | None] = {}
        """Payloads that must not come out, with the guarantee that would break, if any."""
        self.stale_moves: dict[int, str] = {}
        """By their position, with the guarantee that each has to keep."""
        self.has_twins = False
        """Two open jobs have one key. Whatever goes wrong from here on is put down to that."""
        self._steps: list[Step] = []
        self._names_given = 0

    @property
    def visible_jobs(self) -> list[Job]:
        """A deleted job's id may be used again, and then means the later job."""
        return list({job.id: job for job in self.jobs.values()}.values())

    @property
    def is_blind(self) -> bool:
        """The adapter has no `observe`, so the queue is judged by its deliveries alone."""
        return "observe" in self.capabilities.lacks

    def job_with(self, identifier: Json) -> Job | None:
        return next((job for job in self.visible_jobs if job.id == identifier), None)

    def new_job_name(self) -> str:
        self._names_given += 1
        return f"job {self._names_given}"

    def new_worker_name(self) -> str:
        return worker_name(len(self.holders))

    def log(self, text: str) -> None:
        self._steps.append(Step(text))

    def tested(self, *guarantees: str) -> None:
        self.trial.occasions.update(guarantees)

    def observe(self, identifier: Json) -> tuple[str, str | None]:
        if self.is_blind:
            return UNKNOWN, None
        reply = self.client("observe", job=identifier)
        return reply["state"], reply.get("error_text")

    def check_jobs(
        self,
        subject: Job | None = None,
        states: frozenset[str] = frozenset(),
        blame: Blame = blame_for_state,
    ) -> None:
        """Observe every job. The move's `subject` has to be in one of the `states`."""

        def allowed(job: Job) -> frozenset[str]:
            is_moved = job is subject and not job.is_written_off
            return states if is_moved else allowed_states(job, self.capabilities)

        if self.is_blind:
            for job in self.visible_jobs:
                self._infer(job, allowed(job))
        wrong = []
        for job, state in self.observe_all():
            if state in allowed(job):
                self.accept(job, state)
            else:
                wrong.append((job, state))
        if wrong:
            job, state = wrong[0]
            name, problem = (blame if job is subject else blame_for_state)(job, state)
            self.abort(name, f"{job.name} is {state}", problem, *(job for job, _ in wrong))

    def _infer(self, job: Job, possible: frozenset[str]) -> None:
        if possible & OPEN:
            job.may_be_finished |= bool(possible & FINISHED)
        elif not job.is_finished:
            self.accept(job, DONE if DONE in possible else DEAD)

    def observe_all(self) -> list[tuple[Job, str]]:
        seen: list[tuple[Job, str]] = []
        if self.is_blind:
            return seen
        for job in self.visible_jobs:
            state, job.error = self.observe(job.id)
            seen.append((job, state))
        if self._steps:
            states = ", ".join(f"{job.name} is {state}" for job, state in seen)
            self._steps[-1] = replace(self._steps[-1], seen=states)
        return seen

    def accept(self, job: Job, state: str) -> None:
        if state in FINISHED and not job.is_finished and not job.is_uncertain:
            self.note_ending(job)
        job.state = state

    def note_ending(self, job: Job) -> None:
        self.tested(names.NO_LOSS)
        if job.retries == self.capabilities.max_attempts:
            self.tested(names.BOUNDED_ATTEMPTS)
        if job.has_lapsed and job.lapses == job.attempts and is_spent(job, self.capabilities):
            self.tested(names.BOUNDED_CRASHES, names.CRASHES_END)

    def note_violation(self, name: str, ending: str, problem: str) -> None:
        """The sequence goes on."""
        steps = self._told([*self._steps, Step(ending)] if ending else self._steps)
        violation = Finding(tuple(self.moves), Counterexample(_story(steps), problem, steps, ""))
        blamed = names.SHARED_KEYS_LOSE_NOTHING if self.has_twins else name
        self.trial.violations.setdefault(blamed, violation)

    def abort(self, name: str, ending: str, problem: str, *spoilt: Job) -> NoReturn:
        """Past what nobody claimed, the sequence goes on without the jobs that it has spoilt."""
        self.note_violation(name, ending, problem)
        raise Aborted(*() if name in self.capabilities.claims else spoilt)

    def story(self) -> str:
        return _story(self._told(self._steps))

    def _told(self, steps: list[Step]) -> tuple[Step, ...]:
        if self._names_given > 1:
            return tuple(steps)
        return tuple(Step(_of_one_job(each.text), _of_one_job(each.seen)) for each in steps)


def _of_one_job(text: str) -> str:
    return text.removesuffix(f" {_FIRST}").replace(_FIRST, "the job", 1)


def _story(steps: tuple[Step, ...]) -> str:
    texts = [each.text for each in steps]
    goes_without_saying = len(texts) > 2 and texts[0] == "the job is enqueued"
    return "; ".join(texts[1:] if goes_without_saying else texts)


def first_difference(given: str, got: str) -> str:
    pairs = enumerate(zip(given, got, strict=False))
    at = next((at for at, (left, right) in pairs if left != right), min(len(given), len(got)))
    return f"From character {at + 1:,} on, {quoted(given[at:])} became {quoted(got[at:])}."
