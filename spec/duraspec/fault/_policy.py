"""A policy, and the checks that it must pass. The first check that fails gives the reason."""

from enum import StrEnum

from duraspec.core import Rejected, frozen, has_control, is_trimmed, utf8_length
from duraspec.fault._backoff import Backoff, validate_backoff
from duraspec.fault._kinds import Category, Phase, category_eligible, phase_traits
from duraspec.fault._reasons import Reason
from duraspec.fault._scalars import (
    MAX_RETRIES,
    MAX_RETRY_KEYS,
    MAX_REVISION_BYTES,
    Count,
    Text,
    Unsigned,
)


class Disposition(StrEnum):
    """How an item is skipped."""

    ROLLBACK = "rollback"
    """Roll back, then replay the chunk without the item."""
    COMMIT_SAFE_SKIP = "commit_safe_skip"
    """Carry on in the same transaction."""


@frozen
class Rule:
    """With both `retry` and `skip`, the item is skipped once its retries have run out."""

    phase: Phase
    category: Category
    retry: bool
    skip: Disposition | None


@frozen
class Policy:
    revision: Text
    """The author's name for this set of rules."""
    rules: tuple[Rule, ...]
    retry_limit: Unsigned
    """Calls allowed after the first one, for each retry key."""
    retry_state_limit: Unsigned
    """Retry keys held at one time. Only a commit frees them."""
    skip_limit: Count
    """Skips allowed in all phases together, over all attempts."""
    backoff: Backoff


@frozen
class Requirements:
    requires_commit_safe_skip: bool


def validate_rule(rule: Rule) -> bool | Rejected[Reason]:
    traits = phase_traits(rule.phase)
    if not traits.eligible or not category_eligible(rule.category):
        return Rejected(Reason.NOT_POLICY_ELIGIBLE)
    if rule.skip is not None and not traits.skippable:
        return Rejected(Reason.PHASE_NOT_SKIPPABLE)
    if rule.skip == Disposition.COMMIT_SAFE_SKIP and not traits.commit_safe:
        return Rejected(Reason.COMMIT_SAFE_SKIP_PHASE)
    return True


def _validate_revision(revision: str) -> bool | Rejected[Reason]:
    if not revision:
        return Rejected(Reason.EMPTY_TOKEN)
    if utf8_length(revision) > MAX_REVISION_BYTES:
        return Rejected(Reason.TOKEN_TOO_LONG)
    if not is_trimmed(revision):
        return Rejected(Reason.SURROUNDING_WHITESPACE)
    if has_control(revision):
        return Rejected(Reason.CONTROL_CHARACTER)
    return True


def validate_policy(policy: Policy) -> Requirements | Rejected[Reason]:
    rules = policy.rules
    if isinstance(refusal := _validate_revision(policy.revision), Rejected):
        return refusal
    for rule in rules:
        if isinstance(refusal := validate_rule(rule), Rejected):
            return refusal
    if len({(rule.phase, rule.category) for rule in rules}) < len(rules):
        return Rejected(Reason.DUPLICATE_RULE)
    if not 0 <= policy.retry_limit <= MAX_RETRIES:
        return Rejected(Reason.RETRY_LIMIT_OUT_OF_RANGE)
    if not 1 <= policy.retry_state_limit <= MAX_RETRY_KEYS:
        return Rejected(Reason.RETRY_STATE_LIMIT_OUT_OF_RANGE)
    if isinstance(refusal := validate_backoff(policy.backoff), Rejected):
        return refusal
    if policy.retry_limit == 0 and any(rule.retry for rule in rules):
        return Rejected(Reason.UNREACHABLE_RETRY_RULE)
    return Requirements(any(rule.skip == Disposition.COMMIT_SAFE_SKIP for rule in rules))


def check_capabilities(policy: Policy, supports_atomic_skip: bool) -> bool | Rejected[Reason]:
    """A commit-safe skip needs its count to commit together with the chunk's own writes."""
    requirements = validate_policy(policy)
    if isinstance(requirements, Rejected):
        return requirements
    if requirements.requires_commit_safe_skip and not supports_atomic_skip:
        return Rejected(Reason.COMMIT_SAFE_SKIP_UNSUPPORTED)
    return True
