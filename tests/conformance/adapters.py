"""Adapters for the small machine in `examples/orders.toml`, right and wrong."""

import shlex
import sys

from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.worlds import load_world
from tests.support import ROOT

ORDERS_FILE = str(ROOT / "examples" / "orders.toml")
ORDERS = load_world(ORDERS_FILE)


class Faithful(Specification):
    def __init__(self):
        super().__init__(ORDERS.machine)


class ShipsTwice(Faithful):
    """Takes `ship` for an order that is already shipped."""

    def step(self, machine, state, command):
        reply = super().step(machine, state, command)
        if command["type"] == "ship" and state == {"state": "shipped"}:
            return {"ok": True, "state": state, "effects": []}
        return reply


def check_orders(factory, **options):
    return conform(PythonTarget(factory), ORDERS, **{"effort": 0.02, **options})


def script(folder, source):
    """The command that runs this Python source."""
    path = folder / "adapter.py"
    path.write_text(source)
    return shlex.join([sys.executable, "-S", str(path)])
