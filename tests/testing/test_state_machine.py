"""`state_machine` as a user meets it. `tests.seeded.stateful` measures how much it finds."""

import re
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import ClassVar

import pytest
from hypothesis import HealthCheck, Phase, reproduce_failure, seed, settings
from hypothesis import __version__ as hypothesis_version
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from hypothesis.statistics import collector

from duraspec import outbox
from duraspec.conformance import ProcessTarget, Specification, reference_target
from duraspec.conformance._reference import STORED
from duraspec.core import Accepted, DuraspecError, Invariant, Machine, Status, frozen
from duraspec.testing import state_machine
from duraspec.wire import MACHINE_NAMES, machine_named
from examples import payment
from tests.conformance.adapters import ORDERS, ORDERS_FILE, Faithful, ShipsTwice
from tests.conformance.test_stores import DropsAWrite, WritesWhenItRefuses
from tests.seeded import stateful
from tests.seeded.table import field_bugs
from tests.support import ROOT, require_program
from tests.support.databases import KINDS, server_url

QUICK = settings(
    phases=[Phase.reuse, Phase.generate, Phase.shrink],
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
NO_SHRINKING = [Phase.generate]


def run(model, examples=100, **options):
    seeded = seed(0)(type(model.__name__, (model,), {}))
    run_state_machine_as_test(seeded, settings=settings(QUICK, max_examples=examples, **options))


def failure_of(model, examples=1_000, phases=(Phase.generate, Phase.shrink)):
    with pytest.raises(AssertionError) as caught:
        run(model, examples, phases=phases)
    return "\n".join([str(caught.value), *caught.value.__notes__])


def commands_in(text):
    return re.findall(r"command=\w+\((?:type|command)='(\w+)'", text)


def counting(model):
    """The same model, which counts the commands that changed the state."""

    class Counting(model):
        moves = 0

        def apply(self, command):
            before = self.state
            super().apply(command)
            Counting.moves += self.state != before

    return Counting


def test_it_is_a_state_machine_with_a_rule_for_each_command():
    model = state_machine("outbox")
    assert issubclass(model, RuleBasedStateMachine)
    names = {each.function.__name__ for each in model.setup_state().rules}
    commands = {edge.command for edge in outbox.MACHINE.edges}
    assert names == commands | {"with_any_command", "head_for"}


def test_the_payment_s_bug_is_found_and_shrunk():
    text = failure_of(state_machine(payment.machine))
    assert text.startswith("Breaks owes_nothing: A cancelled order keeps no money.")
    assert commands_in(text) == ["place", "pay", "cancel", "captured"]
    assert "head_for" not in text


def test_the_steps_after_head_for_lead_to_its_edge():
    arrivals = []

    class Watched(state_machine(ORDERS)):
        def apply(self, command):
            destination = self._way[-1] if len(self._way) == 1 else None
            super().apply(command)
            if destination:
                arrivals.append((self.state == destination.state, destination.depth))

    run(Watched, 10)
    assert all(has_arrived for has_arrived, _ in arrivals)
    assert max(depth for _, depth in arrivals) >= 3


def test_the_measurement_finds_every_edge_and_says_when_it_does_not():
    assert stateful.reaches_every_edge("inbox", Namespace(seed=0, examples=100))
    assert not stateful.reaches_every_edge("outbox", Namespace(seed=0, examples=1))


def test_a_printed_failure_runs_as_it_stands():
    model = state_machine("examples.payment:machine")
    program = re.findall(r"^state\b.*$", failure_of(model), re.MULTILINE)
    with pytest.raises(AssertionError, match="owes_nothing"):
        exec("\n".join(program), {"PaymentModel": model, "Command": payment.Command})


def test_reproduce_failure_and_the_example_database_work():
    model, database = state_machine(payment.machine), InMemoryExampleDatabase()
    options = settings(
        QUICK, max_examples=2_000, database=database, print_blob=True, derandomize=False
    )
    with pytest.raises(AssertionError) as caught:
        run_state_machine_as_test(model, settings=options)
    with pytest.raises(AssertionError, match="owes_nothing"):
        run_state_machine_as_test(model, settings=settings(options, phases=[Phase.reuse]))
    (blob,) = re.findall(r"reproduce_failure\(.*, b'(.*)'\)", "\n".join(caught.value.__notes__))
    with pytest.raises(AssertionError, match="owes_nothing"):
        run_state_machine_as_test(reproduce_failure(hypothesis_version, blob.encode())(model))


def test_the_statistics_name_the_edges_and_reasons():
    gathered = []
    with collector.with_value(gathered.append):
        run(state_machine(ORDERS_FILE), 10)
    events = {it for case in gathered[0]["generate-phase"]["test-cases"] for it in case["events"]}
    assert {"edge (none) --create--> placed", "reason not_allowed"} <= events


def test_a_subclass_adds_rules_and_invariants():
    class Mine(state_machine(ORDERS)):
        audited = False

        @rule()
        def audit(self):
            self.audited = True

        @invariant()
        def nothing_ships_after_an_audit(self):
            assert not (self.audited and self.state and self.state.state == "shipped")

    text = failure_of(Mine)
    assert "state.audit()" in text
    assert re.findall(r"'(create|pay|ship)'", text.partition("state = ")[2]) == [
        "create",
        "pay",
        "ship",
    ]


@frozen
class Deposit:
    type: ClassVar[str] = "deposit"
    cents: int


def test_commands_that_cannot_be_listed_are_built_from_their_types_and_shrunk():
    machine = Machine(
        name="account",
        state_type=int,
        command_type=Deposit,
        step=lambda balance, command: Accepted((balance or 0) + max(command.cents, 0)),
        status=lambda _: "open",
        statuses=(Status("open"),),
        edges=(),
        invariants=(Invariant("small", "At most 999 cents.", lambda balance: balance < 1_000),),
    )
    assert re.findall(r"cents=(\d+)", failure_of(state_machine(machine))) == ["1000"]


def test_a_step_that_raises_is_shown_with_its_command():
    def step(order, command):
        return 1 / 0 if order and command.type == "declined" else payment.step(order, command)

    with pytest.raises(ZeroDivisionError) as caught:
        run(state_machine(replace(payment.machine, step=step, invariants=())))
    assert commands_in("\n".join(caught.value.__notes__)) == ["place", "declined"]


def test_a_wrong_target_is_shown_with_the_difference():
    text = failure_of(state_machine(ORDERS, target=ShipsTwice))
    assert text.startswith(
        "The target answers ship in status shipped wrongly.\n  verdict: expected"
    )


@pytest.mark.parametrize("store", [DropsAWrite, WritesWhenItRefuses])
def test_a_store_is_judged_by_what_is_read(tmp_path, store):
    model = state_machine(ORDERS, target=partial(store, tmp_path, ORDERS.machine))
    assert "state.state: expected" in failure_of(model, phases=NO_SHRINKING)


def test_a_wrong_answer_names_the_property_and_its_arguments_are_shrunk():
    faulty = field_bugs("outbox")["stale_settle_overwrites/no_guard"]
    text = failure_of(state_machine("outbox", target=partial(Specification, faulty)))
    assert "The target answers settle" in text
    assert "delivery_id='d1'" in text
    assert text.count("(command=") <= 4


def test_a_faulty_machine_of_ours_breaks_our_properties():
    faulty = field_bugs("outbox")["stale_settle_overwrites/no_guard"]
    assert "Breaks " in failure_of(state_machine(faulty), phases=NO_SHRINKING)


def test_a_wrong_function_is_found():
    class Wrong(Specification):
        def call(self, machine, function, arguments):
            return {"ok": True, "value": -1}

    assert "the function" in failure_of(state_machine("outbox", target=Wrong), phases=NO_SHRINKING)


def test_a_function_is_given_the_caller_s_members_in_another_order():
    faulty = partial(field_bugs("outbox")["key_order_changes_fingerprint"], None)
    model = state_machine("outbox", target=faulty)
    assert "the function payload_digest" in failure_of(model, phases=NO_SHRINKING)


def test_an_unsupported_command_is_no_pass():
    class Partial(Faithful):
        def step(self, machine, state, command):
            raise NotImplementedError

    with pytest.raises(DuraspecError, match="does not support"):
        run(state_machine(ORDERS, target=Partial))


def test_wrong_arguments_are_refused():
    with pytest.raises(DuraspecError, match="unknown machine"):
        state_machine("nonesuch")
    with pytest.raises(DuraspecError, match="target should be"):
        state_machine(ORDERS, target=Faithful())
    with pytest.raises(DuraspecError, match="does not declare the machine fault"):
        run(state_machine("fault", target=Faithful))


def test_a_port_in_another_process_passes():
    command = f"{require_program('node')} {ROOT / 'examples' / 'node' / 'adapter.mjs'}"
    model = counting(state_machine("outbox", target=ProcessTarget(command)))
    run(model, 5)
    assert model.moves


@pytest.mark.parametrize("machine", MACHINE_NAMES)
def test_every_machine_keeps_its_properties(machine):
    model = counting(state_machine(machine, target=Specification))
    run(model, 4, stateful_step_count=25)
    assert model.moves


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("machine", STORED)
def test_every_sql_store_passes_the_same_model(machine, kind):
    url = None if kind == "sqlite" else server_url(kind)
    with reference_target(url, [machine_named(machine)]) as target:
        model = counting(state_machine(machine, target=target))
        run(model, 3, stateful_step_count=15)
    assert model.moves


def test_a_url_means_the_sql_reference(tmp_path):
    model = counting(state_machine("fault", target=f"sqlite:///{tmp_path}/scratch.db"))
    run(model, 3)
    assert model.moves
