"""Each property of the registry's worlds catches a planted fault."""

import pytest

from duraspec.verify._search import explore
from duraspec.worlds import Pick, explorations_of, world_of
from tests.seeded.capability import SLIPS
from tests.support.exploring import counterexample
from tests.support.rewriting import rewritten

OVER_HTTP, BEHIND_A_BROKER = explorations_of("capability")
CLAIMS = (*OVER_HTTP.machine.invariants, *OVER_HTTP.properties, *OVER_HTTP.liveness)


def test_every_property_holds():
    assert explore(OVER_HTTP).violations == explore(BEHIND_A_BROKER).violations == {}


@pytest.mark.parametrize("name", [each.name for each in CLAIMS])
def test_a_property_catches_its_planted_fault(name):
    world = (
        BEHIND_A_BROKER
        if name in ("a_broker_has_one_endpoint", "eventually_retired")
        else OVER_HTTP
    )
    with rewritten(*SLIPS[name]):
        assert counterexample(world, world.machine, name).commands


@pytest.mark.parametrize("law", world_of("capability").laws, ids=lambda law: law.name)
def test_a_law_catches_its_planted_fault(law):
    assert all(law.holds(Pick(flavour)) for flavour in range(20))
    with rewritten(*SLIPS[law.name]):
        assert not law.holds(Pick())
