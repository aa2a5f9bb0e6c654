"""What the store's callers remember."""

from duraspec.core import Accepted, frozen, replace
from duraspec.outbox import Event, EventType, store


@frozen
class History:
    now: int = 1_000
    claims: int = 0
    """Tokens handed out so far, so that the next one is fresh."""
    enqueued: int = 0


def after_accepting(
    history: History, command: store.Command, accepted: Accepted[store.Store, store.Effect]
) -> History:
    kinds = [each.type for each in accepted.effects if isinstance(each, Event)]
    return replace(
        history,
        now=getattr(command, "now", history.now),
        claims=history.claims + kinds.count(EventType.CLAIMED),
        enqueued=history.enqueued + kinds.count(EventType.QUEUED),
    )
