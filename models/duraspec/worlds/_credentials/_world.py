"""What may happen to a keyring: widely for sampling, narrowly for exhaustive search."""

from collections.abc import Hashable, Iterator
from itertools import permutations, product
from typing import Any

from duraspec import credentials
from duraspec.core import MAX_SAFE_INTEGER, Accepted, Malformed, Rejected, replace, sha256
from duraspec.credentials import Command, Confirm, Forget, Grant, Keyring, Publish, Reason, Verify
from duraspec.worlds._credentials._properties import (
    FALSE_CLAIMS,
    GOALS,
    LIVENESS,
    PROPERTIES,
    Frozen,
    History,
)
from duraspec.worlds._data import Pick, around
from duraspec.worlds._world import FunctionCall, World

_LIMITS = credentials.MACHINE.limits
_HOUR = _LIMITS["milliseconds of an overlap"]
_KEYS = tuple(sha256(f"key {number}") for number in range(_LIMITS["listed keys"] + 1))
_FEW = _KEYS[:3]
_CROWD = _KEYS[3 : 3 + _LIMITS["unexpired earlier keys"]]
_OUT_OF_RANGE = tuple(
    map(Rejected, (Reason.INVALID_INPUT, Reason.TIME_OVERFLOW, Reason.NOT_PUBLISHED))
)


class _KeyWorld(World[Keyring, Command, History]):
    machine = credentials.MACHINE
    properties = PROPERTIES
    goals = GOALS
    _keeps_grants = True

    def start(self) -> History:
        return History()

    def remember(
        self,
        ghost: History,
        before: Keyring | None,
        command: Command,
        result: Accepted[Keyring, Any] | Rejected[Any],
    ) -> History:
        if isinstance(command, Malformed) or result in _OUT_OF_RANGE:
            return ghost
        ghost = _at(ghost, command.now)
        if isinstance(command, Forget):
            oldest = command.now if command.oldest_pending is None else command.oldest_pending
            return replace(ghost, pending_from=max(ghost.pending_from, oldest))
        if isinstance(result, Accepted) and isinstance(command, Publish):
            return _published(ghost, command)
        if isinstance(result, Accepted) and result.effects and self._keeps_grants:
            return replace(ghost, frozen=Frozen(result.effects[0], ghost.listed))
        return ghost

    def is_finished(self, state: Keyring | None, ghost: History) -> bool:
        return True


def _at(ghost: History, now: int) -> History:
    if now == ghost.now:
        return ghost
    held = ghost.frozen
    if held and any(ghost.now < until <= now for _, until in ghost.promises):
        held = replace(held, lapsed=True)
    return replace(ghost, now=now, frozen=held)


def _published(ghost: History, command: Publish) -> History:
    until = dict(ghost.promises) | dict.fromkeys(ghost.listed, command.now + command.overlap_ms)
    promises = sorted(each for each in until.items() if each[0] not in command.keys)
    held = ghost.frozen and replace(ghost.frozen, outdated=True)
    return replace(ghost, listed=command.keys, promises=tuple(promises), frozen=held)


class WideWorld(_KeyWorld):
    """The instants around each expiry, a crowd of keys, and fields out of range."""

    def commands(self, state: Keyring | None, ghost: History, pick: Pick) -> Iterator[Command]:
        now, overlap_ms = ghost.now, pick((60_000, 1, 7, _HOUR))
        for keys in (_FEW[:1], _FEW[1:2], pick((_FEW[:2], _FEW[1::-1], _FEW[2:], _FEW)), _CROWD):
            yield Publish(now, keys, overlap_ms)
        key, until = pick(ghost.promises or [(_FEW[0], now)])
        yield Verify(now, pick(ghost.listed or _FEW))
        yield Verify(now, _KEYS[-1])
        for instant in dict.fromkeys([now, *around([until], now)]):
            yield Verify(instant, key)
            yield Confirm(instant, ghost.frozen.grant if ghost.frozen else Grant(0, 0))
            yield Forget(instant)
        for written_at in around([until], ghost.pending_from):
            later = max(now, until + 1)
            yield Verify(later, key, written_at)
            yield Forget(later, written_at)
        yield Publish(MAX_SAFE_INTEGER, _FEW[2:], 1)
        invalid: tuple[Command, ...] = (
            Publish(now, (), 1),
            Publish(now, (key, key), 1),
            Publish(now, (key.upper(),), 1),
            Publish(now, _KEYS, 1),
            Publish(now, _FEW[2:], 0),
            Publish(now, _FEW[2:], _HOUR + 1),
            Verify(now, key[1:]),
            Verify(now, key, now + 1),
            Verify(-1, key),
            Forget(now, now + 1),
        )
        yield pick(invalid)

    def calls(self, state: Keyring | None, pick: Pick) -> Iterator[FunctionCall]:
        for secret in (pick(("ab" * 32, "0" * 64, *_FEW)), pick(("", "AB" * 32, "ab" * 31))):
            yield FunctionCall(credentials.result_contract, secret=secret)
            yield FunctionCall(credentials.key_id, secret=secret)
        if state:
            for now in around([pick(state.earlier).expires_at]) if state.earlier else [0]:
                yield FunctionCall(credentials.accepted, ring=state, now=now)


class NarrowWorld(_KeyWorld):
    """A few keys and short overlaps. Entries wait as long as they like."""

    liveness = LIVENESS
    false_claims = FALSE_CLAIMS

    def __init__(
        self, *, keys: int, most_listed: int, longest_overlap_ms: int, grants: bool
    ) -> None:
        self._keeps_grants = grants
        self._keys = _KEYS[:keys]
        lists = [it for size in range(most_listed) for it in permutations(self._keys, size + 1)]
        self._offers = tuple(product(lists, range(1, longest_overlap_ms + 1)))
        self.bounds = (
            f"{keys} keys, {most_listed} listed at most, overlaps of up to "
            f"{longest_overlap_ms} ms, {'one frozen grant at a time' if grants else 'no grants'}"
        )

    def commands(self, state: Keyring | None, ghost: History, pick: Pick) -> Iterator[Command]:
        now = ghost.now
        yield from (Publish(now, *offer) for offer in self._offers)
        yield from (Verify(now, key) for key in self._keys)
        if ghost.frozen:
            yield Confirm(now, ghost.frozen.grant)
        yield Forget(now + 1)
        yield Forget(now + 1, ghost.pending_from)
        for key, until in ghost.promises:
            for written_at in (until - 1, until):
                if ghost.pending_from <= written_at <= now:
                    yield Verify(now, key, written_at)
                    yield Forget(now, written_at)

    def reduce(self, state: Keyring | None, ghost: History) -> Hashable:
        """Keep how long there is to wait, the order of what is past, and who is out of date."""
        if state is None:
            return None
        now, held = ghost.now, ghost.frozen
        expiries = [*((it.key, it.expires_at) for it in state.earlier), *ghost.promises]
        marks = {now, ghost.pending_from, *(until for _, until in expiries)}
        past = sorted({each - offset for each in marks for offset in (0, 1) if each <= now})

        def place(instant: int) -> int:
            if instant == MAX_SAFE_INTEGER:
                return instant
            return instant - now if instant > now else past.index(instant) - len(past)

        grant = held and (
            min(state.generation - held.grant.generation, 3),
            place(held.grant.expires_at) if held.grant.expires_at > now else 0,
            held.listed,
            held.outdated,
            held.lapsed,
        )
        times = tuple((key, place(until)) for key, until in expiries)
        return state.listed, ghost.listed, times, place(ghost.pending_from), grant
