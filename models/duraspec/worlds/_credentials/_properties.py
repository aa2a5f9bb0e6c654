"""What must hold of a keyring's history."""

import math
from typing import TypeAlias

from duraspec.core import Rejected, frozen
from duraspec.credentials import Command, Confirm, Forget, Grant, Keyring, Publish, Reason, Verify
from duraspec.worlds._properties import Fairness, Liveness, Property, Step


@frozen
class Frozen:
    """The latest grant, whose message is still being handled."""

    grant: Grant
    listed: tuple[str, ...]
    """The settings under which it was given."""
    outdated: bool = False
    """Something has been published since."""
    lapsed: bool = False
    """An overlap has ended since."""


@frozen
class History:
    now: int = 1_000
    listed: tuple[str, ...] = ()
    promises: tuple[tuple[str, int], ...] = ()
    """Each key that has left the list, and when its overlap ends."""
    pending_from: int = 0
    """Every entry that was written before this has been acknowledged."""
    frozen: Frozen | None = None

    def expiry_of(self, key: str) -> float:
        return math.inf if key in self.listed else dict(self.promises).get(key, -math.inf)


KeyStep: TypeAlias = Step[Keyring, Command, History]
KeyProperty: TypeAlias = Property[Keyring, Command, History]

_NOT_JUDGED = (Rejected(Reason.INVALID_INPUT), Rejected(Reason.NOT_PUBLISHED))


def _verified(step: KeyStep) -> Verify | None:
    command = step.command
    return command if isinstance(command, Verify) and step.result not in _NOT_JUDGED else None


def _is_timely_request(step: KeyStep) -> bool:
    it = _verified(step)
    return it is not None and it.written_at is None and it.now < step.ghost.expiry_of(it.key)


def _is_timely_entry(step: KeyStep) -> bool:
    if (it := _verified(step)) is None or it.written_at is None:
        return False
    return step.ghost.pending_from <= it.written_at < step.ghost.expiry_of(it.key)


def _is_late(step: KeyStep) -> bool:
    if (it := _verified(step)) is None:
        return False
    return (it.now if it.written_at is None else it.written_at) >= step.ghost.expiry_of(it.key)


def _outlived_its_key(step: KeyStep) -> bool:
    it = _verified(step)
    return it is not None and step.accepted and it.now >= step.ghost.expiry_of(it.key)


def _confirmed(step: KeyStep) -> Frozen | None:
    held = step.ghost.frozen
    is_asked = held and isinstance(step.command, Confirm) and step.command.grant == held.grant
    return held if is_asked and step.result not in _NOT_JUDGED else None


def _confirms_outdated(step: KeyStep) -> bool:
    return bool((held := _confirmed(step)) and held.outdated)


def _confirms_lapsed(step: KeyStep) -> bool:
    return bool((held := _confirmed(step)) and held.lapsed)


def _confirms_sound(step: KeyStep) -> bool:
    return bool((held := _confirmed(step)) and not (held.outdated or held.lapsed))


def _confirms_after_a_b_a(step: KeyStep) -> bool:
    held = _confirmed(step)
    return bool(held and held.outdated and held.listed == step.ghost.listed)


def _signs_with_the_first(step: KeyStep) -> bool:
    return step.after is not None and step.after.listed == step.ghost.listed


PROPERTIES: tuple[KeyProperty, ...] = (
    Property(
        "accepted_until_expiry",
        "No message is refused while its key is listed, or within its overlap.",
        lambda step: step.accepted or not _is_timely_request(step),
        tested_by=_is_timely_request,
    ),
    Property(
        "no_expired_key_accepted",
        "No message is accepted that arrived, or was written, after its key had expired.",
        lambda step: not (step.accepted and _is_late(step)),
        tested_by=_is_late,
    ),
    Property(
        "keys_outlast_entries",
        "A pending entry that was written before its key expired is accepted, however late.",
        lambda step: step.accepted or not _is_timely_entry(step),
        tested_by=_is_timely_entry,
    ),
    Property(
        "change_voids_grant",
        "No grant is confirmed after a publication, even if the settings went A, B, A.",
        lambda step: not (step.accepted and _confirms_outdated(step)),
        tested_by=_confirms_after_a_b_a,
    ),
    Property(
        "expiry_voids_grant",
        "No grant is confirmed once an overlap has ended since it was frozen.",
        lambda step: not (step.accepted and _confirms_lapsed(step)),
        tested_by=_confirms_lapsed,
    ),
    Property(
        "grant_otherwise_holds",
        "Nothing else voids a grant.",
        lambda step: step.accepted or not _confirms_sound(step),
        tested_by=_confirms_sound,
    ),
    Property(
        "signs_as_published",
        "The listed keys are those of the latest publication, with the signing key first.",
        _signs_with_the_first,
        accepted_only=True,
    ),
)

FALSE_CLAIMS: tuple[KeyProperty, ...] = (
    Property(
        "expiry_stops_entries",
        "Nothing that a key signed is accepted after that key has expired.",
        lambda step: not _outlived_its_key(step),
    ),
)

GOALS: tuple[KeyProperty, ...] = (
    Property(
        "back_to_the_same_settings",
        "A grant is asked about after the settings went A, B, A.",
        _confirms_after_a_b_a,
    ),
    Property(
        "entry_outlives_its_key",
        "An entry is accepted that waited until after its key had expired.",
        _outlived_its_key,
    ),
)


def _forgets_later(step: KeyStep) -> bool:
    command = step.command
    is_later = step.ghost.now > step.ghost_before.now
    return isinstance(command, Forget) and command.oldest_pending is None and is_later


LIVENESS: tuple[Liveness[Keyring, Command, History], ...] = (
    Liveness(
        "eventually_steady",
        "Once rotations stop and the streams are drained, only the listed keys are held.",
        pending=lambda ring, _: bool(ring and ring.earlier),
        fairness=(Fairness("time advances, and the streams are found drained", _forgets_later),),
        allowed=lambda step: not isinstance(step.command, Publish),
    ),
)
