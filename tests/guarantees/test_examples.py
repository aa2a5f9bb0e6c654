"""The adapters in examples/queues give the tables of the manual."""

import re
import shlex
import socket
import subprocess
from pkgutil import resolve_name
from urllib.parse import urlsplit

import pytest

from duraspec._internal.guarantee_names import STATEMENTS
from duraspec.conformance import ProcessTarget, PythonTarget, conform
from duraspec.guarantees import OF_A_QUEUE
from tests.guarantees.table import differences
from tests.support import ROOT, require, require_module, require_program
from tests.support.databases import server_url

EXAMPLES = ROOT / "examples" / "queues"
MANUAL = (ROOT / "docs/checking/guarantees.md").read_text("utf-8")
STALE_FAILURE = "A claims; the lease lapses; B claims; A fails; B succeeds; the job is dead"


def in_python(name):
    return PythonTarget(resolve_name(f"examples.queues.for_{name}:Adapter"), timeout=120)


def check_against_the_manual(target, heading=None):
    report = conform(target, effort=0.05)
    assert report.summary.exit_status == 0, report.broken or report.summary.line
    results = {each.name: each for each in report.guarantees[0].results}
    findings = {name: each.finding for name, each in results.items()}
    assert not differences("Queues", heading or report.implementation, findings)
    return results


def test_our_outbox():
    results = check_against_the_manual(in_python("outbox"))
    assert {results[name].verdict for name in OF_A_QUEUE} == {"holds"}


def test_litequeue():
    require_module("litequeue")
    check_against_the_manual(in_python("litequeue"))


@pytest.mark.parametrize("library", ["pgqueuer", "procrastinate"])
def test_a_library_on_postgresql(library):
    require_module(library)
    server_url("postgresql")
    results = check_against_the_manual(in_python(library))
    assert results["stale_failure"].counterexample.story == STALE_FAILURE


@pytest.mark.parametrize(
    ("name", "heading", "client"),
    [
        ("redis_streams", "Redis Streams", "redis"),
        ("nats", "NATS JetStream", "nats"),
        ("rabbitmq", "RabbitMQ", "pika"),
    ],
)
def test_a_broker_is_judged_by_its_deliveries_alone(name, heading, client):
    require_module(client)
    address = urlsplit(resolve_name(f"examples.queues.for_{name}:URL"))
    with socket.socket() as probe:
        require(not probe.connect_ex((address.hostname, address.port)), heading)
    check_against_the_manual(in_python(name), heading)


def test_pg_boss_over_the_protocol():
    folder = EXAMPLES / "pg-boss"
    require((folder / "node_modules").is_dir(), "npm install --prefix examples/queues/pg-boss")
    server_url("postgresql")
    command = shlex.join([require_program("node"), str(folder / "adapter.mjs")])
    check_against_the_manual(ProcessTarget(command, timeout=120))


def test_our_worker():
    report = conform(in_python("worker"), effort=0)
    assert [each.verdict for each in report.guarantees[0].results] == ["holds"] * 4, report


@pytest.fixture
def go_dispatcher(tmp_path):
    folder, program = EXAMPLES / "go-dispatcher", tmp_path / "dispatcher"
    build = [require_program("go"), "build", "-buildvcs=false", "-o", program, "."]
    subprocess.run(build, cwd=folder, check=True)
    assert subprocess.check_output([require_program("gofmt"), "-l", folder]) == b""
    return shlex.quote(str(program))


def test_the_go_dispatcher_fails_by_its_planted_fault_alone(go_dispatcher):
    sound = conform(ProcessTarget(f"{go_dispatcher} -sound"), effort=0.2)
    assert sound.summary.exit_status == 0, sound
    faulty = conform(ProcessTarget(go_dispatcher), effort=0, fail_fast=True)
    no_loss = faulty.guarantees[0].results[0]
    assert no_loss.verdict == "broken"
    assert no_loss.counterexample.story in " ".join(MANUAL.split())


@pytest.mark.parametrize(
    "file",
    [
        "for_litequeue.py",
        "for_nats.py",
        "for_outbox.py",
        "for_pgqueuer.py",
        "for_procrastinate.py",
        "for_rabbitmq.py",
        "for_redis_streams.py",
        "for_worker.py",
        "pg-boss/adapter.mjs",
    ],
)
def test_the_required_verbs_take_under_fifty_lines_of_code(file):
    required = (EXAMPLES / file).read_text().partition("The rest is optional.")[0]
    code = re.sub(r'\A""".*?"""', "", required, flags=re.DOTALL)
    assert len(re.findall(r"^ *(?!#|//)\S", code, re.MULTILINE)) < 50


def test_the_manual_states_each_guarantee_as_the_suite_does():
    pages = MANUAL + (ROOT / "docs/checking/real-workers.md").read_text("utf-8")
    for statements in STATEMENTS.values():
        for name, statement in statements.items():
            assert f"| `{name}` | {statement} |" in pages
