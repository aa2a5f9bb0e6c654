"""Machines that are checked side by side give the report of one process, and share no store."""

import asyncio
import os
import re
import sys
import tempfile
from dataclasses import replace

import pytest

from duraspec._internal.history_tree import Node
from duraspec.conformance import PythonTarget, Specification, conform, reference_target
from duraspec.conformance._python_target import ScratchTarget
from duraspec.conformance._reference import Reference
from duraspec.sql import ScratchDatabase
from duraspec.wire import machine_named
from duraspec.worlds import load_world
from tests.conformance.adapters import ORDERS, ShipsTwice

WORLDS = [
    ORDERS.with_machine(replace(ORDERS.machine, name=name)) for name in ("one", "two", "three")
]
QUICK = {"phases": ["fixtures"]}
PHASES = ("fixtures", "restart", "concurrent")


class Adapter(Specification):
    """Right for `one`, wrong for the others; as a store, it keeps all three in one table."""

    def __init__(self):
        super().__init__(*(each.machine for each in WORLDS))
        for declaration in self.machines.values():
            declaration["levels"] = ["transition", "store"]
        self.rows = {}

    def step(self, machine, state, command):
        if machine == "one":
            return super().step(machine, state, command)
        return ShipsTwice().step("orders", state, command)

    def reset(self):
        self.rows.clear()

    def read(self, machine, key):
        return self.rows.get(key)

    def apply(self, machine, key, command):
        reply = super().step(machine, self.rows.get(key), command)
        self.rows[key] = reply.pop("state", self.rows.get(key))
        return reply


def without_times(report):
    return re.sub(r'"seconds": [\d.]+|in [\d.]+ s', "", str(report.to_json()).replace("'", '"'))


def on_both(factory, **options):
    alone, together = (
        conform(PythonTarget(factory), *WORLDS, processes=processes, **QUICK, **options)
        for processes in (1, 3)
    )
    assert without_times(together) == without_times(alone)
    return together


def test_failures_and_known_failures_are_the_same_and_in_the_same_order(tmp_path):
    known = tmp_path / "known.txt"
    known.write_text("two/transition/*\none/transition/*\n")
    report = on_both(Adapter, known_failures=known, save=tmp_path)
    assert [(each.machine, each.level) for each in report.checks] == [
        (world.machine.name, level) for world in WORLDS for level in ("transition", "store")
    ]
    assert [each.verdict for each in report.checks].count("violated") == 1
    assert report.summary.cases.known


def test_an_adapter_that_breaks_ends_the_run_at_the_same_place():
    class Exits(Adapter):
        def step(self, machine, state, command):
            return super().step(machine, state, command) if machine != "two" else sys.exit(1)

    report = on_both(Exits)
    assert report.broken
    assert len(report.checks) == 3


def test_a_users_store_is_only_ever_used_by_one_process(tmp_path):
    class Watched(Adapter):
        def reset(self):
            (tmp_path / f"store {os.getpid()}").touch()
            super().reset()

        def step(self, *arguments):
            (tmp_path / f"step {os.getpid()}").touch()
            return super().step(*arguments)

    conform(PythonTarget(Watched), *WORLDS, processes=3, **QUICK)
    assert len(list(tmp_path.glob("store *"))) == 1
    assert len(list(tmp_path.glob("step *"))) == 3


@pytest.mark.parametrize("in_an_event_loop", [False, True])
def test_the_reference_is_killed_and_raced_in_forks_of_its_own(in_an_event_loop):
    def check():
        with reference_target(None, [machine_named("inbox"), ORDERS.machine]) as target:
            return conform(target, "inbox", ORDERS, effort=0.02, phases=PHASES, processes=2)

    async def check_in_a_loop():
        return check()

    report = asyncio.run(check_in_a_loop()) if in_an_event_loop else check()
    assert [each.verdict for each in report.checks] == ["held", "held"]
    assert all(phase.cases.passed for phase in report.checks[0].phases if phase.name in PHASES)


def test_the_reference_leaves_no_connection_for_a_fork_to_inherit(monkeypatch, tmp_path):
    """So no garbage need be collected first. SQLite's log goes with its last connection."""
    logs, spawn = [], ScratchTarget.spawn
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def watched(target):
        logs.append(list(tmp_path.glob("*/*-wal")))
        return spawn(target)

    monkeypatch.setattr(ScratchTarget, "spawn", watched)
    with reference_target(None, [machine_named("inbox")]) as target:
        conform(target, "inbox", effort=0.02, phases=PHASES[:2])
    assert logs[0] == []


def test_a_state_is_read_again_after_any_commit():
    start = Node(load_world("inbox"))
    move = next(each for each in map(start.after, start.offered(0)) if each.moves)
    with ScratchDatabase() as database:
        reader, writer = (Reference(database, shared=True) for _ in range(2))
        assert reader.read("inbox", "a") is None
        assert writer.apply("inbox", "a", move.command_json)["ok"]
        assert reader.read("inbox", "a") == move.state_json
        writer.reset()
        assert reader.read("inbox", "a") is None
        reader.close()
        writer.close()
