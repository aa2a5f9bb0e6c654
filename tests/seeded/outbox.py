"""Faults of one delivery that people met in the field."""

import json
from dataclasses import replace

from duraspec import outbox
from duraspec.conformance import Specification
from duraspec.core import Data, sha256
from duraspec.outbox import Attempting, Leased, _enqueue, _step, _timing
from duraspec.outbox._record import CancellationRequested, Lease
from tests.support.planting import patched

_fence, _again, _settle = _step._fence, _step._again, _step._settle
_backoff, _new_delivery = _timing.retry_backoff, _enqueue.new_delivery


def _no_guard(delivery, command):
    if not isinstance(command, outbox.Settle) or not delivery.attempt:
        return _fence(delivery, command)
    now = command.now
    return Attempting(Lease(command.attempt_token, now, now + 1, now + 1, now), now)


def _guard_on_the_state(delivery, command):
    if isinstance(command, outbox.Settle) and isinstance(delivery.stage, Leased):
        command = replace(command, attempt_token=delivery.stage.lease.attempt_token)
    return _fence(delivery, command)


def _expired_since_the_claim(record, now):
    if not isinstance(record.stage, Leased):
        return False
    lease = record.stage.lease
    visible_until = lease.claimed_at + record.terms.visibility_timeout_ms
    return now >= min(visible_until, lease.attempt_deadline_at)


def _lapse_is_free(delivery, command, *rest):
    if isinstance(command, outbox.Expire):
        delivery = replace(delivery, attempt=delivery.attempt - 1)
    return _again(delivery, command, *rest)


def _cancel_only_signalled(delivery, command):
    stage = delivery.stage
    if isinstance(stage, CancellationRequested) and isinstance(command.outcome, outbox.Retryable):
        delivery = replace(delivery, stage=Attempting(stage.lease, stage.attempt_started_at))
    return _settle(delivery, command)


def _budget_shifted(shift):
    def again(delivery, *rest):
        after = _again(replace(delivery, max_attempts=delivery.max_attempts + shift), *rest)
        return replace(after, max_attempts=delivery.max_attempts)

    return [(_step, "_again", again)]


def _wrapping(bits):
    """Only in `step`: the function by itself stays right, so it takes a late attempt to see."""

    def backoff(attempt, base, cap):
        wrapped = (base << max(0, attempt - 1)) % 2**bits
        return min(wrapped - 2**bits if wrapped >= 2 ** (bits - 1) else wrapped, cap)

    return [(_step, "retry_backoff", backoff)]


def _through_doubles(message, *rest):
    if isinstance(message.payload, outbox.Inline):
        value = json.loads(message.payload.value.text, parse_int=lambda text: int(float(text)))
        message = replace(message, payload=outbox.Inline(Data.of(value)))
    return _new_delivery(message, *rest)


class _DigestAsWritten(Specification):
    def __init__(self, _folder):
        super().__init__(outbox.MACHINE)

    def call(self, machine, function, arguments):
        if function != "payload_digest" or "value" not in arguments:
            return super().call(machine, function, arguments)
        text = json.dumps(arguments["value"], separators=(",", ":"), ensure_ascii=False)
        return {"ok": True, "value": sha256(text)}


_PATCHES = {
    "stale_settle_overwrites/no_guard": [(_step, "_fence", _no_guard)],
    "stale_settle_overwrites/state_only": [(_step, "_fence", _guard_on_the_state)],
    "lease_not_renewed": [(_step, "lease_expired", _expired_since_the_claim)],
    "crash_not_counted": [(_step, "_again", _lapse_is_free)],
    "cancel_lost_on_retry": [(_step, "_settle", _cancel_only_signalled)],
    "retry_schedule_off_by_one/first_delay_unused": [
        (_step, "retry_backoff", lambda attempt, *rest: _backoff(attempt + 1, *rest))
    ],
    "retry_schedule_off_by_one/too_few": _budget_shifted(-1),
    "retry_schedule_off_by_one/too_many": _budget_shifted(1),
    "backoff_overflow/32_bits": _wrapping(32),
    "backoff_overflow/64_bits": _wrapping(64),
    "big_integer_rounded": [(_step, "new_delivery", _through_doubles)],
}

FIELD_BUGS = {
    **{name: patched(outbox.MACHINE, *patches) for name, patches in _PATCHES.items()},
    "key_order_changes_fingerprint": _DigestAsWritten,
}
