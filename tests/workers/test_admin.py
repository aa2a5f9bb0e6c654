"""`duraspec admin`, called in this process on each database."""

import json
import sys
from datetime import timedelta
from typing import NamedTuple

import pytest

import duraspec.sql
from duraspec import saga
from duraspec.cli import main
from duraspec.cli._admin import _sagas, _verbs, _view, _views
from duraspec.completion import TryAgain
from duraspec.outbox import Acknowledged, Refused, Retryable, Unknown
from duraspec.sql import Capabilities, Completions, Outbox, Sagas, ScratchDatabase
from duraspec.workers import Worker
from tests.support.databases import on, table_of
from tests.workers.services import Trip
from tests.workers.support import PATIENCE, fill, states


class Finished(NamedTuple):
    status: int
    output: str

    @property
    def json(self):
        return json.loads(self.output)

    @property
    def summary(self):
        return self.output.splitlines()[-1]


@pytest.fixture
def admin(database, capsys, monkeypatch):
    joined = lambda url, prefix: ScratchDatabase(database.engine, join=database.prefix)  # noqa: E731
    monkeypatch.setattr(duraspec.sql, "Database", joined)
    monkeypatch.setenv("DURASPEC_DB", "replaced above")
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(words, *more):
        monkeypatch.setattr(sys, "argv", ["duraspec", "admin", *words.split(), *more])
        with pytest.raises(SystemExit) as exited:
            main()
        return Finished(exited.value.code, "".join(capsys.readouterr()))

    return run


def ended(outbox, destination, count, outcome, **options):
    ids = fill(outbox, destination, count, now=None, **options)
    outbox.settle((each, outcome) for each in outbox.begin(outbox.claim()))
    return ids


def test_deliveries_are_listed_tried_out_changed_and_audited(database, admin, monkeypatch):
    for module in (_view, _views, _verbs, _sagas):
        monkeypatch.setattr(module, "PAGE", 2)
    mail, hooks = Outbox(database, "mail"), Outbox(database, "hooks")
    parked = ended(mail, "a", 5, Unknown("lost\x1b[2J"))
    ended(mail, "b", 1, Refused("no"))
    fill(hooks, "a", 1, now=None)

    assert admin("status --json").json["counts"] == [
        {"machine": "outbox", "store": "hooks", "state": "queued", "count": 1},
        {"machine": "outbox", "store": "mail", "state": "rejected", "count": 1},
        {"machine": "outbox", "store": "mail", "state": "unknown_outcome", "count": 5},
    ]
    listed = admin("list outbox --state unknown_outcome,queued --limit 4")
    assert listed.summary == "4 listed; there are more, so raise --limit"
    assert "lost\\x1b[2J" in listed.output
    records = admin("list outbox --store mail --destination a --json").json["records"]
    assert [each["id"] for each in records] == parked

    tried = admin("retry outbox --destination a --dry-run")
    assert tried == (0, tried.output)
    assert tried.summary == "retry: 5 would be changed, 0 refused"
    assert states(mail) == {"rejected": 1, "unknown_outcome": 5}
    assert database.audit_trail() == []

    assert admin(f"dead-letter outbox {parked[0]} --actor ops --reason", "asked them").status == 0
    assert admin("retry outbox --state unknown_outcome --limit 3").status == 0
    assert states(mail) == {"queued": 3, "rejected": 1, "unknown_outcome": 1, "dead_lettered": 1}
    (entry,) = admin(f"audit outbox {parked[0]} --json").json["entries"]
    assert (entry["actor"], entry["details"]["reason"]) == ("ops", "asked them")
    assert [each["number"] for each in admin("audit --limit 2 --json").json["entries"]] == [
        each.number for each in database.audit_trail()[-2:]
    ]

    mixed = admin(f"retry outbox {parked[1]} {parked[4]} --json")
    assert mixed.status == 1
    assert [each.get("refused") for each in mixed.json["results"]] == ["not_applicable", None]
    assert admin("cancel outbox --store hooks --kind test").status == 0
    assert states(hooks) == {"cancelled": 1}


@on("sqlite")
def test_a_delivery_is_shown_without_its_payload_token_or_credential(database, admin):
    outbox = Outbox(database)
    outbox.enqueue("a", "test", "hush-payload", delivery_id="d", credential_ref="hush-credential")
    outbox.claim(attempt_tokens=["hush-token"])
    assert "state: claimed" in admin("show outbox d").output
    assert "hush" not in admin("show outbox d").output + admin("list outbox --json").output
    assert admin("show outbox d --data --json").output.count("hush") == 1


@on("sqlite")
def test_skipping_a_failed_delivery_lets_the_next_of_its_key_go(database, admin):
    outbox = Outbox(database)
    _, second = ended(outbox, "a", 2, Refused("no"), ordering_key="k")
    assert outbox.claim() == []
    assert admin("skip outbox --ordering-key k").summary == "skip: 1 changed, 0 refused"
    assert [each.delivery_id for each in outbox.claim()] == [second]


