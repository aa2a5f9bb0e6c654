"""`Participant` and `ReplayGuard` on two connections, and the stores' field bugs."""

import threading
import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from duraspec import participant
from duraspec.core import Rejected
from duraspec.sql import Participant, RejectedError, ReplayGuard, RetryableError, StoreError
from tests.participant.shop import PRODUCER, command, serving
from tests.support.databases import (
    PATIENCE,
    analyze,
    blocked_or_done,
    full_scans,
    in_thread,
    kind_of,
    on,
    on_servers,
    paused,
    table_of,
)


def unused_name():
    """InnoDB locks the gap beside a key that was just deleted, as an earlier test's were."""
    return uuid.uuid4().hex


@pytest.fixture
def asked():
    return []


@pytest.fixture
def service(database, asked):
    return serving(Participant(database, "stock"), lambda call: asked.append(call.phase))


@pytest.mark.parametrize(
    ("first", "second", "handled", "status", "calls"),
    [
        (command(), command(), "duplicate", None, ["execute"]),
        (command(), command(attempt=2), "replayed", "succeeded", ["execute"]),
        (command(), command("cancel"), "executed", "already_terminal", ["execute"]),
        (command("cancel"), command(), "suppressed", None, []),
    ],
)
def test_two_first_commands_take_turns(
    database, service, asked, first, second, handled, status, calls
):
    """On SQLite this is `sqlite_deferred_upgrade`, and on MariaDB `gap_lock_deadlock`."""
    with paused(
        database, lambda: service.handle(first, producer=PRODUCER), before="^UPDATE .*gates"
    ):
        rival = in_thread(service.handle, second, producer=PRODUCER)
        assert blocked_or_done(database, rival)
    handling = rival.result(PATIENCE)
    assert (handling.handled, handling.result and handling.result.status) == (handled, status)
    assert (asked, len(service.gates())) == (calls, 1)


def test_two_undos_of_one_step_take_turns(database, service, asked):
    service.handle(command(), producer=PRODUCER)
    first, second = command("compensate"), command("compensate", attempt=2)
    held = "INSERT INTO .*inbox"
    with paused(database, lambda: service.handle(first, producer=PRODUCER), before=held):
        rival = in_thread(service.handle, second, producer=PRODUCER)
        assert blocked_or_done(database, rival)
    assert (rival.result(PATIENCE).handled, asked) == ("replayed", ["execute", "compensate"])


@on_servers
def test_gap_lock_deadlock(database):
    """Neighbouring new keys, under the callers' repeatable read: both handlers run at once."""
    both = threading.Barrier(2, timeout=PATIENCE)
    service = serving(Participant(database, unused_name()), lambda call: both.wait())

    def handle(saga_id):
        engine = database.engine.execution_options(isolation_level="REPEATABLE READ")
        with engine.begin() as connection:
            return service.handle(
                command(saga_id=saga_id), producer=PRODUCER, connection=connection
            )

    futures = [in_thread(handle, saga_id) for saga_id in ("k1", "k2")]
    assert [each.result(PATIENCE).handled for each in futures] == ["executed"] * 2
    assert len(service.gates()) == 2


@on_servers
def test_a_duplicate_in_an_open_transaction_holds_up_no_other_saga(database):
    service = serving(Participant(database, unused_name()), lambda call: None)
    service.handle(command(), producer=PRODUCER)
    engine = database.engine.execution_options(isolation_level="REPEATABLE READ")
    with engine.connect() as connection:
        service.handle(command(), producer=PRODUCER, connection=connection)
        other = in_thread(service.handle, command(saga_id="0"), producer=PRODUCER)
        assert not blocked_or_done(database, other)


@on_servers
def test_a_callers_old_snapshot_never_runs_a_step_twice(database, service, asked):
    engine = database.engine.execution_options(isolation_level="REPEATABLE READ")
    with engine.connect() as connection:
        connection.execute(select(table_of(database, "participant_gates"))).all()
        service.handle(command(), producer=PRODUCER)
        if kind_of(database) == "postgresql":
            with pytest.raises(RetryableError):
                service.handle(command(), producer=PRODUCER, connection=connection)
        else:
            handling = service.handle(command(), producer=PRODUCER, connection=connection)
            assert handling.handled == "duplicate"
    assert asked == ["execute"]


