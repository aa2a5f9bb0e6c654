"""What is known of each job from outside, and the states in which it may therefore be seen."""

from dataclasses import dataclass, field

from duraspec.core import Json
from duraspec.guarantees import _catalog as names
from duraspec.guarantees._queue._moves import Outcome

WAITING, HELD, DONE, DEAD, GONE = "waiting", "held", "done", "dead", "gone"
OPEN = frozenset({WAITING, HELD})
FINISHED = frozenset({DONE, DEAD, GONE})

LEASE = 3
LINGERING = 2
"""Time passes in thirds of a lease."""


@dataclass
class Traits:
    """What the self-check learnt."""

    max_attempts: int | None
    patience: float
    lacks: set[str] = field(default_factory=set)
    """Verbs and outcomes."""
    succeeded: frozenset[str] = frozenset({DONE, GONE})
    failed: frozenset[str] = frozenset({DEAD, GONE})
    """`gone` is an ending only where the plainest ending was `gone` too."""
    keeps_errors: bool = False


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
        return not (self.is_finished or self.is_leased or self.may_be_cancelled)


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


def is_spent(job: Job, traits: Traits) -> bool:
    """It may be given up on. Some systems have a lower limit of their own for lapses."""
    return job.attempts + job.late_retries >= (traits.max_attempts or 2) or job.lapses > 1


def unprompted_states(job: Job, traits: Traits) -> frozenset[str]:
    """Where it may be without anybody's word. Systems notice lapses and limits when they like."""
    if job.is_finished:
        return frozenset({job.state, GONE})
    if job.may_be_cancelled:
        return OPEN | FINISHED
    if job.is_leased:
        return frozenset({HELD})
    return OPEN | traits.failed if is_spent(job, traits) else OPEN


def settled_states(job: Job, outcome: Outcome, traits: Traits) -> frozenset[str]:
    if outcome is Outcome.RETRY:
        return traits.failed | {WAITING} if is_spent(job, traits) else frozenset({WAITING})
    return traits.succeeded if outcome is Outcome.SUCCESS else traits.failed


def blame_for_straying(job: Job, state: str) -> tuple[str, str]:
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
    return blame_for_losing(job), "Nobody had ended it so."


def blame_for_losing(job: Job) -> str:
    if job.is_awkward and not job.attempts:
        return names.PAYLOADS_SURVIVE
    if job.in_transaction and not job.attempts:
        return names.TRANSACTIONAL_ENQUEUE
    return names.NO_LOSS
