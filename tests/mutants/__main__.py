"""Mutation testing over `spec/`: `python -m tests.mutants`. It fails if fewer than 95% die."""

import argparse
import random
import sys
import tomllib
from collections import Counter
from pathlib import Path

from tests.mutants.judges import judges_of, with_unit_tests
from tests.mutants.operators import SLIP, mutants_in
from tests.mutants.running import Laboratory

LEAST_SHARE = 0.95
REASONS = Path(__file__).with_name("survivors.toml")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="such as outbox or saga/_moves.py; default: all")
    parser.add_argument("--sample", type=int, metavar="N", help="try only so many, drawn by seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=3, help="CPU seconds for one mutant")
    return parser.parse_args()


class Run:
    def __init__(self, options):
        self.options = options
        self.mutants = [each for each in mutants_in(options.parts) if each.kind == SLIP]
        self.total = len(self.mutants)
        if options.sample:
            drawn = set(random.Random(options.seed).sample(self.mutants, options.sample))
            self.mutants = [each for each in self.mutants if each in drawn]

    def judge(self, tests):
        judges = list(judges_of(tests))
        laboratory = Laboratory(judges, self.options.patience)
        print(f"\njudges: {_counted(each.kind for each in laboratory.judges)}", flush=True)
        reasons, killers, unexplained = tomllib.loads(REASONS.read_text()), [], 0
        for mutant in self.mutants:
            if killer := laboratory.killer_of(mutant):
                killers.append(killer)
                continue
            reason = reasons.get(mutant.module, {}).get(mutant.function)
            unexplained += reason is None
            print(f"{mutant.module}:{mutant.span[0]} {mutant.function}: {reason or 'UNEXPLAINED'}")
            print(f"  - {mutant.old}\n  + {mutant.new}", flush=True)
        tried, dead = len(self.mutants), len(killers)
        print(f"first noticed by: {_counted(killers)}")
        print(
            f"{dead:,} of {tried:,} mutants died ({dead / max(tried, 1):.1%}), "
            f"{unexplained} survivors are unexplained, {self.total - tried:,} were not tried"
        )
        return tried > 0 and dead >= LEAST_SHARE * tried


def _counted(kinds):
    return ", ".join(f"{kind} {count:,}" for kind, count in Counter(kinds).most_common())


def main():
    sys.exit(0 if with_unit_tests(Run(parse_options()).judge) else 1)


if __name__ == "__main__":
    main()
