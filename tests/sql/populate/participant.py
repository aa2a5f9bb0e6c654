"""A participant with a step that is done, one in doubt and one fenced; and a spent nonce."""

import pytest

from duraspec import participant
from duraspec.sql import Participant, RejectedError, ReplayGuard
from tests.participant.shop import PRODUCER, command, serving

KEY = "ab" * 32
MESSAGE = participant.HttpMessage(PRODUCER, "/commands", 10, "0" * 32, b"{}")


def _verify(database):
    guard = ReplayGuard(database, "commands", key=KEY)
    guard.verify(MESSAGE, participant.http_sign(KEY, MESSAGE), now=10)


def populate(database):
    def handler(call):
        return call.unknown("slow", "ch_1") if call.envelope.step == "charge" else {"bin": "🙂"}

    service = serving(Participant(database, "stock"), handler)
    service.announce()
    commands = command(), command(step="charge"), command("cancel", saga_id="2")
    service.handle_batch(commands, producer=PRODUCER, now=10)
    _verify(database)


def check(database):
    service = serving(Participant(database, "stock"), lambda call: call.succeeded())
    assert service.announced().steps == service.steps
    commands = command(), command(attempt=2), command("resolve", "charge"), command(saga_id="2")
    again, replayed, resolved, late = service.handle_batch(commands, producer=PRODUCER)
    assert (again.handled, late.handled) == ("duplicate", "suppressed")
    assert (replayed.result.output.value, resolved.result.output.value) == ({"bin": "🙂"}, "ch_1")
    with pytest.raises(RejectedError, match="replay_detected"):
        _verify(database)
