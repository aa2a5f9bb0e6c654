"""Faults of a keyring, and for each property of its world, a slip that breaks it."""

from dataclasses import replace

from duraspec import credentials
from duraspec.core import Accepted, Rejected
from duraspec.credentials import Reason, _step
from tests.support.planting import patched

_publish, _verify, _forget = _step._publish, _step._verify, _step._forget


def _generation_follows_the_settings(ring, command):
    result = _publish(ring, command)
    if isinstance(result, Accepted) and command.keys[0] in [each.key for each in ring.earlier]:
        return Accepted(replace(result.state, generation=ring.generation - 1))
    return result


def _evicts_to_make_room(ring, command):
    result = _publish(ring, command)
    is_full = result == Rejected(Reason.TOO_MANY_KEYS)
    return _publish(replace(ring, earlier=()), command) if is_full else result


def _judges_entries_when_read(ring, command):
    is_sound = command.written_at is None or command.written_at <= command.now
    return _verify(ring, replace(command, written_at=None) if is_sound else command)


def _forgets_despite_pending(ring, command):
    is_sound = command.oldest_pending is None or command.oldest_pending <= command.now
    return _forget(ring, replace(command, oldest_pending=None) if is_sound else command)


FIELD_BUGS = {
    fault.__name__.lstrip("_"): patched(credentials.MACHINE, (_step, rule, fault))
    for rule, fault in (
        ("_publish", _generation_follows_the_settings),
        ("_publish", _evicts_to_make_room),
        ("_verify", _judges_entries_when_read),
        ("_forget", _forgets_despite_pending),
    )
}

SLIPS = {
    "keys_unique": (_publish, "ring.earlier if each.key not in keys", "ring.earlier"),
    "accepted_until_expiry": (_verify, "judged_at >= found", "judged_at + 1 >= found"),
    "no_expired_key_accepted": (_verify, "judged_at >= found", "judged_at > found"),
    "keys_outlast_entries": (_forget, "needed_from < each", "command.now < each"),
    "change_voids_grant": (_publish, "ring.generation + 1", "(ring.generation + 1) % 2"),
    "expiry_voids_grant": (_step._confirm, "command.now >= grant", "command.now > grant"),
    "grant_otherwise_holds": (_forget, "Keyring(ring.generation,", "Keyring(ring.generation + 1,"),
    "signs_as_published": (_publish, "+ 1, keys,", "+ 1, tuple(sorted(keys)),"),
    "eventually_steady": (_forget, "kept == ring.earlier", "True"),
}
