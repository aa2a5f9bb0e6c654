"""The checkout as four processes with four databases, as a user runs it."""

import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.transports import WAYS

SERVICES = "stock", "payments", "shipping"
CHANNELS = [f"{service}.{what}" for service in SERVICES for what in ("commands", "results")]


@pytest.mark.parametrize("name", [each for each in WAYS if each != "in_process"])
def test_each_order_ends_as_it_does_in_one_process(name):
    with WAYS[name](*CHANNELS) as way:
        transport = way.url if way.is_broker else name
        command = [
            sys.executable,
            "examples/checkout_services.py",
            transport,
            "--prefix",
            way.prefix,
        ]
        ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert "Traceback" not in ran.stderr
    first, second, third = ran.stdout.splitlines()
    assert first.startswith("order-1 is completed: ")
    assert second.startswith("order-2 is compensated: ")
    assert third.startswith("order-3 is compensated: ")
    assert all(f"{it} succeeded" in third for it in ("compensate charge", "compensate reserve"))
