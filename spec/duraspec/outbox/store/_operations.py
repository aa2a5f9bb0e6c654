"""The rules, applied to a store's list of deliveries: one at a time, in batches, and in a sweep."""

from typing import TypeAlias

from duraspec.core import Accepted, Rejected, replace
from duraspec.outbox import Delivery, Event, State, lease_expired
from duraspec.outbox.store import rules
from duraspec.outbox.store._commands import (
    BeginBatch,
    Change,
    Claim,
    ClaimAndBegin,
    ClaimBatch,
    Control,
    Enqueue,
    EnqueueBatch,
    Reason,
    SettleBatch,
)
from duraspec.outbox.store._replies import (
    BatchReply,
    Effect,
    Reply,
    ReplyStatus,
    SweepReply,
    change_reply,
    claim_reply,
    enqueue_reply,
    no_claim_reply,
)
from duraspec.outbox.store._state import Store, id_of

Result: TypeAlias = Accepted[Store, Effect] | Rejected[Reason]


def enqueue(store: Store, command: Enqueue | EnqueueBatch) -> Result:
    events: list[Event] = []
    replies = []
    for message in (command,) if isinstance(command, Enqueue) else command.messages:
        same_key = _with_key(store, message.idempotency_key)
        verdict = rules.admit(
            store.settings,
            message,
            command.now,
            sequence=store.next_sequence,
            open_count=store.open_count,
            same_key=same_key,
            id_taken=store.find(message.delivery_id) is not None,
        )
        if isinstance(verdict, Rejected):
            return verdict
        if same_key is None:
            store = store.adding(verdict.state)
        events += verdict.effects
        replies.append(enqueue_reply(verdict.state, created=same_key is None))
    reply = replies[0] if isinstance(command, Enqueue) else BatchReply(tuple(replies))
    return Accepted(store, (*events, reply))


def _with_key(store: Store, key: str | None) -> Delivery | None:
    found = (each for each in store.deliveries if each.label.idempotency_key == key)
    return None if key is None else next(found, None)


def in_line(store: Store) -> list[Delivery]:
    """The claimable deliveries in the order in which claims take them, due or not."""
    claimable = (each for each in store.deliveries if rules.is_claimable(each, store.deliveries))
    return sorted(claimable, key=rules.claim_order)


def next_claim_at(store: Store) -> int | None:
    """The first instant at which a claim finds something, as the store stands."""
    instants = []
    for each in in_line(store):
        opens_at = rules.opens_at(store.control_of(each.label.destination_ref))
        if opens_at is not None:
            instants.append(max(each.available_at, opens_at))
    return min(instants, default=None)


def claim(store: Store, command: Claim) -> Result:
    first = _first_due(store, command.now)
    if first is None:
        return Accepted(store, (no_claim_reply(next_claim_at(store)),))
    return _claim(store, first, command.now, command.attempt_token)


def claim_batch(store: Store, command: ClaimBatch) -> Result:
    events: list[Event] = []
    replies: list[Reply] = []
    for token in command.attempt_tokens:
        first = _first_due(store, command.now, command.except_destinations)
        if first is None:
            break
        result = _claim(store, first, command.now, token, isinstance(command, ClaimAndBegin))
        if isinstance(result, Rejected):
            return result
        store = result.state
        events += events_of(result)
        replies += _replies_of(result)
    return Accepted(store, (*events, BatchReply(tuple(replies))))


def _first_due(store: Store, now: int, except_for: tuple[str, ...] = ()) -> Delivery | None:
    for each in in_line(store):
        destination = each.label.destination_ref
        has_allowance = rules.allowance(store.control_of(destination), now) != 0
        if each.available_at <= now and has_allowance and destination not in except_for:
            return each
    return None


def _claim(store: Store, due: Delivery, now: int, token: str, begin: bool = False) -> Result:
    verdict = rules.claim(due, now, token, begin=begin)
    if isinstance(verdict, Rejected):
        return verdict
    spent = rules.after_claims(store.control_of(due.label.destination_ref), now, 1)
    after = store.replacing(due, verdict.state).with_control(spent)
    return Accepted(after, (*verdict.effects, claim_reply(verdict.state, token)))


def control(store: Store, command: Control) -> Result:
    changed = rules.control(store.control_of(command.destination), command)
    return Accepted(store.with_control(changed), (Reply(ReplyStatus.APPLIED),))


def change(store: Store, command: Change) -> Result:
    before = store.find(command.delivery_id)
    if before is None:
        return Rejected(Reason.UNKNOWN_DELIVERY)
    verdict = rules.change(store.policy, before, command, store.open_count)
    if isinstance(verdict, Rejected):
        return verdict
    reply = change_reply(command, verdict.state)
    return Accepted(store.replacing(before, verdict.state), (*verdict.effects, reply))


def change_batch(store: Store, command: BeginBatch | SettleBatch) -> Result:
    events: list[Event] = []
    replies: list[Reply] = []
    for each in rules.changes_in(command):
        result = change(store, each)
        if isinstance(result, Rejected):
            replies.append(Reply(ReplyStatus.REFUSED, reason=result.reason))
            continue
        store = result.state
        events += events_of(result)
        replies += _replies_of(result)
    return Accepted(store, (*events, BatchReply(tuple(replies))))


def sweep(store: Store, now: int) -> Result:
    events: list[Event] = []
    for lapsed in sorted(
        (each for each in store.deliveries if lease_expired(each, now)), key=id_of
    ):
        verdict = rules.expire(store.policy, lapsed, now)
        if isinstance(verdict, Rejected):
            return verdict
        store = store.replacing(lapsed, verdict.state)
        events += verdict.effects
    retired = set(rules.select_retired(store.policy, store.deliveries, now))
    kept = tuple(each for each in store.deliveries if id_of(each) not in retired)
    ends = [event.state for event in events]
    reply = SweepReply(
        rescheduled=ends.count(State.RETRY_SCHEDULED),
        parked=ends.count(State.UNKNOWN_OUTCOME),
        dead_lettered=ends.count(State.DEAD_LETTERED),
        retired=len(retired),
    )
    return Accepted(replace(store, deliveries=kept), (*events, reply))


def events_of(accepted: Accepted[Store, Effect]) -> list[Event]:
    return [effect for effect in accepted.effects if isinstance(effect, Event)]


def _replies_of(accepted: Accepted[Store, Effect]) -> list[Reply]:
    return [effect for effect in accepted.effects if isinstance(effect, Reply)]
