"""The store's world for sampling deferral, redelivery, fused claims and destination control."""

from collections.abc import Hashable, Iterable, Iterator

from duraspec import outbox
from duraspec._internal.outbox_limits import LONGEST_INTERVAL_US, YEAR_MS
from duraspec.core import MAX_SAFE_INTEGER, replace
from duraspec.outbox import Delivery, Leased, Message, store
from duraspec.outbox.store import Policy, Store, rules
from duraspec.worlds._data import Pick, around, texts
from duraspec.worlds._outbox import _data as data
from duraspec.worlds._outbox_store._base import StoreWorld, holder_commands, redeliveries, token_of
from duraspec.worlds._outbox_store._history import History
from duraspec.worlds._outbox_store._properties import CONTROL_GOALS

_TIGHT = Policy(max_backlog=3, max_attempts=2, retry_backoff_ms=40, terminal_retention_ms=100)
_INTERVALS_US = (LONGEST_INTERVAL_US, 60_000, 100_000, 100_001, 150_500, 1)


class AdditionsWorld(StoreWorld):
    goals = CONTROL_GOALS

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        if state is None:
            others = replace(_TIGHT, max_backlog=1), replace(_TIGHT, unlimited_backlog=True)
            yield from (store.Open("shop", "orders", each) for each in (_TIGHT, pick(others)))
            return
        now, token = ghost.now, data.token(ghost.claims + 1)
        if len(state.deliveries) < 4:
            yield store.Enqueue(now, **data.fields_of(_next_message(ghost, pick)))
        waits = [at for each in state.deliveries for at in data.deadlines(each)]
        waits += filter(None, map(rules.opens_at, state.destinations or ()))
        for instant in dict.fromkeys([now, *around(waits, now)]):
            yield store.Claim(instant, token)
        tokens = tuple(data.token(ghost.claims + n) for n in (1, 2, 3))
        yield store.ClaimBatch(now, tokens)
        yield store.ClaimAndBegin(now, tokens[: pick((3, 1))], pick(((), (), ("hook",))))
        yield store.Maintain(max([now, *waits]))
        yield from _controls(now, pick)
        for delivery in state.deliveries:
            yield from _changes(delivery, now, pick)
        reply = store.Replies(pick(data.outcomes(pick)[:2]))
        yield store.DeliverNext(now, token, reply)
        yield store.Drain(now, token, (reply,), pick((200, 0)), 50)

    def milestones(self, state: Store | None, ghost: History) -> Iterable[Hashable]:
        """A control shows only once deliveries wait behind it."""
        waiting = sum(each.state in rules.WAITING for each in state.deliveries) if state else 0
        return [
            (
                it.paused,
                it.held_until > ghost.now,
                bool(it.interval_us),
                len(it.claimed_at),
                waiting,
            )
            for it in ghost.destinations
            if it.name == "hook" and len(it.claimed_at) < 4
        ]


def _next_message(ghost: History, pick: Pick) -> Message:
    """The second goes elsewhere, to a name that a careless store takes for the first."""
    return replace(
        data.message(f"d{ghost.enqueued}", None, Pick()),
        destination_ref=pick(texts("hook", 256)[1:]) if ghost.enqueued == 1 else "hook",
        ordering_key=pick((None, None, None, "order")),
    )


def _controls(now: int, pick: Pick) -> Iterator[store.Command]:
    name = pick(("hook", "hook", pick(texts("hook", 256))))
    yield store.Pause(now, name)
    yield store.Resume(now, name)
    yield from (store.Hold(now, name, ms) for ms in (pick((70, YEAR_MS)), pick((20, 0))))
    yield store.SetRate(now, name, pick(_INTERVALS_US))
    yield store.SetRate(now, name, None)
    invalid: tuple[store.Command, ...] = (
        store.Pause(now, ""),
        store.Hold(now, name, YEAR_MS + 1),
        store.Hold(MAX_SAFE_INTEGER, name, 1),
        store.SetRate(now, name, pick((0, LONGEST_INTERVAL_US + 1))),
    )
    yield pick(invalid)


def _changes(delivery: Delivery, now: int, pick: Pick) -> Iterator[store.Command]:
    name, token = delivery.label.delivery_id, token_of(delivery)
    yield from redeliveries(now, name)
    delay_ms = pick((30, 0, YEAR_MS, YEAR_MS + 1))
    yield store.Defer(now, name, token, delay_ms, pick(data.MESSAGES))
    if isinstance(delivery.stage, Leased):
        yield store.Defer(now, name, token.upper(), 30)
        yield store.Defer(max(now, delivery.stage.lease.attempt_deadline_at), name, token, 30)
        yield from holder_commands(now, name, token, Pick())
    if isinstance(delivery.stage, outbox.Attempting):
        yield store.Cancel(now, name)
