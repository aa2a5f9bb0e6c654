"""The transition function of a keyring.

Keys are rotated by publishing a new list. A key that leaves the list is still accepted for an
overlap, so that producers need not all switch at one instant. An entry of a stream is judged by
when it was written, however long it has waited since.

Verifying a message freezes a grant. Any publication voids it, even one that brings back the same
keys, because no generation is used twice. So does the end of any overlap.

Each rule lists its guards in the order in which they are checked.
"""

from typing import TypeAlias

from duraspec.core import MAX_SAFE_INTEGER, Accepted, Malformed, Rejected, is_digest, is_integer
from duraspec.credentials._state import (
    LONGEST_OVERLAP_MS,
    MOST_EARLIER,
    MOST_LISTED,
    Command,
    Confirm,
    Earlier,
    Forget,
    Grant,
    Keyring,
    Publish,
    Reason,
    Verify,
)

Result: TypeAlias = Accepted[Keyring, Grant] | Rejected[Reason]


def step(ring: Keyring | None, command: Command) -> Result:
    """Apply a command to a keyring."""
    if isinstance(command, Malformed) or not is_integer(command.now):
        return Rejected(Reason.INVALID_INPUT)
    if isinstance(command, Publish):
        return _publish(ring or Keyring(0, (), ()), command)
    if ring is None:
        return Rejected(Reason.NOT_PUBLISHED)
    if isinstance(command, Verify):
        return _verify(ring, command)
    return _confirm(ring, command) if isinstance(command, Confirm) else _forget(ring, command)


def _publish(ring: Keyring, command: Publish) -> Result:
    keys, expires_at = command.keys, command.now + command.overlap_ms
    if not (all(map(is_digest, keys)) and 1 <= len(set(keys)) == len(keys) <= MOST_LISTED):
        return Rejected(Reason.INVALID_INPUT)
    if not is_integer(command.overlap_ms, 1, LONGEST_OVERLAP_MS):
        return Rejected(Reason.INVALID_INPUT)
    if expires_at > MAX_SAFE_INTEGER:
        return Rejected(Reason.TIME_OVERFLOW)
    if keys == ring.listed:
        return Rejected(Reason.UNCHANGED)
    earlier = [each for each in ring.earlier if each.key not in keys]
    earlier += [Earlier(key, expires_at) for key in ring.listed if key not in keys]
    if sum(command.now < each.expires_at for each in earlier) > MOST_EARLIER:
        return Rejected(Reason.TOO_MANY_KEYS)
    earlier.sort(key=lambda each: each.key)
    return Accepted(Keyring(ring.generation + 1, keys, tuple(earlier)))


def _verify(ring: Keyring, command: Verify) -> Result:
    judged_at = command.now if command.written_at is None else command.written_at
    if not is_digest(command.key) or not is_integer(judged_at, 0, command.now):
        return Rejected(Reason.INVALID_INPUT)
    if command.key not in ring.listed:
        found = next((each for each in ring.earlier if each.key == command.key), None)
        if found is None:
            return Rejected(Reason.KEY_UNKNOWN)
        if judged_at >= found.expires_at:
            return Rejected(Reason.KEY_EXPIRED)
    coming = [each.expires_at for each in ring.earlier if command.now < each.expires_at]
    return Accepted(ring, (Grant(ring.generation, min(coming, default=MAX_SAFE_INTEGER)),))


def _confirm(ring: Keyring, command: Confirm) -> Result:
    grant = command.grant
    if grant.generation != ring.generation or command.now >= grant.expires_at:
        return Rejected(Reason.AUTHORITY_UNAVAILABLE)
    return Accepted(ring)


def _forget(ring: Keyring, command: Forget) -> Result:
    needed_from = command.now if command.oldest_pending is None else command.oldest_pending
    if not is_integer(needed_from, 0, command.now):
        return Rejected(Reason.INVALID_INPUT)
    kept = tuple(each for each in ring.earlier if needed_from < each.expires_at)
    if kept == ring.earlier:
        return Rejected(Reason.NOTHING_TO_FORGET)
    return Accepted(Keyring(ring.generation, ring.listed, kept))
