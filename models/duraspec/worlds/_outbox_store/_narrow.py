"""The store's worlds for exhaustive search: few records, and time that only advances."""

from collections.abc import Hashable, Iterator

from duraspec import outbox
from duraspec.core import replace
from duraspec.outbox import Delivery, Ended, Leased, UnknownOutcomePolicy, store
from duraspec.outbox.store import Policy, Store
from duraspec.worlds._data import Pick
from duraspec.worlds._outbox import _data as data
from duraspec.worlds._outbox_store._base import (
    StoreWorld,
    deadlines,
    holder_commands,
    outsider_commands,
    redeliveries,
    token_of,
)
from duraspec.worlds._outbox_store._history import Destination, History
from duraspec.worlds._outbox_store._properties import CONTROL_GOALS, GOALS, LIVENESS, ORDERING_GOAL

_BRIEF = Policy(
    visibility_timeout_ms=1,
    attempt_timeout_ms=1,
    retry_backoff_ms=1,
    max_retry_backoff_ms=1,
    terminal_retention_ms=1,
    maintenance_batch_size=1,
)


class _NarrowWorld(StoreWorld):
    liveness = LIVENESS
    policies: tuple[Policy, ...]
    messages: tuple[outbox.Message, ...]
    most_attempts: int

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        now = ghost.now
        if state is None:
            yield from (store.Open("shop", "orders", policy) for policy in self.policies)
            return
        for message in self.messages:
            yield store.Enqueue(now, **data.fields_of(message))
        yield store.Claim(now, data.token(ghost.claims + 1))
        yield store.Maintain(now)
        yield store.Claim(now + 1, data.token(ghost.claims + 1))
        yield store.Maintain(now + 1)
        for delivery in state.deliveries:
            yield from self.changes(delivery, now, pick)
        yield from self.extras(state, ghost, pick)

    def changes(self, delivery: Delivery, now: int, pick: Pick) -> Iterator[store.Command]:
        if isinstance(delivery.stage, Leased):
            yield from holder_commands(now, delivery.label.delivery_id, token_of(delivery), pick)
        yield from outsider_commands(now, delivery.label.delivery_id, pick)
        yield from redeliveries(now, delivery.label.delivery_id)

    def extras(self, held: Store, ghost: History, pick: Pick) -> Iterator[store.Command]:
        yield from ()

    def reduce(self, state: Store | None, ghost: History) -> Hashable:
        """Counters go. Of times, only what is left to wait stays, and who is next in line."""
        if state is None:
            return None
        waiting = [each for each in state.deliveries if isinstance(each.stage, outbox.Waiting)]
        ended = [each for each in state.deliveries if isinstance(each.stage, Ended)]
        return (
            state.policy,
            tuple(_essence(state, each, ghost.now) for each in state.deliveries),
            _order_in_time(state, waiting),
            _order_in_time(state, ended),
        )

    def is_cut_off(self, state: Store | None, ghost: History) -> bool:
        deliveries = state.deliveries if state else ()
        return any(each.max_attempts > self.most_attempts for each in deliveries)


def _essence(held: Store, delivery: Delivery, now: int) -> Hashable:
    ended = delivery.stage if isinstance(delivery.stage, Ended) else None
    # Retention acts only after its deadline, and what was due earlier goes ahead of a newcomer.
    past = 0 if isinstance(delivery.stage, Leased) else -1
    waits = tuple(max(past, at - now) for at in deadlines(held, delivery))
    skipped = ended is not None and ended.skipped_at is not None
    counts = delivery.attempt, delivery.max_attempts
    return delivery.label.delivery_id, delivery.state, counts, skipped, waits


def _order_in_time(held: Store, deliveries: list[Delivery]) -> tuple[int, ...]:
    instants = [deadlines(held, each) for each in deliveries]
    return tuple(map(sorted(instants).index, instants))


def _message(
    delivery_id: str, idempotency_key: str | None = None, ordering_key: str | None = None
) -> outbox.Message:
    return replace(
        data.message(delivery_id, None, Pick()),
        external_idempotency_key=delivery_id,
        idempotency_key=idempotency_key,
        ordering_key=ordering_key,
    )


