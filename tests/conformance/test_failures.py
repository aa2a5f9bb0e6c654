"""What a run says when an implementation is wrong, partial, or known to be."""

import json
import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from duraspec.conformance import (
    ProcessTarget,
    PythonTarget,
    Report,
    Specification,
    conform,
    replay,
)
from duraspec.conformance._junit import junit_xml
from duraspec.conformance._text import report_lines
from duraspec.core import DuraspecError, Invariant
from duraspec.wire import codec
from tests.conformance.adapters import ORDERS, ORDERS_FILE, Faithful, ShipsTwice, check_orders
from tests.seeded.table import check, field_bugs
from tests.support import ROOT, require_program

SHIPS_TWICE = "orders/transition/shipped/ship/not_allowed/verdict"


def commands(failure):
    return [step.command["type"] for step in failure.steps]


def changing(change, **declared):
    """An adapter whose replies to `step` pass through `change(command, reply)`."""

    class Adapter(Faithful):
        def __init__(self):
            super().__init__()
            self.machines["orders"].update(declared)

        def step(self, machine, state, command):
            return change(command, super().step(machine, state, command))

    return Adapter


def test_a_failure_is_the_shortest_story_and_replays(tmp_path):
    target = PythonTarget(ShipsTwice)
    report = conform(target, ORDERS_FILE, effort=0.02, save=tmp_path)
    (failure,) = report.failures
    assert (failure.name, report.summary.exit_status) == (SHIPS_TWICE, 1)
    assert commands(failure) == ["create", "pay", "ship", "ship"]
    assert (
        failure.rule == "In status shipped, ship must be refused as not_allowed, but was accepted."
    )
    assert [step.after["state"] for step in failure.steps] == ["placed", "paid", *["shipped"] * 2]
    _, _, path, *options = shlex.split(failure.replay)
    assert options == ["--python", "tests.conformance.adapters:ShipsTwice"]
    assert replay(path, target=target).summary.exit_status == 1
    assert replay(path).summary.exit_status == 0


def test_a_random_history_is_shrunk_too():
    faulty = field_bugs("outbox")["cancel_lost_on_retry"]
    failure = check("outbox", faulty, seed=1, phases=["random"]).failures[0]
    assert commands(failure) == ["enqueue", "claim", "begin", "cancel", "settle"]
    assert "state.state" in [each.path for each in failure.steps[-1].differences]


def test_a_failure_names_the_property_that_it_breaks():
    faulty = field_bugs("outbox")["stale_settle_overwrites/state_only"]
    assert "fenced" in [each.name for each in check("outbox", faulty, 0).failures[0].properties]


def test_the_report_is_one_document_that_ends_with_its_summary():
    report = check_orders(ShipsTwice)
    document = json.loads(json.dumps(report.to_json()))
    assert (document["kind"], list(document)[-1]) == ("conformance", "summary")
    assert report_lines(codec(Report).decode(document)) == report_lines(report)
    assert report_lines(report)[-1] == report.summary.line
    failed = [each.name for each in report.checks[0].coverage if each.reach == "failed"]
    assert failed == ["not_allowed"]


def test_an_adapter_s_text_stays_text_in_every_view():
    hostile = "\x1b[2J\0<b>&\ud800\n"
    adapter = changing(lambda _, reply: reply if reply["ok"] else {**reply, "reason": hostile})
    report = check_orders(adapter)
    assert all(line.isprintable() for line in report_lines(report))
    root = ElementTree.fromstring(junit_xml(report).encode())
    assert int(root.get("failures")) == len(root.findall(".//failure")) > 0
    assert "<b>&" in root.find(f".//testcase[@name='{report.failures[0].name}']/failure").text


def test_an_error_is_no_wrong_answer_and_no_pass():
    report = check_orders(changing(lambda it, reply: 1 / 0 if it["type"] == "lose" else reply))
    assert (report.summary.exit_status, report.summary.cases.failed) == (2, 0)
    assert "ZeroDivisionError" in report.failures[0].rule


@pytest.mark.parametrize("lacking", [{"lose"}, {"create"}])
def test_an_unsupported_command_is_never_a_pass(lacking):
    adapter = changing(lambda it, reply: {"unsupported": True} if it["type"] in lacking else reply)
    report = check_orders(adapter)
    assert report.summary.exit_status == 3
    assert set(report.checks[0].unsupported) == lacking


def test_a_machine_that_is_not_declared_is_inconclusive():
    report = conform(PythonTarget(Faithful), ORDERS, "fault", effort=0)
    assert report.summary.exit_status == 3
    assert report.not_checked == ("fault: the target does not declare it",)


def test_a_target_may_give_no_reasons():
    def silent(_, reply):
        return reply if reply["ok"] else {"ok": False}

    assert check_orders(changing(silent)).summary.exit_status == 1
    report = check_orders(changing(silent, reasons=False))
    assert report.summary.exit_status == 0
    assert report.checks[0].reached("reasons") == (0, 1)


def test_a_target_may_keep_only_some_fields():
    class Forgetful(Specification):
        def step(self, machine, state, command):
            reply = super().step(machine, state, command)
            reply.get("state", {}).pop("payload_schema", None)
            return reply

    def verdict(**declared):
        adapter = Forgetful()
        adapter.machines["outbox"].update(declared)
        report = conform(PythonTarget(lambda: adapter), "outbox", phases=["fixtures"])
        return report.summary.exit_status

    assert (verdict(), verdict(omits=["payload_schema"])) == (1, 0)


