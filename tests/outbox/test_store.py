"""Our own additions to the store, and the paths that no recording reaches."""

import hashlib

import pytest

from duraspec import outbox
from duraspec.core import MAX_SAFE_INTEGER, Accepted, Data, Rejected
from duraspec.outbox import State, store
from duraspec.outbox.store import Policy, Reason, ReplyStatus, _dispatch


class Session:
    def __init__(self, **policy):
        self.state = store.step(None, store.Open("shop", "orders", Policy(**policy))).state

    def reply(self, command):
        result = store.step(self.state, command)
        assert isinstance(result, Accepted), result
        self.state = result.state
        return result.effects[-1]

    def enqueue(self, name, **fields):
        return self.reply(store.Enqueue(0, **message_fields(name), **fields))

    def deliver(self, outcome, now=0):
        """The id of what was sent, if anything was."""
        reply = self.reply(store.DeliverNext(now, "token", store.Replies(outcome)))
        return reply.receipt and reply.receipt.label.delivery_id

    def ids(self):
        return [each.label.delivery_id for each in self.state.deliveries]


def message_fields(name):
    payload = {"payload": outbox.Inline(Data("1")), "payload_digest": "0" * 64}
    return {"delivery_id": name, "destination_ref": "hook", "kind": "paid", **payload}


def test_payload_digest_ignores_the_order_of_members_but_not_of_items():
    def digest(value):
        return outbox.payload_digest(Data.of(value))

    expected = hashlib.sha256('{"a":"\N{EURO SIGN}","b":[1,2]}'.encode()).hexdigest()
    assert digest({"b": [1, 2], "a": "\N{EURO SIGN}"}) == expected
    assert digest({"b": [2, 1], "a": "\N{EURO SIGN}"}) != expected


def test_without_a_backlog_limit_nothing_is_refused_and_capacity_has_no_limit():
    session = Session(max_backlog=1, unlimited_backlog=True)
    session.enqueue("a")
    session.enqueue("b")
    assert session.reply(store.Capacity()) == store.CapacityReply(open=2, enqueued=2)


@pytest.mark.parametrize(("keep", "left"), [(True, ["a", "b"]), (False, [])])
def test_retention_spares_unresolved_deliveries_only_when_asked(keep, left):
    session = Session(keep_unresolved=keep, max_attempts=1, terminal_retention_ms=1)
    outcomes = outbox.Unknown(), outbox.Retryable(), outbox.Refused(), outbox.Acknowledged()
    for name, outcome in zip("abcd", outcomes, strict=True):
        session.enqueue(name)
        session.deliver(outcome)
    session.reply(store.Maintain(2))
    assert session.ids() == left


def test_a_later_delivery_never_overtakes_a_retrying_one_of_its_key():
    session = Session()
    session.enqueue("paid", ordering_key="order-1")
    session.enqueue("shipped", ordering_key="order-1")
    session.enqueue("unrelated", ordering_key="order-2")
    assert session.deliver(outbox.Retryable()) == "paid"
    sent = [session.deliver(outbox.Acknowledged(), now) for now in (0, 0, 1_000, 1_000)]
    assert sent == ["unrelated", None, "paid", "shipped"]


def test_a_failed_delivery_holds_its_key_past_retention_until_it_is_skipped():
    session = Session(terminal_retention_ms=1)
    session.enqueue("paid", ordering_key="order-1")
    session.enqueue("shipped", ordering_key="order-1")
    session.deliver(outbox.Refused())
    assert session.reply(store.Maintain(9)).retired == 0
    assert session.deliver(outbox.Acknowledged(), 9) is None
    assert session.reply(store.OperatorSkip(9, "paid")).receipt.skipped_at == 9
    assert store.step(session.state, store.OperatorSkip(9, "paid")) == Rejected(
        Reason.NOT_APPLICABLE
    )
    assert session.deliver(outbox.Acknowledged(), 9) == "shipped"


def test_a_batch_of_messages_is_admitted_whole_or_not_at_all():
    session = Session(max_backlog=1)
    messages = tuple(outbox.Message(**message_fields(name)) for name in "ab")
    assert store.step(session.state, store.EnqueueBatch(0, messages)) == Rejected(
        Reason.BACKLOG_FULL
    )


def test_one_stale_attempt_does_not_stop_the_rest_of_its_batch():
    session = Session()
    session.enqueue("a")
    session.enqueue("b")
    assert session.reply(store.ClaimBatch(0, ("x",), except_destinations=("hook",))).results == ()
    session.reply(store.ClaimBatch(0, ("first", "second", "spare")))
    attempts = store.Attempt("a", "second"), store.Attempt("b", "second")
    stale, begun = session.reply(store.BeginBatch(0, attempts)).results
    assert (stale.status, stale.reason) == (ReplyStatus.REFUSED, Reason.STALE)
    assert begun.receipt.state is State.ATTEMPTING


def test_an_overflow_inside_a_sweep_rejects_the_whole_sweep():
    session = Session()
    session.enqueue("a")
    session.reply(store.Claim(0, "token"))
    overflowing = store.step(session.state, store.Maintain(MAX_SAFE_INTEGER))
    assert overflowing == Rejected(Reason.TIME_OVERFLOW)


@pytest.mark.parametrize("poll", [1, 7, 50, 1_000])
def test_a_drain_that_skips_idle_polls_ends_as_one_that_makes_them_all(poll, monkeypatch):
    session = Session(visibility_timeout_ms=100, retry_backoff_ms=30, terminal_retention_ms=45)
    for name in "abc":
        session.enqueue(name)
    session.reply(store.Claim(0, "abandoned"))
    sends = store.Replies(outbox.Retryable()), store.Replies(outbox.Acknowledged())
    drain = store.Drain(0, "token", sends, timeout_ms=400, poll_interval_ms=poll)
    skipping = store.step(session.state, drain)
    monkeypatch.setattr(_dispatch, "_idle_polls", lambda *_: 1)
    assert skipping == store.step(session.state, drain)
    assert skipping.effects[-1].acknowledged >= 2
