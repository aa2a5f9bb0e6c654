"""The store's rules, each a pure function of the few records that it concerns.

The store machine calls these over its list of deliveries, and a database calls them over the rows
that it has locked, so neither holds a rule of its own. Commands have passed `is_valid`.
Ids sort by their UTF-8 bytes, which is the order of their code points.
"""

from collections.abc import Iterable
from typing import TypeAlias

from duraspec import outbox
from duraspec.core import MAX_SAFE_INTEGER, Accepted, Rejected, replace
from duraspec.outbox import Delivery, Ended, Event, Message, State, Waiting
from duraspec.outbox._check import is_well_formed
from duraspec.outbox._enqueue import digest_of, new_delivery
from duraspec.outbox._events import event
from duraspec.outbox._record import LEASED, REOPENABLE, WAITING
from duraspec.outbox._step import holds_its_key
from duraspec.outbox._validation import is_valid_message
from duraspec.outbox.store._commands import (
    Begin,
    BeginBatch,
    Cancel,
    Change,
    Control,
    Defer,
    Heartbeat,
    Open,
    OperatorDeadLetter,
    OperatorResend,
    OperatorRetry,
    OperatorRetryNow,
    OperatorSkip,
    Reason,
    Settle,
    SettleBatch,
)
from duraspec.outbox.store._destinations import after_claims, allowance, control, opens_at
from duraspec.outbox.store._replies import (
    CapacityReply,
    change_reply,
    claim_reply,
    cleanup_reply,
    enqueue_reply,
    no_claim_reply,
)
from duraspec.outbox.store._state import Policy, Settings, id_of, is_open, is_valid_policy
from duraspec.outbox.store._validation import is_valid

__all__ = [
    "LEASED",
    "REOPENABLE",
    "UNRESOLVED",
    "WAITING",
    "Change",
    "Control",
    "Verdict",
    "admit",
    "after_claims",
    "allowance",
    "capacity",
    "change",
    "change_reply",
    "changes_in",
    "claim",
    "claim_order",
    "claim_reply",
    "cleanup_reply",
    "control",
    "enqueue_reply",
    "event",
    "expire",
    "holds_its_key",
    "id_of",
    "is_claimable",
    "is_open",
    "is_valid",
    "is_valid_message",
    "is_valid_policy",
    "is_well_formed",
    "no_claim_reply",
    "open_settings",
    "opens_at",
    "retires_at",
    "select_retired",
]


Verdict: TypeAlias = Accepted[Delivery, Event] | Rejected[Reason]
"""What a rule decides about a delivery. If nothing changed, the state is the one passed in."""

UNRESOLVED = (State.UNKNOWN_OUTCOME, State.DEAD_LETTERED)
"""The terminal states that `keep_unresolved` protects from retention."""

# To a worker all of these mean one thing: the delivery is no longer yours.
_STALE = (
    outbox.Reason.ALREADY_TERMINAL,
    outbox.Reason.NOT_LEASED,
    outbox.Reason.STALE_ATTEMPT,
    outbox.Reason.NOT_ATTEMPTING,
    outbox.Reason.CANCELLATION_REQUESTED,
)


def open_settings(stored: Settings | None, command: Open) -> Settings | Rejected[Reason]:
    """The settings of a store after an `Open`.

    Opening again replaces the whole policy, but a store never changes its owner.
    """
    if stored and (stored.namespace, stored.owner_id) != (command.namespace, command.owner_id):
        return Rejected(Reason.INVALID_INPUT)
    policy = replace(
        command.policy,
        unlimited_backlog=command.policy.unlimited_backlog or None,
        keep_unresolved=command.policy.keep_unresolved or None,
    )
    return Settings(command.namespace, command.owner_id, policy)


def capacity(policy: Policy, open_count: int, enqueued_count: int) -> CapacityReply:
    """The reply to `Capacity`, given the store's counts."""
    if policy.unlimited_backlog:
        return CapacityReply(open_count, enqueued_count)
    remaining = max(0, policy.max_backlog - open_count)
    return CapacityReply(open_count, enqueued_count, policy.max_backlog, remaining)


def admit(
    settings: Settings,
    message: Message,
    now: int,
    *,
    sequence: int,
    open_count: int,
    same_key: Delivery | None,
    id_taken: bool,
) -> Verdict:
    """Make a delivery of a message, or find that it is a repeat.

    `same_key` is the retained record with the message's idempotency key, if there is one.
    """
    if same_key is not None:
        first = same_key.label
        identity = message.destination_ref, message.kind, digest_of(message)
        if identity != (first.destination_ref, first.kind, first.payload_digest):
            return Rejected(Reason.IDEMPOTENCY_IDENTITY_MISMATCH)
        return Accepted(same_key)
    if _is_full(settings.policy, open_count):
        return Rejected(Reason.BACKLOG_FULL)
    if now + message.available_after_ms > MAX_SAFE_INTEGER:
        return Rejected(Reason.TIME_OVERFLOW)
    if id_taken:
        return Rejected(Reason.ALREADY_EXISTS)
    delivery = new_delivery(
        message, now, settings.namespace, settings.owner_id, sequence, settings.policy
    )
    return Accepted(delivery, (event(None, delivery),))


