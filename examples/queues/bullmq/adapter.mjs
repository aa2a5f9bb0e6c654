// npm install --prefix examples/queues/bullmq
// duraspec conform --exec 'node examples/queues/bullmq/adapter.mjs'
//
// It fetches jobs by hand, as BullMQ's manual shows. An argument names another project's folder.

import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

import { serve } from "../../node/protocol.mjs";

const require = createRequire(process.argv[2] ? `${process.argv[2]}/` : import.meta.url);
const { Queue, UnrecoverableError, Worker } = require("bullmq");
const { version } = require("bullmq/package.json");

const LOCK = 3_600_000;
const name = `queue-${randomUUID()}`;
const connection = { host: "127.0.0.1", port: 6379 };
const queue = new Queue(name, { connection });
const worker = new Worker(name, null, { connection, lockDuration: LOCK });
const redis = await queue.client;
const held = new Map();

const STATES = { active: "held", completed: "done", failed: "dead", unknown: "gone" };
const claims = `no_loss one_holder redelivery stale_success stale_failure stale_retry
  bounded_attempts bounded_crashes crashes_end keys_deduplicate keys_last heartbeat_keeps_lease
  cancel_stops`.split(/\s+/);
const declared = { levels: ["guarantees"], claims, max_attempts: 3, max_crashes: 2 };

async function enqueue({ payload, key }) {
  const options = { attempts: 3, ...(key && { deduplication: { id: key } }) };
  return { job: (await queue.add("job", { payload }, options)).id };
}

async function claim() {
  const token = randomUUID();
  const job = await worker.getNextJob(token, { block: false });
  if (job) held.set(token, job);
  return job ? { job: job.id, payload: job.data.payload, claim: token } : { job: null };
}

async function pass(milliseconds) {
  for (const id of await redis.lrange(queue.toKey("active"), 0, -1)) {
    const lock = queue.toKey(`${id}:lock`);
    await redis.pexpire(lock, (await redis.pttl(lock)) - milliseconds);
  }
  // One check marks the active jobs, and the next recovers those without a lock.
  for (const _ of [1, 2]) {
    await redis.del(queue.toKey("stalled-check"));
    await worker.moveStalledJobsToWait();
  }
}

async function remove({ job }) {
  if (!(await queue.remove(job))) throw new Error("the job is locked");
}

const verbs = {
  hello: () => ({ protocol: 1, name: "bullmq", version, machines: { queue: declared } }),
  reset: () => queue.obliterate({ force: true }).then(() => held.clear()),
  enqueue,
  claim,
  lapse: () => pass(LOCK),
  async settle({ claim, outcome, error_text }) {
    if (outcome === "success") return void (await held.get(claim).moveToCompleted(1, claim, false));
    const error = new (outcome === "fail" ? UnrecoverableError : Error)(error_text);
    await held.get(claim).moveToFailed(error, claim, false);
  },
  async observe({ job: id }) {
    const [state, job] = await Promise.all([queue.getJobState(id), queue.getJob(id)]);
    return { state: STATES[state] ?? "waiting", error_text: job?.failedReason };
  },

  // The rest is optional.
  heartbeat: async ({ claim }) => void (await held.get(claim).extendLock(claim, LOCK)),
  linger: () => pass((LOCK * 2) / 3),
  cancel: remove,
  remove,
  enqueue_once: enqueue,
  async claim_together({ workers }) {
    return { claims: await Promise.all(Array.from({ length: workers }, claim)) };
  },
  async together({ requests, delays = [] }) {
    const answer = (each, at) =>
      sleep(1000 * (delays[at] ?? 0))
        .then(() => verbs[each.op](each))
        .catch((error) => ({ error: String(error) }));
    return { replies: (await Promise.all(requests.map(answer))).map((reply) => reply ?? {}) };
  },
};
await serve(verbs);
await verbs.reset();
process.exit();
