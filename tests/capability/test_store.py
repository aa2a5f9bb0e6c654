"""What `Capabilities` does besides the machine's commands, which `conform` checks."""

from datetime import timedelta

import pytest

from duraspec import saga
from duraspec.sql import Capabilities, Participant, RejectedError, Sagas

ORDER = saga.workflow(
    "order",
    saga.Step("reserve", owner="stock"),
    saga.Wait("approval"),
    saga.Step("charge", owner="bank"),
)
LEASE = timedelta(seconds=5)


def offer(capabilities, step, replica="a"):
    service = Participant(capabilities.database, ORDER.step_named(step).owner)
    service.register(ORDER, step, execute=print, compensate=print)
    return capabilities.describe(service, "HTTP://A.test:80/in", replica=replica)


def test_a_refusal_by_the_catalog_or_the_replicas_changes_neither(database):
    sagas, capabilities = Sagas(database), Capabilities(database, allow=["http://*.test"])

    def stage_after(to, now, **options):
        try:
            capabilities.advance("order", 1, to, now=now, **options)
        except RejectedError as error:
            return error.reason, sagas.definitions()[0].lifecycle
        return sagas.definitions()[0].lifecycle

    sagas.publish(ORDER)
    capabilities.register(offer(capabilities, "reserve"), lease=LEASE, now=0)
    assert stage_after("active", 4_999) == ("no_live_replica", "candidate")
    assert stage_after("active", 5_000, live_services=["bank"]) == ("no_live_replica", "candidate")
    assert stage_after("active", 4_999, live_services=["bank"]) == "active"
    assert stage_after("active", 5_000) == "active"  # A deploy may be repeated.
    assert stage_after("retired", 5_000)[1] == "active"
    assert capabilities.export().retired == ()
    assert stage_after("deprecated", 0) == "deprecated"
    assert stage_after("retired", 4_999) == ("lease_live", "deprecated")
    assert stage_after("retired", 5_000) == "retired"
    (answer,) = capabilities.register(offer(capabilities, "reserve"), now=5_000)
    assert answer.reason == "definition_retired"


def test_a_service_in_front_of_the_store_refuses_anothers_capability(database):
    capabilities = Capabilities(database)
    both = offer(capabilities, "reserve") + offer(capabilities, "charge")
    with pytest.raises(RejectedError, match="not_owner"):
        capabilities.register(both, caller="stock")
    assert capabilities.registrations() == []
