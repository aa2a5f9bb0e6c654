"""Each property of a keyring catches a planted fault, and the reduction hides none."""

import hashlib

import pytest

from duraspec import credentials
from duraspec.verify._search import explore
from duraspec.worlds import explorations_of
from tests.seeded.credentials import SLIPS
from tests.support.exploring import assert_reduction_agrees, counterexample
from tests.support.rewriting import rewritten

WORLD = explorations_of("credentials")[0]
CLAIMS = [each.name for each in (*WORLD.machine.invariants, *WORLD.properties, *WORLD.liveness)]


@pytest.mark.parametrize("name", CLAIMS)
def test_every_property_catches_a_planted_fault(name):
    with rewritten(*SLIPS[name]):
        assert counterexample(WORLD, WORLD.machine, name).commands


def test_a_generation_that_is_used_again_is_caught_by_going_a_b_a():
    with rewritten(*SLIPS["change_voids_grant"]):
        commands = counterexample(WORLD, WORLD.machine, "change_voids_grant").commands
    assert [each.type for each in commands] == [
        "publish",
        "verify",
        "publish",
        "publish",
        "confirm",
    ]


def test_the_specification_keeps_every_property():
    found = explore(WORLD)
    assert found.violations == {}
    assert "expiry_stops_entries" in found.examples


def test_states_with_one_key_have_one_future():
    depth, merged = assert_reduction_agrees(WORLD, most_steps=8_000, most_twins=2)
    assert depth >= 5
    assert merged > 0


def test_a_result_contract_is_the_digest_that_the_manual_describes():
    digest = hashlib.sha256(b"napp-saga-http-result\x00" + b"\xab" * 32).hexdigest()
    assert credentials.result_contract("ab" * 32) == digest
    assert credentials.key_id("ab" * 32) == digest[:16]
