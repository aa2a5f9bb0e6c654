// The first guard of every command: each field has its type and is in its range.

import { OPTIONAL_IDS, REQUIRED_IDS } from "./record.mjs";
import {
  POLICIES, TIMER, YEAR, isDigest, isFilled, isId, isInteger, isMeta, isObject, isPayload, isText,
  jsonBytes, optional,
} from "./values.mjs";

export const CAUSATION_IDS = ["correlation_id", "causation_id", "traceparent"];

const within = (value, least, most) => optional(value, (number) => isInteger(number, least, most));
const hasToken = (command) => isFilled(command.attempt_token);
const hasReason = (command) => optional(command.reason, (text) => isText(text, 1024));
const hasBackoff = (command) =>
  within(command.retry_backoff_ms, 1, YEAR) && within(command.max_retry_backoff_ms, 1, YEAR);
const isCausation = (causation) =>
  isObject(causation) && CAUSATION_IDS.every((name) => optional(causation[name], isId));

function isEnqueue(command, maxInlineBytes) {
  const { payload, unknown_outcome_policy: policy } = command;
  return (
    REQUIRED_IDS.every((name) => isId(command[name])) &&
    OPTIONAL_IDS.every((name) => optional(command[name], isId)) &&
    isInteger(command.sequence) &&
    isPayload(payload) &&
    (payload.form === "reference" ||
      (jsonBytes(payload.value) <= maxInlineBytes && isDigest(command.payload_digest))) &&
    optional(command.causation, isCausation) &&
    optional(policy, (name) => POLICIES.includes(name)) &&
    (policy !== "retry_with_idempotency" || isId(command.external_idempotency_key)) &&
    within(command.available_after_ms, 0, YEAR) &&
    within(command.visibility_timeout_ms, 1, YEAR) &&
    within(command.attempt_timeout_ms, 1, TIMER) &&
    within(command.max_attempts, 1, 100)
  );
}

const CHECKS = {
  enqueue: isEnqueue,
  claim: hasToken,
  begin: hasToken,
  heartbeat: (command) => hasToken(command) && optional(command.transport_activity, isMeta),
  settle: (command) => hasToken(command) && hasBackoff(command),
  expire: hasBackoff,
  cancel: hasReason,
  operator_retry: () => true,
  operator_dead_letter: hasReason,
};

export const isCommand = (type) => Object.hasOwn(CHECKS, type);

export const isValid = (command, maxInlineBytes = 262_144) =>
  isInteger(command.now) && CHECKS[command.type](command, maxInlineBytes);