def _is_full(policy: Policy, open_count: int) -> bool:
    return not policy.unlimited_backlog and open_count >= policy.max_backlog


def is_claimable(delivery: Delivery, others: Iterable[Delivery]) -> bool:
    """Whether a delivery waits, due or not, and no earlier one holds its ordering key."""
    label = delivery.label
    return isinstance(delivery.stage, Waiting) and not any(
        other.label.ordering_key == label.ordering_key
        and other.label.sequence < label.sequence
        and holds_its_key(other)
        for other in others
    )


def claim_order(delivery: Delivery) -> tuple[int, str]:
    """The key by which claims take deliveries, the least first.

    By due time and not by sequence, so that a failing delivery never blocks the rest.
    """
    return delivery.available_at, id_of(delivery)


def claim(due: Delivery, now: int, attempt_token: str, *, begin: bool = False) -> Verdict:
    """Lease a delivery that is claimable and due, and with `begin` also begin its attempt."""
    claimed = outbox.step(due, outbox.Claim(now, attempt_token))
    if not begin or isinstance(claimed, Rejected):
        return _passed_on(claimed)
    begun = outbox.step(claimed.state, outbox.Begin(now, attempt_token))
    assert isinstance(begun, Accepted)  # The token is its own, and no time has passed.
    return Accepted(begun.state, claimed.effects + begun.effects)


def change(
    policy: Policy, delivery: Delivery | None, command: Change, open_count: int = 0
) -> Verdict:
    """Apply a command to the one delivery that it names.

    Only an operator's retry or resend looks at `open_count`.
    """
    result = outbox.step(delivery, _for_the_record(command, policy))
    if isinstance(result, Accepted):
        if isinstance(command, OperatorRetry | OperatorResend) and _is_full(policy, open_count):
            return Rejected(Reason.BACKLOG_FULL)
        return result
    if delivery is not None and _is_repeat(command, result.reason):
        return Accepted(delivery)
    if isinstance(command, Begin | Heartbeat | Settle | Defer) and result.reason in _STALE:
        return Rejected(Reason.STALE)
    return _passed_on(result)


def changes_in(command: BeginBatch | SettleBatch) -> list[Change]:
    """The single commands that a batch stands for."""
    now = command.now
    if isinstance(command, BeginBatch):
        return [Begin(now, each.delivery_id, each.attempt_token) for each in command.attempts]
    return [
        Settle(now, each.delivery_id, each.attempt_token, each.outcome)
        for each in command.settlements
    ]


def _is_repeat(command: Change, reason: outbox.Reason) -> bool:
    if isinstance(command, Begin):
        return reason is outbox.Reason.NOT_APPLICABLE
    return isinstance(command, Cancel) and reason is outbox.Reason.NOT_LEASED


def _for_the_record(command: Change, policy: Policy) -> outbox.Command:
    match command:
        case Begin():
            return outbox.Begin(command.now, command.attempt_token)
        case Settle():
            backoff = policy.retry_backoff_ms, policy.max_retry_backoff_ms
            return outbox.Settle(command.now, command.attempt_token, command.outcome, *backoff)
        case Heartbeat(now, _, token, activity):
            return outbox.Heartbeat(now, token, activity)
        case Defer(now, _, token, delay_ms, message):
            return outbox.Defer(now, token, delay_ms, message)
        case Cancel(now, _, reason):
            return outbox.Cancel(now, reason)
        case OperatorRetry(now):
            return outbox.OperatorRetry(now)
        case OperatorDeadLetter(now, _, reason):
            return outbox.OperatorDeadLetter(now, reason)
        case OperatorSkip(now):
            return outbox.OperatorSkip(now)
        case OperatorResend(now):
            return outbox.OperatorResend(now, policy.max_attempts)
        case OperatorRetryNow(now):
            return outbox.OperatorRetryNow(now)


def expire(policy: Policy, lapsed: Delivery, now: int) -> Verdict:
    """End a lease that has run out, under the store's backoff."""
    command = outbox.Expire(now, policy.retry_backoff_ms, policy.max_retry_backoff_ms)
    return _passed_on(outbox.step(lapsed, command))


def retires_at(policy: Policy, delivery: Delivery) -> int | None:
    """The first instant at which a sweep may delete the record, if any ever may as it stands.

    One that holds its ordering key stays: deleting it would let the later ones go unasked.
    """
    stage = delivery.stage
    if not isinstance(stage, Ended) or holds_its_key(delivery):
        return None
    if policy.keep_unresolved and stage.state in UNRESOLVED:
        return None
    return stage.terminal_at + policy.terminal_retention_ms + 1


def select_retired(policy: Policy, deliveries: Iterable[Delivery], now: int) -> list[str]:
    """The ids that one sweep deletes: the longest ended first, and at most one batch."""
    instants = ((retires_at(policy, each), id_of(each)) for each in deliveries)
    due = sorted((at, name) for at, name in instants if at is not None and at <= now)
    return [name for _, name in due[: policy.maintenance_batch_size]]


def _passed_on(result: Accepted[Delivery, Event] | Rejected[outbox.Reason]) -> Verdict:
    return result if isinstance(result, Accepted) else Rejected(Reason(result.reason))
