"""What a saga's step means for its record and for the outbox, and how a result is received."""

from typing import TypeAlias

from duraspec import saga
from duraspec.core import Accepted, Rejected, frozen, replace
from duraspec.saga import Effect, Saga, SendCommand
from duraspec.saga._attempts import position_of
from duraspec.saga._payload import unless_null
from duraspec.saga.store._commands import Reason, Result
from duraspec.saga.store._replies import Handling
from duraspec.saga.store._state import Outgoing, Record

Refusal: TypeAlias = Rejected[Reason | saga.Reason]


@frozen
class Progress:
    """What must commit together. If nothing changed, `record` is the very one that was given."""

    record: Record
    handling: Handling
    outgoing: tuple[Outgoing, ...] = ()


def progress(before: Record | None, accepted: Accepted[Saga, Effect], now: int) -> Progress:
    after = accepted.state
    if before is not None and after is before.saga:
        return Progress(before, Handling.REPLAYED)
    ended_at, deferred = (before.ended_at, before.deferred) if before else (None, None)
    if after.is_terminal and ended_at is None:
        ended_at = now
    outgoing = tuple(
        Outgoing(step.owner, effect)
        for effect in accepted.effects
        if isinstance(effect, SendCommand) and (step := after.definition.step_named(effect.step))
    )
    return Progress(Record(after, ended_at, deferred), Handling.APPLIED, outgoing)


def receive(found: Record | None, result: Result) -> Progress | Refusal:
    answer = saga.step(found.saga if found else None, result)
    if isinstance(answer, Accepted):
        return progress(found, answer, result.now)
    if found and answer.reason == saga.Reason.PAUSED and result.keep_if_paused:
        return _keep(found, result)
    return answer


def _keep(record: Record, result: Result) -> Progress | Refusal:
    """At most one for each attempt that was sent: the inbox would hide any other."""
    answered = result.step, result.phase, result.attempt
    if position_of(record.saga.attempts, *answered) is None:
        return Rejected(saga.Reason.ATTEMPT_NOT_ISSUED)
    earlier = record.deferred or ()
    if any((each.step, each.phase, each.attempt) == answered for each in earlier):
        return Progress(record, Handling.DEFERRED)
    # Its authority and its claims have been checked, and are not needed again.
    kept = saga.Result(
        result.now,
        result.producer,
        *answered,
        result.status,
        result.terminal_status,
        result.reason_code,
        unless_null(result.output),
        policy=result.policy,
    )
    return Progress(replace(record, deferred=(*earlier, kept)), Handling.DEFERRED)


def caught_up(resumed: Record, now: int) -> Progress:
    """Apply the results that were kept, before any overdue timer can fire."""
    record, outgoing = replace(resumed, deferred=None), list[Outgoing]()
    for result in resumed.deferred or ():
        answer = saga.step(record.saga, replace(result, now=now))
        if isinstance(answer, Accepted):  # Otherwise it is as if lost, and the step's timer acts.
            made = progress(record, answer, now)
            record = made.record
            outgoing += made.outgoing
    return Progress(record, Handling.APPLIED, tuple(outgoing))


def purge_inbox(found: Record | None) -> Progress | Refusal:
    answer = saga.step(found.saga if found else None, saga.PurgeInbox())
    # This ends no saga, so the time does not matter.
    return answer if isinstance(answer, Rejected) else progress(found, answer, now=0)
