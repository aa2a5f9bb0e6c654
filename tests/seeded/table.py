"""Runs the default suite on every seeded fault and every faithful target, and prints the table.

python -m tests.seeded.table [--seeds 20] [MACHINE...]

The module named after a machine has `FIELD_BUGS`. Each is a faulty `Machine`, or makes a faulty
adapter from a scratch folder.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
from importlib.util import find_spec

from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.core import Machine
from duraspec.wire import MACHINE_NAMES, machine_named
from tests.conformance.stores import DocumentStore


def field_bugs(machine):
    module = f"tests.seeded.{machine}"
    return importlib.import_module(module).FIELD_BUGS if find_spec(module) else {}


def faithful_targets(machine):
    durable = {"store": DocumentStore} if machine == "outbox_store" else {}
    return {"specification": machine_named(machine), **durable}


def check(machine, subject, seed, **options):
    """The default run, but for stopping at the first failure."""
    with tempfile.TemporaryDirectory() as folder:
        is_machine = isinstance(subject, Machine)
        target = PythonTarget(lambda: Specification(subject) if is_machine else subject(folder))
        return conform(target, machine, seed=seed, fail_fast=True, **options)


def row(machine, name, reports):
    caught = [report.failures[0] for report in reports if report.summary.exit_status == 1]
    steps = [len(each.steps) + len(each.race.operations if each.race else ()) for each in caught]
    commands = [each.found_after for each in caught]
    cells = (machine, f"`{name}`", f"{len(caught)}/{len(reports)}", spread(steps), spread(commands))
    return len(caught) == len(reports), f"| {' | '.join(cells)} |"


def spread(numbers):
    if len(set(numbers)) <= 1:
        return f"{numbers[0]:,}" if numbers else "-"
    return f"{statistics.median_low(numbers):,} ({min(numbers):,} to {max(numbers):,})"


def main():
    parser = argparse.ArgumentParser(description="Seeded faults against the default run.")
    parser.add_argument("machines", nargs="*", default=MACHINE_NAMES)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    seeds, missed, alarms, runs = range(arguments.seeds), 0, 0, 0
    print("| Machine | Fault | Seeds caught | Steps after shrinking | Commands until found |")
    print("| --- | --- | --- | --- | --- |")
    for machine in arguments.machines:
        for name, faulty in field_bugs(machine).items():
            always, line = row(machine, name, [check(machine, faulty, seed) for seed in seeds])
            missed += not always
            print(line, flush=True)
        for faithful in faithful_targets(machine).values():
            runs += len(seeds)
            alarms += sum(check(machine, faithful, seed).summary.exit_status != 0 for seed in seeds)
    print(f"\n{missed} faults missed on some seed; {alarms} false alarms in {runs} faithful runs")
    return 1 if missed or alarms else 0


if __name__ == "__main__":
    sys.exit(main())
