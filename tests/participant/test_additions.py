"""An operator's record at the gate, and patience with a version that is not deployed yet."""

import pytest

from duraspec import participant, saga
from duraspec.core import replace
from duraspec.participant import Deliver, rules
from duraspec.saga import Phase, RecordedOutcome, Step
from tests.participant.shop import PRODUCER, command
from tests.participant.test_data import SERVICE, says

PAST_THE_PIVOT = saga.workflow(
    "shop",
    Step("pay", owner="stock", compensation="non_compensable"),
    Step("charge", owner="stock", compensation="retriable", cancel_mode="resolve_only"),
)
RETRYING = replace(
    SERVICE, steps=tuple(participant.describe(PAST_THE_PIVOT, it) for it in PAST_THE_PIVOT.steps)
)


@pytest.mark.parametrize(
    ("has_run", "fence_only", "status"),
    [(False, True, "rejected"), (True, True, "unknown"), (True, None, "rejected")],
)
def test_a_mere_fence_does_not_settle_a_step_that_ran_meanwhile(has_run, fence_only, status):
    execute = Deliver(PRODUCER, command("execute", "charge"), says("unknown"))
    service = participant.step(SERVICE, execute).state if has_run else SERVICE
    recorded = RecordedOutcome(Phase.EXECUTE, False, None, fence_only)
    query = Deliver(PRODUCER, command("resolve", "charge", recorded=recorded))
    assert participant.step(service, query).effects[-2].envelope.status == status


def test_only_a_version_of_which_no_step_is_served_is_waited_for():
    older = replace(SERVICE.steps[0], definition_version=9)
    service = replace(SERVICE, steps=(*SERVICE.steps, older))

    def reason(**changes):
        envelope = replace(command(), **changes)
        return rules.authorize(service, PRODUCER, envelope, patience=True).reason

    assert reason(definition_version=2) == "version_unknown"
    assert reason(step="unheard_of") == "route_unauthorized"


def test_one_retriable_step_needs_the_feature():
    configure = participant.Configure("stock", SERVICE.trust, RETRYING.steps)
    assert participant.MACHINE.features(configure) == {"retriable"}


def test_a_query_about_a_retry_is_not_given_the_answer_about_the_attempt_before():
    service = RETRYING
    for attempt, found in ((1, "rejected"), (2, "succeeded")):
        for phase, answer in (("execute", "unknown"), ("resolve", found)):
            envelope = command(phase, "charge", attempt=attempt)
            change = participant.step(service, Deliver(PRODUCER, envelope, says(answer)))
            service = change.state
            assert change.effects[-2].envelope.status == answer
