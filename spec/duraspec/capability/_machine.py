"""The edges and invariants of a registry of capabilities, bundled as a `Machine`."""

from collections.abc import Iterator
from typing import Any

from duraspec.capability import rules
from duraspec.capability._addresses import ENDPOINT_BYTES, check_address
from duraspec.capability._commands import Choose, Command, Effect, Register, Retire, Withdraw
from duraspec.capability._reasons import Reason
from duraspec.capability._state import Registry
from duraspec.capability._step import step
from duraspec.core import Accepted, Edge, Invariant, Machine, Status, edges

OPEN, REGISTERED, RETIRED = "open", "registered", "retired"


def _inner_edges(
    before: Registry | None, command: Command, accepted: Accepted[Registry, Any]
) -> Iterator[Edge]:
    after = accepted.state
    if after is before:
        return
    old = {each.capability.key: each for each in before.registrations} if before else {}
    for each in after.registrations:
        if (was := old.pop(each.capability.key, None)) != each:
            yield Edge(REGISTERED if was else None, command.type, REGISTERED)
    if old:
        yield Edge(REGISTERED, command.type, None)
    if isinstance(command, Retire):
        yield Edge(None, command.type, RETIRED)


def _keys_unique(registry: Registry) -> bool:
    keys = [each.capability.key for each in registry.registrations]
    return len(keys) == len(set(keys))


def _retired_is_unserved(registry: Registry) -> bool:
    served = (each.capability.contract.version for each in registry.registrations)
    return set(registry.retired).isdisjoint(served)


MACHINE: Machine[Registry, Command] = Machine(
    name="capability",
    summary="The leases by which replicas say which saga steps they serve, and where.",
    state_type=Registry,
    command_type=Command,
    effect_type=Effect,
    step=step,
    reasons=tuple(Reason),
    status=lambda _: OPEN,
    statuses=(
        Status(OPEN, "registry", "Something has been registered or retired.", final=True),
        Status(REGISTERED, "capability", "It is a route for as long as its lease is live."),
        Status(RETIRED, "version", "Nothing can be registered for it.", final=True),
    ),
    edges=(
        *edges([None, OPEN], Register.type, [OPEN]),
        *edges([None, OPEN], Retire.type, [OPEN]),
        *edges([OPEN], Choose.type),
        *edges([OPEN], Withdraw.type),
        *edges([None, REGISTERED], Register.type, [REGISTERED]),
        *(Edge(REGISTERED, each.type, None) for each in (Register, Withdraw, Retire)),
        Edge(None, Retire.type, RETIRED),
    ),
    inner_edges=_inner_edges,
    operator_commands=(Retire.type,),
    functions=(check_address, rules.timer_waits),
    invariants=(
        Invariant("keys_unique", "A replica has one capability for a step.", _keys_unique),
        Invariant(
            "retired_is_unserved", "A retired version has no capability.", _retired_is_unserved
        ),
    ),
    limits={
        "milliseconds of a lease": rules.LONGEST_LEASE_MS,
        "bytes of a replica's name": rules.REPLICA_BYTES,
        "bytes of an endpoint, and of a base path": ENDPOINT_BYTES,
    },
    caveats=(
        "A replica that has died is still chosen until its lease lapses.",
        "A host's name is compared with the allow-list as text. It is never resolved.",
        "Whoever can write the registry's tables can register as any owner.",
    ),
)
"""The machine `capability`: the replicas that serve one store of sagas."""
