// The outbox's value types. A null field counts as absent.

export const YEAR = 31_536_000_000;
export const TIMER = 2_147_483_647;
export const POLICIES = ["park", "dead_letter", "retry_with_idempotency"];

export const isAbsent = (value) => value === undefined || value === null;
export const optional = (value, check) => isAbsent(value) || check(value);

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);
export const isInteger = (value, least = 0, most = Number.MAX_SAFE_INTEGER) =>
  Number.isSafeInteger(value) && least <= value && value <= most;
export const isFilled = (value) => typeof value === "string" && value !== "";
export const isText = (value, mostBytes) =>
  isFilled(value) && value.isWellFormed() && Buffer.byteLength(value) <= mostBytes;
export const isId = (value) => isText(value, 256);
export const isDigest = (value) => typeof value === "string" && /^[0-9a-f]{64}$/.test(value);

export const jsonBytes = (value) => Buffer.byteLength(JSON.stringify(value));
export const isMeta = (value) => jsonBytes(value) <= 65_536;

export function isPayload(payload) {
  if (!isObject(payload)) return false;
  if (payload.form === "inline") return "value" in payload;
  return (
    payload.form === "reference" &&
    isText(payload.reference, 2048) &&
    isDigest(payload.digest) &&
    optional(payload.byte_length, isInteger)
  );
}

/** The named fields of an object, without the absent ones. */
export const only = (object, names) =>
  Object.fromEntries(names.filter((name) => !isAbsent(object[name])).map((name) => [name, object[name]]));

export const without = (object, names) =>
  only(object, Object.keys(object).filter((name) => !names.includes(name)));
