"""Which transport serves a destination, and how much it may be sent."""

import math
from dataclasses import dataclass

from duraspec._internal.clock import Clock
from duraspec.core import DuraspecError, is_text
from duraspec.workers._breaker import Breaker, Circuit
from duraspec.workers._transport import Transport

_TRUSTED_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    """A destination, or the beginning of many followed by `*`."""
    transport: Transport
    concurrency: int
    breaker: Breaker | None
    deduplicates: bool = False
    """Whether it leads to an inbox, so that a send whose outcome was lost is safe to repeat."""


class Routes:
    """The routes of one outbox."""

    def __init__(self) -> None:
        self.by_name: dict[str, Route] = {}
        self._patterns: list[Route] = []

    def add(self, route: Route) -> None:
        if not is_text(route.name, 256):
            raise DuraspecError(f"a destination is text of 1 to 256 bytes, not {route.name!r:.300}")
        if self.by_name.setdefault(route.name, route) is not route:
            raise DuraspecError(f"the destination {route.name!r} has a route already")
        if route.name.endswith("*"):
            self._patterns = sorted([*self._patterns, route], key=lambda each: -len(each.name))

    def find(self, destination: str) -> Route | None:
        """The destination's own route, or else the longest pattern that fits."""
        return self.by_name.get(destination) or next(
            (each for each in self._patterns if destination.startswith(each.name[:-1])), None
        )


class Destination:
    """A destination that has sends under way, or a failure to remember."""

    def __init__(self, name: str, route: Route, clock: Clock) -> None:
        self.name = name
        self.route = route
        self.circuit = Circuit(route.breaker, name, clock)
        self.sending = 0
        self.claiming = 0
        """The room that is set aside for claims under way."""
        self.restrictions_unwritten = 0
        self.answered_at = -math.inf

    @property
    def is_idle(self) -> bool:
        return not (self.sending or self.claiming)

    def is_silent(self, now: float) -> bool:
        """Whether its sends open connections, and none of them has been answered lately."""
        return self.route.transport._starts_slowly and now > self.answered_at + _TRUSTED_SECONDS

    def may_be_forgotten(self, now: float) -> bool:
        has_answered = self.route.transport._starts_slowly and not self.is_silent(now)
        return self.is_idle and not has_answered and self.circuit.may_be_forgotten(now)

    def room(self, now: float) -> int:
        """How many more sends may start now."""
        if self.restrictions_unwritten:
            return 0
        return self.circuit.allows(self.route.concurrency - self.sending, now) - self.claiming


def fair_shares(rooms: dict[str, int], total: int) -> dict[str, int]:
    """Divide `total` evenly among destinations. What one has no room for goes to the others."""
    served = sorted(list(rooms)[:total], key=rooms.__getitem__)
    quotas = {}
    for left, name in zip(range(len(served), 0, -1), served, strict=True):
        quotas[name] = min(rooms[name], total // left)
        total -= quotas[name]
    return quotas
