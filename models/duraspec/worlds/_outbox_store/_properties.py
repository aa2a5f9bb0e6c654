"""What must hold of a store's history."""

from collections.abc import Callable
from itertools import combinations
from typing import TypeAlias

from duraspec import outbox
from duraspec.outbox import Delivery, Ended, Event, EventType, State, Waiting, store
from duraspec.outbox.store import ReplyStatus, Store
from duraspec.worlds._outbox._secrets import keep_secrets
from duraspec.worlds._outbox_store._history import Destination, History, claims_in
from duraspec.worlds._properties import Fairness, Liveness, Property, Step, of_changes

StoreStep: TypeAlias = Step[Store, store.Command, History]
StoreProperty: TypeAlias = Property[Store, store.Command, History]
StoreFairness: TypeAlias = Fairness[Store, store.Command, History]

_OUT_OF_THE_WAY = (State.ACKNOWLEDGED, State.CANCELLED)
_UNRESOLVED = (State.UNKNOWN_OUTCOME, State.DEAD_LETTERED)
_TOLERANCE_US = 100_000


def _events(step: StoreStep, kind: EventType | None = None) -> list[Event]:
    events = (each for each in step.effects if isinstance(each, Event))
    return [event for event in events if kind in (None, event.type)]


def _answered(step: StoreStep, status: ReplyStatus) -> bool:
    return any(isinstance(each, store.Reply) and each.status is status for each in step.effects)


def _still_counts_for_its_key(delivery: Delivery) -> bool:
    skipped = isinstance(delivery.stage, Ended) and delivery.stage.skipped_at is not None
    in_the_way = delivery.state not in _OUT_OF_THE_WAY and not skipped
    return in_the_way and delivery.label.ordering_key is not None


def _is_behind_another(held: Store, delivery: Delivery) -> bool:
    earlier = held.deliveries[: held.deliveries.index(delivery)]
    return any(
        _still_counts_for_its_key(each) and each.label.ordering_key == delivery.label.ordering_key
        for each in earlier
    )


def _is_stopped(destination: Destination, now: int) -> bool:
    return destination.paused or now < destination.held_until


def _keeps_the_rate(interval_us: int | None, instants: tuple[int, ...]) -> bool:
    """Between any two claims, there is time for the intervals between them."""
    return interval_us is None or all(
        (later - earlier) * interval_us <= (end - start) * 1_000 + _TOLERANCE_US
        for (earlier, start), (later, end) in combinations(enumerate(instants), 2)
    )


def _takes_one_more(destination: Destination, now: int) -> bool:
    has_room = _keeps_the_rate(destination.interval_us, (*destination.claimed_at, now))
    return has_room and not _is_stopped(destination, now)


def _backlog_bounded(before: Store, _step: StoreStep, after: Store) -> bool:
    grew = after.open_count > before.open_count
    return (
        not grew
        or bool(after.policy.unlimited_backlog)
        or after.open_count <= after.policy.max_backlog
    )


def _no_head_blocking(before: Store, step: StoreStep, _after: Store) -> bool:
    command = step.command
    if not isinstance(command, store.Claim):
        return True
    some_is_due = any(
        isinstance(each.stage, Waiting)
        and each.available_at <= command.now
        and not _is_behind_another(before, each)
        and _takes_one_more(step.ghost_before.destination(each.label.destination_ref), command.now)
        for each in before.deliveries
    )
    return some_is_due == _answered(step, ReplyStatus.CLAIMED)


def _claims_take_the_longest_due(before: Store, step: StoreStep, _after: Store) -> bool:
    command = step.command
    if not isinstance(command, store.Claim | store.ClaimBatch):
        return True
    left_out = {each.destination for each in before.destinations or ()}
    left_out.update(getattr(command, "except_destinations", ()))
    line = sorted(
        (each.available_at, each.label.delivery_id.encode())
        for each in before.deliveries
        if isinstance(each.stage, Waiting)
        and each.label.destination_ref not in left_out
        and not _is_behind_another(before, each)
    )
    ids = [delivery_id.decode() for _, delivery_id in line]
    taken = [
        each.delivery_id for each in _events(step, EventType.CLAIMED) if each.delivery_id in ids
    ]
    return taken == ids[: len(taken)]


