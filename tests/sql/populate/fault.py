"""Batch steps that are backing off, in doubt and completed."""

from duraspec import fault
from duraspec.fault import Category, Disposition, Outcome, Phase, Status
from duraspec.sql import FaultBudgets

POLICY = fault.Policy(
    revision="v1",
    rules=(fault.Rule(Phase.PROCESS, Category.TIMEOUT, True, Disposition.ROLLBACK),),
    retry_limit=1,
    retry_state_limit=4,
    skip_limit=2**64 - 1,
    backoff=fault.Exponential(100, 2, 1_000),
)
START = fault.Start(POLICY, fault.DeliveryMode.ATOMIC_SAME_RESOURCE)
TIMEOUT = fault.Fault(Phase.PROCESS, 2**63, Category.TIMEOUT, fault.Evidence(True, True, True))


def populate(database):
    budgets = FaultBudgets(database)
    for step, commands in {
        "waiting": (START, fault.Crash(), fault.Restart(), TIMEOUT),
        "doubtful": (START, TIMEOUT, fault.Wake(), TIMEOUT),
        "done": (START, fault.Commit(Outcome.COMMITTED), fault.Complete()),
    }.items():
        for command in commands:
            budgets.apply(step, command)
    budgets.apply("doubtful", fault.Commit(Outcome.UNKNOWN), checkpoint={"line": 3})


def check(database):
    budgets = FaultBudgets(database)
    assert budgets.find("done").budget.status == Status.COMPLETED

    crashed, waiting = budgets.attempts("waiting")
    assert (crashed.budget.failure, waiting.budget.status) == ("crashed", Status.BACKING_OFF)
    attempt = budgets.begin("waiting", POLICY, take_over=True)
    again = attempt.fault(Phase.PROCESS, 2**63, Category.TIMEOUT, TIMEOUT.evidence, connection=None)
    assert again == fault.Skip(Disposition.ROLLBACK)

    recovered = budgets.recover("doubtful", applied=True)
    assert (recovered.budget.skips.process, recovered.checkpoint.value) == (1, {"line": 3})
