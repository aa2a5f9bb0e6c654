// The machine `outbox_store`. A command returns its effects, or throws a Refusal to roll back.

import { isValid } from "../commands.mjs";
import { step } from "../outbox.mjs";
import { LEASED, TERMINAL, WAITING, receipt } from "../record.mjs";
import { POLICIES, TIMER, YEAR, isAbsent, isId, isInteger, isObject, only, optional } from "../values.mjs";

export class Refusal extends Error {}

function demand(condition, reason) {
  if (!condition) throw new Refusal(reason);
}

/** Each number of the policy: its default, and its greatest value. */
const NUMBERS = {
  max_backlog: [1000, 1_000_000],
  visibility_timeout_ms: [30_000, YEAR],
  attempt_timeout_ms: [300_000, TIMER],
  max_attempts: [3, 100],
  retry_backoff_ms: [1000, YEAR],
  max_retry_backoff_ms: [60_000, YEAR],
  terminal_retention_ms: [86_400_000, YEAR],
  max_inline_payload_bytes: [262_144, 67_108_864],
  maintenance_batch_size: [500, 10_000],
};
const MESSAGE_DEFAULTS = [
  "visibility_timeout_ms", "attempt_timeout_ms", "max_attempts", "unknown_outcome_policy",
];
const STATES = [...WAITING, ...LEASED, ...TERMINAL];
const STALE = ["already_terminal", "not_leased", "stale_attempt", "not_attempting", "cancellation_requested"];

const reply = (fields) => ({ type: "reply", ...fields });
const isTerminal = (record) => TERMINAL.includes(record.state);
const backoffOf = (store) => only(store.policy, ["retry_backoff_ms", "max_retry_backoff_ms"]);
const hasRoom = (store) => store.open_count < store.policy.max_backlog;

export const isSupported = (type) => type === "store_open" || Object.hasOwn(COMMANDS, type);

export async function apply(tables, command) {
  const store = await tables.lock();
  if (command.type === "store_open") return open(tables, store, command);
  demand(store, "not_open");
  return COMMANDS[command.type](tables, store, command);
}

async function open(tables, store, { namespace, owner_id, policy: given }) {
  demand(isId(namespace) && isId(owner_id) && optional(given, isObject), "invalid_input");
  demand(!store || (store.namespace === namespace && store.owner_id === owner_id), "invalid_input");
  const policy = { unknown_outcome_policy: given?.unknown_outcome_policy ?? "park" };
  demand(POLICIES.includes(policy.unknown_outcome_policy), "invalid_input");
  for (const [name, [usual, most]] of Object.entries(NUMBERS)) {
    policy[name] = given?.[name] ?? usual;
    demand(isInteger(policy[name], 1, most), "invalid_input");
  }
  await tables.saveSettings({ record_version: 1, namespace, owner_id, policy });
  return [];
}

async function named(tables, { delivery_id }) {
  demand(isId(delivery_id), "invalid_input");
  const record = await tables.withId(delivery_id);
  demand(record, "unknown_delivery");
  return record;
}

async function take(tables, record, command) {
  const result = step(record, command);
  demand(result.ok, result.reason);
  await tables.save(record, result.state);
  return result;
}

/** A store command that passes one command on to the record that it names. */
function onRecord(type, answer, { repeat, byHolder } = {}) {
  return async (tables, store, command) => {
    const inner = { ...command, ...backoffOf(store), type };
    demand(isValid(inner), "invalid_input");
    const record = await named(tables, command);
    const { ok, reason } = step(record, inner);
    const isRepeat = !ok && reason === repeat;
    demand(ok || isRepeat, byHolder && STALE.includes(reason) ? "stale" : reason);
    demand(type !== "operator_retry" || hasRoom(store), "backlog_full");
    const { state, effects } = isRepeat ? { state: record, effects: [] } : await take(tables, record, inner);
    return [...effects, reply({ ...answer(state), receipt: receipt(state) })];
  };
}

