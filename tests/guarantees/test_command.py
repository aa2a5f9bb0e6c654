"""The level `guarantees` as users reach it: the command, its files, the protocol and pytest."""

import json
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import jsonschema
import pytest

from duraspec._internal.messages import REPLIES, REQUESTS
from duraspec.conformance import PythonTarget, Specification, UrlTarget, conform, replay
from duraspec.conformance._server import Responder
from duraspec.core import DuraspecError
from duraspec.wire import protocol_schema
from tests.guarantees.queues import FAULTS, FoldsTheCaseOfKeys, Locks, Sound, UnfencedFail
from tests.support import ROOT, duraspec, environment

STORY = "A claims; the lease lapses; B claims; A fails; B succeeds; the job is dead"


def command(*arguments, cwd):
    return duraspec(*arguments, cwd=cwd, env={"PYTHONPATH": str(ROOT)})


def test_a_broken_claim_is_told_written_and_replayed(tmp_path):
    target = ("--python", "tests.guarantees.queues:UnfencedFail")
    options = ("--level", "guarantees", "--seed", 7, "--effort", 0.1)
    files = ("--json", "run.json", "--junit", "run.xml", "--write-known-failures", "known.txt")
    run = command("conform", "queue", *target, *options, *files, cwd=tmp_path)
    assert run.returncode == 1, run.stderr
    lines = run.stdout.splitlines()
    assert f"    {STORY}" in lines
    assert lines[-1].startswith("violated: 26 guarantees hold, 1 broken, 3 not checkable; ")

    (assessment,) = json.loads((tmp_path / "run.json").read_text())["guarantees"]
    (broken,) = (each for each in assessment["results"] if each["verdict"] == "broken")
    assert broken["counterexample"]["story"] == STORY
    (failed,) = ElementTree.parse(tmp_path / "run.xml").findall(".//testcase[failure]")
    assert failed.get("name") == "stale_failure"
    assert STORY in failed.find("failure").text
    assert "queue/guarantees/stale_failure" in (tmp_path / "known.txt").read_text().split()

    again = command(*shlex.split(broken["counterexample"]["replay"])[1:], cwd=tmp_path)
    assert again.returncode == 1
    assert STORY in again.stdout


def test_an_adapter_in_a_child_process(tmp_path):
    program = (
        "from duraspec.conformance import serve; from tests.guarantees import queues; "
        "serve(queues.UnfencedFail)"
    )
    adapter = shlex.join([sys.executable, "-c", program])
    run = command("conform", "--exec", adapter, "--fail-fast", cwd=tmp_path)
    assert run.returncode == 1, run.stderr
    assert STORY in run.stdout


def test_an_adapter_behind_a_url_whose_messages_fit_the_schemas():
    responder, exchanges = Responder(UnfencedFail), {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = responder.reply(request)
            exchanges[request["op"]] = request, json.loads(reply)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        report = conform(UrlTarget(f"http://127.0.0.1:{server.server_port}"), fail_fast=True)
        server.shutdown()
    responder.close()
    assert report.guarantees[0].broken_claims == ["queue/guarantees/stale_failure"]

    assert len(exchanges) >= 12
    schema = protocol_schema()
    for op, (request, reply) in exchanges.items():
        answer = "UnsupportedReply" if reply.get("unsupported") else REPLIES[op].__name__
        for name, message in ((REQUESTS[op].__name__, request), (answer, reply)):
            jsonschema.Draft202012Validator({**schema, "$ref": f"#/$defs/{name}"}).validate(message)


@pytest.mark.parametrize(
    "queue", {min(names): each for each, names in FAULTS.items() if each.max_attempts == 3}.values()
)
def test_a_saved_story_fails_again_and_passes_once_mended(queue, tmp_path):
    (found,) = conform(PythonTarget(queue), effort=0, fail_fast=True, save=tmp_path).guarantees
    files = sorted(tmp_path.iterdir())
    assert replay(*files, target=PythonTarget(queue)).guarantees[0].broken_claims == (
        found.broken_claims
    )
    assert replay(*files, target=PythonTarget(Locks)).summary.exit_status == 0


def test_files_that_know_a_guarantee_by_its_wider_name_still_apply(tmp_path):
    target = PythonTarget(FoldsTheCaseOfKeys)
    (known := tmp_path / "known.txt").write_text("queue/guarantees/keys_deduplicate\n")
    assert conform(target, effort=0, known_failures=known).summary.exit_status == 0
    conform(target, effort=0, fail_fast=True, save=tmp_path)
    saved = tmp_path / "queue-guarantees-keys_are_exact.jsonl"
    saved.write_text(saved.read_text().replace("keys_are_exact", "keys_deduplicate"))
    assert replay(saved, target=target).summary.exit_status == 1


SAVED = {"kind": "story", "machine": "queue", "name": "no_loss", "moves": [{"type": "lapse"}]}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"kind": "trace"}, "kind"),
        ({"machine": []}, "machine"),
        ({"name": "stable_ids"}, "name"),
        ({"moves": []}, "moves"),
        ({"moves": [{"type": "claim", "worker": "A"}]}, r"moves\[0\].*worker"),
    ],
)
def test_a_damaged_story_is_refused_with_its_line(change, problem, tmp_path):
    file = tmp_path / "stories.jsonl"
    file.write_text(f"{json.dumps(SAVED)}\r\n{json.dumps(SAVED | change)}\r\n", encoding="utf-16")
    with pytest.raises(DuraspecError, match=f"stories.jsonl:2: {problem}"):
        replay(file, target=PythonTarget(Sound))


def test_a_story_needs_a_queue(tmp_path):
    (file := tmp_path / "story.jsonl").write_text(json.dumps(SAVED))
    with pytest.raises(DuraspecError, match="give --python"):
        replay(file)
    assert replay(file, target=PythonTarget(Specification)).summary.exit_status == 3


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (Sound, {"levels": ["store"]}),
        (Sound, {"phases": ["tour"]}),
        (Specification, {"levels": ["guarantees"]}),
    ],
)
def test_a_run_that_checks_nothing_is_no_pass(factory, options):
    report = conform(PythonTarget(factory), **options)
    assert (report.summary.exit_status, report.guarantees) == (3, ())
    assert report.not_checked


def test_the_pytest_plugin_takes_a_queue(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n"
        "from tests.guarantees.queues import UnfencedFail\n"
        "@pytest.mark.duraspec('queue')\n"
        "def test_mine(conformance): conformance(UnfencedFail)\n"
    )
    arguments = [sys.executable, "-m", "pytest", "-p", "duraspec.pytest_plugin"]
    env = environment(PYTHONPATH=str(ROOT), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    run = subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert STORY in run.stdout
    assert " 1 failed in " in run.stdout
