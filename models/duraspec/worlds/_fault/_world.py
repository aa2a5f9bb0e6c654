"""What may happen to a batch step: widely for sampling, narrowly for exhaustive search."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from duraspec import fault
from duraspec.core import replace
from duraspec.fault import Budget, Category, DeliveryMode, Fault, Phase, Status
from duraspec.worlds._data import Pick
from duraspec.worlds._fault import _data as data
from duraspec.worlds._fault._calls import calls
from duraspec.worlds._fault._laws import LAWS
from duraspec.worlds._fault._properties import GOALS, LIVENESS, PROPERTIES
from duraspec.worlds._world import FunctionCall, World

_ATOMIC = DeliveryMode.ATOMIC_SAME_RESOURCE
_PLAIN_START = fault.Start(data.PLAIN, _ATOMIC)
_PLAIN_FAULT = Fault(Phase.PROCESS, 0, Category.TIMEOUT, data.PROOF)
_WITHOUT_DATA: tuple[fault.Command, ...] = (
    fault.Wake(),
    *map(fault.Commit, fault.Outcome),
    fault.Restart(),
    fault.Stop(interrupts_attempt=False),
    fault.Stop(interrupts_attempt=True),
    fault.Crash(),
    fault.Recover(applied=True),
    fault.Recover(applied=False),
    fault.Complete(),
)


class _FaultWorld(World[Budget, fault.Command, None]):
    machine = fault.MACHINE
    properties = PROPERTIES
    goals = GOALS
    laws = LAWS

    def start(self) -> None:
        return None


class WideWorld(_FaultWorld):
    """Any policy, any evidence, and positions up to 2^64-1."""

    def commands(self, state: Budget | None, ghost: None, pick: Pick) -> Iterator[fault.Command]:
        if state is None:
            yield from self._starts(pick)
        if state is not None and state.status == Status.STARTED:
            yield from self._faults(state, pick)
        else:
            yield replace(_PLAIN_FAULT, phase=pick((Phase.PROCESS, Phase.LISTENER)))
        yield from _WITHOUT_DATA
        if state is not None:
            yield pick((_PLAIN_START, fault.Start(replace(data.PLAIN, revision=""), _ATOMIC)))

    def _starts(self, pick: Pick) -> Iterator[fault.Start]:
        policy = data.policy(pick)
        yield fault.Start(policy, _ATOMIC)
        yield fault.Start(replace(policy, retry_state_limit=1, skip_limit=1), _ATOMIC)
        yield fault.Start(data.without_commit_safe_skips(policy), DeliveryMode.AT_LEAST_ONCE)
        yield fault.Start(data.PLAIN, DeliveryMode.AT_LEAST_ONCE)
        for each in (*data.spoiled(data.PLAIN, pick), data.twice_spoiled(pick)):
            yield fault.Start(each, pick(tuple(DeliveryMode)))

    def _faults(self, budget: Budget, pick: Pick) -> Iterator[Fault]:
        """Mostly faults that the policy tolerates, and the same key again, to go deep."""
        rules = [rule for rule in budget.policy.rules if rule.phase in data.ITEM_PHASES]
        tolerated = [
            Fault(rule.phase, pick((0, pick(data.COUNTS))), rule.category, data.PROOF)
            for rule in rules
        ] or [_PLAIN_FAULT]
        for held in budget.reservations[-3:]:
            again = Fault(held.phase, held.position, held.category, data.PROOF)
            yield again
            yield replace(again, evidence=pick(data.INCOMPLETE_EVIDENCE))
            yield replace(again, category=pick(tolerated).category)
            yield replace(again, position=held.position ^ 1)
        yield from tolerated
        yield replace(pick(tolerated[::-1]), evidence=pick(data.INCOMPLETE_EVIDENCE))
        yield replace(pick(tolerated), evidence=pick(data.EVIDENCE), stop_requested=True)
        for category in (Category.UNKNOWN_COMMIT, Category.CANCELLED, pick(tuple(Category))):
            yield replace(pick(tolerated), category=category)
        outside = pick([phase for phase in Phase if phase not in data.ITEM_PHASES])
        yield replace(_PLAIN_FAULT, phase=outside, category=pick(tuple(Category)))

    def calls(self, state: Budget | None, pick: Pick) -> Iterator[FunctionCall]:
        return calls(data.policy(pick) if state is None else state.policy, pick)


class Limits(NamedTuple):
    retries: int
    keys: int
    skips: int


class NarrowWorld(_FaultWorld):
    """One set of rules under small limits, with any number of chunks, crashes and restarts."""

    liveness = LIVENESS

    def __init__(self, limits: Sequence[Limits], *, positions: int) -> None:
        policies = (
            replace(data.PLAIN, retry_limit=retries, retry_state_limit=keys, skip_limit=skips)
            for retries, keys, skips in limits
        )
        self._starts = [fault.Start(policy, _ATOMIC) for policy in policies]
        self._faults = list(self._all_faults(positions))
        self.bounds = (
            f"{len(data.PLAIN.rules)} rules, {3 * positions} retry keys, (retry, key, skip) "
            f"limits of {', '.join(str(tuple(each)) for each in limits)}; "
            "any number of chunks and restarts"
        )

    @staticmethod
    def _all_faults(positions: int) -> Iterator[Fault]:
        for rule in data.PLAIN.rules:
            first = Fault(rule.phase, 0, rule.category, data.PROOF)
            yield from (replace(first, position=n) for n in range(positions if rule.retry else 1))
            if rule.skip is not None:
                yield from (replace(first, evidence=each) for each in data.INCOMPLETE_EVIDENCE)
        yield replace(_PLAIN_FAULT, stop_requested=True)
        yield replace(_PLAIN_FAULT, phase=Phase.TRANSACTION)
        for category in (Category.UNKNOWN_COMMIT, Category.CANCELLED, Category.INVARIANT):
            yield replace(_PLAIN_FAULT, category=category)

    def commands(self, state: Budget | None, ghost: None, pick: Pick) -> list[fault.Command]:
        if state is None:
            return [*self._starts, _PLAIN_FAULT, *_WITHOUT_DATA]
        faults = self._faults if state.status == Status.STARTED else [_PLAIN_FAULT]
        return [*faults, *_WITHOUT_DATA, _PLAIN_START]

    def reduce(self, state: Budget | None, ghost: None) -> Hashable:
        """Leave out the counters that only grow. No guard reads them, nor the last failure."""
        if state is None:
            return None
        policy = state.policy
        return (
            (policy.retry_limit, policy.retry_state_limit, policy.skip_limit),
            state.status,
            state.commit_in_doubt,
            state.reservations,
            tuple(sorted((each.phase, each.disposition) for each in state.pending_skips)),
            state.skips.total,
        )
