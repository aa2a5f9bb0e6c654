"""What must hold of a registry's history, judged by what its replicas were promised."""

from typing import NamedTuple, TypeAlias

from duraspec import capability
from duraspec.capability import (
    Address,
    Capability,
    Choose,
    Reason,
    Register,
    Registration,
    Registry,
    Retire,
    Withdraw,
)
from duraspec.core import Rejected, frozen, replace
from duraspec.worlds._capability import _data as data
from duraspec.worlds._data import Pick
from duraspec.worlds._properties import Fairness, Law, Liveness, Property, Step


class Promise(NamedTuple):
    capability: Capability
    until: int


@frozen
class History:
    now: int = 1_000
    promises: tuple[Promise, ...] = ()
    """What each replica last registered for each step, unless it has withdrawn or been retired."""


RegistryStep: TypeAlias = Step[Registry, capability.Command, History]
RegistryProperty: TypeAlias = Property[Registry, capability.Command, History]

_BROKERS = (data.KAFKA, data.STREAM, data.QUEUE)
_ALLOWED = {(kind, each) for kind, addresses in data.ALLOWED.items() for each in addresses}


def _held(registry: Registry | None) -> dict[object, Registration]:
    return {each.capability.key: each for each in registry.registrations} if registry else {}


# Registering


def _lease_is_bounded(step: RegistryStep) -> bool:
    if not isinstance(step.command, Register):
        return True
    (receipt,) = step.effects
    return Promise(step.command.capability, receipt.accepted_until) in step.ghost.promises


def _only_the_owner_registers(step: RegistryStep) -> bool:
    command = step.command
    return not isinstance(command, Register) or command.caller == command.capability.contract.owner


def _generations_count_changes(step: RegistryStep) -> bool:
    if not isinstance(step.command, Register) or step.after is None:
        return True
    old = _held(step.before).get(step.command.capability.key)
    catalog = step.before.generation if step.before else 0
    if old and old.capability == step.command.capability:
        expected = old.route_generation, old.catalog_generation, catalog
    else:
        expected = (old.route_generation if old else 0) + 1, catalog + 1, catalog + 1
    (receipt,) = step.effects
    return (receipt.route_generation, receipt.catalog_generation, step.after.generation) == expected


def _holds_what_was_promised(step: RegistryStep) -> bool:
    held = {Promise(it.capability, it.accepted_until) for it in _held(step.after).values()}
    return held == set(step.ghost.promises)


# Choosing


class _Choice(NamedTuple):
    """A `Choose`, beside the live promises for its step."""

    command: Choose
    chosen: tuple[Address, ...]
    matching: list[Promise]
    drifted: list[Promise]


def _choice(step: RegistryStep) -> _Choice | None:
    command = step.command
    if not isinstance(command, Choose):
        return None
    wanted = (command.contract, replace(command.contract, definition_digest=None))
    live = [
        each
        for each in step.ghost_before.promises
        if command.now < each.until and each.capability.contract.key == command.contract.key
    ]
    return _Choice(
        command,
        step.effects[0].addresses if step.accepted else (),
        [each for each in live if each.capability.contract in wanted],
        [each for each in live if each.capability.contract not in wanted],
    )


def _addresses(promises: list[Promise]) -> set[Address]:
    return {each.capability.address for each in promises}


def _fit(choice: _Choice) -> list[Promise]:
    """Those with nothing against them but, perhaps, their neighbours."""
    policy = choice.command.policy
    return [
        each
        for each in choice.matching
        if (policy.transport, each.capability.address) in _ALLOWED
        if policy.result_digests is None or each.capability.result_digest in policy.result_digests
    ]


def _only_live_and_matching(step: RegistryStep) -> bool:
    choice = _choice(step)
    return choice is None or _addresses(choice.matching).issuperset(choice.chosen)


def _only_what_the_policy_accepts(step: RegistryStep) -> bool:
    choice = _choice(step)
    return choice is None or _addresses(_fit(choice)).issuperset(choice.chosen)


def _never_beside_another_contract(step: RegistryStep) -> bool:
    choice = _choice(step)
    return choice is None or _addresses(choice.drifted).isdisjoint(choice.chosen)


def _routes_end_with_their_leases(step: RegistryStep) -> bool:
    if (choice := _choice(step)) is None:
        return True
    last_use = choice.command.now + step.effects[0].valid_for_ms - 1
    still_live = [each for each in choice.matching if last_use < each.until]
    return last_use >= choice.command.now and _addresses(still_live).issuperset(choice.chosen)


def _agree(choice: _Choice) -> bool:
    transport, fit = choice.command.policy.transport, _fit(choice)
    digests = {each.capability.result_digest for each in fit} if transport == data.KAFKA else ()
    return transport not in _BROKERS or (len(_addresses(fit)) <= 1 and len(digests) <= 1)


def _a_broker_has_one_endpoint(step: RegistryStep) -> bool:
    choice = _choice(step)
    return choice is None or _agree(choice)


def _no_fit_replica_is_passed_over(step: RegistryStep) -> bool:
    choice = _choice(step)
    if choice is None or step.result in OUT_OF_RANGE or not _agree(choice):
        return True
    return _addresses(_fit(choice)) - _addresses(choice.drifted) <= set(choice.chosen)


# Retiring