def test_exhausted_subscriptions_are_rearmed(database, admin):
    completions = Completions(database)
    destination = completions.configure("hook", "http://127.0.0.1/hush")
    completions.track("task")
    name = completions.subscribe("task", "hook", now=0).subscription_id
    completions.end("task", now=0)
    for hour in range(8):
        (lease,) = completions.lease(destination, now=hour * 3_600_000)
        completions.settle([lease.result(TryAgain("http_500"))], now=hour * 3_600_000)

    assert "exhausted" in admin("status completion").output
    seen = admin("list completion --state exhausted").output + admin("show completion", name).output
    assert (seen.count("http_500"), seen.count("hush")) == (2, 0)
    assert admin("rearm completion --destination hook --dry-run").status == 0
    assert completions.status(name).state == "exhausted"
    assert admin("rearm completion --destination hook").status == 0
    assert (completions.status(name).state, completions.status(name).generation) == ("pending", 2)
    assert "not_exhausted" in admin("rearm completion", name).output


def test_sagas_are_paused_resumed_retried_and_closed(database, admin):
    trip = Trip(database)
    worker = Worker().orchestrate(trip.sagas, *trip.services)
    first, second = trip.start("a", "full"), trip.start("b", "full")

    assert admin("pause saga --workflow trip --reason deploy").summary.startswith(
        "pause: 2 changed"
    )
    assert admin("list saga --paused").output.count("running (paused)") == 2
    assert admin("resume saga --paused --reason done --dry-run").status == 0
    assert trip.sagas.get(first).is_paused
    assert admin("resume saga --paused --reason done").status == 0

    trip.before = lambda call: call.phase == "compensate" and call.halted("stuck")
    assert worker.drain(PATIENCE)
    assert admin("list saga --state manual_intervention").output.count("compensation_halted") == 2
    assert admin("list participant --state needs_attention").summary == "2 listed"
    assert len(admin("show participant --json", first).json["records"]) == 2
    assert "no_resolver" in admin("retry-resolution saga --reason why", first).output

    trip.before = lambda call: None
    assert admin("retry-compensation saga --reason fixed", first).status == 0
    assert admin("close saga --state manual_intervention --reason", "by hand").status == 0
    assert worker.drain(PATIENCE)
    assert [trip.status(first), trip.status(second)] == ["compensated", "manually_closed"]
    (shown,) = admin("show saga --json", second).json["records"]
    assert [each["action"] for each in shown["audit"]] == ["pause", "resume", "manual_close"]
    assert "input" not in shown["record"]
    assert "input: full" in admin("show saga --data", second).output


def test_a_saga_is_found_by_key_or_age_and_explains_itself(database, admin):
    trip, hour = Trip(database), 3_600_000
    old, _ = trip.start("ORDER-1", "full", now=database.now() - hour), trip.start("ORDER-2")
    with database.engine.begin() as connection:  # Its first step is not to time out.
        connection.execute(table_of(database, "saga_timers").delete())
    (failing,) = trip.sagas.outbox.begin(trip.sagas.outbox.claim(1))
    trip.sagas.outbox.settle([(failing, Retryable("handling raised KeyError"))])
    assert "handling raised KeyError" in admin("show saga ORDER-1").output

    trip.before = lambda call: call.phase == "compensate" and call.halted("no_refunds")
    assert Worker().orchestrate(trip.sagas, *trip.services).drain(PATIENCE)

    for option in ("--older-than 30m", "--key ORDER-1"):
        assert [each["id"] for each in admin(f"list saga --json {option}").json["records"]] == [old]
    (shown,) = admin("show saga ORDER-1 --json").json["records"]
    record = shown["record"]
    first, *later = (each["at"] for each in record["transitions"])
    assert (shown["id"], first, min(later) >= first + hour) == (old, record["started_at"], True)
    undo = record["commands"][-1]
    assert (undo["phase"], undo["answer"], undo["sends"]) == ("compensate", "halted", 1)
    assert record["commands"][0]["failure"] == "handling raised KeyError"
    advice = f"duraspec admin continue saga {old} --reason WHY"
    text = admin("show saga ORDER-1").output
    assert "held_because: the undo of flight asked for a person (no_refunds)" in text
    assert advice in text
    assert advice in admin("retry-resolution saga ORDER-1 --reason why").output

    record = "record saga ORDER-1 --step flight --reason by-hand --outcome"
    assert "nothing_unresolved" in admin(record, "succeeded").output
    assert "one of succeeded, failed" in admin(record, "maybe").output
    assert admin(record, "undone").status == 0
    assert Worker().orchestrate(trip.sagas, *trip.services).drain(PATIENCE)
    assert (trip.status(old), trip.flight.gates(saga_id=old)[0].stage) == ("compensated", "undone")


