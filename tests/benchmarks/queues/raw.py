"""The ceiling: our three commits as bare statements on psycopg, with no rule, lease or handler."""

import json
from contextlib import contextmanager

import psycopg

from tests.benchmarks.postgres import sql
from tests.benchmarks.queues import BATCH

EMPTY = "TRUNCATE raw"
WAITING = "SELECT count(*) FROM raw WHERE state = 'queued'"
FINISHED = """
    SELECT count(*), extract(epoch FROM max(changed) - min(claimed)) FROM raw WHERE state = 'done'
"""
_INSERT = "INSERT INTO raw (payload) SELECT json_array_elements(%s::json)"
_CLAIM = f"""
    UPDATE raw SET state = 'claimed', claimed = now() WHERE id = ANY(ARRAY(
        SELECT id FROM raw WHERE state = 'queued' ORDER BY id LIMIT {BATCH} FOR UPDATE SKIP LOCKED
    )) RETURNING id, payload
"""
_MOVE = "UPDATE raw SET state = %s, changed = now() WHERE id = ANY(%s::bigint[]) AND state = %s"


def install(url):
    columns = "state text DEFAULT 'queued', payload text, claimed timestamptz, changed timestamptz"
    sql(url, f"CREATE TABLE raw (id bigserial PRIMARY KEY, {columns})")
    sql(url, "CREATE INDEX ON raw (id) WHERE state = 'queued'")


@contextmanager
def producer(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield lambda batches: [connection.execute(_INSERT, [json.dumps(each)]) for each in batches]


def work(url):
    with psycopg.connect(url, autocommit=True) as connection:
        while ids := [number for number, _ in connection.execute(_CLAIM)]:
            connection.execute(_MOVE, ["begun", ids, "claimed"])
            connection.execute(_MOVE, ["done", ids, "begun"])