def _key_order_kept(before: Store, step: StoreStep, _after: Store) -> bool:
    if isinstance(step.command, store.Drain):  # its later claims start from states not seen here
        return True
    claimed = (before.find(event.delivery_id) for event in _events(step, EventType.CLAIMED))
    return not any(each is None or _is_behind_another(before, each) for each in claimed)


def _pause_and_hold_kept(before: Store, step: StoreStep, _after: Store) -> bool:
    return not step.ghost.destinations or not any(
        _is_stopped(step.ghost.destination(name), at)
        for name, at in claims_in(before, step.command, step.effects)
    )


def _rate_kept(_before: Store, step: StoreStep, _after: Store) -> bool:
    return all(_keeps_the_rate(it.interval_us, it.claimed_at) for it in step.ghost.destinations)


def _waiting_is_free(before: Store, step: StoreStep, after: Store) -> bool:
    claimed = {event.delivery_id for event in _events(step, EventType.CLAIMED)}
    spent = {each.label.delivery_id: each.attempt for each in before.deliveries}
    return all(
        each.attempt <= spent.get(name, 0)
        for each in after.deliveries
        if (name := each.label.delivery_id) not in claimed
    )


def _send_after_begin(_before: Store, step: StoreStep, _after: Store) -> bool:
    begun = set()
    for effect in step.effects:
        if isinstance(effect, Event) and effect.type is EventType.ATTEMPTING:
            begun.add((effect.delivery_id, effect.attempt))
        elif isinstance(effect, store.Send) and (effect.delivery_id, effect.attempt) not in begun:
            return False
    return True


def _begun_only_if_asked(_before: Store, step: StoreStep, after: Store) -> bool:
    if not isinstance(step.command, store.ClaimBatch):
        return True
    wanted = State.ATTEMPTING if isinstance(step.command, store.ClaimAndBegin) else State.CLAIMED
    taken = (after.find(event.delivery_id) for event in _events(step, EventType.CLAIMED))
    return all(each is not None and each.state is wanted for each in taken)


def _may_go(held: Store, delivery: Delivery) -> bool:
    """Whether retention ever deletes the record as it stands."""
    kept = held.policy.keep_unresolved and delivery.state in _UNRESOLVED
    return (
        isinstance(delivery.stage, Ended) and not kept and not _still_counts_for_its_key(delivery)
    )


def _nothing_lost(before: Store, step: StoreStep, after: Store) -> bool:
    if isinstance(step.command, store.Drain):  # a record may both end and retire within it
        return True
    gone = [each for each in before.deliveries if after.find(each.label.delivery_id) is None]
    if not isinstance(step.command, store.Maintain):
        return not gone
    oldest_kept = step.command.now - before.policy.terminal_retention_ms
    return len(gone) <= before.policy.maintenance_batch_size and all(
        _may_go(before, each)
        and isinstance(each.stage, Ended)
        and each.stage.terminal_at < oldest_kept
        for each in gone
    )


def _no_secret_leak(step: StoreStep) -> bool:
    return keep_secrets((), _events(step))


PROPERTIES: tuple[StoreProperty, ...] = (
    of_changes(
        "backlog_bounded",
        "Under a backlog limit, no admission or reopening lifts the open records above it.",
        _backlog_bounded,
    ),
    of_changes(
        "no_head_blocking",
        "A claim succeeds exactly when some waiting delivery is due, and its key and its "
        "destination let it go.",
        _no_head_blocking,
    ),
    of_changes(
        "claims_take_the_longest_due",
        "Of the deliveries that no key, pause, hold or rate holds back, claims take those due "
        "first, and among equals the least id as UTF-8.",
        _claims_take_the_longest_due,
    ),
    of_changes(
        "key_order_kept",
        "A delivery is claimed only when the earlier ones of its ordering key are acknowledged, "
        "cancelled or skipped.",
        _key_order_kept,
    ),
    of_changes(
        "pause_and_hold_kept",
        "Nothing is claimed for a destination while it is paused, or before its longest hold ends.",
        _pause_and_hold_kept,
    ),
    of_changes(
        "rate_kept",
        "In every window, a destination's claims are at most one more than the intervals that fit "
        "in that window and 100 ms.",
        _rate_kept,
    ),
    of_changes(
        "waiting_is_free",
        "Only its own claim costs a delivery an attempt, so a pause, a hold or a rate costs none.",
        _waiting_is_free,
    ),
    of_changes(
        "send_after_begin", "Each send follows the begin of its own attempt.", _send_after_begin
    ),
    of_changes(
        "begun_only_if_asked",
        "A batch of claims leaves what it took claimed, or attempting if it was also to begin.",
        _begun_only_if_asked,
    ),
    of_changes(
        "nothing_lost",
        "Only a sweep deletes, at most one batch, and only ended records that are past retention, "
        "hold no ordering key and are not kept as unresolved.",
        _nothing_lost,
    ),
    Property(
        "no_secret_leak",
        "No event holds a token, the payload, the destination, evidence or a failure.",
        _no_secret_leak,
        accepted_only=True,
    ),
)


