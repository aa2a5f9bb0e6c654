// npm install --prefix examples/queues/pg-boss
// duraspec conform --exec 'node examples/queues/pg-boss/adapter.mjs'

import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { PgBoss, TestClock } from "pg-boss";

import { UNSUPPORTED, serve } from "../../node/protocol.mjs";

const { version } = createRequire(import.meta.url)("./node_modules/pg-boss/package.json");
const connectionString =
  process.env.DURASPEC_TEST_POSTGRES ?? "postgresql://postgres@127.0.0.1:5432/test";
const schema = `queue_${randomUUID().slice(0, 8)}`;
const clock = new TestClock();
const boss = new PgBoss({ connectionString, schema, clock, supervise: false, schedule: false });
await boss.start();
const limits = { retryLimit: 2, heartbeatSeconds: 300, expireInSeconds: 36_000 };
await boss.createQueue("q", { policy: "exclusive", ...limits });

const STATES = { created: "waiting", retry: "waiting", active: "held", completed: "done" };
const claims = `no_loss one_holder redelivery stale_success stale_retry bounded_attempts
  bounded_crashes payloads_survive keys_deduplicate keys_last heartbeat_keeps_lease
  stale_heartbeat cancel_stops transactional_enqueue`.split(/\s+/);
const queue = { levels: ["guarantees"], claims, max_attempts: 3, note: "the policy exclusive" };

async function enqueue({ payload, key }, db) {
  return { job: await boss.send("q", { payload }, { singletonKey: key ?? randomUUID(), db }) };
}

async function claim() {
  const [job] = await boss.fetch("q");
  return job ? { job: job.id, payload: job.data.payload, claim: job } : { job: null };
}

const pass = (seconds) => clock.setTime(clock.now() + seconds * 1000).then(() => boss.supervise("q"));

await serve({
  hello: () => ({ protocol: 1, name: "pg-boss", version, machines: { queue } }),
  reset: () => boss.deleteAllJobs("q").then(() => ({})),
  enqueue,
  claim,
  lapse: () => pass(400),
  settle({ claim, outcome, error_text }) {
    if (outcome === "fail") return UNSUPPORTED; // fail() retries while attempts are left
    if (outcome === "retry") return boss.fail("q", claim, new Error(error_text));
    return boss.complete("q", claim);
  },
  async observe({ job: id }) {
    const [job] = await boss.findJobs("q", { id });
    return { state: job ? (STATES[job.state] ?? "dead") : "gone", error_text: job?.output?.message };
  },

  // The rest is optional.
  heartbeat: ({ claim }) => boss.touch("q", claim),
  linger: () => pass(200),
  cancel: ({ job }) => boss.cancel("q", job),
  enqueue_once: enqueue,
  async enqueue_in_transaction(request) {
    let reply;
    const rollback = new Error("roll back");
    const transaction = boss.getDb().withTransaction(async (db) => {
      reply = await enqueue(request, db);
      if (!request.commit) throw rollback;
    });
    await transaction.catch((error) => error === rollback || Promise.reject(error));
    return reply;
  },
  async claim_together({ workers }) {
    return { claims: await Promise.all(Array.from({ length: workers }, claim)) };
  },
});
await boss.stop({ close: false });
await boss.getDb().executeSql(`DROP SCHEMA ${schema} CASCADE`);
process.exit();
