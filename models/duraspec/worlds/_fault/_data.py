"""Policies, good and bad, and the awkward values that faults carry."""

from collections.abc import Iterator
from itertools import product

from duraspec.core import MAX_SAFE_INTEGER, replace
from duraspec.fault import (
    Backoff,
    Category,
    Disposition,
    Evidence,
    Exponential,
    Fixed,
    NoBackoff,
    Phase,
    Policy,
    Rule,
)
from duraspec.worlds._data import Pick, longest_text, texts

SECOND = 10**9
DAY = 86_400 * SECOND
ITEM_PHASES = (Phase.READ, Phase.PROCESS, Phase.WRITE)
GOVERNED = (
    Category.TIMEOUT,
    Category.USER_COMPONENT,
    Category.TRANSIENT_INFRASTRUCTURE,
    Category.PERMANENT_INFRASTRUCTURE,
    Category.OPTIMISTIC_CONFLICT,
)
UNGOVERNED = tuple(category for category in Category if category not in GOVERNED)

# 9 and 10 sort the other way as text. The rest are where doubles and signed integers give out.
COUNTS = (0, 1, 9, 10, 2**31, 2**32, *(MAX_SAFE_INTEGER + n for n in range(3)), 2**63, 2**64 - 1)

EVIDENCE = tuple(Evidence(*each) for each in product((True, False), repeat=3))
PROOF = EVIDENCE[0]
INCOMPLETE_EVIDENCE = tuple(
    replace(PROOF, **{part: False})
    for part in ("located", "known_rollback", "forward_checkpoint_proof")
)

BACKOFFS: tuple[Backoff, ...] = (
    Exponential(SECOND, 2, 60 * SECOND),
    Exponential(100, 3, 250),
    Exponential(2**32, 2**32 - 1, DAY),  # the second delay overflows a signed 64-bit integer
    Exponential(2**33, 2**31, DAY),  # and here it wraps round to zero
    Exponential(1, 2, DAY),
    Exponential(7, 1, 9),
    Exponential(0, 2, 5),
    Exponential(DAY, 2, DAY),
    Fixed(1),
    Fixed(DAY),
    Fixed(0),
    NoBackoff(),
)
BAD_BACKOFFS: tuple[Backoff, ...] = (
    Fixed(DAY + 1),
    Exponential(1, 0, 2),
    Exponential(2, 2, 1),
    Exponential(1, 2, DAY + 1),
    Exponential(DAY + 1, 0, 1),
    Exponential(2, 0, 1),
)

PLAIN = Policy(
    revision="v1",
    rules=(
        Rule(Phase.PROCESS, Category.TIMEOUT, retry=True, skip=Disposition.ROLLBACK),
        Rule(Phase.READ, Category.TIMEOUT, retry=True, skip=Disposition.ROLLBACK),
        Rule(Phase.WRITE, Category.TIMEOUT, retry=True, skip=None),
        Rule(Phase.WRITE, Category.USER_COMPONENT, retry=False, skip=Disposition.ROLLBACK),
        Rule(Phase.PROCESS, Category.USER_COMPONENT, False, Disposition.COMMIT_SAFE_SKIP),
    ),
    retry_limit=2,
    retry_state_limit=2,
    skip_limit=2,
    backoff=BACKOFFS[0],
)

# U+200B, U+180E and U+FEFF look like white space to some libraries, and are not.
_REVISIONS = (*texts("v1", 128, controls=False), "v 1", "\u200bv1", "v1\u180e", "\ufeffv1")
_SPACES = " \t\n\x85\xa0\u1680\u2000\u200a\u2028\u2029\u202f\u205f\u3000"
_CONTROLS = "\0\x1c\x1f\x7f\x80\x9f"


def policy(pick: Pick) -> Policy:
    """A valid policy. Its limits are mostly small, so that short histories reach them."""
    retry_limit = pick((2, 1, 1, 2, 3, 0, 65_535))
    rules = pick((PLAIN.rules, tuple(_rules(pick)), tuple(_rules(pick))))
    return Policy(
        revision=pick(_REVISIONS),
        rules=rules if retry_limit else tuple(replace(rule, retry=False) for rule in rules),
        retry_limit=retry_limit,
        retry_state_limit=pick((2, 1, 2, 3, 256)),
        skip_limit=pick((2, 0, 1, 2, 3, pick(COUNTS))),
        backoff=pick(BACKOFFS),
    )


def _rules(pick: Pick) -> Iterator[Rule]:
    categories = dict.fromkeys((pick(GOVERNED), pick(GOVERNED)))
    for category, phase in product(categories, ITEM_PHASES):
        skips = (None, Disposition.ROLLBACK) + (phase != Phase.WRITE) * tuple(Disposition)
        yield Rule(phase, category, retry=pick((True, True, False)), skip=pick(skips))
    outside = pick((Phase.TRANSACTION, Phase.CHECKPOINT, Phase.BACKOFF))
    yield Rule(outside, pick(GOVERNED), retry=True, skip=None)


def without_commit_safe_skips(valid: Policy) -> Policy:
    kept = (rule for rule in valid.rules if rule.skip != Disposition.COMMIT_SAFE_SKIP)
    return replace(valid, rules=tuple(kept))


def spoiled(base: Policy, pick: Pick) -> list[Policy]:
    """`base` with one more defect, for each reason that a policy can be refused."""
    space, control = pick(_SPACES), pick(_CONTROLS)
    revisions = (
        "",
        pick(("x" * 129, longest_text(129))),
        pick((f"{space}v1", f"v1{space}")),
        pick((f"v{control}1", f"v1{control}")),
    )
    twice = Rule(Phase.READ, pick(GOVERNED), retry=False, skip=None)
    added_rules = (
        (Rule(Phase.LISTENER, Category.TIMEOUT, False, pick((None, *Disposition))),),
        (Rule(Phase.READ, pick(UNGOVERNED), False, None),),
        (Rule(Phase.TRANSACTION, Category.TIMEOUT, False, pick(tuple(Disposition))),),
        (Rule(Phase.WRITE, pick(GOVERNED), False, Disposition.COMMIT_SAFE_SKIP),),
        (twice, replace(twice, retry=pick((False, True)))),
    )
    return [
        *(replace(base, revision=revision) for revision in revisions),
        *(replace(base, rules=base.rules + added) for added in added_rules),
        replace(base, retry_limit=pick((65_536, 2**32 - 1))),
        *(replace(base, retry_state_limit=limit) for limit in (0, 257)),
        *(replace(base, backoff=backoff) for backoff in BAD_BACKOFFS[:3]),
        replace(base, retry_limit=0),
    ]


def twice_spoiled(pick: Pick) -> Policy:
    """Two defects show the order of the checks."""
    return pick(spoiled(pick(spoiled(PLAIN, pick)), pick))
