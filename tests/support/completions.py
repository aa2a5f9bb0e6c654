"""A store of completions with one destination, and short ways to fill it."""

import pytest

from duraspec.completion import Scope, http_destination
from duraspec.sql import Completions, RejectedError

HOOK = http_destination(Scope("default", "default"), "hook", "http://127.0.0.1:9/hook")
NOW = 1_000
LEASE = 30_000
RETIRABLE = 91 * 86_400_000


def configured(database, *name, **options):
    completions = Completions(database, *name, **options)
    completions.configure(HOOK)
    return completions


def waiting(completions, *names):
    """For each name, a task and a subscription of that name."""
    for name in names:
        completions.track(name)
        completions.subscribe(name, "hook", subscription_id=name, now=NOW)


def pending(completions, *names):
    waiting(completions, *names)
    for name in names:
        completions.end(name, now=NOW)


def exhausted(completions, name):
    pending(completions, name)
    for attempt in range(9):
        completions.lease(HOOK, now=NOW + attempt * LEASE)


def leased_ids(completions, limit=16, now=NOW):
    return [each.delivery.subscription_id for each in completions.lease(HOOK, limit, now=now)]


def refusal(function, *arguments, **keywords):
    with pytest.raises(RejectedError) as raised:
        function(*arguments, **keywords)
    return raised.value.reason
