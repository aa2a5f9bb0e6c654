"""The rules of capabilities, which any store calls on the few registrations concerned.

Each lists its guards in the order in which they are checked.
"""

from collections.abc import Iterable
from typing import assert_never

from duraspec._internal.saga_limits import is_counter, is_key, is_name
from duraspec.capability._addresses import TransportKind, check_address, is_valid_policy
from duraspec.capability._commands import Choose, Receipt, Register, Retire, Routes, Withdraw
from duraspec.capability._reasons import Reason
from duraspec.capability._state import Capability, Contract, Registration, Version
from duraspec.core import MAX_SAFE_INTEGER, Rejected, is_digest, is_integer, replace

__all__ = [
    "choose",
    "is_forgotten",
    "is_live",
    "is_renewal",
    "is_valid_policy",
    "receipt",
    "register",
    "request_fault",
    "retirement_fault",
    "timer_waits",
]

SHORTEST_LEASE_MS = 5_000
LONGEST_LEASE_MS = 120_000
REMEMBERED_MS = 86_400_000
REPLICA_BYTES = 128


def request_fault(command: Register | Withdraw | Choose | Retire) -> Reason | None:
    """Why a command is refused whatever the registry holds, if it is."""
    if not _is_in_range(command):
        return Reason.INVALID_INPUT
    if isinstance(command, Withdraw | Retire):
        return None
    if command.policy and not is_valid_policy(command.policy):
        return Reason.INVALID_POLICY
    if isinstance(command, Choose):
        return None
    if command.caller != command.capability.contract.owner:
        return Reason.NOT_OWNER
    verdict = check_address(command.capability.address, command.policy)
    return verdict.reason if isinstance(verdict, Rejected) else None


def _is_in_range(command: Register | Withdraw | Choose | Retire) -> bool:
    match command:
        case Register(now, _, capability, lease_ms):
            return _is_time(now) and is_integer(lease_ms) and _is_capability(capability)
        case Withdraw(owner, replica):
            return is_name(owner) and is_key(replica, REPLICA_BYTES)
        case Choose(now, contract):
            return _is_time(now) and _is_contract(contract) and bool(contract.definition_digest)
        case Retire(now, version):
            return _is_time(now) and _is_version(version)
    assert_never(command)


def _is_time(now: int) -> bool:
    return is_integer(now, 0, MAX_SAFE_INTEGER - LONGEST_LEASE_MS)


def _is_version(version: Version) -> bool:
    tenant_id, workflow, number = version.key
    return is_key(tenant_id) and is_name(workflow) and is_counter(number)


def _is_contract(contract: Contract) -> bool:
    descriptor, digest = contract.descriptor, contract.definition_digest
    return (
        _is_version(contract.version)
        and is_name(contract.owner)
        and is_name(descriptor.step)
        and descriptor.contract.is_valid
        and (digest is None or is_digest(digest))
    )


def _is_capability(capability: Capability) -> bool:
    return (
        _is_contract(capability.contract)
        and is_key(capability.replica, REPLICA_BYTES)
        and (capability.result_digest is None or is_digest(capability.result_digest))
    )


# Leases


def is_live(registration: Registration, now: int) -> bool:
    """Whether a registration's lease still runs."""
    return now < registration.accepted_until


def is_forgotten(registration: Registration, now: int) -> bool:
    """Whether a lease lapsed so long ago that the next change deletes its registration."""
    return now >= registration.accepted_until + REMEMBERED_MS


def is_renewal(found: Registration | None, command: Register) -> bool:
    """Whether a command only renews a lease. It then concerns no other row of the registry."""
    return found is not None and found.capability == command.capability


def register(
    found: Registration | None, command: Register, *, generation: int, is_retired: bool
) -> Registration | Rejected[Reason]:
    """Give the registration that replaces `found`. A renewal uses neither keyword."""
    until = command.now + min(max(command.lease_ms, SHORTEST_LEASE_MS), LONGEST_LEASE_MS)
    if found and is_renewal(found, command):
        return replace(found, accepted_until=until)
    if is_retired:
        return Rejected(Reason.DEFINITION_RETIRED)
    changes = found.route_generation if found else 0
    return Registration(command.capability, until, changes + 1, generation + 1)


def receipt(registration: Registration) -> Receipt:
    """Give the answer to the command that made or renewed a registration."""
    generations = registration.route_generation, registration.catalog_generation
    return Receipt(registration.accepted_until, *generations)


def retirement_fault(of_the_version: Iterable[Registration], now: int) -> Reason | None:
    """Why a version with these registrations cannot be retired yet, if it cannot."""
    return Reason.LEASE_LIVE if any(is_live(each, now) for each in of_the_version) else None


# Routes


def choose(of_the_step: Iterable[Registration], command: Choose) -> Routes | Rejected[Reason]:
    """Give the addresses for a step's commands, from the registrations with its contract's key."""
    policy = command.policy
    live = [each for each in of_the_step if is_live(each, command.now)]
    if not live:
        return Rejected(Reason.NO_LIVE_REPLICA)
    matching = [each for each in live if _serves(each.capability.contract, command.contract)]
    if not matching:
        return Rejected(Reason.CONTRACT_MISMATCH)
    allowed = [each for each in matching if check_address(each.capability.address, policy) is True]
    if not allowed:
        return Rejected(Reason.ENDPOINT_NOT_ALLOWED)
    digests = policy.result_digests
    heard = [it for it in allowed if digests is None or it.capability.result_digest in digests]
    if not heard:
        return Rejected(Reason.RESULT_DIGEST_REFUSED)
    # Behind a shared address, the command might reach the replica that would refuse it for good.
    shared = {each.capability.address for each in set(live) - set(matching)}
    chosen = [each for each in heard if each.capability.address not in shared]
    if not chosen or not _agree([each.capability for each in heard], policy.transport):
        return Rejected(Reason.ROUTE_CONFLICT)
    addresses = {each.capability.address for each in chosen}
    ordered = sorted(addresses, key=lambda each: (each.endpoint, each.base_path))
    return Routes(tuple(ordered), min(each.accepted_until for each in chosen) - command.now)


def _serves(offered: Contract, needed: Contract) -> bool:
    is_trusted = offered.definition_digest in (None, needed.definition_digest)
    return is_trusted and offered.descriptor == needed.descriptor


def _agree(capabilities: list[Capability], transport: TransportKind) -> bool:
    """Replicas behind a broker share its work, so they must all name the same place."""
    if transport.is_direct:
        return True
    if len({each.address for each in capabilities}) > 1:
        return False
    return transport != TransportKind.KAFKA or len({it.result_digest for it in capabilities}) == 1


def timer_waits(
    now: int, timeout_ms: int, has_route: bool, is_unsent: bool, delivered_at: int | None = None
) -> bool:
    """Whether a step's timer, although due, waits because no replica has had its chance to answer.

    `is_unsent`: the step's latest command is still in its outbox, and no replica has had it.
    """
    if not has_route or is_unsent:
        return True
    # Half, since every command is delivered a moment after its timer was set.
    return delivered_at is not None and now < delivered_at + timeout_ms // 2
