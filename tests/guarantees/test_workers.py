"""Real worker processes under faults: a sound toy queue, the same with planted faults, and ours."""

import ctypes
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pytest

from duraspec.conformance import ProcessTarget, PythonTarget, conform, replay
from duraspec.conformance._guarantees._workers import _harness
from duraspec.core import DuraspecError
from duraspec.guarantees import OF_WORKERS, Workers, adapter_for
from tests.guarantees import toy_queue
from tests.support import DURASPEC, ROOT, duraspec, environment
from tests.support.databases import server_url

PROGRAM = [sys.executable, "-S", toy_queue.__file__]


class Toy(Workers):
    claims, max_attempts, patience = OF_WORKERS, toy_queue.ATTEMPTS, 0.5
    broker = "toy://127.0.0.1:0"

    def __init__(self, fault="", **members):
        self.fault = fault
        vars(self).update(members)

    def server(self, port, folder):
        return [*PROGRAM, "broker", port, folder]

    def worker(self, broker, namespace):
        return [*PROGRAM, "worker", broker, namespace, self.fault]

    def enqueue(self, payload, broker, namespace):
        with suppress(ConnectionError):
            return ask(broker, "put", namespace, self.fault, payload)
        if self.fault != "enqueues_and_forgets":
            return ask(broker, "put", namespace, self.fault, payload)
        return None

    def observe(self, job, broker, namespace):
        return ask(broker, "state", job)


def ask(broker, *request):
    client = toy_queue.Client(broker)
    with client.stream:
        return client(*request)


@pytest.fixture
def shared(tmp_path):
    """The URL of a broker that the run does not own."""
    with subprocess.Popen([*PROGRAM, "broker", "0", tmp_path], stdout=subprocess.PIPE) as broker:
        try:
            yield f"toy://127.0.0.1:{int(broker.stdout.readline())}"
            assert broker.poll() is None
        finally:
            broker.kill()


def story(folder, guarantee, kind, at="handler", nth=1):
    path = folder / f"{guarantee}-{kind}.jsonl"
    moves = [{"kind": kind, "at": at, "nth": nth}]
    path.write_text(
        json.dumps({"kind": "story", "machine": "workers", "name": guarantee, "moves": moves})
    )
    return path


def results(report):
    assert not report.broken
    return {each.name: each for each in report.guarantees[0].results}