def _is_held_back(step: StoreStep) -> bool:
    before = step.before
    return (
        before is not None
        and _answered(step, ReplyStatus.EMPTY)
        and any(isinstance(each.stage, Waiting) for each in before.deliveries)
    )


GOALS: tuple[StoreProperty, ...] = (
    Property(
        "duplicate_answered",
        "A repeated message is answered with the first one's receipt.",
        lambda step: _answered(step, ReplyStatus.DUPLICATE),
    ),
    Property(
        "claim_held",
        "A claim finds only deliveries that are not due yet.",
        lambda step: _answered(step, ReplyStatus.HELD),
    ),
    Property(
        "sweep_expires_several",
        "One sweep ends more than one lease.",
        lambda step: isinstance(step.command, store.Maintain) and len(_events(step)) > 1,
    ),
)
ORDERING_GOAL: StoreProperty = Property(
    "held_back_by_its_key", "A waiting delivery stays behind an earlier one.", _is_held_back
)


def _is_passed_over(step: StoreStep) -> bool:
    before = step.before
    return (
        before is not None
        and _answered(step, ReplyStatus.CLAIMED)
        and any(
            isinstance(each.stage, Waiting)
            and step.ghost.destination(each.label.destination_ref).paused
            for each in before.deliveries
        )
    )


def _waits_for_the_rate(step: StoreStep) -> bool:
    return _answered(step, ReplyStatus.HELD) and any(
        not _is_stopped(each, step.ghost.now) and not _takes_one_more(each, step.ghost.now)
        for each in step.ghost.destinations
    )


def _hold_is_shorter(step: StoreStep) -> bool:
    match step.command:
        case store.Hold(now, name, duration_ms) if step.accepted:
            return now + duration_ms < step.ghost_before.destination(name).held_until
    return False


CONTROL_GOALS: tuple[StoreProperty, ...] = (
    Property(
        "paused_passed_over",
        "A claim takes another destination's delivery while a paused one's waits.",
        _is_passed_over,
    ),
    Property("held_by_the_rate", "A claim waits for a rate limit.", _waits_for_the_rate),
    Property("shorter_hold", "A hold would end before the one that stands.", _hold_is_shorter),
)


def _comes_now(kind: type) -> Callable[[StoreStep], bool]:
    return lambda step: isinstance(step.command, kind) and step.ghost.now == step.ghost_before.now


def _leaves_records_alone(step: StoreStep) -> bool:
    renewals = store.Enqueue, store.OperatorRetry, store.OperatorResend, store.Defer
    return not isinstance(step.command, renewals)


def _has_work(held: Store | None, _history: History) -> bool:
    return held is not None and any(
        not isinstance(each.stage, outbox.Ended) and not _is_behind_another(held, each)
        for each in held.deliveries
    )


_TIME: StoreFairness = Fairness(
    "time advances", lambda step: step.ghost.now > step.ghost_before.now
)
_SWEEPS: StoreFairness = Fairness("sweeps keep coming", _comes_now(store.Maintain))
_CLAIMS: StoreFairness = Fairness("claims keep coming", _comes_now(store.Claim))

LIVENESS: tuple[Liveness[Store, store.Command, History], ...] = (
    Liveness(
        "eventually_terminal",
        "Without deferrals, reopening and pauses, every delivery ends, unless it waits behind a "
        "failed one of its ordering key.",
        pending=_has_work,
        fairness=(_TIME, _SWEEPS, _CLAIMS),
        allowed=_leaves_records_alone,
    ),
    Liveness(
        "eventually_retired",
        "A terminal record that is left alone is deleted, unless it is kept as unresolved or "
        "holds its ordering key.",
        pending=lambda held, _: (
            held is not None and any(_may_go(held, each) for each in held.deliveries)
        ),
        fairness=(_TIME, _SWEEPS),
        allowed=_leaves_records_alone,
    ),
)
