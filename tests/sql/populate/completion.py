"""Subscriptions in every state, under both profiles, and a retired target."""

import pytest

from duraspec.completion import LEDGENCE, Confirmed, DeliveryResult, Reason, TryAgain
from duraspec.sql import Completions, RejectedError

URL = "http://127.0.0.1:9/hook"
START = 1_700_000_000_000
LATER = START + 1_000_000


def populate(database):
    completions = Completions(database, profile=LEDGENCE)
    hook = completions.configure("hook", URL)

    def subscribe(name, now):
        completions.track(name)
        completions.subscribe(name, "hook", subscription_id=name, now=now)

    def end_and_lease(name, now):
        subscribe(name, now)
        completions.end(name, correlation_key="order \N{GRINNING FACE}", now=now)
        return completions.lease(hook, lease_tokens=[f"token-{name}"], now=now)[0]

    completions.track("retired")
    completions.end("retired", now=0)
    completions.retire("retired", now=START)
    subscribe("waiting", START)
    end_and_lease("exhausted", START)
    for attempt in range(1, 9):
        completions.lease(hook, lease_tokens=["lost"], now=START + attempt * 30_000)
    completions.settle([end_and_lease("delivered", LATER).result(Confirmed())], now=LATER)
    completions.settle([end_and_lease("retrying", LATER).result(TryAgain("http_503"))], now=LATER)
    end_and_lease("delivering", LATER)
    subscribe("pending", LATER)
    Completions(database).end("pending", "failed", now=LATER)


def check(database):
    completions = Completions(database)
    found = completions.subscriptions()
    assert len(found) == 6
    assert all(each.state == each.subscription_id for each in found)
    assert found[0].event.value["ldgcorrelationkey"] == "order \N{GRINNING FACE}"
    with pytest.raises(RejectedError) as raised:
        completions.track("retired")
    assert raised.value.reason is Reason.TARGET_RETIRED

    result = DeliveryResult("delivering", 1, "token-delivering", Confirmed())
    assert completions.settle([result], now=LATER + 1)[0].state == "delivered"
    assert completions.retry("exhausted", 1, now=LATER + 1).generation == 2
    assert len(completions.end("waiting", now=LATER + 2)) == 1
    leases = completions.lease(completions.configure("hook", URL), 16, now=LATER + 10_000)
    assert [(each.delivery.subscription_id, each.profile == LEDGENCE) for each in leases] == [
        ("pending", False),
        ("exhausted", True),
        ("waiting", False),
        ("retrying", True),
    ]
