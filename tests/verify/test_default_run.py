"""`duraspec verify`, without arguments, as a user runs it."""

import json
import re

import pytest

from duraspec._internal.catalog import OUR_NAMES
from duraspec.verify import Report, Result
from duraspec.verify._proofs import PROVED_MACHINES
from duraspec.wire import codec
from tests.support import ROOT, duraspec, require, require_module

CONTRACTS = ROOT.parent / "shared" / "contracts"
PROTOCOLS = ("outbox", "completion", "exact", "fault", "saga", "participant")


def properties_named_in(contract):
    """The first column of the tables under a heading that speaks of properties."""
    section = re.search(r"^## [^\n]*roperties\n(.*?)^## ", contract, re.MULTILINE | re.DOTALL)[1]
    cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}


@pytest.mark.timeout(900)
def test_everything_holds_and_every_property_of_the_contracts_is_reported(tmp_path):
    """One test, since the run is the suite's longest and workers would each repeat a fixture."""
    require_module("crosshair")
    finished = duraspec("verify", "--json", "result.json", cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stderr == ""
    report = codec(Report).decode(json.loads((tmp_path / "result.json").read_text()))
    assert finished.stdout.splitlines()[-1] == report.summary
    assert [machine.name for machine in report.machines] == list(OUR_NAMES)

    assert " part proved ack_wins " in finished.stdout
    for name in ("exhausted   no_send_after_cancel", "refuted     never_sent_after_cancel"):
        assert re.search(rf"{name} .*\n +[A-Z].*cancel", finished.stdout), "it needs its statement"

    for machine in report.machines:
        assert machine.explorations
        assert all(
            each.complete and each.bounds in finished.stdout for each in machine.explorations
        )
        assert machine.edges_missed == ()
        assert all(proof.confirmed and proof.witnesses for proof in machine.proofs)
        proved = any(each.result is Result.PROVED for each in machine.properties)
        assert proved == (machine.name in PROVED_MACHINES)

    require(CONTRACTS.exists(), "the contracts in ../shared/contracts")
    for protocol in PROTOCOLS:
        named = properties_named_in((CONTRACTS / f"{protocol}.md").read_text())
        family = [machine for machine in report.machines if machine.name.startswith(protocol)]
        reported = {each.name for machine in family for each in machine.properties}
        assert len(named) > 10
        assert named - reported == set(), protocol
        assert all(f" {name}" in finished.stdout for name in named)