class OneRecord(_NarrowWorld):
    """Every command but the controls, around a single delivery."""

    goals = GOALS[:2]

    def __init__(self, most_attempts: int) -> None:
        self.most_attempts = most_attempts
        self.bounds = f"one delivery, 3 policies, {most_attempts} attempts, every command about it"
        self.messages = (_message("a", idempotency_key="a", ordering_key="order"),)
        self.policies = tuple(
            replace(_BRIEF, unknown_outcome_policy=policy, max_attempts=most_attempts)
            for policy in UnknownOutcomePolicy
        )

    def extras(self, held: Store, ghost: History, pick: Pick) -> Iterator[store.Command]:
        now, token = ghost.now, data.token(ghost.claims + 1)
        holder = token_of(held.deliveries[0]) if held.deliveries else token
        acknowledges = store.Replies(outbox.Acknowledged())
        yield store.Open("shop", "orders", held.policy)
        yield from (store.ClaimBatch(now, (token,)), store.ClaimAndBegin(now, (token,)))
        yield store.BeginBatch(now, (store.Attempt("a", holder),))
        yield store.SettleBatch(now, (store.Settlement("a", holder, outbox.Acknowledged()),))
        yield store.Defer(now, "a", holder, 1)
        yield store.DeliverNext(now, token, acknowledges)
        yield store.Drain(now, token, (acknowledges,))
        yield from (store.List(), store.Capacity(), store.ShowReceipt("a"), store.CleanupState("a"))
        if held.deliveries:  # as a repeat, so that it starts no new life
            yield store.EnqueueBatch(now, self.messages)


class TwoRecords(_NarrowWorld):
    """Two deliveries that compete: for the backlog, for a claim, or for one ordering key."""

    def __init__(self, most_attempts: int, *, ordered: bool) -> None:
        self.most_attempts = most_attempts
        policy = replace(_BRIEF, max_attempts=most_attempts)
        attempts = f"{most_attempts} attempt{'s' * (most_attempts > 1)}"
        if ordered:
            self.bounds = f"two deliveries of one ordering key, {attempts}, unresolved ones kept"
            self.messages = tuple(_message(name, ordering_key="order") for name in "ab")
            self.policies = (replace(policy, unlimited_backlog=True, keep_unresolved=True),)
            self.goals = (ORDERING_GOAL,)
        else:
            self.bounds = f"two deliveries, one due later, {attempts}, a backlog limit of 1 or 2"
            self.messages = (replace(_message("a"), available_after_ms=1), _message("b"))
            self.policies = (replace(policy, max_backlog=1), replace(policy, max_backlog=2))
            self.goals = GOALS[2:]


class Controlled(_NarrowWorld):
    """A destination that is paused, held and limited, beside one that is not.

    Each claim is deferred before time passes, so claims go on for ever among few states.
    """

    liveness = ()
    goals = CONTROL_GOALS

    def __init__(self, deliveries: int) -> None:
        self.most_attempts = Policy().max_attempts
        self.bounds = (
            f"{deliveries} deliveries for two destinations, claimed again and again; pauses, "
            "holds of 50 and 100 ms, intervals of 50 and 75 ms, time in steps of 50 ms"
        )
        other, *controlled = (_message(name) for name in "abcd"[:deliveries])
        self.messages = (replace(other, destination_ref="other"), *controlled)

    def commands(self, state: Store | None, ghost: History, pick: Pick) -> Iterator[store.Command]:
        now, tokens = ghost.now, (data.token(ghost.claims + 1), data.token(ghost.claims + 2))
        if state is None or not state.deliveries:
            opening = store.Open("shop", "orders")
            yield store.EnqueueBatch(now, self.messages) if state else opening
            return
        yield from (store.Claim(now, tokens[0]), store.ClaimBatch(now, tokens))
        if leased := [each for each in state.deliveries if isinstance(each.stage, Leased)]:
            yield from (store.Defer(now, it.label.delivery_id, token_of(it), 0) for it in leased)
            return
        yield from (store.Maintain(now + 50), store.Pause(now, "hook"), store.Resume(now, "hook"))
        yield from (store.Hold(now, "hook", duration_ms) for duration_ms in (50, 100))
        yield from (store.SetRate(now, "hook", each) for each in (50_000, 75_000, None))

    def reduce(self, state: Store | None, ghost: History) -> Hashable:
        if state is None:
            return None
        control, now = state.control_of("hook"), ghost.now
        held_ms = max(0, (control.held_until or 0) - now)
        ahead_us = max(0, (control.next_send_us or 0) - now * 1_000)
        stored = control.paused, held_ms, control.interval_us, ahead_us
        return super().reduce(state, ghost), stored, _orders(ghost.destination("hook"), now)


def _orders(destination: Destination, now: int) -> Hashable:
    """Of the past claims, only the tightest window that ends now matters."""
    interval_us = destination.interval_us or 0
    latest_first = enumerate(reversed(destination.claimed_at), 1)
    owed_us = max([0, *(count * interval_us - (now - at) * 1_000 for count, at in latest_first)])
    return destination.paused, max(0, destination.held_until - now), interval_us, owed_us