@on("sqlite")
def test_a_waiting_saga_is_signalled_or_aborted(database, admin):
    sagas, loan = Sagas(database), saga.workflow("loan", saga.Wait("approval"))
    sagas.register(loan)
    ids = [sagas.start(loan, key).saga_id for key in "abc"]
    assert f"admin signal saga {ids[0]} --step approval" in admin("show saga a").output
    assert "should be JSON" in admin("signal saga a --step approval --output {").output
    assert admin("signal saga a --step approval --actor ada --output 7").status == 0
    assert admin("signal saga b --step approval --rejected too_risky").status == 0
    assert admin("abort saga --workflow loan --reason withdrawn").summary.startswith("abort: 1 ")
    assert [sagas.get(each).status for each in ids] == ["completed", "compensated", "compensated"]
    assert database.audit_trail(subject=ids[0])[0].actor == "ada"


@on("sqlite")
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("explode", "unknown verb 'explode'"),
        ("list", "name the machine: outbox or completion"),
        ("retry saga x", "after retry, name the machine: outbox"),
        ("retry outbox", "needs ids, or a filter"),
        ("retry outbox only mistyped", "there is no record 'mistyped'"),
        ("retry outbox both", "choose with --store"),
        ("retry outbox only --state rejected", "with ids takes no --state"),
        ("retry outbox --workflow trip", "takes no --workflow"),
        ("retry outbox --destination=", "is empty"),
        ("list outbox --state dead", "choose from queued"),
        ("list outbox --store other", "those that do: 'one', 'two'"),
        ("pause saga x", "needs a --reason"),
        ("list saga --older-than soon", "is no length of time"),
        ("show outbox", "needs an id"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(database, admin, words, complaint):
    for store, name in [("one", "only"), ("one", "both"), ("two", "both")]:
        ended(Outbox(database, store), "a", 1, Refused("no"), delivery_id=name)
    finished = admin(words)
    assert finished.status == 2
    assert complaint in finished.output
    assert database.audit_trail() == []


@on("sqlite")
def test_support_sees_the_attempts_and_resends_and_retries_in_bulk(database, admin):
    hooks = Outbox(database, "hooks")
    first, _ = ended(hooks, "a", 2, Acknowledged())
    ended(hooks, "b", 1, Acknowledged())
    (failing,) = ended(hooks, "a", 1, Retryable("http_503", retry_after_ms=10**9))
    (attempt,) = admin("show outbox --json", failing).json["records"][0]["record"]["history"]
    assert (attempt["attempt"], attempt["cause"]) == (1, "http_503")
    assert "http_503" in admin("show outbox", failing).output

    assert admin("resend outbox --destination a --until 1h").summary.startswith("resend: 0 changed")
    assert admin("resend outbox --destination a --since 1h --new-id").status == 0
    assert admin("resend outbox", first).status == 0
    assert admin("resend outbox", failing).status == 1
    assert states(hooks) == {"queued": 3, "acknowledged": 2, "retry_scheduled": 1}
    assert admin("retry-now outbox --destination a --since 2001-01-01T00:00Z").status == 0
    assert len(hooks.claim(now=database.now())) == 4
    assert "with its zone" in admin("list outbox --since 2001-01-01T00:00").output


@on("sqlite")
def test_a_destination_is_paused_limited_and_resumed(database, admin):
    hooks = Outbox(database, "hooks")
    fill(hooks, "a", 3, now=0)
    assert admin("pause destination a --dry-run").status == 0
    assert hooks.destinations() == []
    assert admin("pause destination a --reason moving --actor ada").status == 0
    assert admin("set-rate destination a --per-second 0.5").status == 0
    assert hooks.claim() == []
    _, listed, _ = admin("list destination").output.splitlines()
    assert listed.split() == ["hooks", "a", "paused", "-", "0.5"]
    assert admin("resume destination --state paused").summary == "resume: 1 changed, 0 refused"
    assert len(hooks.claim()) == 1
    entries = admin("audit destination a --json").json["entries"]
    assert [each["action"] for each in entries] == ["pause", "set_rate", "resume"]


def test_capabilities_are_listed_by_replica(database, admin):
    capabilities, flight = Capabilities(database), Trip(database).flight
    for name, now in (("gone", database.now() - 200_000), ("here", None)):
        offered = capabilities.describe(flight, f"http://{name}.test/in", replica=name)
        capabilities.register(offered, lease=timedelta(minutes=2), now=now)
    listed = admin("list capability --state lapsed").output
    assert "http://gone.test/in" in listed
    assert "here" not in listed
    (shown,) = admin("show capability here --json").json["records"]
    assert [each["action"] for each in shown["audit"]] == ["register"]
