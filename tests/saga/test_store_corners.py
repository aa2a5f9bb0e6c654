"""The store's ranges at both ends, and rules that its fixtures do not reach."""

from dataclasses import replace

import pytest

from duraspec import saga
from duraspec.core import Data, Edge, Rejected
from duraspec.saga import store
from duraspec.saga.store._catalog import is_sound
from duraspec.saga.store._validation import READ, request_fault
from tests.saga.scenes import CHECKOUT

START = store.Start(0, "s1", "t", "checkout", 1, "order-1", saga.TriggerKind.EVENT, "e1")
RESERVED = store.Result(
    1, "stock", "reserve", saga.Phase.EXECUTE, 1, saga.Outcome.SUCCEEDED, saga_id="s1"
)
LEASE = store.Lease("s1", "timer", "token")


def holding(*commands):
    held, owners = None, tuple(step.owner for step in CHECKOUT.steps)
    activate = store.Advance("t", "checkout", 1, saga.Lifecycle.ACTIVE, owners)
    for command in (store.Publish("t", CHECKOUT), activate, *commands):
        held = store.step(held, command).state
    return held


def operate(action, operation_id="op1"):
    request = (1, operation_id, "ada", "ticket 7", tuple(saga.Action))
    return store.Operate(*request, saga_id="s1", action=saga.Action(action))


def scheduled(*turns, stop_at=None):
    return store.StartScheduled("t", "checkout", 1, "nightly", 0, turns, stop_at=stop_at)


@pytest.mark.parametrize(
    ("sized", "most"),
    [
        (lambda size: store.ResultBatch((RESERVED,) * size), 1_000),
        (lambda size: store.FireTimerBatch(0, (LEASE,) * size), 1_000),
        (lambda size: store.Purge(0, size), 1_000),
        (lambda size: store.List("t", (READ,), limit=size), 1_000),
        (lambda size: store.Audit("t", (READ,), "s1", store.Log.CONTROLS, limit=size), 1_000),
        (lambda size: store.ClaimTimers(0, "t" * size), 128),
    ],
)
def test_a_size_runs_from_one_to_its_limit(sized, most):
    fits = [request_fault(sized(size)) is None for size in (0, 1, most, most + 1)]
    assert fits == [False, True, True, False]


def test_a_published_entry_is_sound_until_its_digest_changes():
    (entry,) = holding().catalog
    assert is_sound(entry)
    assert not is_sound(replace(entry, digest="0" * 64))


def test_a_saga_id_serves_one_business_key():
    another = replace(START, business_key="order-2")
    assert store.step(holding(START), another) == Rejected(saga.Reason.REQUEST_CONFLICT)
    assert holding(START, START) == holding(START)


def test_a_page_begins_after_the_saga_that_ended_the_last():
    assert store.step(holding(START), store.List("t", (READ,), after="s1")).effects == ()


@pytest.mark.parametrize(("leading", "now", "started"), [(True, 4, 1), (True, 5, 0), (False, 4, 0)])
def test_a_schedule_stops_at_its_time_or_without_leadership(leading, now, started):
    held = holding(scheduled(store.Turn("a", "s1", now, leading), stop_at=5))
    assert len(held.sagas) == started


def test_a_paused_saga_keeps_one_result_for_each_attempt_that_was_sent():
    kept = replace(RESERVED, keep_if_paused=True)
    held = holding(START, operate("pause"), kept, kept)
    assert len(held.sagas[0].deferred) == 1
    unsent = store.step(held, replace(kept, attempt=2))
    assert unsent == Rejected(saga.Reason.ATTEMPT_NOT_ISSUED)


def test_a_replayed_or_refused_pause_does_not_meet_the_rate():
    held = holding(
        START, store.SetLimits("t", action_rate=store.ActionRate(1, 10)), operate("pause")
    )
    assert store.step(held, operate("pause")).state == held
    assert isinstance(store.step(held, operate("pause", "op2")).reason, saga.Reason)
    refusal = store.step(held, operate("resume", "op2"))
    assert refusal == Rejected(store.Reason.TENANT_ACTION_RATE_EXCEEDED)


def test_rows_that_change_take_declared_edges():
    held = holding(START)
    _, *inner = store.MACHINE.edges_taken(held, RESERVED, store.step(held, RESERVED))
    assert Edge("waiting", RESERVED.type, None) in inner
    assert set(inner) <= set(store.MACHINE.edges)


def test_only_data_needs_a_feature():
    features, turn = store.MACHINE.features, store.Turn("a", "s1", 0)
    assert features(START) == features(scheduled(turn)) == set()
    assert features(replace(START, input=Data.of(1))) == {"data"}
    assert features(scheduled(turn, replace(turn, input=Data.of(1)))) == {"data"}