def _retirement_waits_for_leases(step: RegistryStep) -> bool:
    command = step.command
    return not isinstance(command, Retire) or not any(
        command.now < each.until and each.capability.contract.version == command.version
        for each in step.ghost_before.promises
    )


def _retirement_is_final(step: RegistryStep) -> bool:
    before = step.before.retired if step.before else ()
    now_too = (step.command.version,) if isinstance(step.command, Retire) else ()
    return set(step.after.retired if step.after else ()) == {*before, *now_too}


OUT_OF_RANGE = (Rejected(Reason.INVALID_INPUT), Rejected(Reason.INVALID_POLICY))

_OF_ACCEPTED = (
    ("lease_is_bounded", "A lease is what was asked for, within 5 s and 120 s.", _lease_is_bounded),
    (
        "only_the_owner_registers",
        "No service registers a capability for another.",
        _only_the_owner_registers,
    ),
    (
        "generations_count_changes",
        "A renewal keeps every generation, and a change adds one to each.",
        _generations_count_changes,
    ),
    (
        "holds_what_was_promised",
        "A capability stays until it is changed, withdrawn or retired, or has lapsed for a day.",
        _holds_what_was_promised,
    ),
    (
        "only_live_and_matching",
        "Every address that is chosen has a live replica with exactly the step's contract.",
        _only_live_and_matching,
    ),
    (
        "only_what_the_policy_accepts",
        "Every address that is chosen is on the allow-list, with an accepted result digest.",
        _only_what_the_policy_accepts,
    ),
    (
        "never_beside_another_contract",
        "No address is chosen at which a live replica has another contract for the step.",
        _never_beside_another_contract,
    ),
    (
        "routes_end_with_their_leases",
        "Routes are said to be valid for no longer than their leases.",
        _routes_end_with_their_leases,
    ),
    (
        "a_broker_has_one_endpoint",
        "Behind a broker there is a route only while the replicas agree on it.",
        _a_broker_has_one_endpoint,
    ),
    (
        "retirement_waits_for_leases",
        "No version is retired while a lease for it is live.",
        _retirement_waits_for_leases,
    ),
    ("retirement_is_final", "A version that was retired stays so.", _retirement_is_final),
)
PROPERTIES: tuple[RegistryProperty, ...] = (
    *(Property(*each, accepted_only=True) for each in _OF_ACCEPTED),
    Property(
        "no_fit_replica_is_passed_over",
        "A command does not wait while a replica could take it.",
        _no_fit_replica_is_passed_over,
    ),
)


def _chosen_beside_a_drifted_replica(step: RegistryStep) -> bool:
    choice = _choice(step)
    return choice is not None and bool(choice.chosen and choice.drifted)


def _renewed_after_lapsing(step: RegistryStep) -> bool:
    command = step.command
    return isinstance(command, Register) and any(
        each.capability == command.capability and each.until <= command.now
        for each in step.ghost_before.promises
    )


GOALS: tuple[RegistryProperty, ...] = (
    Property(
        "rolling_deploy",
        "One replica is chosen while another, with a different contract, is live.",
        _chosen_beside_a_drifted_replica,
        accepted_only=True,
    ),
    Property(
        "renewed_after_lapsing",
        "A replica whose lease has lapsed comes back by renewing it.",
        _renewed_after_lapsing,
        accepted_only=True,
    ),
)


def _tries_to_retire_later(step: RegistryStep) -> bool:
    return isinstance(step.command, Retire) and step.ghost.now > step.ghost_before.now


LIVENESS: tuple[Liveness[Registry, capability.Command, History], ...] = (
    Liveness(
        "eventually_retired",
        "A version whose replicas have stopped renewing can be retired.",
        pending=lambda registry, _: not (registry and registry.retired),
        fairness=(Fairness("time advances, and an operator keeps trying", _tries_to_retire_later),),
        allowed=lambda step: isinstance(step.command, Retire | Withdraw),
    ),
)


def _addresses_get_their_verdicts(pick: Pick) -> bool:
    kind = pick(tuple(data.POLICIES))
    filed = {
        True: data.ALLOWED[kind],
        Rejected(Reason.ENDPOINT_NOT_ALLOWED): data.OUTSIDE[kind],
        Rejected(Reason.ENDPOINT_INVALID): data.INVALID,
    }
    return all(
        capability.check_address(each, data.POLICIES[kind]) == verdict
        for verdict, addresses in filed.items()
        for each in addresses
    )


def _silence_is_timed_from_delivery(pick: Pick) -> bool:
    timeout_ms, delivered_at = pick((30_000, 2, data.DAY_MS)), pick((1_000, 0, 2**40))
    late, waits = delivered_at + timeout_ms, capability.timer_waits
    return (
        waits(late, timeout_ms, False, False, delivered_at)
        and waits(late, timeout_ms, True, True)
        and waits(delivered_at, timeout_ms, True, False, delivered_at)
        and not waits(late, timeout_ms, True, False, delivered_at)
        and not waits(late, timeout_ms, True, False)
    )


LAWS = (
    Law(
        "addresses_get_their_verdicts",
        "Only a well-formed address inside the allow-list passes, however close another looks.",
        _addresses_get_their_verdicts,
    ),
    Law(
        "silence_is_timed_from_delivery",
        "A step times out only after a replica has had its chance, and then it does.",
        _silence_is_timed_from_delivery,
    ),
)
