"""Measures `state_machine` alone: the edges that it reaches, and the seeded faults that it finds.

python -m tests.seeded.stateful [--examples 2000] [--seed 0] [--only edges|faults] [MACHINE...]

An example is any run of the machine, also one that Hypothesis abandons. Nothing is shrunk.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import suppress

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from duraspec.conformance import Specification
from duraspec.core import Machine
from duraspec.testing import state_machine
from duraspec.wire import MACHINE_NAMES
from tests.seeded.table import OWN_PHASE, field_bugs


class Done(BaseException):
    """Not an `Exception`, which Hypothesis would run again."""


def examples_until(model, is_done, arguments):
    """How many examples ran until `is_done(step)`, or without it until a failure; else `None`."""
    examples, has_found = 0, False

    @seed(arguments.seed)
    class Watched(model):
        def apply(self, command):
            super().apply(command)
            if is_done and is_done(self.last_step):
                raise Done

        def teardown(self):
            nonlocal examples, has_found
            super().teardown()
            examples += 1
            has_found = isinstance(sys.exception(), Done if is_done else AssertionError)
            is_broken = isinstance(sys.exception(), AssertionError) and not has_found
            if has_found or (examples >= arguments.examples and not is_broken):
                raise Done

    options = settings(
        max_examples=arguments.examples + 1,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with suppress(Done):
        run_state_machine_as_test(Watched, settings=options)
    return examples if has_found else None


def reaches_every_edge(name, arguments):
    model, began = state_machine(name), time.process_time()
    machine = model.world.machine
    missing = set(machine.edges)

    def reached_all(step):
        if step.accepted:
            missing.difference_update(machine.edges_taken(step.before, step.command, step.result))
        return not missing

    examples = examples_until(model, reached_all, arguments) or arguments.examples
    total, seconds = len(set(machine.edges)), time.process_time() - began
    print(
        f"{name}: {total - len(missing)} of {total} edges in {examples:,} examples, "
        f"{seconds:.0f} CPU s"
    )
    for edge in sorted(map(str, missing)):
        print(f"  MISSED {edge}")
    return not missing


def examples_to_find(name, fault, faulty, arguments):
    with tempfile.TemporaryDirectory() as folder:
        is_machine = isinstance(faulty, Machine)
        model = state_machine(name, lambda: Specification(faulty) if is_machine else faulty(folder))
        examples = examples_until(model, None, arguments)
    print(f"{name} {fault}: {f'found in {examples:,} examples' if examples else 'MISSED'}")
    return examples


def finds_the_faults(arguments):
    results = [
        examples_to_find(name, fault, faulty, arguments)
        for name in arguments.machines
        for fault, faulty in field_bugs(name).items()
        if fault not in OWN_PHASE
    ]
    found = sorted(filter(None, results))
    print(f"{len(found)} of {len(results)} faults found")
    if found:
        soon = sum(each <= 100 for each in found)
        print(
            f"{soon} within 100 examples; median {statistics.median_low(found)}, most {found[-1]}"
        )
    return len(found) >= 0.9 * len(results)


def main():
    parser = argparse.ArgumentParser(description="What state_machine reaches and finds.")
    parser.add_argument("machines", nargs="*", default=MACHINE_NAMES)
    parser.add_argument("--examples", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("edges", "faults"))
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    passed = arguments.only == "edges" or finds_the_faults(arguments)
    if arguments.only != "faults":
        passed &= all([reaches_every_edge(name, arguments) for name in arguments.machines])  # noqa: C419
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
