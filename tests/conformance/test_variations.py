"""The random phase finds faults that no command on offer sets off."""

from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Literal

import pytest

from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.core import Accepted, Machine, Rejected, Status, edges, frozen
from duraspec.worlds import World


@frozen
class Loan:
    lender: str
    borrower: str
    amount: int


@frozen
class Command:
    type: Literal["lend", "repay"]
    lender: str
    borrower: str
    amount: int


class Reason(StrEnum):
    REFUSED = "refused"


def step(loan, command, *, most=7_919, longest=333, debtor="borrower"):
    if command.type == "lend":
        if loan is None and 0 < command.amount <= most and len(command.lender) <= longest:
            return Accepted(Loan(command.lender, command.borrower, command.amount))
    elif loan and loan.amount and command.borrower == getattr(loan, debtor):
        return Accepted(replace(loan, amount=0))
    return Rejected(Reason.REFUSED)


LOANS = Machine(
    name="loans",
    state_type=Loan,
    command_type=Command,
    step=step,
    reasons=tuple(Reason),
    status=lambda _: "lent",
    statuses=(Status("lent"),),
    edges=(*edges([None], "lend", ["lent"]), *edges(["lent"], "repay")),
)


class TameWorld(World):
    """Its amounts are small, its names short, and everybody lends to themselves."""

    machine = LOANS

    def start(self):
        return None

    def commands(self, loan, ghost, pick):
        who = loan.borrower if loan else "ann"
        return [Command("lend", who, who, 5), Command("repay", who, who, 5)]


WORLD = TameWorld()


def status_of(slip, phases):
    port = replace(LOANS, step=partial(step, **slip))
    target = PythonTarget(partial(Specification, port))
    return conform(target, WORLD, phases=phases, effort=0.03).summary.exit_status


@pytest.mark.parametrize(
    "slip",
    [{"most": 7_918}, {"most": 7_920}, {"longest": 332}, {"longest": 334}, {"debtor": "lender"}],
    ids=str,
)
def test_a_limit_off_by_one_or_a_mixed_up_field_is_caught_only_by_variations(slip):
    assert status_of(slip, ["fixtures", "tour"]) == 0
    assert status_of(slip, ["random"]) == 1


def test_a_faithful_port_passes():
    assert status_of({}, ["random"]) == 0