const COMMANDS = {
  async store_enqueue(tables, store, command) {
    const { namespace, owner_id, policy, next_sequence: sequence } = store;
    const settings = { ...only(policy, MESSAGE_DEFAULTS), ...only(command, MESSAGE_DEFAULTS) };
    const inner = { ...command, ...settings, type: "enqueue", namespace, owner_id, sequence };
    const result = step(null, inner, policy.max_inline_payload_bytes);
    demand(result.reason !== "invalid_input", "invalid_input");

    const first = !isAbsent(command.idempotency_key) && (await tables.withKey(command.idempotency_key));
    if (first) {
      const digest = command.payload.form === "reference" ? command.payload.digest : command.payload_digest;
      const same = first.destination_ref === command.destination_ref && first.kind === command.kind;
      demand(same && first.payload_digest === digest, "idempotency_identity_mismatch");
      return [reply({ status: "duplicate", receipt: receipt(first) })];
    }
    demand(hasRoom(store), "backlog_full");
    demand(result.ok, result.reason);
    demand(!(await tables.withId(command.delivery_id)), "already_exists");
    await tables.save(null, result.state);
    return [...result.effects, reply({ status: "enqueued", receipt: receipt(result.state) })];
  },

  async store_claim(tables, _, command) {
    const inner = { ...command, type: "claim" };
    demand(isValid(inner), "invalid_input");
    const first = await tables.firstInLine();
    if (!first) return [reply({ status: "empty" })];
    if (command.now < first.available_at) return [reply({ status: "held", available_at: first.available_at })];
    const { state, effects } = await take(tables, first, inner);
    const secrets = only(state, ["attempt_token", "credential_ref"]);
    return [...effects, reply({ status: "claimed", receipt: receipt(state), ...secrets })];
  },

  store_begin: onRecord("begin", () => ({ status: "settled" }), { repeat: "not_applicable", byHolder: true }),
  store_heartbeat: onRecord(
    "heartbeat",
    (record) => ({
      status: "renewed",
      ...only(record, ["visibility_expires_at", "attempt_deadline_at"]),
      cancellation_requested: record.state === "cancellation_requested",
    }),
    { byHolder: true },
  ),
  store_settle: onRecord(
    "settle",
    (record) => ({ status: isTerminal(record) ? "settled" : "retrying" }),
    { byHolder: true },
  ),
  store_cancel: onRecord(
    "cancel",
    (record) => (isTerminal(record) ? { status: "cancelled" } : { status: "requested", cleanup_pending: true }),
    { repeat: "not_leased" },
  ),
  store_operator_retry: onRecord("operator_retry", () => ({ status: "applied" })),
  store_operator_dead_letter: onRecord("operator_dead_letter", () => ({ status: "applied" })),

  async store_maintain(tables, store, { now }) {
    demand(isInteger(now), "invalid_input");
    const events = [];
    for (const record of await tables.lapsed(now)) {
      events.push(...(await take(tables, record, { type: "expire", now, ...backoffOf(store) })).effects);
    }
    const { terminal_retention_ms, maintenance_batch_size } = store.policy;
    const count = (state) => events.filter((event) => event.state === state).length;
    const counts = {
      rescheduled: count("retry_scheduled"),
      parked: count("unknown_outcome"),
      dead_lettered: count("dead_lettered"),
      retired: await tables.retire(now - terminal_retention_ms, maintenance_batch_size),
    };
    return [...events, reply(counts)];
  },

  async store_list(tables, _, { states, limit }) {
    const areStates = (names) => Array.isArray(names) && names.every((name) => STATES.includes(name));
    demand(optional(states, areStates) && isInteger(limit ?? 100, 1), "invalid_input");
    const records = await tables.list(states ?? null, Math.min(limit ?? 100, 1000));
    return [reply({ receipts: records.map(receipt) })];
  },

  async store_capacity(_, { open_count: open, enqueued_count: enqueued, policy: { max_backlog: limit } }) {
    return [reply({ open, limit, remaining: Math.max(0, limit - open), enqueued })];
  },

  async store_receipt(tables, _, command) {
    return [reply({ receipt: receipt(await named(tables, command)) })];
  },

  async store_cleanup_state(tables, _, command) {
    const record = await named(tables, command);
    const settled = isTerminal(record) && record.cleanup_pending !== true;
    return [reply({ status: settled ? "settled" : "pending", receipt: receipt(record) })];
  },
};
