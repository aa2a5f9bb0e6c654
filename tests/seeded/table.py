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

from duraspec._internal.levels import PHASES
from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.core import Machine
from duraspec.wire import MACHINE_NAMES, machine_named
from tests.conformance.stores import DocumentStore

OWN_PHASE = {"lost_durability": "restart", "check_then_write_race": "concurrent"}
"""The earlier phases cannot see these faults, and are left out to save time."""


def field_bugs(machine):
    module = f"tests.seeded.{machine}"
    return getattr(importlib.import_module(module), "FIELD_BUGS", {}) if find_spec(module) else {}


def faithful_targets(machine):
    durable = {"store": DocumentStore} if machine == "outbox_store" else {}
    return {"specification": machine_named(machine), **durable}


def check(machine, subject, seed, **options):
    """The default run, but for stopping at the first failure."""
    with tempfile.TemporaryDirectory() as folder:
        is_machine = isinstance(subject, Machine)
        target = PythonTarget(lambda: Specification(subject) if is_machine else subject(folder))
        return conform(target, machine, seed=seed, fail_fast=True, **options)


def on_each_seed(machine, subject, seeds, only=None):
    """Each seed's exit status, first failure, and commands until that.

    The fixtures and the tour know no seed, so they run only once.
    """
    fixed = None if only else check(machine, subject, 0, phases=PHASES[:2])
    for seed in seeds:
        if fixed and fixed.summary.exit_status:
            report, earlier = fixed, 0
        else:
            report = check(machine, subject, seed, phases=[only] if only else PHASES[2:])
            earlier = fixed.summary.commands if fixed else 0
        failure = next(iter(report.failures), None)
        yield report.summary.exit_status, failure, failure and earlier + failure.found_after


def row(machine, name, runs):
    caught = [(failure, commands) for status, failure, commands in runs if status == 1]
    steps = [len(it.steps) + len(it.race.operations if it.race else ()) for it, _ in caught]
    cells = (
        machine,
        f"`{name}`",
        ", ".join(sorted({failure.phase for failure, _ in caught})),
        f"{len(caught)}/{len(runs)}",
        spread(steps),
        spread([commands for _, commands in caught]),
    )
    return len(caught) == len(runs), f"| {' | '.join(cells)} |"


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
    print(
        "| Machine | Fault | Phase | Seeds caught | Steps after shrinking | Commands until found |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    for machine in arguments.machines:
        for name, faulty in field_bugs(machine).items():
            results = list(on_each_seed(machine, faulty, seeds, OWN_PHASE.get(name)))
            always, line = row(machine, name, results)
            missed += not always
            print(line, flush=True)
    for machine in arguments.machines:
        for faithful in faithful_targets(machine).values():
            statuses = [status for status, *_ in on_each_seed(machine, faithful, seeds)]
            for seed in filter(statuses.__getitem__, seeds):
                print(f"FALSE ALARM: {machine}, seed {seed}, status {statuses[seed]}", flush=True)
            runs, alarms = runs + len(statuses), alarms + sum(map(bool, statuses))
    print(f"\n{missed} faults missed on some seed; {alarms} false alarms in {runs} faithful runs")
    return 1 if missed or alarms else 0


if __name__ == "__main__":
    sys.exit(main())
