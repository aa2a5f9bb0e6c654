"""Commands a second to the Node adapter, beside a plain Hypothesis state machine."""

import json
import shlex
import subprocess
from contextlib import contextmanager
from functools import partial

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from duraspec import outbox
from duraspec.core import Accepted
from duraspec.wire import codec
from tests.benchmarks.bench_step import LIFE
from tests.benchmarks.measuring import Lap, scaled
from tests.support import ROOT, duraspec, require_program

ADAPTER = ("node", str(ROOT / "examples/node/adapter.mjs"))
TOKENS = st.sampled_from(["first", "second"])
OUTCOMES = st.sampled_from(
    [outbox.Acknowledged(), outbox.Retryable(), outbox.Refused(), outbox.Unknown()]
)
encode_command, encode_delivery = codec(outbox.Command).encode, codec(outbox.Delivery).encode


class PlainModel(RuleBasedStateMachine):
    """A rule for each command, and after each, the adapter's state compared with ours."""

    def __init__(self, ask):
        super().__init__()
        self.ask, self.now, self.ours, self.theirs = ask, 0, None, None

    def check(self, command):
        result, reply = outbox.step(self.ours, command), self.ask(self.theirs, command)
        assert reply["ok"] == isinstance(result, Accepted)
        if reply["ok"]:
            self.ours, self.theirs = result.state, reply["state"]
            assert present(self.theirs) == present(encode_delivery(self.ours))
        else:
            assert reply["reason"] == result.reason

    @initialize()
    def enqueue(self):
        self.check(LIFE[0])

    @rule(token=TOKENS)
    def claim(self, token):
        self.check(outbox.Claim(self.now, token))

    @rule(token=TOKENS)
    def begin(self, token):
        self.check(outbox.Begin(self.now, token))

    @rule(token=TOKENS)
    def heartbeat(self, token):
        self.check(outbox.Heartbeat(self.now, token))

    @rule(token=TOKENS, outcome=OUTCOMES)
    def settle(self, token, outcome):
        self.check(outbox.Settle(self.now, token, outcome))

    @rule(wait=st.integers(0, 60_000))
    def expire(self, wait):
        self.now += wait
        self.check(outbox.Expire(self.now))

    @rule(kind=st.sampled_from([outbox.Cancel, outbox.OperatorRetry, outbox.OperatorDeadLetter]))
    def operate(self, kind):
        self.check(kind(self.now))


def present(record):
    """A failure's message is free text."""
    failures = ("failure", "last_failure")
    return {
        name: value["reason"] if name in failures else value
        for name, value in record.items()
        if value is not None
    }


@contextmanager
def plain():
    def ask(state, command):
        lap.count += 1
        request = {"id": lap.count, "op": "step", "machine": "outbox", "state": state}
        print(json.dumps({**request, "command": encode_command(command)}), file=node.stdin)
        return json.loads(node.stdout.readline())

    chosen = settings(
        max_examples=scaled(100),
        deadline=None,
        database=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(ADAPTER, **pipes) as node:
        lap = Lap(lambda: run_state_machine_as_test(lambda: PlainModel(ask), settings=chosen), 0)
        ask(None, LIFE[0])  # Node has started.
        lap.count = 0
        yield lap


@contextmanager
def ours(folder):
    """A new process each time, by its report's clock: making the cases is part of the cost."""
    report = folder / "report.json"
    command = ("conform", "outbox", "--exec", shlex.join(ADAPTER), "--json", report)
    lap = Lap(partial(duraspec, *command, cwd=folder, check=True), 0)
    yield lap
    summary = json.loads(report.read_text())["summary"]
    lap.count, lap.seconds = summary["commands"], summary["seconds"]


def test_conformance(contest, tmp_path):
    require_program("node")
    laps = contest.run({"duraspec": partial(ours, tmp_path), "Hypothesis": plain}, rounds=3)
    ratios = laps["duraspec"].rate_over(laps["Hypothesis"])
    contest.report("conformance/Hypothesis", ratios, at_least=2)