@on_servers
@pytest.mark.parametrize("joined", [False, True])
def test_a_deadlock_of_handlers_is_retried_or_is_the_callers_to_retry(database, orders, joined):
    with database.engine.begin() as connection:
        connection.execute(orders.insert(), [{"id": 1}, {"id": 2}])
    both, waited = threading.Barrier(2, timeout=PATIENCE), set()

    def handler(call):
        for number in (int(call.saga_id), 3 - int(call.saga_id)):
            call.connection.execute(select(orders).filter_by(id=number).with_for_update())
            if call.saga_id not in waited:
                waited.add(call.saga_id)
                both.wait()

    def handle(saga_id):
        with database.engine.begin() as connection:
            caller = connection if joined else None
            service.handle_batch([command(saga_id=saga_id)], producer=PRODUCER, connection=caller)

    service = serving(Participant(database, unused_name()), handler)
    errors = [each.exception(PATIENCE) for each in [in_thread(handle, n) for n in "12"]]
    assert [type(each) for each in errors if each] == [RetryableError] * joined
    assert len(service.gates()) == 2 - joined


def test_sent_before_commit(database, service):
    with paused(database, lambda: service.handle(command(), producer=PRODUCER), before="COMMIT"):
        assert service.gates() == []
        assert service.outbox.export().deliveries == ()
    assert len(service.outbox.claim()) == 1


def test_collation_folds_keys(service, asked):
    for saga_id in ("key", "KEY", "kéy", "ke\u0301y", "🙂" * 64):
        assert service.handle(command(saga_id=saga_id), producer=PRODUCER).handled == "executed"
    assert len(asked) == len(service.gates()) == 5
    for saga_id in ("key ", "key\0"):
        with pytest.raises(RejectedError, match="identity_invalid"):
            service.handle(replace(command(), saga_id=saga_id), producer=PRODUCER)


KEY = "ab" * 32
SKEW = timedelta(milliseconds=2)


def signed(timestamp=10, nonce=0, producer="orchestrator"):
    message = participant.HttpMessage(producer, "/commands", timestamp, f"{nonce:032x}", b"{}")
    return message, participant.http_sign(KEY, message)


def refusal(guard, request, now):
    try:
        return guard.verify(*request, now=now)
    except RejectedError as error:
        return error.reason


@settings(max_examples=15, suppress_health_check=list(HealthCheck), deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.integers(-3, 3), st.integers(0, 2), st.sampled_from("aA\0")
        ),
        min_size=10,
        max_size=20,
    )
)
def test_the_replay_guard_agrees_with_the_specification(database, requests):
    database.empty()
    claims, now = (), 10
    for wait, skew, nonce, producer in requests:
        now += wait
        guard = ReplayGuard(database, key=KEY, max_skew=SKEW, capacity=2)
        request = signed(now + skew, nonce, producer)
        expected = participant.http_verify(KEY, 2, 2, claims, *request, now)
        if isinstance(expected, Rejected):
            assert refusal(guard, request, now) == expected.reason
        else:
            claims = expected
            assert (refusal(guard, request, now), guard.active(now=now)) == (None, len(claims))


@pytest.mark.parametrize(("nonce", "reason"), [(0, "replay_detected"), (1, "capacity_exhausted")])
def test_replicas_share_their_claims(database, nonce, reason):
    one, other = (ReplayGuard(database, key=KEY, capacity=1) for _ in range(2))
    with paused(database, lambda: one.verify(*signed(), now=10), before="COMMIT"):
        rival = in_thread(refusal, other, signed(nonce=nonce), 10)
        assert blocked_or_done(database, rival)
    assert rival.result(PATIENCE) == reason


@on("sqlite")
def test_a_guard_refuses_forgeries_and_bad_settings(database):
    guard, (message, signature) = ReplayGuard(database, key=KEY), signed(database.now())
    forged = replace(message, body=b"[]"), signature
    assert refusal(guard, forged, None) == refusal(guard, signed(), None) == "authentication_failed"
    assert refusal(guard, (message, signature), None) is None
    for wrong in ({"key": "secret"}, {"capacity": 0}, {"max_skew": timedelta()}, {"max_skew": 5}):
        with pytest.raises(StoreError, match=next(iter(wrong))):
            ReplayGuard(database, **{"key": KEY, **wrong})


def test_many_claims_do_not_slow_the_guard(database):
    claim = {"store": "default", "producer": "p", "expires_at": 99}
    with database.engine.begin() as connection:
        claims = [claim | {"nonce": str(number)} for number in range(3_000)]
        connection.execute(table_of(database, "replay_nonces").insert(), claims)
    analyze(database, "replay_nonces")
    guard = ReplayGuard(database, key=KEY)
    assert full_scans(database, lambda: guard.verify(*signed(), now=10), "replay_nonces") == []
