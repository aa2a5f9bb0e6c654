"""Which mutants of `spec/` a default `conform` alone catches: `python -m tests.mutants.conforming`.

It fails if they are fewer than 97% of those that are known to change an answer.

What `conform` asks does not depend on the answers, until one is wrong. So one run serves for all
mutants: its target puts each request to those whose changed expression makes a difference to it.
"""

import argparse
import json
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

from duraspec._internal.collecting import seldom_collecting
from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.wire import MACHINE_NAMES
from tests.mutants import evidence
from tests.mutants.operators import mutants_in
from tests.mutants.probing import Probes
from tests.mutants.running import forked
from tests.support import ROOT

LEAST_SHARE = 0.97
EVIDENCE = "evidence"
MOST_VAIN_TRIES = 300
"""In each machine, for a mutant without evidence. Giving up on one can only lower the share."""


class AllMutants(Specification):
    """Answers rightly, and notes the mutants that would not have."""

    def __init__(self, probes):
        super().__init__()
        self._probes = probes

    def step(self, machine, state, command):
        return self._probes.ask((machine, "step", state, command))

    def call(self, machine, function, arguments):
        return self._probes.ask((machine, "call", function, arguments))


def caught_by_conform(world, mutants, patience, **options):
    with Probes(mutants, patience) as probes:
        target = PythonTarget(partial(AllMutants, probes), timeout=3_600)
        report = conform(target, world, **options)
    assert report.summary.exit_status == 0, report.to_text()
    return probes.wrong


def shown_by_evidence(mutants):
    requests = forked(evidence.requests)
    with Probes(mutants) as probes, seldom_collecting(200_000):
        for request in requests:
            probes.ask(request)
    return probes.wrong


class Measurement:
    """Each stage leaves a file: the mutants that answered wrongly, each with the request."""

    def __init__(self, options):
        self._options = options
        self._names = _named(mutants_in(options.parts))

    def run(self):
        shown = self._stage(EVIDENCE, partial(shown_by_evidence, self._names))
        patience = {it: MOST_VAIN_TRIES for it in self._names if it not in shown}
        caught = set()
        for machine in self._options.machines:
            left = [each for each in self._names if each not in caught]
            work = partial(caught_by_conform, machine, left, patience, seed=self._options.seed)
            caught.update(self._stage(machine, work))
        changing = {it for it, (machine, *_) in shown.items() if machine in self._options.machines}
        return caught, changing - caught

    def _stage(self, name, work):
        path, began = self._options.folder / f"{name}.json", time.monotonic()
        if not (self._options.resume and path.exists()):
            found = forked(lambda: {self._names[it]: request for it, request in work().items()})
            assert found is not None, f"the process for {name} died"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(found))
        found = json.loads(path.read_text())
        seconds = time.monotonic() - began
        print(f"{name}: {len(found):,} mutants in {seconds:.0f} s", file=sys.stderr, flush=True)
        return {mutant: found[name] for mutant, name in self._names.items() if name in found}

    def report(self, caught, survivors):
        for each in filter(survivors.__contains__, self._names):
            print(f"{each.module} {each.function}\n  - {each.old}\n  + {each.new}")
        print("\n| Kind | Change an answer | Caught | Share |\n| --- | --- | --- | --- |")
        for kind in (*dict.fromkeys(each.kind for each in self._names), "all"):
            alike = {each for each in self._names if kind in (each.kind, "all")}
            found, changing = len(alike & caught), len(alike & (caught | survivors))
            share = found / max(changing, 1)
            print(f"| {kind} | {changing:,} | {found:,} | {share:.1%} |")
        print(f"\nOf {len(self._names):,} mutants; machines: {' '.join(self._options.machines)}")
        return share


def _named(mutants):
    """Without line numbers, so that a name outlasts most changes to its file."""
    names, seen = {}, Counter()
    for each in mutants:
        seen[name := f"{each.module} {each.function}: {each.old} -> {each.new}"] += 1
        names[each] = f"{name} #{seen[name]}"
    return names


def main():
    parser = argparse.ArgumentParser(description="Mutants of spec/ against a default conform.")
    parser.add_argument("parts", nargs="*", help="such as outbox or saga/_moves.py; default: all")
    parser.add_argument("--machines", nargs="*", default=MACHINE_NAMES, metavar="MACHINE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "mutants")
    parser.add_argument("--resume", action="store_true", help="keep the stages in the folder")
    measurement = Measurement(parser.parse_args())
    sys.exit(0 if measurement.report(*measurement.run()) >= LEAST_SHARE else 1)


if __name__ == "__main__":
    main()
