"""Faults of one subscription: those met in the field, and one against each property."""

from dataclasses import replace

from duraspec import completion
from duraspec.completion import State, _commands, _http, _step
from duraspec.core import Accepted, Data
from tests.support.planting import patched

_RULES = {name: getattr(_step, f"_{name}") for name in ("subscribe", "lease", "settle", "retry")}
_subscribe, _lease, _settle, _retry = _RULES.values()


def instead(rule, replacement):
    """The patches that replace one rule of the step."""
    return [(_step, f"_{rule}", replacement)]


def after(rule, change):
    """The patches that tamper with what a rule accepts: `change(before, after)` gives fields."""

    def tampered(before, *arguments):
        result = _RULES[rule](before, *arguments)
        if isinstance(result, completion.Reason):
            return result
        return replace(result, **change(before, result))

    return instead(rule, tampered)


def _any_token_settles(subscription, report):
    return _settle(subscription, replace(report, lease_token=subscription.lease_token))


def _any_report_settles(subscription, report):
    if subscription.attempts == 0:
        return _settle(subscription, report)
    held = replace(subscription, state=State.DELIVERING, lease_expires_at=report.now + 1)
    return _any_token_settles(held, replace(report, generation=held.generation))


def _takeover_is_free(before, _after):
    lapsed = before.state is State.DELIVERING
    return {"attempts": before.attempts, "total_attempts": before.total_attempts} if lapsed else {}


def _event_ignored(existing, command, profile):
    return _subscribe(existing, replace(command, event=None), profile)


def _next_delay(subscription_id, attempts):
    return completion.retry_delay(subscription_id, attempts + 1)


FIELD_PATCHES = {
    "stale_settle_overwrites/no_guard": instead("settle", _any_report_settles),
    "stale_settle_overwrites/state_only": instead("settle", _any_token_settles),
    "crash_not_counted": after("lease", _takeover_is_free),
    "retry_schedule_off_by_one/first_delay_unused": [(_step, "retry_delay", _next_delay)],
    "retry_schedule_off_by_one/too_few": [(_step, "MAX_ATTEMPTS", 7)],
    "retry_schedule_off_by_one/too_many": [(_step, "MAX_ATTEMPTS", 9)],
    "retry_after_unbounded": [(each, "MAX_DELAY_MS", 2**64) for each in (_commands, _http)],
    "finished_before_subscribe": instead("subscribe", _event_ignored),
}
"""The store is built on this step, so the same patches spoil it."""


def _faulty(patches):
    return patched(completion.MACHINE, *patches)


FIELD_BUGS = {name: _faulty(patches) for name, patches in FIELD_PATCHES.items()}


def _rearms_anything(subscription, command):
    if subscription.state is not State.DELIVERED:
        return _retry(subscription, command)
    return _retry(replace(subscription, state=State.EXHAUSTED, delivered_at=None), command)


def _rearms_again(subscription, command):
    return _retry(subscription, replace(command, expected_generation=subscription.generation))


def _ignoring(deadline):
    return instead("lease", lambda row, lease: _lease(replace(row, **{deadline: None}), lease))


def _body_names_its_attempt(subscription, command):
    result = completion.step(subscription, command)
    if not isinstance(result, Accepted) or not result.effects:
        return result
    (delivery,) = result.effects
    body = Data.of(result.state.event.value | {"attempt": delivery.attempt}).text
    return replace(result, effects=(replace(delivery, body=body),))


INVARIANT_PATCHES = {
    "status_valid": after("lease", lambda before, _: {"next_attempt_at": before.next_attempt_at}),
    "token_iff_delivering": after("settle", lambda before, _: {"lease_token": before.lease_token}),
    "generations_used_up": after("retry", lambda *_: {"total_attempts": 0}),
    "failure_matches_state": after("retry", lambda *_: {"last_failure": "http_500"}),
}

BREAKING = {
    **{name: _faulty(patches) for name, patches in INVARIANT_PATCHES.items()},
    "identity_immutable": _faulty(
        instead("subscribe", lambda _existing, *rest: _subscribe(None, *rest))
    ),
    "event_immutable": replace(completion.MACHINE, step=_body_names_its_attempt),
    "attempts_accounted": FIELD_BUGS["crash_not_counted"],
    "eight_attempts": FIELD_BUGS["retry_schedule_off_by_one/too_few"],
    "single_live_lease": _faulty(_ignoring("lease_expires_at")),
    "stale_settle_inert": FIELD_BUGS["stale_settle_overwrites/state_only"],
    "delivered_is_final": _faulty(instead("retry", _rearms_anything)),
    "rearm_once": _faulty(instead("retry", _rearms_again)),
    "backoff_respected": _faulty(_ignoring("next_attempt_at")),
    "backoff_as_scheduled": FIELD_BUGS["retry_schedule_off_by_one/first_delay_unused"],
}
"""For each invariant and property, a machine that breaks it."""


def _last_confirmation_dropped(subscription, report):
    if subscription.attempts == 8:
        report = replace(report, outcome=completion.TryAgain("out_of_attempts"))
    return _settle(subscription, report)


def _rearms_only_once(subscription, command):
    if subscription.generation > 1:
        return completion.Reason.NOT_EXHAUSTED
    return _retry(subscription, command)


LIVELOCKS = {
    "generation_terminates": FIELD_BUGS["crash_not_counted"],
    "eventually_delivered": _faulty(instead("settle", _last_confirmation_dropped)),
    "rearm_possible": _faulty(instead("retry", _rearms_only_once)),
}
