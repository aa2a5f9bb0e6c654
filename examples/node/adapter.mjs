// duraspec conform outbox --exec 'node examples/node/adapter.mjs'

import { isCommand } from "./commands.mjs";
import { step } from "./outbox.mjs";
import { UNSUPPORTED, serve } from "./protocol.mjs";
import { isWellFormed, leaseExpired, normalizeOutcome, receipt, retryBackoff } from "./record.mjs";

const gives = (value) => ({ ok: true, value });

const FUNCTIONS = {
  retry_backoff: (input) =>
    gives(retryBackoff(input.attempt, input.retry_backoff_ms, input.max_retry_backoff_ms)),
  lease_expired: ({ record, now }) => gives(leaseExpired(record, now)),
  receipt: ({ record }) => gives(receipt(record)),
  normalize_outcome: ({ outcome }) => gives(normalizeOutcome(outcome)),
  check_record: ({ record }) =>
    isWellFormed(record) ? gives(true) : { ok: false, reason: "corrupt_record" },
};

await serve({
  hello: () => ({
    protocol: 1,
    name: "outbox-in-javascript",
    version: "1",
    machines: { outbox: { levels: ["transition"] } },
  }),
  step: ({ machine, state, command }) =>
    machine === "outbox" && isCommand(command.type) ? step(state, command) : UNSUPPORTED,
  call: ({ function: name, input }) =>
    Object.hasOwn(FUNCTIONS, name) ? FUNCTIONS[name](input) : UNSUPPORTED,
});
