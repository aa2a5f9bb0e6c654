// npm install --prefix examples/node/postgres
// duraspec conform --exec 'node examples/node/postgres/adapter.mjs postgresql://postgres@127.0.0.1/test'
//
// The tables live in a schema of their own, named by the second argument, which `reset` empties.
// Every process started with the same arguments shares them.

import pg from "pg";

import { UNSUPPORTED, serve } from "../protocol.mjs";
import { Refusal, apply, isSupported } from "./store.mjs";
import { SCHEMA, Tables } from "./tables.mjs";

const [connectionString, schemaName = "outbox_in_javascript"] = process.argv.slice(2);
const client = new pg.Client({ connectionString });
await client.connect();

async function transaction(work) {
  await client.query("BEGIN");
  try {
    const result = await work();
    await client.query("COMMIT");
    return result;
  } catch (error) {
    await client.query("ROLLBACK");
    if (error instanceof Refusal) return { ok: false, reason: error.message };
    throw error;
  }
}

const schema = pg.escapeIdentifier(schemaName);
await client.query(`SET search_path TO ${schema}`);
await transaction(async () => {
  await client.query("SELECT pg_advisory_xact_lock(hashtext($1))", [schemaName]);
  const { rows } = await client.query("SELECT to_regclass('deliveries') AS found");
  if (!rows[0].found) await client.query(`CREATE SCHEMA IF NOT EXISTS ${schema}; ${SCHEMA}`);
});

await serve({
  hello: () => ({
    protocol: 1,
    name: "outbox-store-on-postgresql",
    version: "1",
    machines: { outbox_store: { levels: ["store"], features: ["restart", "concurrent"] } },
  }),
  async reset() {
    await client.query("DELETE FROM deliveries; DELETE FROM stores");
    return { ok: true };
  },
  apply: ({ key, command }) =>
    isSupported(command.type)
      ? transaction(async () => ({ ok: true, effects: await apply(new Tables(client, key), command) }))
      : UNSUPPORTED,
  read: ({ key }) =>
    transaction(async () => {
      const tables = new Tables(client, key);
      const store = await tables.lock();
      return { ok: true, state: store && { ...store, deliveries: await tables.list(null, null) } };
    }),
});
await client.end();
