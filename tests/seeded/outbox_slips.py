"""For each property of the outbox's worlds, a slip in the specification that breaks it.

A slip is a function, a piece of its text, and what stands there instead.
"""

from duraspec.outbox import _receipt, _step, _timing
from duraspec.outbox.store import _destinations, _dispatch, _operations, rules

ANY_TOKEN = (_step._fence, "command.attempt_token != stage.lease.attempt_token", "False")
BLIND_RETRY = (_step._lost, "policy is UnknownOutcomePolicy.RETRY_WITH_IDEMPOTENCY and ", "")
SETTLES_UNBEGUN = (_step._settle, "isinstance(stage, Claimed)", "False")
FREE_ATTEMPTS = (_step._claim, "attempt=delivery.attempt + 1", "attempt=1")
SAME_GENERATION = (_step._moved, "generation + 1", "generation + (stage.state != delivery.state)")

DELIVERY = {
    "record_well_formed": (_step._visible_until, ", deadline)", ", deadline + 1)"),
    "attempts_bounded": (_step._again, "attempt >= delivery", "attempt > delivery"),
    "generation_steps": SAME_GENERATION,
    "identity_fixed": (_step._claim, "attempt + 1,", "attempt + 1, max_attempts=3,"),
    "attempts_counted": FREE_ATTEMPTS,
    "fenced": (_step._fence, "now >= stage", "now > stage"),
    "deadline_fixed": (
        _step._renewed,
        "last_activity_at=now",
        "last_activity_at=now, attempt_deadline_at=lease.attempt_deadline_at + 1",
    ),
    "send_after_begin": SETTLES_UNBEGUN,
    "no_blind_retry": BLIND_RETRY,
    "no_send_after_cancel": (_step._lost, " and cancellation is None", ""),
    "ack_wins": (_step._settle, "failure is None:", "failure is None and not cancellation:"),
    "terminal_stable": (_step._cancel, "isinstance(stage, Ended)", "False"),
    "deferral_waits": (_step._defer, "command.now + command.delay_ms", "command.now"),
    "redelivery_is_due": (_step._operator_resend, "command.attempts", "1"),
    "no_secret_leak": (
        _receipt.receipt,
        "=record.terms.payload.form",
        "=lease.attempt_token if lease else 'inline'",
    ),
    "step_is_total": (_step._operator_skip, "not isinstance(delivery.stage, Ended) or ", ""),
    "edges_as_declared": SETTLES_UNBEGUN,
    "no_dead_ends": (
        _step.step,
        "if isinstance(after, Reason):",
        "if isinstance(after, Reason) or delivery and delivery.retry_count:",
    ),
    "lease_ends": (
        _step._expire,
        "not lease_expired(delivery, command.now)",
        "not lease_expired(delivery, command.now) or isinstance(stage, CancellationRequested)",
    ),
    "eventually_terminal": (
        _step._again,
        "retry_count=delivery.retry_count + 1",
        "attempt=delivery.attempt - 1",
    ),
}

STORE = {
    "counters_exact": (_operations.sweep, "deliveries=kept", "deliveries=kept, open_count=0"),
    "key_unique": (rules.admit, "if id_taken:", "if False:"),
    "record_well_formed": (_step._cancelled, "cancellation, False)", "cancellation, True)"),
    "attempts_bounded": DELIVERY["attempts_bounded"],
    "backlog_bounded": (rules.change, " and _is_full(policy, open_count)", " and False"),
    "no_head_blocking": (_operations._first_due, "in_line(store):", "in_line(store)[:1]:"),
    "claims_take_the_longest_due": (
        rules.claim_order,
        "id_of(delivery)",
        "-delivery.label.sequence",
    ),
    "key_order_kept": (_step.holds_its_key, "stage.state in REOPENABLE", "False"),
    "send_after_begin": (_dispatch.deliver_next, "        *events_of(latest),\n", ""),
    "begun_only_if_asked": (rules.claim, "if not begin or ", "if "),
    "pause_and_hold_kept": (_destinations.control, "found.held_until or 0, ", "0, "),
    "rate_kept": (
        _destinations._next_send_us,
        "max(control.next_send_us or 0, now * 1_000)",
        "now * 1_000",
    ),
    "waiting_is_free": (
        _operations.control,
        "store.with_control(changed)",
        "replace(store, deliveries=tuple(replace(it, attempt=1) for it in store.deliveries))",
    ),
    "nothing_lost": (rules.retires_at, "_ms + 1", "_ms"),
    "eventually_terminal": (
        _timing.lease_expired,
        "Leased):",
        "Leased) or record.state == 'claimed':",
    ),
    "eventually_retired": (rules.retires_at, "or holds", "or stage.state == 'cancelled' or holds"),
}

SYSTEM = {
    "send_after_begin": (
        _step._begin,
        "Attempting(_renewed(delivery, stage.lease, command.now), command.now)",
        "stage",
    ),
    "fenced": ANY_TOKEN,
    "no_lost_update": SAME_GENERATION,
    "applied_at_most_once": BLIND_RETRY,
    "acknowledged_means_applied": (_step._settle, "outcome.failure is None", "True"),
    "no_hidden_send": (_step._cancel, "isinstance(stage, Attempting)", "False"),
    "eventually_terminal": (
        _step._expire,
        "not isinstance(stage, Leased)",
        "not isinstance(stage, Claimed)",
    ),
}
