"""Calls of every named function, at and around each of its boundaries."""

from collections.abc import Iterator

from duraspec import fault
from duraspec.core import replace, sha256
from duraspec.fault import Category, Counts, Phase, Policy, RetryEntry, RetryState
from duraspec.worlds._data import Pick, around, texts
from duraspec.worlds._fault import _data as data
from duraspec.worlds._world import FunctionCall

_PHASES = tuple(Phase)
_CATEGORIES = tuple(Category)
_CHECKPOINT = sha256("checkpoint")
_ANOTHER_CHECKPOINT = sha256("another")

# Where a power of two leaves 32 bits, meets a day, leaves 64 bits, a shift and a double.
LATE_ORDINALS = (23, 3, 7, 32, 33, 47, 48, 49, 55, 64, 65, 1_025, 65_535)


def calls(policy: Policy, pick: Pick) -> Iterator[FunctionCall]:
    yield from _decisions(policy, pick)
    yield from _delays(pick)
    yield from _validations(policy, pick)
    yield from _arithmetic(pick)
    yield from _retry_states(pick)


def skips_totalling(total: int, pick: Pick) -> Counts:
    third = total // 3
    spread = Counts(third, third, total - 2 * third)
    return pick((spread, Counts(total, 0, 0), Counts(0, total, 0), Counts(0, 0, total)))


def _decisions(policy: Policy, pick: Pick) -> Iterator[FunctionCall]:
    def decide(phase: Phase, category: Category, ordinal: int, skipped: int) -> FunctionCall:
        skips = skips_totalling(min(max(skipped, 0), 2**64 - 1), pick)
        evidence = pick((data.PROOF, pick(data.INCOMPLETE_EVIDENCE), pick(data.EVIDENCE)))
        incident = fault.Incident(phase, category, ordinal, skips)
        return FunctionCall(fault.decide, policy=policy, fault=incident, evidence=evidence)

    for ordinal in around([policy.retry_limit]):
        for skipped in (policy.skip_limit - 1, policy.skip_limit):
            rule = pick(policy.rules or data.PLAIN.rules)
            yield decide(rule.phase, rule.category, ordinal, skipped)
    for category in (Category.UNKNOWN_COMMIT, Category.CANCELLED, pick(_CATEGORIES)):
        yield decide(pick(_PHASES), category, 0, 0)
    yield decide(Phase.READ, pick(_CATEGORIES), 65_536, 0)
    overflowing = fault.Incident(Phase.READ, Category.TIMEOUT, 2, Counts(2**63, 2**63, 0))
    for each in (data.PLAIN, data.twice_spoiled(pick)):
        yield FunctionCall(fault.decide, policy=each, fault=overflowing, evidence=data.PROOF)


def _delays(pick: Pick) -> Iterator[FunctionCall]:
    for ordinal in (0, 1, 2, pick(LATE_ORDINALS), pick(LATE_ORDINALS[::-1]), 65_536):
        yield FunctionCall(fault.backoff_delay, backoff=pick(data.BACKOFFS), ordinal=ordinal)
    bad = pick(data.BAD_BACKOFFS)
    yield FunctionCall(fault.backoff_delay, backoff=bad, ordinal=pick((1, 0, 65_536)))
    limit = pick((2, 0, 65_535, 65_536))
    for ordinal in (0, limit, limit + 1):
        yield FunctionCall(fault.retry_permitted, retry_limit=limit, ordinal=ordinal)


def _validations(policy: Policy, pick: Pick) -> Iterator[FunctionCall]:
    yield FunctionCall(fault.phase_traits, phase=pick(_PHASES))
    yield FunctionCall(fault.category_eligible, category=pick(_CATEGORIES))
    for category in (pick(data.GOVERNED), pick(_CATEGORIES)):
        skip = pick((None, *fault.Disposition))
        rule = fault.Rule(pick(_PHASES), category, pick((True, False)), skip)
        yield FunctionCall(fault.validate_rule, rule=rule)
    for backoff in (pick(data.BACKOFFS), pick(data.BAD_BACKOFFS)):
        yield FunctionCall(fault.validate_backoff, backoff=backoff)
    for each in (policy, pick(data.spoiled(policy, pick)), data.twice_spoiled(pick)):
        yield FunctionCall(fault.validate_policy, policy=each)
        supported = pick((False, True))
        yield FunctionCall(fault.check_capabilities, policy=each, supports_atomic_skip=supported)


def _arithmetic(pick: Pick) -> Iterator[FunctionCall]:
    large = skips_totalling(pick(data.COUNTS), pick)
    room = 2**64 - 1 - large.total
    for skips in (large, Counts(2**64 - 2, 1, 0), Counts(2**63, 0, 2**63)):
        yield FunctionCall(fault.skip_total, skips=skips)
        yield FunctionCall(fault.skip_increment, skips=skips, phase=pick(_PHASES))
    for added in (1, room, min(room + 1, 2**64 - 1)):
        yield FunctionCall(fault.skip_add, skips=large, other=skips_totalling(added, pick))


def _entry(number: int, ordinal: int, pick: Pick) -> RetryEntry:
    return RetryEntry(sha256(str(number)), pick(data.ITEM_PHASES), pick(data.GOVERNED), ordinal)


def _retry_states(pick: Pick) -> Iterator[FunctionCall]:
    yield FunctionCall(
        fault.retry_key,
        definition_digest=_ANOTHER_CHECKPOINT,
        step=pick(texts("import", 128, controls=False)),
        phase=pick(_PHASES),
        checkpoint=_CHECKPOINT,
        position=pick(data.COUNTS),
    )
    size = pick((2, 1, 3) * 12 + (256,))  # the largest is rare, because it is long
    held = RetryState(_CHECKPOINT, tuple(_entry(number, 2, pick) for number in range(size)))
    spoiled = (
        replace(held, checkpoint=_ANOTHER_CHECKPOINT),
        replace(held, checkpoint=pick((None, "0" * 64))),
        replace(held, entries=()),
        replace(held, entries=(*held.entries, _entry(0, 1, pick))),
    )
    empty = RetryState(pick((None, "0" * 64)), ())
    for state, number, ordinal in (
        (empty, 0, pick((1, 1, 0, 2))),
        (held, 0, pick((3, 3, 2, 4))),
        (held, size, pick((1, 1, 2))),
        (pick(spoiled), 0, pick((3, 2))),
    ):
        common = {
            "retry_state": state,
            "checkpoint": _CHECKPOINT,
            "retry_state_limit": min(256, max(1, size + pick((0, 1, -1)))),
        }
        yield FunctionCall(fault.reserve_retry, entry=_entry(number, ordinal, pick), **common)
        yield FunctionCall(fault.check_retry_state, retry_limit=pick((2, 1, 3)), **common)
