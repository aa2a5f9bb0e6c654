"""A delivery's life through `outbox.step`, beside the same record and guards on `transitions`."""

from contextlib import contextmanager
from functools import partial

from duraspec import outbox
from duraspec.core import Data
from duraspec.wire import codec
from tests.benchmarks import on_transitions
from tests.benchmarks.measuring import Lap, scaled

PAYLOAD = Data.of({"order": 1})
LIFE = (
    outbox.Enqueue(
        0,
        "shop",
        "orders",
        0,
        delivery_id="d1",
        destination_ref="hook",
        kind="order.paid",
        payload=outbox.Inline(PAYLOAD),
        payload_digest=outbox.payload_digest(PAYLOAD),
    ),
    outbox.Claim(10, "first"),
    outbox.Begin(20, "first"),
    outbox.Settle(30, "first", outbox.Retryable("busy")),
    outbox.Claim(2_000, "second"),
    outbox.Begin(2_010, "second"),
    outbox.Heartbeat(2_020, "second"),
    outbox.Settle(2_030, "second", outbox.Acknowledged()),
)


def live(step, commands=LIFE):
    delivery, events = None, ()
    for command in commands:
        result = step(delivery, command)
        delivery, events = result.state, events + result.effects
    return delivery, events


@contextmanager
def living(step):
    lives = scaled(5_000)

    def run():
        for _ in range(lives):
            live(step)

    lap = Lap(run, lives * len(LIFE))
    yield lap
    lap.seconds = lap.own_cpu


def test_step(contest):
    for length in range(1, len(LIFE) + 1):
        delivery, events = live(outbox.step, LIFE[:length])
        record, their_events = live(on_transitions.step, LIFE[:length])
        assert their_events == events
        expected = codec(outbox.Delivery).encode(delivery)
        for name in ("state", "generation", "available_at", "visibility_expires_at", "terminal_at"):
            assert getattr(record, name) == expected.get(name), name
    steps = {"duraspec": outbox.step, "transitions": on_transitions.step}
    laps = contest.run({name: partial(living, step) for name, step in steps.items()}, rounds=9)
    contest.report("step/transitions", laps["duraspec"].rate_over(laps["transitions"]), at_least=2)
