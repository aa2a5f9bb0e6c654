"""Each guarantee of a dispatcher holds for a sound one, and catches a planted fault."""

import json
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from duraspec.conformance import PythonTarget, conform, replay
from duraspec.guarantees import OF_A_DISPATCHER, Dispatcher


@dataclass
class Row:
    id: str
    payload: str
    key: str | None
    attempts: int = 0
    finished: bool = False


class Sound(Dispatcher):
    """Sends one at a time, in chunks, with the id in the body."""

    claims, max_attempts, patience, id_field = OF_A_DISPATCHER, 4, 1.5, "id"
    life = None

    def reset(self):
        self.life, self.rows = None, []

    close = reset

    def enqueue(self, payload, key=None):
        self.rows.append(Row(uuid4().hex, payload, key))

    enqueue_in_order = enqueue

    def restart(self, url):
        self.life = life = object()
        threading.Thread(target=self.work, args=(urlsplit(url).port, life), daemon=True).start()

    def work(self, port, life):
        while self.life is life:
            for row in list(self.rows):
                if self.life is life and self.is_due(row):
                    self.attempt(row, port)
            time.sleep(0.005)

    def is_due(self, row):
        line = (it for it in self.rows if not it.finished and it.key == row.key)
        is_first = row.key is None or next(line, None) is row
        return is_first and not row.finished and row.attempts < self.max_attempts

    def attempt(self, row, port):
        row.attempts += 1
        connection = HTTPConnection("127.0.0.1", port, timeout=0.25)
        try:
            body = json.dumps({"id": self.id_of(row), "data": row.payload}).encode()
            connection.request("POST", "/", iter([body[:9], body[9:]]))
            row.finished |= connection.getresponse().status == 200
        except (OSError, HTTPException) as error:
            row.finished |= self.gives_up_at(error)
        finally:
            connection.close()

    def id_of(self, row):
        return row.id

    def gives_up_at(self, error):
        return False


class TakesADroppedReplyForSuccess(Sound):
    def gives_up_at(self, error):
        return isinstance(error, ConnectionError)


class NumbersItsAttempts(Sound):
    def id_of(self, row):
        return f"{row.id}-{row.attempts}"


class CountsInMemory(Sound):
    def restart(self, url):
        for row in self.rows:
            row.attempts = 0
        super().restart(url)


class PassesARetryingMessage(Sound):
    def is_due(self, row):
        return not row.finished and row.attempts < self.max_attempts


STORIES = {
    "no_loss": (
        TakesADroppedReplyForSuccess,
        "the message arrives and loses its reply; the message never comes again",
    ),
    "stable_ids": (NumbersItsAttempts, "the message arrives and is accepted; its id has changed"),
    "bounded_attempts": (CountsInMemory, "the dispatcher is restarted; the message arrives"),
    "order_kept": (PassesARetryingMessage, "is not yet accepted"),
}


@pytest.mark.parametrize("name", OF_A_DISPATCHER)
def test_a_planted_fault_is_caught_and_replayed(name, tmp_path):
    dispatcher, story = STORIES[name]
    target = PythonTarget(type("Faulty", (dispatcher,), {"claims": [name]}))
    report = conform(target, effort=0, fail_fast=True, save=tmp_path)
    (broken,) = (each for each in report.guarantees[0].results if each.verdict == "broken")
    assert story in broken.counterexample.story
    assert report.summary.exit_status == 1
    saved = tmp_path / f"dispatcher-guarantees-{name}.jsonl"
    assert replay(saved, target=target).summary.exit_status == 1


def test_what_a_dispatcher_lacks_is_not_checkable():
    class Plain(Sound):
        claims, id_field, patience = ["no_loss"], "webhook-id", 10
        enqueue_in_order = Dispatcher.enqueue_in_order

        def _declaration(self):
            return super()._declaration() | {"max_attempts": None}

    report = conform(PythonTarget(Plain), effort=0)
    verdicts = [each.verdict for each in report.guarantees[0].results]
    assert verdicts == ["holds", "not_checkable", "not_checkable", "not_checkable"]


def test_an_adapter_that_starts_nothing_fails_its_self_check():
    class Idle(Sound):
        patience = 0.05

        def restart(self, url):
            pass

    report = conform(PythonTarget(Idle))
    assert "no POST with the payload in its body reached the URL" in report.broken
    assert report.summary.exit_status == 2
