"""What the store's callers remember."""

from collections.abc import Iterator

from duraspec.core import Accepted, frozen, replace
from duraspec.outbox import Event, EventType, store
from duraspec.outbox.store import Store
from duraspec.outbox.store.rules import Control


@frozen
class Destination:
    """What was ordered for a destination, and what was claimed for it since."""

    name: str
    paused: bool = False
    held_until: int = 0
    interval_us: int | None = None
    claimed_at: tuple[int, ...] = ()
    """Every claim under the present rate limit."""


@frozen
class History:
    now: int = 1_000
    claims: int = 0
    """Tokens handed out so far, so that the next one is fresh."""
    enqueued: int = 0
    destinations: tuple[Destination, ...] = ()

    def destination(self, name: str) -> Destination:
        return next((each for each in self.destinations if each.name == name), Destination(name))

    def noting(self, changed: Destination) -> "History":
        others = (each for each in self.destinations if each.name != changed.name)
        return replace(self, destinations=(*others, changed))


def after_accepting(
    history: History,
    before: Store | None,
    command: store.Command,
    accepted: Accepted[Store, store.Effect],
) -> History:
    if isinstance(command, Control):
        history = history.noting(_ordered(history.destination(command.destination), command))
    for name, at in claims_in(before, command, accepted.effects) if history.destinations else ():
        if (found := history.destination(name)).interval_us:
            history = history.noting(replace(found, claimed_at=(*found.claimed_at, at)))
    kinds = [each.type for each in accepted.effects if isinstance(each, Event)]
    return replace(
        history,
        now=getattr(command, "now", history.now),
        claims=history.claims + kinds.count(EventType.CLAIMED),
        enqueued=history.enqueued + kinds.count(EventType.QUEUED),
    )


def claims_in(
    before: Store | None, command: store.Command, effects: tuple[store.Effect, ...]
) -> Iterator[tuple[str, int]]:
    """The destination and the time of each claim. In a drain, only its send tells the time."""
    made = [(each.delivery_id, each.at) for each in effects if isinstance(each, store.Send)]
    if isinstance(command, store.Claim | store.ClaimBatch):
        made = [
            (each.delivery_id, command.now)
            for each in effects
            if isinstance(each, Event) and each.type is EventType.CLAIMED
        ]
    for delivery_id, at in made:
        if claimed := before.find(delivery_id) if before else None:
            yield claimed.label.destination_ref, at


def _ordered(found: Destination, command: Control) -> Destination:
    match command:
        case store.Pause():
            return replace(found, paused=True)
        case store.Resume():
            return replace(found, paused=False, held_until=0)
        case store.Hold(now, _, duration_ms) if now + duration_ms > found.held_until:
            return replace(found, held_until=now + duration_ms)
        case store.SetRate(_, _, interval_us) if interval_us != found.interval_us:
            return replace(found, interval_us=interval_us, claimed_at=())
    return found
