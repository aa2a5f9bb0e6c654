"""Races are chosen from the specification. `python -m tests.seeded.races` measures them."""

import random
import time
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import combinations
from types import SimpleNamespace
from typing import Literal

from duraspec._internal.tour import tour_of
from duraspec.conformance import PythonTarget, conform
from duraspec.conformance._conflicts import Conflict, schedule
from duraspec.conformance._kills_and_races import KillsAndRaces
from duraspec.core import Accepted, Machine, Rejected, Status, edges, frozen
from duraspec.worlds import DerivedWorld
from tests.conformance.adapters import ORDERS
from tests.conformance.stores import DocumentStore
from tests.seeded.races import seeds_caught


@frozen
class Lock:
    holder: str
    value: str = ""


@frozen
class Command:
    type: Literal["take", "write"]
    who: Literal["a", "b"]


class Reason(StrEnum):
    FENCED = "fenced"


def step(lock, command):
    if command.type == "take":
        return Accepted(Lock(command.who, lock.value if lock else ""))
    if lock and lock.holder == command.who:
        return Accepted(replace(lock, value=command.who))
    return Rejected(Reason.FENCED)


LOCK = DerivedWorld(
    Machine(
        name="lock",
        state_type=Lock,
        command_type=Command,
        step=step,
        reasons=tuple(Reason),
        status=lambda _: "held",
        statuses=(Status("held"),),
        edges=(*edges([None, "held"], "take", ["held"]), *edges(["held"], "write")),
    )
)


class ChecksTheFenceThenWrites(DocumentStore):
    """It updates only the value, so no takeover is lost, and the answers alone fit an order."""

    def apply(self, machine, key, command):
        if command["type"] != "write":
            return super().apply(machine, key, command)
        reply = self.wire.step(self.read(machine, key), command)
        if reply.pop("state", None):
            time.sleep(0.02)
            update = "UPDATE states SET state = json_set(state, '$.value', ?) WHERE key = ?"
            self.db.execute(update, [command["who"], key])
        return reply


def race(kind, folder):
    target = PythonTarget(partial(kind, folder, LOCK.machine))
    return conform(target, LOCK, phases=["concurrent"], effort=0.5, fail_fast=True)


def test_a_write_that_lands_after_its_fence_was_overtaken_is_caught(tmp_path):
    (failure,) = race(ChecksTheFenceThenWrites, tmp_path).failures
    assert {each.command["type"] for each in failure.race.operations} == {"take", "write"}


def test_a_faithful_lock_passes_and_the_overlaps_are_counted(tmp_path):
    report = race(DocumentStore, tmp_path)
    phase = report.checks[0].phases[-1]
    assert report.summary.exit_status == 0
    assert f"{phase.overlapped} of {phase.cases.passed} races really overlapped" in report.to_text()
    assert phase.overlapped


def test_the_pairs_that_do_not_commute_are_found():
    def pairs(world):
        conflicts = KillsAndRaces(tour_of(world), lambda _: True, 0).conflicts()
        return {frozenset(each.name for each in it.rivals) for it in conflicts if not it.commutes}

    assert pairs(LOCK) == {frozenset({"take"}), frozenset({"take", "write"})}
    assert pairs(ORDERS) >= {frozenset({"pay"}), frozenset({"pay", "cancel"})}


def test_a_command_with_one_conflict_gets_its_chances_among_many_others():
    def conflict(*names):
        return Conflict(tuple(SimpleNamespace(name=name) for name in names), names)

    crowd = [conflict(*pair) for pair in combinations("abcdefghijklmnop", 2)]
    rare = conflict("rare", "a")
    races = schedule([*crowd, rare], random.Random(0))
    assert all(each in races for each in crowd)
    assert races.count(rare) == 10


def test_a_window_of_one_command_is_planted_and_caught():
    assert dict(seeds_caught(LOCK, seeds=[0])) == {"take": 1, "write": 1}
