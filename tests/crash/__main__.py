"""The crash campaign: python -m tests.crash [--help]"""

import argparse
import signal
import sys

from tests.crash.campaign import Plan, run
from tests.crash.servers import KINDS
from tests.support.transports import WAYS

parser = argparse.ArgumentParser(
    prog="python -m tests.crash",
    description="Kill, freeze and cut off real workers, and judge by the receiver's ledger.",
)
parser.add_argument("databases", nargs="*", metavar="DATABASE", help=f"of {', '.join(KINDS)}")
for name, default in vars(Plan()).items():
    choices = WAYS if name == "transport" else None
    parser.add_argument(f"--{name}", type=type(default), default=default, choices=choices)
options = vars(parser.parse_args())
kinds = options.pop("databases") or KINDS
if unknown := set(kinds) - set(KINDS):
    parser.error(f"unknown database {unknown.pop()!r}")

signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up.
broken = 0
for kind in kinds:
    figures, violations = run(kind, Plan(**options))
    print(f"{kind}, {options['transport']}, seed {options['seed']}")
    for name, value in figures.items():
        print(f"  {name}: {value:,}")
    for violation in violations[:20]:
        print(f"  VIOLATION {violation}")
    sys.stdout.flush()
    broken += len(violations)
print(f"{broken:,} violations")
sys.exit(broken > 0)
