"""A green verdict means something, and a user's machine gets what ours get."""

from dataclasses import replace
from typing import ClassVar
from uuid import UUID

import pytest

from duraspec import outbox
from duraspec.core import Accepted, Data, Edge, Invariant, Machine, Rejected, Status, frozen
from duraspec.verify import edges_of, explain_refusal, verify
from duraspec.worlds import DerivedWorld, Fairness, Liveness, Property, World
from examples import payment
from examples.two_phase_commit import Symmetric, TwoPhaseCommit
from tests.support import require_module


def results(report):
    return {each.name: each.result for each in report.machines[0].properties}


@frozen
class Add:
    type: ClassVar[str] = "add"
    amount: int


@frozen
class Count:
    total: int
    limit: int = 5
    label: str = "open"


def add(count, command):
    count = count or Count(0)
    if command.amount < 0 or count.total + command.amount > count.limit:
        return Rejected(payment.Reason.NOT_NOW)
    return Accepted(replace(count, total=count.total + command.amount))


WITHIN = Invariant("within", "It keeps to its limit.", lambda it: 0 <= it.total <= it.limit)


class Counter(World):
    def __init__(self, *invariants, step=add):
        self.machine = Machine(
            name="counter",
            state_type=Count,
            command_type=Add,
            step=step,
            status=lambda _: "open",
            statuses=(Status("open", final=True),),
            edges=(),
            invariants=invariants,
        )

    def start(self):
        return None

    def commands(self, count, ghost, pick):
        return [Add(0), Add(1)]


def test_waits_that_leave_the_bounds_are_no_pass():
    class Timed(Counter):
        fairness = (Fairness("it goes on", lambda _: True),)
        liveness = (Liveness("fills", "It fills.", lambda it, _: it and it.total < 2, fairness),)

        def start(self):
            return 0

        def remember(self, tries, before, command, result):
            return tries + 1

        def is_cut_off(self, count, tries):
            return tries >= 4

    report = verify(Timed())
    assert (results(report)["fills"], report.verdict.exit_status) == ("not_checked", 3)
    assert "undecided" in report.machines[0].to_text()


def test_a_search_of_nothing_is_no_pass():
    class Nothing(DerivedWorld):
        def is_cut_off(self, state, ghost):
            return True

    report = verify(Nothing(payment.machine))
    assert (set(results(report).values()), report.verdict.exit_status) == ({"not_checked"}, 3)


@pytest.mark.parametrize(
    ("amount", "result", "status"), [(1, "exhausted", 0), (9, "not_checked", 3)]
)
def test_a_property_needs_a_step_that_tests_it(amount, result, status):
    world = Counter()
    world.properties = (
        Property("it", "True.", lambda _: True, tested_by=lambda it: it.command.amount == amount),
    )
    report = verify(world)
    assert (results(report)["it"], report.verdict.exit_status) == (result, status)


def test_a_reduction_that_drops_a_field_is_named_and_caught():
    class Forgetful(DerivedWorld):
        def reduce(self, order, ghost):
            return order and order.status

    report = verify(Forgetful(payment.machine))
    assert results(report)["reduction_is_sound"] == results(report)["owes_nothing"] == "violated"
    assert results(report)["no_dead_ends"] == "not_checked"
    assert "merged by the world's reduce" in report.machines[0].to_text()


def test_a_fault_some_steps_behind_a_dropped_counter_is_caught():
    class Forgetful(Counter):
        def reduce(self, count, ghost):
            return count is None

    small = Invariant("small", "At most 3.", lambda count: count.total <= 3)
    assert results(verify(Forgetful(small)))["small"] == "violated"


def test_generic_checks_are_counted_apart():
    assert verify(Counter(WITHIN)).summary.endswith(
        "properties: 1 exhausted; generic checks: 2 exhausted"
    )


@pytest.mark.parametrize(("managers", "published"), [(3, 288), (5, 8_832), (6, 50_816)])
def test_two_phase_commit_has_its_published_states_and_one_for_nothing_yet(managers, published):
    report = verify(TwoPhaseCommit(managers))
    assert report.verdict == "held"
    assert report.machines[0].explorations[0].states == published + 1


def test_symmetry_merges_states_and_keeps_the_verdict():
    report = verify(Symmetric(3))
    assert (report.verdict, results(report)["reduction_is_sound"]) == ("held", "sampled")
    assert report.machines[0].explorations[0].states == 80 + 1


@pytest.mark.parametrize("world", [TwoPhaseCommit, Symmetric])
def test_a_counterexample_shows_the_fields_that_changed(world):
    class Hasty(world):
        def moved(self, system, move):
            if move.type == "commit" and system.decision == "none" and system.heard_prepared:
                return replace(system, decision="commit")
            return super().moved(system, move)

    report = verify(Hasty(3))
    assert results(report)["consistent"] == "violated"
    assert 'committed[0]: null -> "manager' in report.machines[0].to_text()


def test_edges_are_inferred():
    assert set(edges_of(replace(payment.machine, edges=()))) == set(payment.machine.edges)
    assert edges_of(Counter()) == (Edge(None, "add", "open"), Edge("open", "add", "open"))


def test_a_user_s_machine_is_proved_only_on_request_and_says_so():
    report = verify(Counter(WITHIN))
    assert report.not_run == ("a proof of counter; ask for it with --prove",)
    require_module("crosshair")
    report = verify(Counter(WITHIN), prove=True)
    assert (results(report)["within"], report.verdict) == ("proved", "held")
    assert report.machines[0].proofs[0].witnesses == 2


def test_a_fault_beyond_the_search_defeats_the_proof():
    require_module("crosshair")

    def step(count, command):
        return Accepted(Count(-1)) if command.amount == 123_456 else add(count, command)

    report = verify(Counter(WITHIN, step=step), prove=True)
    assert report.verdict == "inconclusive"
    assert "123456" in report.machines[0].to_text()


def test_an_invariant_that_is_not_inductive_is_no_violation_and_spares_the_others():
    require_module("crosshair")
    small = Invariant("small", "At most 5.", lambda count: count.total <= 5)
    report = verify(Counter(WITHIN, small), prove=True)
    assert (results(report)["within"], results(report)["small"]) == ("proved", "exhausted")
    assert report.verdict == "inconclusive"


def test_a_text_that_the_search_never_saw_defeats_the_proof():
    require_module("crosshair")

    def step(count, command):
        if count and count.label == "odd":
            return Accepted(Count(-1))
        return Accepted(Count(0, label="odd")) if command.amount == 77 else add(count, command)

    assert results(verify(Counter(WITHIN, step=step), prove=True))["within"] == "exhausted"


def test_a_refusal_is_explained_by_its_field():
    payload = outbox.Reference("r", "0" * 64)
    enqueue = outbox.Enqueue(
        5,
        "shop",
        "orders",
        0,
        delivery_id="d",
        destination_ref="hook",
        kind="paid",
        payload=payload,
    )
    queued = outbox.step(None, enqueue).state

    def why(state, command):
        return explain_refusal("outbox", state, command)

    assert why(None, enqueue) is None
    assert why(queued, outbox.Claim(5.0, "t")).startswith("invalid_input: now is 5.0, where")
    assert why(queued, outbox.Claim(5, UUID(int=1))).startswith(
        "invalid_input: attempt_token is UUID"
    )
    assert "payload_digest is None" in why(None, replace(enqueue, payload=outbox.Inline(Data("1"))))
    assert why(queued, outbox.Begin(5, "t")).endswith("is refused so in status queued")
