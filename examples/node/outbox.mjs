// The machine `outbox`. A rule returns the new record, or the reason for refusing as a string.

import { CAUSATION_IDS, isValid } from "./commands.mjs";
import {
  BASE_FIELDS, LEASED, OPTIONAL_IDS, REQUIRED_IDS, TERMINAL, leaseExpired, normalizeOutcome,
  retryBackoff,
} from "./record.mjs";
import { only } from "./values.mjs";

export function step(record, command, maxInlineBytes) {
  const after = decide(record, command, maxInlineBytes);
  if (typeof after === "string") return { ok: false, reason: after };
  const effects = command.type === "heartbeat" ? [] : [event(record, command, after)];
  return { ok: true, state: after, effects };
}

function decide(record, command, maxInlineBytes) {
  if (!isValid(command, maxInlineBytes)) return "invalid_input";
  if (command.type === "enqueue" && record) return "already_exists";
  if (command.type !== "enqueue" && !record) return "unknown_delivery";
  const after = RULES[command.type](record, command);
  if (typeof after === "string") return after;
  const latest = Math.max(after.available_at, after.attempt_deadline_at ?? 0);
  if (latest > Number.MAX_SAFE_INTEGER) return "time_overflow";
  return { ...after, generation: record ? record.generation + 1 : 0 };
}

function event(before, command, after) {
  const shown = ["namespace", "owner_id", "delivery_id", "sequence", "state", "attempt", "retry_count"];
  return {
    type: command.type === "operator_retry" ? "delivery_retried" : `delivery_${after.state}`,
    previous_state: before?.state ?? null,
    delivery_kind: after.kind,
    ...only(after, [...shown, "generation"]),
  };
}

const RULES = {
  enqueue(_, command) {
    const { now, payload } = command;
    const causation = only(command.causation ?? {}, CAUSATION_IDS);
    return {
      record_version: 1,
      ...only(command, [...REQUIRED_IDS, ...OPTIONAL_IDS, "sequence"]),
      ...(Object.keys(causation).length > 0 && { causation }),
      payload,
      payload_digest: payload.form === "reference" ? payload.digest : command.payload_digest,
      unknown_outcome_policy: command.unknown_outcome_policy ?? "park",
      visibility_timeout_ms: command.visibility_timeout_ms ?? 30_000,
      attempt_timeout_ms: command.attempt_timeout_ms ?? 300_000,
      max_attempts: command.max_attempts ?? 3,
      state: "queued",
      enqueued_at: now,
      available_at: now + (command.available_after_ms ?? 0),
      attempt: 0,
      retry_count: 0,
    };
  },

  claim(record, { now, attempt_token }) {
    if (TERMINAL.includes(record.state)) return "already_terminal";
    if (LEASED.includes(record.state)) return "not_waiting";
    if (now < record.available_at) return "not_due";
    const lease = { attempt_token, claimed_at: now, attempt_deadline_at: now + record.attempt_timeout_ms };
    const counts = { attempt: record.attempt + 1, first_claimed_at: record.first_claimed_at ?? now };
    return renewed(enter(record, "claimed", { ...lease, ...counts }), now);
  },

  begin(record, command) {
    const refusal = fence(record, command);
    if (refusal) return refusal;
    if (record.state === "cancellation_requested") return "cancellation_requested";
    if (record.state === "attempting") return "not_applicable";
    return renewed({ ...record, state: "attempting", attempt_started_at: command.now }, command.now);
  },

  heartbeat(record, command) {
    const activity = only(command, ["transport_activity"]);
    return fence(record, command) ?? renewed({ ...record, ...activity }, command.now);
  },

  settle(record, command) {
    const refusal = fence(record, command);
    if (refusal) return refusal;
    if (record.state === "claimed") return "not_attempting";
    const { now } = command;
    const { status, evidence, failure, retry_after_ms } = normalizeOutcome(command.outcome);
    if (status === "acknowledged") return end(record, "acknowledged", now, { evidence });
    if (status === "unknown") return lost(record, command, failure);
    if (record.state === "cancellation_requested") return end(record, "cancelled", now, CANCELLED);
    if (status === "rejected") return end(record, "rejected", now, { failure });
    return again(record, command, failure, retry_after_ms);
  },

  expire(record, command) {
    if (TERMINAL.includes(record.state)) return "already_terminal";
    if (!LEASED.includes(record.state)) return "not_leased";
    if (!leaseExpired(record, command.now)) return "not_due";
    const after =
      record.state === "claimed"
        ? again(record, command, { reason: "retryable" })
        : lost(record, command, { reason: "unknown_outcome" });
    if (!TERMINAL.includes(after.state)) return after;
    return { ...after, cleanup_pending: true, abandoned_attempt_token: record.attempt_token };
  },

  cancel(record, { now, reason }) {
    if (TERMINAL.includes(record.state)) return "already_terminal";
    if (record.state === "cancellation_requested") return "not_leased";
    const asked = { ...record, cancellation_requested_at: now, cancellation_reason: reason };
    if (record.state === "attempting") return { ...asked, state: "cancellation_requested" };
    return end(asked, "cancelled", now, CANCELLED);
  },

  operator_retry(record, { now }) {
    if (!["unknown_outcome", "dead_lettered", "rejected"].includes(record.state)) return "not_applicable";
    const max_attempts = Math.max(record.max_attempts, record.attempt + 1);
    return enter(record, "queued", { available_at: now, max_attempts });
  },

  operator_dead_letter(record, { now, reason }) {
    if (record.state !== "unknown_outcome") return "not_applicable";
    const failure = { ...record.failure, message: reason ?? record.failure.message };
    return { ...record, state: "dead_lettered", terminal_at: now, failure };
  },
};

const CANCELLED = { failure: { reason: "cancelled" }, cleanup_pending: false };

/** Why this caller does not hold the lease, or null if it does. */
function fence(record, command) {
  if (TERMINAL.includes(record.state)) return "already_terminal";
  if (!LEASED.includes(record.state)) return "not_leased";
  if (command.attempt_token !== record.attempt_token) return "stale_attempt";
  if (command.now >= record.attempt_deadline_at) return "deadline_exceeded";
  return null;
}

function again(record, command, failure, retryAfter) {
  if (record.attempt >= record.max_attempts) {
    const exhausted = { ...failure, reason: "attempts_exhausted" };
    return end(record, "dead_lettered", command.now, { failure: exhausted });
  }
  const base = command.retry_backoff_ms ?? 1000;
  const backoff = retryBackoff(record.attempt, base, command.max_retry_backoff_ms ?? 60_000);
  return enter(record, "retry_scheduled", {
    last_failure: failure,
    retry_count: record.retry_count + 1,
    available_at: command.now + Math.max(backoff, retryAfter ?? 0),
  });
}

function lost(record, command, failure) {
  const policy = record.unknown_outcome_policy;
  if (policy === "retry_with_idempotency" && record.state === "attempting") {
    return again(record, command, failure);
  }
  const state = policy === "dead_letter" ? "dead_lettered" : "unknown_outcome";
  return end(record, state, command.now, { failure });
}

function renewed(record, now) {
  const visibleUntil = Math.min(now + record.visibility_timeout_ms, record.attempt_deadline_at);
  return { ...record, last_activity_at: now, visibility_expires_at: visibleUntil };
}

/** Entering a state drops every field of the one before. */
const enter = (record, state, fields) => ({ ...only(record, BASE_FIELDS), state, ...fields });

function end(record, state, now, fields) {
  const cancelFields = only(record, ["cancellation_requested_at", "cancellation_reason"]);
  return enter(record, state, { terminal_at: now, ...cancelFields, ...fields });
}
