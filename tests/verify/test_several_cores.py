"""A search that is divided among processes finds just what one process finds."""

import os
from dataclasses import dataclass

import pytest

from duraspec.core import DuraspecError
from duraspec.verify import _parallel, verify
from duraspec.verify._search import explore
from duraspec.worlds import Property, explorations_of
from examples import two_phase_commit
from examples.two_phase_commit import TwoPhaseCommit
from tests.spin.__main__ import FAULTS
from tests.support.planting import patched


@pytest.fixture(autouse=True)
def divided(monkeypatch):
    """Divides even small searches. Holds the states that forks expanded."""
    monkeypatch.setattr(_parallel, "LEAST_FRONTIER", 4)
    monkeypatch.setattr(_parallel, "BATCH", 7)
    numbers, expansion_of = [], _parallel._Division.expansion_of

    def counted(division, number):
        expansion = expansion_of(division, number)
        numbers.append(number)
        return expansion

    monkeypatch.setattr(_parallel._Division, "expansion_of", counted)
    return numbers


def on_both(world, **options):
    alone = explore(world, **options)
    assert explore(world, processes=lambda: 3, **options) == alone
    return alone


@pytest.mark.parametrize("name", ["outbox", "inbox_system", "saga_system"])
def test_our_worlds_give_the_same_even_at_a_limit(name, divided):
    found = on_both(explorations_of(name)[0], most_states=200)
    assert not found.complete
    assert len(divided) > 20


def test_the_counterexample_is_the_same_shortest_one(divided):
    world = explorations_of("outbox_system")[0]
    faulty = world.with_machine(patched(world.machine, *FAULTS["BLIND_RETRY"]))
    found = on_both(faulty, until_broken=[each.name for each in world.properties])
    assert found.violations
    assert divided


def test_loops_and_dead_ends_are_the_same(tmp_path):
    edges = [("s0", f"go{n}", f"s{n}") for n in range(1, 30)]
    edges += [(f"s{n}", "on", f"s{n + (30, 1, -1)[n % 3]}") for n in range(1, 29)]
    lines = [f"{source} --> {target}: {name}" for source, name, target in edges]
    path = tmp_path / "maze.mmd"
    path.write_text("\n".join(["stateDiagram-v2", "[*] --> s0", *lines, "s29 --> [*]"]))
    alone = verify(str(path))
    assert verify(str(path), processes=2) == alone
    violated = {each.name for each in alone.machines[0].properties if each.result == "violated"}
    assert len(violated) == 2


def test_a_symmetric_search_keeps_the_same_representatives(divided):
    assert on_both(two_phase_commit.three_symmetric).states == 81
    assert divided


def test_verify_divides_a_search_when_a_core_has_nothing_else_to_do(tmp_path):
    class Watched(TwoPhaseCommit):
        def is_cut_off(self, system, ghost):
            (tmp_path / str(os.getpid())).touch()

    report = verify(Watched(4), processes=4)
    assert report.machines[0].explorations[0].states == 1_568 + 1
    assert len(list(tmp_path.iterdir())) > 2


@pytest.mark.parametrize("marker", [object(), lambda: None, float("nan")])
def test_keys_that_cannot_travel_are_searched_by_one_process(marker, divided):
    class Marked(TwoPhaseCommit):
        def reduce(self, system, ghost):
            return system, marker

    assert on_both(Marked(3)).states == 289
    assert not divided


@dataclass(frozen=True)
class Changed:
    system: object
    count: int

    def __post_init__(self):
        object.__setattr__(self, "count", self.count + 1)


@dataclass(frozen=True, kw_only=True)
class ByKeyword:
    system: object
    count: int


@pytest.mark.parametrize("key", [Changed, ByKeyword])
def test_a_key_travels_whatever_its_constructor(key, divided):
    class Wrapped(TwoPhaseCommit):
        def reduce(self, system, ghost):
            return key(system=system, count=0)

    assert on_both(Wrapped(3)).states == 289
    assert len(divided) > 200


def committed(step):
    return len(step.after.committed) if step.after else 0


def test_a_world_that_raises_is_named_as_with_one_process():
    class Raising(TwoPhaseCommit):
        properties = (Property("p", "", lambda step: 1 / (committed(step) - 2)),)

    messages = []
    for processes in (1, 4):
        with pytest.raises(DuraspecError, match="its world raised ZeroDivisionError") as raised:
            verify(Raising(3), processes=processes)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_broken_property_is_not_asked_again_in_a_state_that_it_cannot_judge():
    def holds(step):
        return [True, False][committed(step)]

    world = TwoPhaseCommit(3)
    world.properties = (Property("p", "", holds),)
    assert on_both(world).violations.keys() == {"p"}
