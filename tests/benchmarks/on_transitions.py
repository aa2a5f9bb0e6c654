"""A worker's part of the outbox, written for the library `transitions`.

It is used in its quickest way: one machine for all records, which are changed in place and never
registered with it. The checks of input, the outcome's rules and the events are the specification's
own functions and types, so they cost both sides the same.
"""

from transitions import Machine

from duraspec import outbox
from duraspec.core import MAX_SAFE_INTEGER, Accepted, Rejected
from duraspec.outbox import Event, EventType, Reason, State
from duraspec.outbox._enqueue import Defaults
from duraspec.outbox._validation import is_valid

_STATES = {state.value: (state, EventType(f"delivery_{state}")) for state in State}
_DEFAULTS = Defaults()


class Record:
    def __init__(self, command):
        self.namespace, self.owner_id = command.namespace, command.owner_id
        self.delivery_id, self.sequence = command.delivery_id, command.sequence
        self.destination_ref, self.kind = command.destination_ref, command.kind
        self.payload, self.payload_digest = command.payload, command.payload_digest
        self.idempotency_key = command.idempotency_key
        self.external_idempotency_key = command.external_idempotency_key
        self.ordering_key, self.causation = command.ordering_key, command.causation
        self.policy = command.unknown_outcome_policy or _DEFAULTS.unknown_outcome_policy
        self.visibility_ms = command.visibility_timeout_ms or _DEFAULTS.visibility_timeout_ms
        self.attempt_timeout_ms = command.attempt_timeout_ms or _DEFAULTS.attempt_timeout_ms
        self.max_attempts = command.max_attempts or _DEFAULTS.max_attempts
        self.enqueued_at, self.available_at = command.now, command.now + command.available_after_ms
        self.generation = self.attempt = self.retry_count = 0
        self.first_claimed_at = self.terminal_at = self.failure = self.evidence = None
        self.state = "queued"
        self.release()

    def is_due(self, command):
        return self.available_at <= command.now <= MAX_SAFE_INTEGER - self.attempt_timeout_ms

    def is_held(self, command, outcome=None):
        return command.attempt_token == self.attempt_token and command.now < self.deadline_at

    def succeeded(self, command, outcome):
        return outcome.failure is None

    def may_retry(self, command, outcome):
        return outcome.status == "retryable" and self.attempt < self.max_attempts

    def lease(self, command):
        self.attempt_token, self.claimed_at = command.attempt_token, command.now
        self.deadline_at = command.now + self.attempt_timeout_ms
        self.attempt += 1
        self.failure = None
        if self.first_claimed_at is None:
            self.first_claimed_at = command.now
        self.renew(command)

    def start(self, command):
        self.attempt_started_at = command.now
        self.renew(command)

    def renew(self, command):
        self.last_activity_at = command.now
        self.visibility_expires_at = min(command.now + self.visibility_ms, self.deadline_at)

    def end(self, command, outcome):
        self.terminal_at = command.now
        self.evidence, self.failure = outcome.evidence, outcome.failure
        self.release()

    def retry(self, command, outcome):
        limits = command.retry_backoff_ms, command.max_retry_backoff_ms
        backoff = outbox.retry_backoff(self.attempt, *limits)
        self.available_at = command.now + max(backoff, outcome.retry_after_ms or 0)
        self.retry_count += 1
        self.failure = outcome.failure
        self.release()

    def release(self):
        self.attempt_token = self.claimed_at = self.deadline_at = None
        self.last_activity_at = self.visibility_expires_at = self.attempt_started_at = None


_MACHINE = Machine(None, list(_STATES), "queued", auto_transitions=False)
for trigger, source, target, conditions, action in [
    ("claim", ["queued", "retry_scheduled"], "claimed", ["is_due"], "lease"),
    ("begin", "claimed", "attempting", ["is_held"], "start"),
    ("heartbeat", ["claimed", "attempting"], None, ["is_held"], "renew"),
    ("settle", "attempting", "acknowledged", ["succeeded", "is_held"], "end"),
    ("settle", "attempting", "retry_scheduled", ["may_retry", "is_held"], "retry"),
]:
    _MACHINE.add_transition(trigger, source, target, conditions, after=action)


def step(record, command):
    if not is_valid(command):
        return Rejected(Reason.INVALID_INPUT)
    if record is None:
        record = Record(command)
        return Accepted(record, (_event(None, record),))
    before, trigger = _STATES[record.state][0], _MACHINE.events[command.type].trigger
    if command.type == "settle":
        moved = trigger(record, command, outbox.normalize_outcome(command.outcome))
    else:
        moved = trigger(record, command)
    if not moved:
        return Rejected(Reason.NOT_APPLICABLE)
    record.generation += 1
    return Accepted(record, () if command.type == "heartbeat" else (_event(before, record),))


def _event(before, record):
    state, kind = _STATES[record.state]
    return Event(
        kind,
        before,
        state,
        record.namespace,
        record.owner_id,
        record.delivery_id,
        record.kind,
        record.sequence,
        record.attempt,
        record.retry_count,
        record.generation,
    )
