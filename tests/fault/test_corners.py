"""The invariants notice one fault at a time, and the codec refuses numbers out of range."""

from dataclasses import replace

import pytest

from duraspec import fault
from duraspec.fault import Category, Disposition, Phase
from duraspec.fault._scalars import Ordinal
from duraspec.wire import WireError, codec, machine_codec

RULE = fault.Rule(Phase.PROCESS, Category.TIMEOUT, retry=True, skip=Disposition.ROLLBACK)
POLICY = fault.Policy("v1", (RULE,), 1, 16, 1, fault.NoBackoff())
TIMEOUT = fault.Fault(Phase.PROCESS, 7, Category.TIMEOUT, fault.Evidence(True, True, True))


def test_the_invariants_notice_a_repeated_key_a_foreign_phase_and_a_skip_too_many():
    budget = None
    start = fault.Start(POLICY, fault.DeliveryMode.AT_LEAST_ONCE)
    for command in (start, TIMEOUT, fault.Wake(), TIMEOUT):
        budget = fault.step(budget, command).state

    def broken(**change):
        faulty = replace(budget, **change)
        return {each.name for each in fault.MACHINE.invariants if not each.holds(faulty)}

    foreign = replace(budget.reservations[0], phase=Phase.LISTENER)
    assert broken() == set()
    assert broken(reservations=budget.reservations * 2) == {"retry_state_bounded"}
    assert broken(reservations=(foreign,)) == {"retry_state_bounded"}
    assert broken(pending_skips=budget.pending_skips * 2) == {"skips_bounded"}


@pytest.mark.parametrize("ordinal", [-1, 2**32, True])
def test_what_is_no_unsigned_number_is_not_decoded(ordinal):
    with pytest.raises(WireError, match="ordinal"):
        machine_codec(fault.MACHINE).call("retry_permitted", {"retry_limit": 1, "ordinal": ordinal})


def test_the_schema_allows_the_least_number_that_the_codec_reads():
    assert codec(Ordinal).decode(0) == codec(Ordinal).schema()["minimum"]
