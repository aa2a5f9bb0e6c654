"""Both runners with each kind of request, against the explorer's model of an authority."""

import asyncio
import threading
from dataclasses import replace

import pytest

from duraspec import exact, recovery
from duraspec.exact import Disposition, Error, Outcome
from duraspec.worlds._exact import _apis as apis
from duraspec.worlds._exact._apis import DEADLINE, EARLY, Api
from duraspec.worlds._exact._authority import Admission, Authority

GENERIC = apis.invocation(Api.CREATE_AND_CONFIRM)


class Server:
    def __init__(self, api=Api.CREATE_AND_CONFIRM, *, loses_replies=False):
        self.api, self.loses_replies = api, loses_replies
        self.model, self.calls = Authority(), []

    def __call__(self, call):
        self.calls.append(call.type)
        if isinstance(call, exact.Submit):
            self.model = self.model.submit(call, Admission.WHOLE)
            if self.loses_replies:
                raise ConnectionResetError
        return apis.answer(self.api, self.model, call, 0, EARLY)


@pytest.fixture(params=["blocking", "async"])
def run(request):
    def either(*arguments, clock=lambda: EARLY, **options):
        if request.param == "blocking":
            return recovery.run(*arguments, clock=clock, **options)
        return asyncio.run(recovery.run_async(*arguments, clock=clock, **options))

    return either


@pytest.fixture
def journal(tmp_path):
    with recovery.Journal(tmp_path / "journal") as opened:
        yield opened


@pytest.mark.parametrize("api", [Api.APPEND, Api.DOCUMENT, Api.INDEX, Api.CREATE_AND_CONFIRM])
def test_a_lost_reply_is_resolved_and_stored(run, journal, api):
    server = Server(api, loses_replies=True)
    finished = run(apis.invocation(api), server, store=journal)
    assert finished.result.outcome == Outcome.RESOLVED
    assert (server.calls.count("submit"), journal.load()) == (1, finished.record)
    assert run(apis.invocation(api), None, store=journal) == finished


def test_without_a_store_the_caller_keeps_the_record(run):
    def never_sending(call):
        if isinstance(call, exact.Submit):
            raise recovery.NotSentError
        return Server()(call)

    options = replace(GENERIC.options, durable=False)
    first = run(replace(GENERIC, options=options), never_sending)
    assert first.result.outcome == Outcome.NOT_SUBMITTED
    server = Server()
    second = run(replace(GENERIC, options=replace(options, record=first.record)), server)
    assert (second.result.outcome, server.calls) == (Outcome.APPLIED, ["submit"])


def test_a_process_that_was_stopped_past_the_deadline_sends_nothing(run, journal):
    def clock():
        return DEADLINE if journal.load().phase == "submission_started" else EARLY

    server = Server()
    finished = run(GENERIC, server, store=journal, clock=clock)
    assert (finished.result.outcome, server.calls) == (Outcome.NOT_SUBMITTED, ["prepare"])


def test_cancelling_stops_before_the_next_write(run, journal):
    cancel, server = threading.Event(), Server()

    def authority(call):
        cancel.set()
        return server(call)

    assert run(GENERIC, authority, store=journal, cancel=cancel).error == Error.CANCELLED
    assert (journal.load().phase, server.calls) == ("initialized", ["prepare"])


@pytest.mark.parametrize(
    ("failure", "error"),
    [
        *((recovery.RecordStoreError(each, "no"), f"store_{each}") for each in recovery.Problem),
        (recovery.ConflictError(None), "store_malformed"),
        (KeyError(), "store_internal"),
    ],
)
def test_nothing_is_sent_unless_its_start_was_stored(run, journal, monkeypatch, failure, error):
    def failing(expected, record, sound=journal.compare_and_swap):
        if record.phase == "submission_started":
            raise failure
        sound(expected, record)

    monkeypatch.setattr(journal, "compare_and_swap", failing)
    server = Server()
    assert (run(GENERIC, server, store=journal).error, server.calls) == (error, ["prepare"])


def test_a_broken_clock_and_a_missing_store_are_reported(run, journal):
    assert run(GENERIC, None, store=journal, clock=lambda: 1 / 0).error == Error.CLOCK_UNAVAILABLE
    with pytest.raises(recovery.RecoveryError, match="give a store"):
        run(GENERIC, Server())


def test_an_async_submit_that_hangs_is_given_up_as_unknown(journal):
    async def authority(call):
        if isinstance(call, exact.Prepare):
            return Server()(call)
        return await asyncio.Event().wait()

    running = recovery.run_async(GENERIC, authority, store=journal, clock=lambda: DEADLINE - 5)
    assert asyncio.run(running).result.outcome == Outcome.INDETERMINATE
    assert journal.load().submission_disposition == Disposition.INDETERMINATE
