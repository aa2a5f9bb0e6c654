"""What must hold of the decision and the backoff, whatever the history."""

from itertools import product

from duraspec import fault
from duraspec.core import replace
from duraspec.worlds._data import Pick
from duraspec.worlds._fault import _data as data
from duraspec.worlds._fault._calls import LATE_ORDINALS, skips_totalling
from duraspec.worlds._properties import Law


def _fails_closed(pick: Pick) -> bool:
    policy = data.policy(pick)
    cut = pick(range(len(policy.rules)))
    reordered = replace(policy, rules=(policy.rules[cut:] + policy.rules[:cut])[::-1])
    governed = {(rule.phase, rule.category) for rule in policy.rules}
    categories = (pick(data.GOVERNED), pick(data.UNGOVERNED))
    for phase, category in product(fault.Phase, categories):
        skips = skips_totalling(pick((0, 1, policy.skip_limit)), pick)
        incident = fault.Incident(phase, category, pick((0, policy.retry_limit)), skips)
        evidence = pick((data.PROOF, pick(data.EVIDENCE)))
        decision = fault.decide(policy, incident, evidence)
        if isinstance(decision, fault.Retry | fault.Skip) and (phase, category) not in governed:
            return False
        if decision != fault.decide(reordered, incident, evidence):
            return False
    return True


def _backoff_monotone(pick: Pick) -> bool:
    backoff, longest = pick(data.BACKOFFS), 0
    for ordinal in sorted({*range(8), *LATE_ORDINALS}):
        delay = fault.backoff_delay(backoff, ordinal)
        if not isinstance(delay, int) or not longest <= delay <= data.DAY:
            return False
        longest = delay
    return True


LAWS = (
    Law(
        "fails_closed",
        "Without a matching rule nothing is retried or skipped, and rule order never matters.",
        _fails_closed,
    ),
    Law(
        "backoff_monotone",
        "The delay never falls as the ordinal rises, and never exceeds 24 hours.",
        _backoff_monotone,
    ),
)
