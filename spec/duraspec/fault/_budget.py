"""The state: what one step of one job has spent, over all its attempts."""

from enum import StrEnum

from duraspec.core import frozen
from duraspec.fault._counts import Counts
from duraspec.fault._kinds import Category, Phase
from duraspec.fault._policy import Disposition, Policy
from duraspec.fault._scalars import Count, Unsigned


class Status(StrEnum):
    STARTED = "started"
    BACKING_OFF = "backing_off"
    STOPPED = "stopped"
    FAILED = "failed"
    UNKNOWN = "unknown"
    COMPLETED = "completed"


class Failure(StrEnum):
    READER = "reader"
    PROCESSOR = "processor"
    WRITER = "writer"
    TRANSACTION_COMMIT = "transaction_commit"
    RETRY_STATE_EXHAUSTED = "retry_state_exhausted"
    CRASHED = "crashed"
    RECOVERED = "recovered"


class DeliveryMode(StrEnum):
    ATOMIC_SAME_RESOURCE = "atomic_same_resource"
    """The chunk's writes commit in one transaction with its checkpoint and counts."""
    AT_LEAST_ONCE = "at_least_once"


@frozen
class Reservation:
    """The retries spent on one key, `(phase, position)`, since the last commit."""

    phase: Phase
    position: Count
    category: Category
    ordinal: Unsigned


@frozen
class PendingSkip:
    phase: Phase
    disposition: Disposition


@frozen
class Budget:
    status: Status
    failure: Failure | None
    policy: Policy
    delivery_mode: DeliveryMode
    attempt: Unsigned
    commits: Count
    retries: Counts
    skips: Counts
    rollback_count: Count
    no_rollback_count: Count
    """Commit-safe skips that were committed."""
    reservations: tuple[Reservation, ...]
    pending_skips: tuple[PendingSkip, ...]
    """Accepted, and not counted until their chunk commits."""
    commit_in_doubt: bool
