"""Mutation testing over `spec/`: `python -m tests.mutants`. It fails if fewer than 95% die."""

import argparse
import importlib
import random
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from tests.mutants.judges import SPECIFICATION, judges_of
from tests.mutants.operators import mutants_of
from tests.mutants.running import Laboratory
from tests.support import ROOT

LEAST_SHARE = 0.95
PACKAGES = SPECIFICATION / "duraspec"
WITHOUT_RULES = "core/_building.py"  # it runs on import, before a mutant can be planted
REASONS = Path(__file__).with_name("survivors.toml")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="such as outbox or saga/_moves.py; default: all")
    parser.add_argument("--sample", type=int, metavar="N", help="try only so many, drawn by seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=3, help="CPU seconds for one mutant")
    return parser.parse_args()


def load(path):
    module = path.relative_to(SPECIFICATION).with_suffix("")
    importlib.import_module(".".join(module.parts).removesuffix(".__init__"))
    return path.read_text()


def module_of(mutant):
    return mutant.path.relative_to(PACKAGES).as_posix()


class Run:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, options):
        self.options, self.passed = options, False
        self.sources = {path: load(path) for path in sorted(PACKAGES.rglob("*.py"))}
        self.mutants = [
            mutant
            for path, source in self.sources.items()
            for mutant in mutants_of(path, source)
            if module_of(mutant).startswith(tuple(options.parts or [""]))
            and module_of(mutant) != WITHOUT_RULES
        ]
        self.total = len(self.mutants)
        if options.sample:
            drawn = set(random.Random(options.seed).sample(self.mutants, options.sample))
            self.mutants = [each for each in self.mutants if each in drawn]

    def pytest_runtestloop(self, session):
        judges = list(judges_of(session.items))
        laboratory = Laboratory(judges, self.sources, self.options.patience)
        print(f"\njudges: {_counted(each.kind for each in laboratory.judges)}", flush=True)
        reasons, killers, unexplained = tomllib.loads(REASONS.read_text()), [], 0
        for mutant in self.mutants:
            if killer := laboratory.killer_of(mutant):
                killers.append(killer)
                continue
            reason = reasons.get(module_of(mutant), {}).get(mutant.function)
            unexplained += reason is None
            print(
                f"{module_of(mutant)}:{mutant.span[0]} {mutant.function}: {reason or 'UNEXPLAINED'}"
            )
            print(f"  - {mutant.old}\n  + {mutant.new}", flush=True)
        tried, dead = len(self.mutants), len(killers)
        print(f"first noticed by: {_counted(killers)}")
        print(
            f"{dead:,} of {tried:,} mutants died ({dead / max(tried, 1):.1%}), "
            f"{unexplained} survivors are unexplained, {self.total - tried:,} were not tried"
        )
        self.passed = tried > 0 and dead >= LEAST_SHARE * tried
        return True


def _counted(kinds):
    return ", ".join(f"{kind} {count:,}" for kind, count in Counter(kinds).most_common())


def main():
    run = Run(parse_options())
    folders = [ROOT / "tests" / package.name for package in sorted(PACKAGES.iterdir())]
    arguments = ["-qq", "-s", "--tb=no", "--timeout=0", "-p", "no:cacheprovider"]
    pytest.main([*arguments, *(str(each) for each in folders if each.exists())], plugins=[run])
    sys.exit(0 if run.passed else 1)


if __name__ == "__main__":
    main()