def side_by_side(check, cases):
    """Scenarios mostly wait, but each has several processes."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda case: check(*case), cases))


def test_everything_holds_for_a_sound_queue(shared):
    report = conform(PythonTarget(partial(Toy, broker=shared)), effort=0)
    assert {name: each.words for name, each in results(report).items()} == dict.fromkeys(
        OF_WORKERS, "holds"
    ), report.to_text()


PLANTED = [
    ("deletes_at_fetch", "no_loss", "kill"),
    ("deletes_at_fetch", "no_loss_on_crash", "crash"),
    ("deletes_at_fetch", "no_loss_at_fetch", "kill", "fetch"),
    ("deletes_at_fetch", "no_loss_on_disconnect", "drop_reply", "fetch"),
    ("retries_in_two_steps", "no_loss_at_retry", "kill", "failure", 2),
    ("forgets_at_restart", "no_loss_on_restart", "restart"),
    ("enqueues_and_forgets", "no_loss_at_enqueue", "drop_request", "enqueue"),
    ("resends_blindly", "no_duplicate_at_enqueue", "drop_reply", "enqueue"),
    ("buries_at_a_crash", "redelivery", "kill"),
    ("recovers_only_at_start", "nothing_stranded", "kill", "success"),
    ("recovers_only_at_start", "nothing_stranded_on_disconnect", "drop_reply", "fetch"),
    ("shares_held_jobs", "one_holder", "slow"),
    ("exits", "worker_survives", "drop_request", "success"),
    ("exits", "worker_survives_outage", "resets"),
    ("deaf", "resumes_after_disconnect", "drop_reply", "success"),
    ("deaf_in_the_end", "resumes_after_outage", "closes"),
    ("discards_at_sigterm", "graceful_stop", "terminate"),
    ("discards_at_sigterm", "graceful_stop_of_all", "terminate_all"),
    ("unfenced", "finished_stays_finished", "pause"),
    ("one_attempt_too_many", "bounded_attempts", "errors"),
    ("forgives_crashes", "bounded_crashes", "poison"),
    ("charges_a_batch", "poison_spares_others", "poison"),
    ("logs_in_ascii", "any_error_text", "error_texts"),
]


def test_every_guarantee_catches_its_planted_fault(shared, tmp_path):
    def check(fault, guarantee, *scenario):
        target = PythonTarget(partial(Toy, fault, broker=shared))
        return results(replay(story(tmp_path, guarantee, *scenario), target=target))[guarantee]

    found = {each.name: each for each in side_by_side(check, PLANTED)}
    assert {name: each.verdict for name, each in found.items()} == dict.fromkeys(
        OF_WORKERS, "broken"
    )
    example = found["no_loss_at_fetch"].counterexample
    assert example.story.startswith(
        "A starts; the job is enqueued; A is killed at the fetch; B starts"
    )
    assert example.story.endswith("the job never runs")
    times = [step.seconds for step in example.steps]
    assert times == sorted(times)


def test_a_heartbeat_is_not_taken_for_the_report_that_follows_it(shared, tmp_path):
    class BeatsLater(Toy):
        """The first worker, whose exchanges are counted, happens to send none."""

        def worker(self, broker, namespace):
            command = super().worker(broker, namespace)
            self.fault = "retries_in_two_steps_after_a_heartbeat"
            return command

    target = PythonTarget(partial(BeatsLater, "retries_in_two_steps", broker=shared))
    report = replay(story(tmp_path, "no_loss_at_retry", "kill", "failure", 2), target=target)
    assert results(report)["no_loss_at_retry"].verdict == "broken", report.to_text()


def test_what_was_not_shown_is_neither_a_finding_nor_a_pass(shared, tmp_path):
    class PassesByTheProxy(Toy):
        def worker(self, broker, namespace):
            return super().worker(shared, namespace)

    class SlipsOnce(Toy):
        workers = 0

        def worker(self, broker, namespace):
            self.workers += 1  # The first is the self-check's.
            return [*PROGRAM, "worker", broker, namespace, "exits" * (self.workers == 2)]

    class OwnsNoBroker(Toy):
        server = Workers.server

    def check(adapter, guarantee, *scenario):
        target = PythonTarget(partial(adapter, broker=shared))
        report = replay(story(tmp_path, guarantee, *scenario), target=target)
        return results(report)[guarantee].verdict, report.summary.exit_status

    cases = [
        (PassesByTheProxy, "no_loss_at_fetch", "kill", "fetch"),
        (PassesByTheProxy, "resumes_after_outage", "closes"),
        (SlipsOnce, "worker_survives", "drop_reply", "fetch"),
        (OwnsNoBroker, "no_loss_on_restart", "restart"),
    ]
    assert side_by_side(check, cases) == [*[("inconclusive", 3)] * 3, ("not_checkable", 3)]


def test_a_request_that_a_stopping_worker_has_sent_arrives(shared, tmp_path):
    target = PythonTarget(partial(Toy, "retries_by_a_copy", broker=shared, patience=2))
    report = replay(story(tmp_path, "graceful_stop", "terminate", "failure"), target=target)
    assert report.summary.exit_status == 0, report.to_text()


def test_a_recovery_that_is_merely_slow_is_not_put_down_to_the_new_worker(shared, tmp_path):
    target = PythonTarget(partial(Toy, toy_queue.LATE, broker=shared, patience=5))
    report = replay(story(tmp_path, "nothing_stranded", "kill"), target=target)
    assert results(report)["nothing_stranded"].verdict in ("holds", "inconclusive")


def test_what_went_wrong_while_the_machine_stood_still_is_no_finding(shared, tmp_path, monkeypatch):
    class Freezes(Toy):
        def worker(self, broker, namespace):
            ctypes.PyDLL(None).usleep(400_000)  # It keeps the interpreter's lock.
            return super().worker(broker, namespace)

    monkeypatch.setattr(_harness, "_STALL_SECONDS", 0.1)
    saved = story(tmp_path, "worker_survives", "drop_reply", "fetch")
    report = replay(saved, target=PythonTarget(partial(Freezes, "exits", broker=shared)))
    found = results(report)["worker_survives"]
    assert (found.verdict, "stood still" in found.note) == ("inconclusive", True)


def test_a_worker_that_signals_its_own_group_cannot_reach_the_run():
    program = "import os, sys; sys.exit(f'groups {os.getpgid(0)} {os.getpgid(os.getppid())}')"
    adapter = partial(Toy, worker=lambda *_: [sys.executable, "-S", "-c", program])
    groups = conform(PythonTarget(adapter)).broken.rpartition("groups ")[2].split()[:2]
    assert len({os.getpgid(0), *map(int, groups)}) == 3


@pytest.mark.parametrize(
    ("members", "hint"),
    [
        ({"broker": "somewhere"}, "broker should be a URL"),
        ({"worker": lambda *_: "no-such-program --now"}, "no-such-program"),
        ({"worker": lambda *_: [sys.executable, "-c", "import no_such_app"]}, "no_such_app"),
        ({"worker": lambda *_: []}, "worker should give a command"),
        ({"server": lambda *_: "false"}, "the broker did not start"),
    ],
)
def test_a_wrong_adapter_fails_its_self_check(members, hint):
    report = conform(PythonTarget(partial(Toy, **members)))
    assert hint in report.broken
    assert report.summary.exit_status == 2


def test_over_the_protocol(tmp_path):
    program = (
        "from duraspec.conformance import serve; from tests.guarantees.test_workers import Toy; "
        "serve(lambda: Toy('exits'))"
    )
    target = ProcessTarget(
        f"cd {shlex.quote(str(ROOT))}; {shlex.join([sys.executable, '-c', program])}"
    )
    report = replay(story(tmp_path, "worker_survives", "drop_reply", "fetch"), target=target)
    assert " s  A exits with status 1\n" in report.to_text()
    assert report.summary.exit_status == 1


LeavesAChild = partial(Toy, "leaves_a_child", patience=60)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupted_run(number, tmp_path):
    saved = story(tmp_path, "finished_stays_finished", "pause")
    command = [*DURASPEC, "replay", saved, "--python", "tests.guarantees.test_workers:LeavesAChild"]
    hears_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    env = environment(TMPDIR=str(tmp_path))
    with psutil.Popen(command, cwd=ROOT, env=env, preexec_fn=hears_ctrl_c) as run:
        while (
            sum(map(has_status("stopped"), started := run.children(recursive=True))) < 2
            or len(started) < 8
        ):
            assert run.poll() is None
            time.sleep(0.1)
        run.send_signal(number)
    while not all(map(has_status("zombie", "gone"), started)):
        assert number == signal.SIGKILL  # Otherwise the run has waited for them.
        time.sleep(0.1)


def has_status(*wanted):
    def check(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() in wanted
        return "gone" in wanted

    return check


def test_our_worker_at_its_fetch_and_its_report(tmp_path):
    """`duraspec conform --workers duraspec` plays every scenario."""
    stories = [
        story(tmp_path, "no_loss_on_disconnect", "drop_reply", "fetch"),
        story(tmp_path, "no_loss_at_retry", "drop_request", "failure"),
    ]
    target = PythonTarget(partial(adapter_for, "duraspec", broker=server_url("postgresql")))
    report = replay(*stories, target=target)
    assert report.summary.exit_status == 0, report.broken or report.to_text()


@pytest.mark.parametrize(
    ("system", "settings", "hint"),
    [
        ("sidekiq", {}, "choose bullmq, celery"),
        ("bullmq", {"project": "nowhere"}, "nowhere/node_modules/bullmq"),
        ("duraspec", {"broker": "redis://127.0.0.1"}, "should begin with postgresql://"),
        ("duraspec", {"polcy": "park"}, "polcy is no setting"),
    ],
)
def test_a_wrong_setting_is_named(system, settings, hint):
    with pytest.raises(DuraspecError, match=hint):
        adapter_for(system, **settings)


def test_the_command_passes_its_settings_on():
    run = duraspec("conform", "--workers", "bullmq", "--set", "project=nowhere")
    assert (run.returncode, "nowhere/node_modules" in run.stderr) == (2, True), run.stderr
