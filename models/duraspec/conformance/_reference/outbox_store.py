"""The commands of `outbox_store`, as calls of `duraspec.sql.Outbox`."""

from collections import OrderedDict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from duraspec.conformance._reference import _dispatch
from duraspec.core import Malformed, Rejected
from duraspec.outbox import Retryable, State, receipt, store
from duraspec.outbox.store import Effect, Reason, Reply, ReplyStatus
from duraspec.outbox.store import rules as replies
from duraspec.outbox.store.rules import Change, Control, changes_in
from duraspec.sql import Attempt, Changed, Database, Outbox, RejectedError

Effects = tuple[Effect, ...]

_MOST_REMEMBERED = 10_000
_MOST_TRIES = 1_000


class Binding:
    features = frozenset(
        {"batch", "ordering", "unlimited_backlog", "keep_unresolved", "dispatch"}
        | {"deferral", "redelivery", "destination_control", "claim_and_begin"}
    )

    def __init__(self, database: Database) -> None:
        self._database = database
        # A worker passes on what its last call gave it, however stale that has become.
        self._held: OrderedDict[tuple[str, str, str], Attempt] = OrderedDict()

    def read(self, key: str) -> store.Store | None:
        outbox = Outbox(self._database, key)
        return outbox.export() if outbox.is_configured() else None

    def apply(self, key: str, command: store.Command) -> Effects | Rejected[Any]:
        outbox = Outbox(self._database, key)
        if command.type != store.Open.type and not outbox.is_configured():
            return Rejected(Reason.NOT_OPEN)
        try:
            return self._apply(outbox, command)
        except RejectedError as error:
            return Rejected(error.reason)

    def _apply(self, outbox: Outbox, command: store.Command) -> Effects:
        if isinstance(command, Malformed) or _is_an_empty_batch(command):
            raise RejectedError(Reason.INVALID_INPUT)
        match command:
            case store.Open(namespace, owner_id, policy):
                outbox.configure(policy, namespace=namespace, owner_id=owner_id)
                return ()
            case store.Enqueue():
                return _alone(_enqueue(outbox, store.EnqueueBatch(command.now, (command,))))
            case store.EnqueueBatch():
                return _enqueue(outbox, command)
            case store.Claim():
                return self._claim_one(outbox, command)
            case store.ClaimBatch():
                return self._claim(outbox, command)
            case store.Begin() | store.Heartbeat() | store.Settle() | store.Defer():
                return _alone(self._advance(outbox, [command]))
            case store.BeginBatch() | store.SettleBatch():
                return self._advance(outbox, changes_in(command))
            case store.Cancel(now, name, reason):
                return _acted(command, outbox.cancel(name, reason=reason, now=now))
            case store.OperatorRetry(now, name):
                return _acted(command, outbox.retry(name, now=now))
            case store.OperatorDeadLetter(now, name, reason):
                return _acted(command, outbox.dead_letter(name, reason=reason, now=now))
            case store.OperatorSkip(now, name):
                return _acted(command, outbox.skip(name, now=now))
            case store.OperatorResend(now, name):
                return _acted(command, outbox.resend(name, now=now))
            case store.OperatorRetryNow(now, name):
                return _acted(command, outbox.retry_now(name, now=now))
            case store.Pause() | store.Resume() | store.Hold() | store.SetRate():
                _control(outbox, command)
                return (Reply(ReplyStatus.APPLIED),)
            case store.Maintain(now):
                return _sweep(outbox, now)
            case store.DeliverNext():
                return _dispatch.deliver_next(outbox, command)
            case store.Drain():
                return _dispatch.drain(outbox, command)
            case store.List(states, limit):
                return (store.ListReply(outbox.receipts(states=states, limit=limit).receipts),)
            case store.Capacity():
                return (outbox.capacity(),)
            case store.ShowReceipt(name):
                return (Reply(receipt=receipt(outbox.get(name))),)
            case store.CleanupState(name):
                return (replies.cleanup_reply(outbox.get(name)),)

    def _claim(self, outbox: Outbox, command: store.ClaimBatch) -> Effects:
        attempts = outbox.claim(
            attempt_tokens=command.attempt_tokens,
            except_destinations=command.except_destinations,
            begin=isinstance(command, store.ClaimAndBegin),
            now=command.now,
        )
        self._remember(outbox, attempts)
        return _batch(
            attempts, [replies.claim_reply(it.delivery, it.attempt_token) for it in attempts]
        )

    def _claim_one(self, outbox: Outbox, command: store.Claim) -> Effects:
        batch = store.ClaimBatch(command.now, (command.attempt_token,))
        for _ in range(_MOST_TRIES):  # What is due but locked is about to be taken, or let go.
            effects = self._claim(outbox, batch)
            if len(effects) > 1:
                return _alone(effects)
            due_at = outbox.next_due()
            if due_at is None or due_at > command.now:
                break
        return (replies.no_claim_reply(due_at),)

    def _advance(self, outbox: Outbox, commands: Sequence[Any]) -> Effects:
        first = commands[0]
        attempts = [
            self._held.get((outbox.name, each.delivery_id, each.attempt_token))
            or store.Attempt(each.delivery_id, each.attempt_token)
            for each in commands
        ]
        if isinstance(first, store.Begin):
            answers = outbox.begin(attempts, now=first.now)
        elif isinstance(first, store.Heartbeat):
            activity = first.transport_activity
            answers = outbox.heartbeat(attempts, transport_activity=activity, now=first.now)
        elif isinstance(first, store.Defer):
            why = Retryable(first.message, retry_after_ms=first.delay_ms)
            answers = outbox.defer([(attempts[0], why)], now=first.now)
        else:
            outcomes = (each.outcome for each in commands)
            answers = outbox.settle(zip(attempts, outcomes, strict=True), now=first.now)
        advanced = [answer for answer in answers if isinstance(answer, Attempt)]
        self._remember(outbox, advanced)
        results = [
            Reply(ReplyStatus.REFUSED, reason=answer.reason)
            if isinstance(answer, Rejected)
            else replies.change_reply(command, answer.delivery)
            for command, answer in zip(commands, answers, strict=True)
        ]
        return _batch(advanced, results)

    def _remember(self, outbox: Outbox, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            self._held[outbox.name, attempt.delivery_id, attempt.attempt_token] = attempt
        while len(self._held) > _MOST_REMEMBERED:
            self._held.popitem(last=False)


def _is_an_empty_batch(command: store.Command) -> bool:
    """The specification refuses one; the library, kindly, has nothing to do."""
    if isinstance(command, store.EnqueueBatch):
        return not command.messages
    return isinstance(command, store.BeginBatch | store.SettleBatch) and not changes_in(command)


def _enqueue(outbox: Outbox, command: store.EnqueueBatch) -> Effects:
    enqueued = outbox.enqueue_batch(command.messages, now=command.now)
    return _batch(
        enqueued, [replies.enqueue_reply(it.delivery, created=it.created) for it in enqueued]
    )


def _control(outbox: Outbox, command: Control) -> None:
    match command:
        case store.Pause(now, destination):
            outbox.pause(destination, now=now)
        case store.Resume(now, destination):
            outbox.resume(destination, now=now)
        case store.Hold(now, destination, duration_ms):
            outbox.hold(destination, timedelta(milliseconds=duration_ms), now=now)
        case store.SetRate(now, destination, interval_us):
            if not replies.is_valid(command, store.Policy()):  # The library takes a rate instead.
                raise RejectedError(Reason.INVALID_INPUT)
            outbox.set_rate(destination, interval_us and 1e6 / interval_us, now=now)


def _sweep(outbox: Outbox, now: int) -> Effects:
    swept = outbox.sweep(now=now)
    count = [event.state for event in swept.events].count
    ends = map(count, (State.RETRY_SCHEDULED, State.UNKNOWN_OUTCOME, State.DEAD_LETTERED))
    rescheduled, parked, dead_lettered = ends
    return (*swept.events, store.SweepReply(rescheduled, parked, dead_lettered, swept.retired))


def _acted(command: Change, changed: Changed) -> Effects:
    return (*changed.events, replies.change_reply(command, changed.delivery))


def _batch(changes: Sequence[Any], results: Sequence[Reply]) -> Effects:
    events = (event for change in changes for event in change.events)
    return (*events, store.BatchReply(tuple(results)))


def _alone(effects: Effects) -> Effects:
    """A batch of one, as the answer to the single command."""
    *events, batch = effects
    assert isinstance(batch, store.BatchReply)
    (reply,) = batch.results
    if reply.reason is not None:
        raise RejectedError(reply.reason)
    return (*events, reply)
