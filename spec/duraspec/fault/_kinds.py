"""All that a policy knows of a fault: where it happened, and of what kind it is."""

from enum import StrEnum

from duraspec.core import frozen


class Phase(StrEnum):
    READ = "read"
    PROCESS = "process"
    WRITE = "write"
    TRANSACTION = "transaction"
    CHECKPOINT = "checkpoint"
    BACKOFF = "backoff"
    LISTENER = "listener"


COMPONENT_PHASES = (Phase.READ, Phase.PROCESS, Phase.WRITE)
"""The phases that handle items, in the order in which reservations are sorted."""


class Category(StrEnum):
    TRANSIENT_INFRASTRUCTURE = "transient_infrastructure"
    PERMANENT_INFRASTRUCTURE = "permanent_infrastructure"
    USER_COMPONENT = "user_component"
    OPTIMISTIC_CONFLICT = "optimistic_conflict"
    TIMEOUT = "timeout"
    UNKNOWN_COMMIT = "unknown_commit"
    CANCELLED = "cancelled"
    INVALID_DEFINITION = "invalid_definition"
    DUPLICATE_EXECUTION = "duplicate_execution"
    ILLEGAL_TRANSITION = "illegal_transition"
    SERIALIZATION = "serialization"
    INVARIANT = "invariant"
    UNSUPPORTED_CAPABILITY = "unsupported_capability"
    SHUTDOWN_INCOMPLETE = "shutdown_incomplete"
    STALE_RECOVERED = "stale_recovered"


@frozen
class PhaseTraits:
    eligible: bool
    """A rule may govern it."""
    skippable: bool
    commit_safe: bool
    """An item may be skipped without a rollback."""


def phase_traits(phase: Phase) -> PhaseTraits:
    return PhaseTraits(
        eligible=phase != Phase.LISTENER,
        skippable=phase in COMPONENT_PHASES,
        commit_safe=phase in (Phase.READ, Phase.PROCESS),
    )


def category_eligible(category: Category) -> bool:
    """Whether a rule may govern it."""
    return category in (
        Category.TRANSIENT_INFRASTRUCTURE,
        Category.PERMANENT_INFRASTRUCTURE,
        Category.USER_COMPONENT,
        Category.OPTIMISTIC_CONFLICT,
        Category.TIMEOUT,
    )
