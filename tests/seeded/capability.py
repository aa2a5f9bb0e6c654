"""Faults of a registry of capabilities, and for each of its properties, a slip that breaks it."""

from dataclasses import replace

from duraspec import capability
from duraspec.capability import _addresses, _step, rules
from tests.seeded.outbox_store import ChecksThenWrites, WritesBehind
from tests.support.planting import patched

_fits_origin, _register = _addresses._fits_origin, rules.register


def _with(module, name, replacement):
    return patched(capability.MACHINE, (module, name, replacement))


def _fits_by_suffix(origin, pattern):
    return _fits_origin(origin, pattern) or origin.endswith(pattern.partition("*.")[2] or pattern)


def _renewal_is_a_change(found, command, **terms):
    new = _register(found, command, **terms)
    is_renewal = rules.is_renewal(found, command)
    return replace(new, route_generation=new.route_generation + 1) if is_renewal else new


FIELD_BUGS = {
    "lapsed_lease_routed": _with(rules, "is_live", lambda it, now: now <= it.accepted_until),
    "contract_ignored/digest": _with(
        rules, "_serves", lambda offered, needed: offered.descriptor == needed.descriptor
    ),
    "contract_ignored/step": _with(
        rules,
        "_serves",
        lambda it, needed: it.definition_digest in (None, needed.definition_digest),
    ),
    "allow_list_by_suffix": _with(_addresses, "_fits_origin", _fits_by_suffix),
    "lease_unbounded": _with(rules, "LONGEST_LEASE_MS", 120_001),
    "renewal_is_a_change": _with(rules, "register", _renewal_is_a_change),
    "retired_under_a_lease": _with(rules, "retirement_fault", lambda *_: None),
    "lost_durability": lambda folder: WritesBehind(folder, machine=capability.MACHINE),
    "check_then_write_race": lambda folder: ChecksThenWrites(folder, machine=capability.MACHINE),
}

SLIPS = {
    "keys_unique": (_step._register, "held.pop(", "held.get("),
    "retired_is_unserved": (rules.register, "if is_retired:", "if False:"),
    "lease_is_bounded": (rules.register, "SHORTEST_LEASE_MS", "0"),
    "only_the_owner_registers": (rules.request_fault, "command.caller !=", "'stock' !="),
    "generations_count_changes": (rules.register, "changes + 1", "1"),
    "holds_what_was_promised": (rules.is_forgotten, " + REMEMBERED_MS", ""),
    "only_live_and_matching": (rules.is_live, "now <", "now <="),
    "only_what_the_policy_accepts": (rules.choose, "address, policy)", "address)"),
    "never_beside_another_contract": (rules.choose, "not in shared", "is not None"),
    "routes_end_with_their_leases": (rules.choose, "min(", "max("),
    "a_broker_has_one_endpoint": (rules._agree, "> 1:", "> 2:"),
    "retirement_waits_for_leases": (rules.retirement_fault, "any(", "all("),
    "retirement_is_final": (_step._retire, "Accepted(registry)", "Accepted(_EMPTY)"),
    "no_fit_replica_is_passed_over": (rules.choose, "if not matching:", "if matching != live:"),
    "eventually_retired": (rules.retirement_fault, "is_live(each, now)", "True"),
    "addresses_get_their_verdicts": (_addresses._fits_origin, 'f".{many.host}"', "many.host"),
    "silence_is_timed_from_delivery": (rules.timer_waits, " or is_unsent", ""),
}
