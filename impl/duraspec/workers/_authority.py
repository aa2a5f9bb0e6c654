"""Grants that are frozen when a result arrives, and asked about until its commit."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from duraspec.saga import Authority

Grant: TypeAlias = Callable[[], Authority]


def freeze(current: Grant) -> Grant:
    """The grant as it is now. It can still be lost, but no renewal extends or restores it."""
    first = current()

    def frozen() -> Authority:
        latest = current()
        expires_at = min(first.expires_at, latest.expires_at)
        return Authority(first.granted_generation, latest.current_generation, expires_at)

    return frozen


def weakest(grants: Iterable[Grant | None]) -> Grant | None:
    """One grant that is lost as soon as any of these is."""
    given = list(filter(None, grants))
    return (lambda: min((each() for each in given), key=_strength)) if given else None


def _strength(grant: Authority) -> tuple[bool, int]:
    return grant.granted_generation == grant.current_generation, grant.expires_at
