"""A payment that was made, one whose reply was lost, and a record with the largest numbers."""

from contextlib import suppress

from duraspec import exact
from duraspec.recovery import UnfinishedError
from duraspec.sql import RecoveryRecords
from tests.support.recovering import NO_WAIT, Provider

INTENT = exact.Intent(
    format_version=2,
    mutation_kind=exact.Kind.DOCUMENT,
    request_sha256="b" * 64,
    cluster_id="c" * 32,
    collection_id="d" * 32,
    index=exact.Resource("index", "events\0\N{GRINNING FACE}", "a" * 32),
    caller_action_id="e" * 64,
    effect_deadline_unix_millis=2**64 - 1,
)


def populate(database):
    records = RecoveryRecords(database)
    once = Provider((True, None), (True, TimeoutError())).once(records, clock=lambda: 1_000)
    once.run("paid", {"cents": 5})
    with suppress(UnfinishedError):
        once.run("lost", {"cents": 7}, patience=NO_WAIT)
    for command in (exact.Open(INTENT), exact.ClockObserved(2**63)):
        records.apply("far", command)


def check(database):
    records, provider = RecoveryRecords(database), Provider()
    far = records.find("far")
    assert (far.intent, far.last_observed_unix_millis) == (INTENT, 2**63)
    assert [each.key for each in records.records(outcome="unfinished")] == ["far", "lost"]

    once = provider.once(records, clock=lambda: 2_000)
    assert once.run("paid", {"cents": 5}).value.value == {"charge": 1}
    assert once.run("lost", {"cents": 7}).state == "applied"
    assert provider.requests == [records.find("lost").preparation.value.value["key"]]