def test_a_machine_that_breaks_its_own_property_fails():
    never_lost = Invariant("never_lost", "No parcel is lost.", lambda it: "lost" not in str(it))
    world = ORDERS.with_machine(replace(ORDERS.machine, invariants=(never_lost,)))
    report = conform(PythonTarget(lambda: Specification(world.machine)), world, effort=0)
    (failure,) = report.failures
    assert failure.rule == "The machine itself breaks never_lost: No parcel is lost."
    assert commands(failure) == ["create", "pay", "ship", "lose"]


@pytest.mark.parametrize(
    ("adapter", "text", "status", "stale"),
    [
        (ShipsTwice, SHIPS_TWICE, 0, ()),
        (ShipsTwice, "\ufeff# ours\r\n\r\n  orders/*/ship/*  # soon\r\n", 0, ()),
        (ShipsTwice, "", 1, ()),
        (ShipsTwice, f"{SHIPS_TWICE}\norders/transition/typo", 1, ("orders/transition/typo",)),
        (Faithful, SHIPS_TWICE, 1, (SHIPS_TWICE,)),
        (Faithful, "*/verdict", 1, ("*/verdict",)),
    ],
)
def test_known_failures_must_fail_and_no_others(tmp_path, adapter, text, status, stale):
    (tmp_path / "known").write_text(text)
    report = check_orders(adapter, known_failures=tmp_path / "known")
    assert (report.summary.exit_status, report.stale_patterns) == (status, stale)


def test_a_partial_run_strikes_off_no_known_failure(tmp_path):
    (tmp_path / "known").write_text("*/verdict")
    report = check_orders(Faithful, known_failures=tmp_path / "known", phases=["fixtures"])
    assert report.summary.exit_status == 0


def test_a_bad_line_of_known_failures_is_named(tmp_path):
    (tmp_path / "known").write_text("fine\ntwo names\n")
    with pytest.raises(DuraspecError, match="known:2: write one name a line"):
        check_orders(Faithful, known_failures=tmp_path / "known")


def test_random_histories_use_awkward_data_and_go_deep():
    asked = []

    class Listening(Specification):
        def step(self, machine, state, command):
            asked.append((state or {}, json.dumps(command, ensure_ascii=False)))
            return super().step(machine, state, command)

    conform(PythonTarget(Listening), "outbox", phases=["random"], effort=0.3)
    assert max(state.get("attempt", 0) for state, _ in asked) > 30
    awkward = [text for _, text in asked if "\\u0000" in text or "\N{GRINNING FACE}" in text]
    assert len(awkward) > len(asked) / 10


def test_the_guide_s_first_adapter_fails_as_it_says(tmp_path):
    guide = (ROOT / "docs/checking/implementers.md").read_text()
    source, shown = re.search(
        r"```js\n(.*?)```\s+```text\n.*?\n(.*?)```", guide, re.DOTALL
    ).groups()

    def run(text):
        (tmp_path / "adapter.mjs").write_text(text)
        command = shlex.join([require_program("node"), str(tmp_path / "adapter.mjs")])
        return conform(ProcessTarget(command), "outbox", phases=["fixtures"])

    assert shown in "\n".join(report_lines(run(source))) + "\n"
    assert run(source.replace(" << ", " * 2 ** ")).summary.exit_status == 3


def test_every_failure_can_be_replayed(tmp_path):
    class Wrong(Specification):
        def step(self, machine, state, command):
            reply = super().step(machine, state, command)
            return reply if reply["ok"] else {**reply, "reason": "no"}

        def call(self, machine, function, arguments):
            return {"ok": False, "reason": "no"}

    report = conform(PythonTarget(Wrong), "outbox", phases=["fixtures"], save=tmp_path)
    assert [bool(each.steps) for each in report.failures[:4]] == [True, True, True, False]
    files = [shlex.split(each.replay)[2] for each in report.failures]
    assert len(replay(*files, target=PythonTarget(Wrong)).failures) == len(files)
    assert replay(*files).summary.exit_status == 0


def test_a_target_may_ask_for_the_well_formed_core_alone():
    class Trusting(Specification):
        def step(self, machine, state, command):
            reply = super().step(machine, state, command)
            assert not reply.get("reason", "").startswith("invalid_")
            return self.spoiled(reply)

        def call(self, machine, function, arguments):
            raise NotImplementedError

        def spoiled(self, reply):
            return reply

    class Wrong(Trusting):
        def spoiled(self, reply):
            return {**reply, "reason": "no"} if reply.get("reason") == "stale_token" else reply

    def status(kind, **declared):
        adapter = kind()
        adapter.machines["completion"].update(declared)
        report = conform(PythonTarget(lambda: adapter), "completion", effort=0.02, fail_fast=True)
        return report.summary.exit_status

    assert status(Trusting) == 2
    assert status(Trusting, validates=False) == 0
    assert status(Wrong, validates=False) == 1


def _takes_the_id_for_a_token(state, command):
    return (
        state and command.get("attempt_token") == state["delivery_id"] and "outcome" not in command
    )


def _has_deep_data(state, command):
    return "[[[" in json.dumps(command) or '[{"' in json.dumps(command)


def _repeats_its_own_claim(state, command):
    return (
        state
        and command["type"] == "claim"
        and command["attempt_token"] == state.get("attempt_token")
    )


@pytest.mark.parametrize(
    "sets_off", [_takes_the_id_for_a_token, _has_deep_data, _repeats_its_own_claim]
)
def test_random_histories_borrow_values_generate_data_and_repeat_commands(sets_off):
    class Wrong(Specification):
        def step(self, machine, state, command):
            reply = super().step(machine, state, command)
            return {"ok": False, "reason": "wrong"} if sets_off(state, command) else reply

    report = conform(PythonTarget(Wrong), "outbox", phases=["random"], fail_fast=True)
    assert report.summary.exit_status == 1
