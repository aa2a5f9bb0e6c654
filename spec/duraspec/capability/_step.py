"""The transition function of a registry of capabilities.

A replica registers a capability for each step that it serves, and renews it by registering it
again. An orchestrator sends a step's commands only to the addresses that `Choose` gives. A lapsed
lease takes a route away and nothing else, so the replica can come back by renewing.

This module finds the registrations that a command concerns. The decisions are in `rules`.
"""

from collections.abc import Iterable
from typing import TypeAlias

from duraspec.capability import rules
from duraspec.capability._commands import Choose, Command, Effect, Register, Retire, Withdraw
from duraspec.capability._reasons import Reason
from duraspec.capability._state import Registration, Registry
from duraspec.core import Accepted, Malformed, Rejected, replace

Result: TypeAlias = Accepted[Registry, Effect] | Rejected[Reason]

_EMPTY = Registry(0, (), ())


def step(registry: Registry | None, command: Command) -> Result:
    """Apply one command to a registry of capabilities."""
    if isinstance(command, Malformed):
        return Rejected(Reason.INVALID_INPUT)
    if fault := rules.request_fault(command):
        return Rejected(fault)
    match command:
        case Register():
            return _register(registry or _EMPTY, command)
        case Withdraw():
            return _withdraw(registry or _EMPTY, command)
        case Choose():
            return _choose(registry or _EMPTY, command)
        case Retire():
            return _retire(registry or _EMPTY, command)


def _register(registry: Registry, command: Register) -> Result:
    held = {each.capability.key: each for each in registry.registrations}
    found = held.pop(command.capability.key, None)
    is_retired = command.capability.contract.version in registry.retired
    new = rules.register(found, command, generation=registry.generation, is_retired=is_retired)
    if isinstance(new, Rejected):
        return new
    if rules.is_renewal(found, command):
        after = replace(registry, registrations=_in_order([*held.values(), new]))
    else:
        others = (each for each in held.values() if not rules.is_forgotten(each, command.now))
        after = _changed(registry, [*others, new])
    return Accepted(after, (rules.receipt(new),))


def _withdraw(registry: Registry, command: Withdraw) -> Result:
    named = command.owner, command.replica
    others = [
        each
        for each in registry.registrations
        if (each.capability.contract.owner, each.capability.replica) != named
    ]
    if len(others) == len(registry.registrations):
        return Rejected(Reason.NOT_REGISTERED)
    return Accepted(_changed(registry, others))


def _choose(registry: Registry, command: Choose) -> Result:
    key = command.contract.key
    of_the_step = (each for each in registry.registrations if each.capability.contract.key == key)
    routes = rules.choose(of_the_step, command)
    return routes if isinstance(routes, Rejected) else Accepted(registry, (routes,))


def _retire(registry: Registry, command: Retire) -> Result:
    version = command.version
    if version in registry.retired:
        return Accepted(registry)
    its_own = {it for it in registry.registrations if it.capability.contract.version == version}
    if fault := rules.retirement_fault(its_own, command.now):
        return Rejected(fault)
    retired = tuple(sorted([*registry.retired, version], key=lambda each: each.key))
    others = (each for each in registry.registrations if each not in its_own)
    return Accepted(replace(_changed(registry, others), retired=retired))


def _changed(registry: Registry, registrations: Iterable[Registration]) -> Registry:
    return Registry(registry.generation + 1, _in_order(registrations), registry.retired)


def _in_order(registrations: Iterable[Registration]) -> tuple[Registration, ...]:
    return tuple(sorted(registrations, key=lambda each: each.capability.key))
