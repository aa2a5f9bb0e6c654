"""A short campaign on each database, and the judge on evidence that has been tampered with."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.crash.judge import Evidence, violations
from tests.crash.servers import KINDS, postgres_programs
from tests.crash.shop import PRICE, STOCK
from tests.support import ROOT, require, require_module
from tests.support.databases import server_url
from tests.support.transports import WAYS


def campaign(kind, **plan):
    options = [
        f"--{name}={value}"
        for name, value in {"completions": 0, "hung": 1, "poison": 1, **plan}.items()
    ]
    command = [sys.executable, "-m", "tests.crash", kind, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_lost_repeated_or_left_unfinished(kind):
    if kind == "postgresql":
        require_module("psycopg")
        require(postgres_programs(), "the program initdb")
        require(shutil.which("pgbouncer"), "the program pgbouncer")
    elif kind == "mariadb":
        server_url(kind)
    finished = campaign(kind, deliveries=150, sagas=15, faults=12, seed=KINDS.index(kind))
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " at a commit: " in finished.stdout
    assert "poison dead_lettered: " in finished.stdout
    assert ("switchovers: 1" in finished.stdout) == (kind == "postgresql")


@pytest.mark.parametrize("transport", [each for each in WAYS if each != "in_process"])
def test_no_saga_message_is_lost_in_transit(transport):
    with WAYS[transport]():  # It skips without what the transport needs.
        finished = campaign(
            "sqlite", transport=transport, deliveries=0, sagas=20, faults=12, hung=0
        )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " at a commit: " in finished.stdout


def test_a_consumer_that_acknowledges_too_early_is_caught():
    with WAYS["redis"]():
        plan = {"deliveries": 0, "sagas": 20, "faults": 12, "hung": 0}
        finished = campaign("sqlite", transport="redis", plant="early_acknowledgement", **plan)
    assert "VIOLATION lost in transit" in finished.stdout, finished.stdout + finished.stderr


def test_a_worker_that_retries_a_lost_reply_blindly_is_caught():
    finished = campaign(
        "sqlite",
        deliveries=1000,
        sagas=0,
        faults=0,
        hung=0,
        poison=0,
        workers=1,
        plant="blind_retry",
    )
    assert finished.returncode == 1, finished.stdout + finished.stderr
    assert "VIOLATION repeated against its policy" in finished.stdout


SOUND = Evidence(
    committed={"p.0000": "park", "o.0000": "ordered", "o.0001": "ordered", "s": "saga"},
    states=dict.fromkeys(["p.0000", "o.0000", "o.0001"], "acknowledged") | {"s": "completed"},
    effects=[("p.0000", b""), ("o.0000", b""), ("o.0001", b""), ("o.0000", b"")],
    money=[("s", PRICE)],
    movements=[("s", "reserve"), ("s", "ship")],
    units=STOCK - 1,
)


def moved(*movements):
    return {"movements": [*SOUND.movements, *movements]}


def received(times):
    """A message to the inbox, whose handler's row is there so many times."""
    return moved(*[("i", "received")] * times) | {
        "committed": SOUND.committed | {"i": "inbox"},
        "states": SOUND.states | {"i": "acknowledged"},
    }


@pytest.mark.parametrize(
    ("tampering", "verdict"),
    [
        ({}, None),
        ({"effects": SOUND.effects[1:]}, "lost"),
        ({"committed": SOUND.committed | {"x.0000": "retry"}}, "lost"),
        ({"effects": [*SOUND.effects, ("x.0000", b"")]}, "sent though rolled back"),
        ({"effects": [*SOUND.effects, ("p.0000", b"")]}, "repeated against its policy"),
        ({"effects": [*SOUND.effects, ("o.0000", b"other")]}, "changed between attempts"),
        ({"effects": SOUND.effects[::2] + SOUND.effects[1::2]}, "out of order"),
        ({"states": SOUND.states | {"o.0001": "attempting"}}, "unfinished"),
        ({"states": SOUND.states | {"s": "compensated"}}, "not conserved"),
        ({"money": SOUND.money * 2}, "not conserved"),
        ({"units": STOCK}, "not conserved"),
        (moved(("s", "abort")), "completed despite an abort"),
        (moved(("s", "abort")) | {"lost_aborts": {"s"}}, None),
        (moved(("s", "needs approval"), ("s", "email")), "completed without approval"),
        (moved(("s", "needs approval"), ("s", "signal")), "wrong number of emails"),
        ({"unreceived": {"c"}}, "lost in transit"),
        ({"dead_letters": ["saga_command_retry_exhausted"]}, "dead letter"),
        (received(1), None),
        (received(0), "lost"),
        (received(2), "repeated against its policy"),
    ],
)
def test_the_judge_finds_each_kind_of_violation(tampering, verdict):
    found = [each.partition(":")[0] for each in violations(replace(SOUND, **tampering))]
    assert found == ([verdict] if verdict else [])
