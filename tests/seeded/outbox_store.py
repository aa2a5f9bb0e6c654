"""Faults of a store of deliveries: those met in the field, lost durability, and a race."""

import json
import time
from functools import partial

from duraspec.core import replace
from duraspec.outbox import _step, store
from duraspec.outbox.store import _destinations, rules
from tests.conformance.stores import DocumentStore
from tests.support.planting import patched


class _Sequential(DocumentStore):
    features = ("*",)


class _FingerprintAsWritten(_Sequential):
    """Recognises a repeated request by its payload's JSON, as that was written."""

    def reset(self):
        super().reset()
        self.written = {}

    def apply(self, machine, key, command):
        reply = super().apply(machine, key, command)
        if reply["ok"] and command["type"] == "store_enqueue" and command.get("idempotency_key"):
            request, payload = (key, command["idempotency_key"]), command["payload"]
            first = self.written.setdefault(request, payload)
            if first == payload and json.dumps(first) != json.dumps(payload):
                return {"ok": False, "reason": "idempotency_identity_mismatch"}
        return reply


class _KeysSharedByAllOwners(_Sequential):
    """A request is taken for a repeat of one that another store of the same database holds."""

    def apply(self, machine, key, command):
        wanted = command.get("idempotency_key")
        for other, state in self.db.execute("SELECT key, state FROM states").fetchall():
            held = (each.get("idempotency_key") for each in json.loads(state)["deliveries"])
            if wanted and other != key and wanted in held:
                key = other
        return super().apply(machine, key, command)


class WritesBehind(DocumentStore):
    """Answers first, and writes when the next command comes or the process leaves."""

    features = ("*", "restart")
    unwritten = None

    def read(self, machine, key):
        is_held = self.unwritten and self.unwritten[0] == key
        return self.unwritten[1] if is_held else super().read(machine, key)

    def write(self, key, state):
        if self.unwritten:
            super().write(*self.unwritten)
        self.unwritten = key, state

    def reset(self):
        self.unwritten = None
        super().reset()


class ChecksThenWrites(DocumentStore):
    """Reads, decides and writes without a lock, a network's round trip apart."""

    features = ("*", "concurrent")

    def apply(self, machine, key, command):
        return self.step_and_write(machine, key, command)

    def write(self, key, state):
        time.sleep(0.0005)
        super().write(key, state)


def _first_in_line_for_good(delivery):
    return delivery.label.sequence, ""


_POISONED = patched(store.MACHINE, (rules, "claim_order", _first_in_line_for_good))

_defer, _control, _claim = _step._defer, rules.control, rules.claim


def _deferral_costs_an_attempt(delivery, command):
    after = _defer(delivery, command)
    return after if isinstance(after, str) else replace(after, attempt=delivery.attempt)


def _latest_hold_wins(found, command):
    is_hold = isinstance(command, store.Hold)
    return _control(replace(found, held_until=None) if is_hold else found, command)


def _claim_only(due, now, token, *, begin=False):
    return _claim(due, now, token)


def _with(*patch):
    return partial(_Sequential, machine=patched(store.MACHINE, patch))


FIELD_BUGS = {
    "deferral_costs_an_attempt": _with(_step, "_defer", _deferral_costs_an_attempt),
    "claimed_but_not_begun": _with(rules, "claim", _claim_only),
    "hold_shortened": _with(rules, "control", _latest_hold_wins),
    "pause_ignored": _with(
        rules, "allowance", lambda it, now: _destinations.allowance(replace(it, paused=False), now)
    ),
    "rate_without_tolerance": _with(_destinations, "RATE_TOLERANCE_US", 0),
    "poison_blocks_queue": partial(_Sequential, machine=_POISONED),
    "key_order_changes_fingerprint": _FingerprintAsWritten,
    "key_scope_too_wide": _KeysSharedByAllOwners,
    "lost_durability": WritesBehind,
    "check_then_write_race": ChecksThenWrites,
}
