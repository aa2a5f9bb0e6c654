// The SQL of the store. Ids and keys are bytea, so they may hold U+0000 and sort by their bytes.

import { LEASED, WAITING } from "../record.mjs";

export const SCHEMA = `
  CREATE TABLE IF NOT EXISTS stores (
    store text PRIMARY KEY,
    settings text NOT NULL,
    open_count bigint NOT NULL DEFAULT 0,
    enqueued_count bigint NOT NULL DEFAULT 0
  );
  CREATE TABLE IF NOT EXISTS deliveries (
    store text NOT NULL,
    delivery_id bytea NOT NULL,
    sequence bigint NOT NULL,
    idempotency_key bytea,
    state text NOT NULL,
    waits_until bigint,
    leased_until bigint,
    terminal_at bigint,
    record text NOT NULL,
    PRIMARY KEY (store, delivery_id),
    UNIQUE (store, sequence),
    UNIQUE (store, idempotency_key)
  );
  CREATE INDEX IF NOT EXISTS waiting ON deliveries (store, waits_until, delivery_id);
  CREATE INDEX IF NOT EXISTS leased ON deliveries (store, leased_until);
  CREATE INDEX IF NOT EXISTS ended ON deliveries (store, terminal_at, delivery_id);
`;

const bytes = (text) => (text === undefined ? null : Buffer.from(text));

/** The rows of one store, within one transaction. */
export class Tables {
  constructor(client, key) {
    this.query = (sql, ...values) => client.query(sql, [JSON.stringify(key), ...values]);
  }

  /** Every command takes this lock first, which puts the commands of one store in one order. */
  async lock() {
    await this.query("SELECT pg_advisory_xact_lock(hashtext(current_schema() || $1))");
    const [row] = (await this.query("SELECT * FROM stores WHERE store = $1")).rows;
    if (!row) return null;
    const [open_count, enqueued_count] = [Number(row.open_count), Number(row.enqueued_count)];
    return { ...JSON.parse(row.settings), open_count, enqueued_count, next_sequence: enqueued_count };
  }

  saveSettings(settings) {
    return this.query(
      "INSERT INTO stores VALUES ($1, $2) ON CONFLICT (store) DO UPDATE SET settings = $2",
      JSON.stringify(settings),
    );
  }

  async save(before, record) {
    await this.query(
      `INSERT INTO deliveries VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
       ON CONFLICT (store, delivery_id) DO UPDATE
       SET (state, waits_until, leased_until, terminal_at, record) = ($5, $6, $7, $8, $9)`,
      bytes(record.delivery_id),
      record.sequence,
      bytes(record.idempotency_key),
      record.state,
      WAITING.includes(record.state) ? record.available_at : null,
      LEASED.includes(record.state) ? record.visibility_expires_at : null,
      record.terminal_at ?? null,
      JSON.stringify(record),
    );
    const open = (each) => Number(each !== null && each.terminal_at === undefined);
    await this.query(
      "UPDATE stores SET open_count = open_count + $2, enqueued_count = enqueued_count + $3 WHERE store = $1",
      open(record) - open(before),
      before ? 0 : 1,
    );
  }

  async select(rest, ...values) {
    const { rows } = await this.query(`SELECT record FROM deliveries WHERE store = $1 ${rest}`, ...values);
    return rows.map((row) => JSON.parse(row.record));
  }

  withId = async (id) => (await this.select("AND delivery_id = $2", bytes(id)))[0];
  withKey = async (key) => (await this.select("AND idempotency_key = $2", bytes(key)))[0];
  firstInLine = async () =>
    (await this.select("AND waits_until IS NOT NULL ORDER BY waits_until, delivery_id LIMIT 1"))[0];
  lapsed = (now) => this.select("AND leased_until <= $2 ORDER BY delivery_id", now);
  list = (states, limit) =>
    this.select("AND ($2::text[] IS NULL OR state = ANY($2)) ORDER BY sequence LIMIT $3", states, limit);

  async retire(endedBefore, limit) {
    const { rowCount } = await this.query(
      `DELETE FROM deliveries WHERE store = $1 AND delivery_id IN (
         SELECT delivery_id FROM deliveries WHERE store = $1 AND terminal_at < $2
         ORDER BY terminal_at, delivery_id LIMIT $3)`,
      endedBefore,
      limit,
    );
    return rowCount;
  }
}
