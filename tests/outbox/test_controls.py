"""Deferral, redelivery and the control of destinations, as examples."""

from fractions import Fraction
from random import Random

from duraspec import outbox
from duraspec.core import Rejected
from duraspec.outbox import store
from duraspec.outbox.store import DestinationControl, Reason, rules
from tests.outbox.test_store import Session, message_fields

ACKNOWLEDGED = outbox.Acknowledged()


def test_a_replay_keeps_the_order_of_its_key_and_gets_new_attempts():
    session = Session(max_attempts=2)
    for name in ("z", "y", "x"):
        session.enqueue(name, ordering_key="order")
    assert [session.deliver(ACKNOWLEDGED) for _ in range(2)] == ["z", "y"]
    receipts = [session.reply(store.OperatorResend(5, name)).receipt for name in ("y", "z")]
    assert [(each.attempt, each.max_attempts) for each in receipts] == [(1, 3), (1, 3)]
    assert [session.deliver(ACKNOWLEDGED, now=5) for _ in range(3)] == ["z", "y", "x"]


def test_a_resend_needs_room_in_the_backlog():
    session = Session(max_backlog=1)
    session.enqueue("a")
    session.deliver(ACKNOWLEDGED)
    session.enqueue("b")
    assert store.step(session.state, store.OperatorResend(0, "a")) == Rejected(Reason.BACKLOG_FULL)


def test_a_delivery_with_one_attempt_survives_its_deferrals():
    session = Session(max_attempts=1)
    session.enqueue("a")
    for now in (0, 10, 20):
        assert session.reply(store.Claim(now, "token")).status == "claimed"
        session.reply(store.Defer(now, "a", "token", 10))
    assert session.reply(store.Claim(29, "token")).available_at == 30
    session.reply(store.OperatorRetryNow(21, "a"))
    assert session.deliver(ACKNOWLEDGED, now=21) == "a"


def test_a_drain_waits_for_a_hold_and_not_for_a_pause():
    session = Session(terminal_retention_ms=1_000)
    session.enqueue("paused")
    session.reply(store.Enqueue(0, **message_fields("held") | {"destination_ref": "other"}))
    session.reply(store.Pause(0, "hook"))
    session.reply(store.Hold(0, "other", 75))
    reply = session.reply(store.Drain(0, "token", (store.Replies(ACKNOWLEDGED),), 60_000))
    assert (reply.acknowledged, reply.pending, reply.drained) == (1, 1, False)
    assert session.state.find("held").stage.terminal_at == 75  # Waiting on would have retired it.


def test_a_control_is_kept_only_while_it_differs_from_the_default():
    session = Session()
    for command in (store.Pause(0, "b"), store.Hold(0, "b", 9), store.SetRate(0, "a", 5)):
        session.reply(command)
    assert [each.destination for each in session.state.destinations] == ["a", "b"]
    for command in (store.Resume(0, "b"), store.SetRate(0, "a", None)):
        session.reply(command)
    assert session.state.destinations is None


def test_the_rate_limit_agrees_with_a_token_bucket():
    chance = Random(0)
    for interval_us in (1, 333, 99_999, 100_000, 100_001, 2_500_000):
        control, now = DestinationControl("hook", interval_us=interval_us), 1_000
        tokens = capacity = 1 + Fraction(100_000, interval_us)
        for _ in range(300):
            assert rules.allowance(control, now) == int(tokens)
            count = chance.choice((int(tokens), chance.randint(0, int(tokens))))
            control, tokens = rules.after_claims(control, now, count), tokens - count
            opens_at = rules.opens_at(control)
            assert rules.allowance(control, opens_at) > 0
            assert opens_at == 0 or rules.allowance(control, opens_at - 1) == 0
            waited = chance.choice((0, 1, 7, 99, 100, 101, 3_000))
            now, tokens = now + waited, min(capacity, tokens + Fraction(waited * 1000, interval_us))


def test_only_a_change_of_rate_forgets_the_claims_so_far():
    used = DestinationControl("hook", interval_us=5, next_send_us=900_000)
    assert rules.control(used, store.SetRate(0, "hook", 5)) == used
    assert rules.control(used, store.SetRate(0, "hook", 6)).next_send_us is None


def test_a_hold_of_no_time_and_a_new_rate_leave_a_destination_open_at_time_zero():
    session = Session()
    session.reply(store.Hold(0, "hook", 0))
    session.reply(store.SetRate(0, "hook", 100_000))
    (control,) = session.state.destinations
    assert (rules.allowance(control, 0), rules.opens_at(control)) == (2, 0)


def test_a_bad_deferral_is_invalid_before_its_delivery_is_looked_for():
    for command in (store.Defer(0, "a", "token", -1), store.Defer(0, "", "token", 1)):
        assert store.step(Session().state, command) == Rejected(Reason.INVALID_INPUT)
