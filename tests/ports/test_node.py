"""The ports in JavaScript conform, and the suite catches faults planted in them."""

import re
import shlex
import shutil
import subprocess
import uuid

import pytest

from tests.support import ROOT, duraspec, environment, require, require_program, shared_vectors
from tests.support.databases import server_url

PORT = ROOT / "examples" / "node"


def node(*arguments):
    return shlex.join([require_program("node"), *map(str, arguments)])


def without(line, file, tmp_path):
    """A copy of the port that lacks one line."""
    copy = shutil.copytree(PORT, tmp_path / "node")
    lines = (copy / file).read_text().splitlines(keepends=True)
    assert sum(line in each for each in lines) == 1
    (copy / file).write_text("".join(each for each in lines if line not in each))
    return copy


@pytest.fixture
def postgres():
    """The arguments of the store's adapter: a server, and a schema that is dropped afterwards."""
    url, schema = server_url("postgresql"), f"node_{uuid.uuid4().hex}"
    require((PORT / "postgres" / "node_modules").exists(), "npm install in examples/node/postgres")
    yield url, schema
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def test_the_outbox_passes_the_recorded_cases():
    result = duraspec(
        "replay", shared_vectors("outbox.jsonl"), "--exec", node(PORT / "adapter.mjs")
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_outbox_conforms(tmp_path):
    adapter = node(PORT / "adapter.mjs")
    result = duraspec("conform", "outbox", "--exec", adapter, "--effort", 0.2, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_without_its_token_check_it_fails_in_three_steps_that_replay(tmp_path):
    adapter = node(without('return "stale_attempt"', "outbox.mjs", tmp_path) / "adapter.mjs")
    result = duraspec("conform", "outbox", "--exec", adapter, "--effort", 0, cwd=tmp_path)
    assert result.returncode == 1
    first = result.stdout.split("FAILED")[1]
    assert re.findall(r"^ +\d+\. (\w+)", first, re.MULTILINE)[:2] == ["enqueue", "claim"]
    assert len(re.findall(r"^ +\d+\. ", first, re.MULTILINE)) == 3
    assert "stale_attempt" in first

    replay = re.search(r"Replay: (.*)", first)[1]
    again = subprocess.run(replay, shell=True, cwd=tmp_path, env=environment(), capture_output=True)
    assert again.returncode == 1


def test_the_store_on_postgresql_conforms_with_restarts_and_races(postgres, tmp_path):
    adapter = node(PORT / "postgres" / "adapter.mjs", *postgres)
    result = duraspec("conform", "--exec", adapter, "--effort", 0.1, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"restart [1-9].*concurrent [1-9]", result.stdout)


def test_without_its_lock_the_store_loses_a_race(postgres, tmp_path):
    faulty = without("pg_advisory_xact_lock", "postgres/tables.mjs", tmp_path)
    adapter = node(faulty / "postgres" / "adapter.mjs", *postgres)
    result = duraspec(
        "conform", "--exec", adapter, "--phase", "concurrent", "--fail-fast", cwd=tmp_path
    )
    # A lost race is a wrong history, or a unique index's error that the adapter passes on.
    assert result.returncode in (1, 2)
    assert "FAILED" in result.stdout
