"""Workers that advertise and route by capability, on a virtual clock."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

from duraspec import saga
from duraspec._internal import logs
from duraspec.core import DuraspecError
from duraspec.outbox import Retryable, Unknown
from duraspec.sql import Capabilities, Database, Participant, RejectedError, Sagas, UnavailableError
from duraspec.workers import CommandReceiver, Keys, ResultReceiver, Transport, Worker
from tests.workers.support import run_virtually, states

MINUTE = 60
A, B = "ab" * 32, "cd" * 32


def order(version=1, seconds=30):
    step = saga.Step("reserve", owner="stock", timeout=timedelta(seconds=seconds))
    return saga.workflow("order", step, version=version)


class Link(Transport):
    """The network between the orchestrator and whichever replica has an address."""

    def __init__(self, fleet, address):
        self._fleet, self._host = fleet, address.split("/")[2].split(".")[0]
        self.is_closed = False

    async def send(self, message):
        self._fleet.sent[self._host] += 1
        return self._fleet.broken.get(self._host) or await self._fleet.hosts[self._host](message)

    async def aclose(self):
        self.is_closed = True


class Fleet:
    def __init__(self, database, **options):
        self.database, self.sagas = database, Sagas(database)
        self.sagas.register(order())
        self.capabilities = Capabilities(database, allow=["http://*.test"], **options)
        self.sent, self.handled = Counter(), Counter()
        self.hosts, self.broken, self.links = {}, {}, []
        self.worker = Worker(poll_interval=5, sweep_interval=30).orchestrate(self.sagas)
        self.worker.route_by_capability(self.sagas, self.capabilities, self._connect)
        results = ResultReceiver(self.sagas, producer="stock")
        self.worker.route(Participant(database, "stock").outbox, "orchestrator", results)

    def _connect(self, owner, address):
        assert owner == "stock"
        self.links.append(Link(self, address))
        return self.links[-1]

    def replica(self, host, *definitions, domain="test", **options):
        stock = Participant(self.database, "stock")

        def handle(call):
            self.handled[host, call.envelope.definition_version] += 1

        for each in definitions or [order()]:
            stock.register(each, "reserve", execute=handle, compensate=handle)
        self.hosts[host] = CommandReceiver(stock).send
        endpoint = f"http://{host}.{domain}/commands"
        return Worker().advertise(stock, Capabilities(self.database), endpoint, **options)

    async def start(self, *keys, version=1, **options):
        await asyncio.sleep(2)  # The replicas register, and remembered routes are forgotten.
        return [self.sagas.start(("order", version), key, **options).saga_id for key in keys]

    async def endings(self, ids, seconds=20):
        await asyncio.sleep(seconds)
        return {self.sagas.get(each).status.value for each in ids}

    def run(self, story):
        async def whole():
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(self.worker)
                await story(stack.enter_async_context)

        run_virtually(whole(), self.database)


@pytest.fixture
def fleet():
    logs._once.cache_clear()
    with Database("sqlite://") as database:
        database.upgrade()
        yield Fleet(database)


def test_replicas_take_turns_and_each_gets_only_what_it_serves(fleet):
    async def story(enter):
        fleet.sagas.register(order(2))
        await enter(fleet.replica("old"))
        await enter(fleet.replica("new", order(), order(2)))
        await enter(fleet.replica("drifted", order(seconds=31)))
        await enter(fleet.replica("outside", domain="example"))
        await asyncio.sleep(MINUTE)  # Several leases.
        ids = await fleet.start(*"abcd")
        assert await fleet.endings(ids) == {"completed"}
        assert await fleet.endings(await fleet.start(*"ef", version=2)) == {"completed"}

    fleet.run(story)
    assert fleet.handled == {("old", 1): 2, ("new", 1): 2, ("new", 2): 2}
    assert fleet.sent == {"old": 2, "new": 4}
    assert fleet.capabilities.registrations() == []


@pytest.mark.parametrize(
    ("unfit", "cause"),
    [
        (None, "no replica holds a lease"),
        ({"definitions": [order(seconds=31)]}, "another definition"),
        ({"domain": "example"}, "fits `transport` and `allow`"),
        ({"tenants": ["acme"]}, "no replica holds a lease"),
    ],
)
def test_a_command_waits_past_its_time_out_and_spends_nothing(fleet, caplog, unfit, cause):
    async def story(enter):
        if unfit:
            options = dict(unfit)
            await enter(fleet.replica("unfit", *options.pop("definitions", ()), **options))
        ids = await fleet.start("a")
        assert await fleet.endings(ids, 2 * MINUTE) == {"running"}
        await enter(fleet.replica("fit"))
        assert await fleet.endings(ids, MINUTE) == {"completed"}

    fleet.run(story)
    assert [each.attempt for each in fleet.sagas.outbox.export().deliveries] == [1]
    assert fleet.sent == {"fit": 1}
    assert cause in caplog.text


def test_a_replica_that_has_had_its_chance_is_timed_out(fleet):
    async def story(enter):
        await enter(fleet.replica("deaf"))
        fleet.broken["deaf"] = Retryable("http_409")
        (saga_id,) = await fleet.start("a")
        assert await fleet.endings([saga_id], 40) == {"cancelling"}

    fleet.run(story)


def test_the_deadline_of_a_saga_does_not_wait(fleet):
    async def story(_):
        ids = await fleet.start("a", deadline=timedelta(seconds=45))
        assert await fleet.endings(ids, 50) != {"running"}

    fleet.run(story)


@pytest.mark.parametrize("failure", [Retryable("no_connection"), Unknown("no reply")])
def test_a_dead_replica_whose_lease_still_runs_is_passed_over(fleet, failure):
    async def story(enter):
        await enter(fleet.replica("dead"))
        await enter(fleet.replica("sound"))
        fleet.broken["dead"] = failure
        assert await fleet.endings(await fleet.start(*"abcdef")) == {"completed"}

    fleet.run(story)
    attempts = sum(each.attempt for each in fleet.sagas.outbox.export().deliveries)
    assert attempts == 6 + fleet.sent["dead"] * isinstance(failure, Unknown)
    assert fleet.sent["dead"] == 1


def test_a_replica_without_its_database_lapses_and_comes_back(fleet, monkeypatch):
    def away():
        raise UnavailableError("away")

    async def story(enter):
        with Database("sqlite://") as own:
            own.upgrade()
            stock = Participant(own, "stock")
            stock.register(order(), "reserve", execute=print, compensate=print)
            replica = await enter(Worker().advertise(stock, fleet.capabilities, "http://a.test/in"))
            await asyncio.sleep(1)
            await replica.check_ready_async()
            with monkeypatch.context() as patch:
                patch.setattr(own, "now", away)
                await asyncio.sleep(20)
                (held,) = fleet.capabilities.registrations()
                assert held.accepted_until < fleet.database.now()
                with pytest.raises(DuraspecError, match="'stock' holds no lease"):
                    await replica.check_ready_async()
            await asyncio.sleep(6)
            assert fleet.capabilities.routes(held.capability.contract).addresses

    fleet.run(story)


def test_a_replica_is_routed_to_only_while_its_result_key_is_accepted():
    signing, accepted = Keys(A), Keys(A)

    async def story(enter):
        await enter(fleet.replica("a", result_keys=signing))
        assert await fleet.endings(await fleet.start("a")) == {"completed"}
        signing.rotate(B)
        await asyncio.sleep(6)
        ids = await fleet.start("b")
        assert await fleet.endings(ids) == {"running"}
        accepted.rotate(B)
        assert await fleet.endings(ids) == {"completed"}

    with Database("sqlite://") as database:
        database.upgrade()
        fleet = Fleet(database, result_digests=lambda owner: accepted.accepted_contracts)
        fleet.run(story)


def test_a_store_that_is_away_costs_nothing_and_a_broken_callback_stops_no_worker(
    fleet, monkeypatch, caplog
):
    def fail(_contract):
        raise failure

    async def story(enter):
        nonlocal failure
        await enter(fleet.replica("a"))
        monkeypatch.setattr(fleet.capabilities, "routes", fail)
        ids = await fleet.start("a")
        await asyncio.sleep(10)
        assert [each.attempt for each in fleet.sagas.outbox.export().deliveries] == [0]
        failure = KeyError("stock")
        assert await fleet.endings(ids, 30) == {"cancelling"}

    failure = UnavailableError("permission denied")
    fleet.run(story)
    assert "permission denied" in caplog.text


def test_activation_and_retirement_wait_for_the_replicas(fleet, caplog):
    def refusal(version, to):
        with pytest.raises(RejectedError) as caught:
            fleet.capabilities.advance("order", version, to)
        return caught.value.reason

    async def story(enter):
        fleet.sagas.publish(order(2))
        async with fleet.replica("old"):
            await asyncio.sleep(1)
            assert refusal(2, "active") == "no_live_replica"
            await enter(fleet.replica("new", order(2)))
            await asyncio.sleep(1)
            fleet.capabilities.advance("order", 2, "active")
            fleet.capabilities.advance("order", 1, "deprecated")
            assert refusal(1, "retired") == "lease_live"
        fleet.capabilities.advance("order", 1, "retired")
        await enter(fleet.replica("rolled-back", order(), order(2)))
        assert await fleet.endings(await fleet.start(*"ab", version=2)) == {"completed"}

    fleet.run(story)
    assert fleet.handled == {("new", 2): 1, ("rolled-back", 2): 1}
    assert caplog.text.count("version 1 of 'order' is retired") == 1


def test_the_transport_to_a_replica_that_is_gone_is_closed(fleet):
    async def story(enter):
        async with fleet.replica("first"):
            await fleet.endings(await fleet.start("a"), 6 * MINUTE)
        await enter(fleet.replica("second"))
        await fleet.endings(await fleet.start("b"))
        assert [each.is_closed for each in fleet.links] == [True, False]

    fleet.run(story)
    assert fleet.links[1].is_closed


def test_what_no_saga_has_sent_is_rejected(fleet):
    async def story(_):
        fleet.sagas.outbox.enqueue("stock", "saga.command", {"step": ["reserve"]})
        await asyncio.sleep(10)

    fleet.run(story)
    assert states(fleet.sagas.outbox) == {"rejected": 1}


def test_mistakes_are_refused_at_the_start(fleet):
    def route(*arguments, **options):
        Worker().route_by_capability(fleet.sagas, Capabilities(*arguments, **options), print)

    idle = Participant(fleet.database, "idle")
    mistakes = {
        "give the capabilities an allow=": lambda: route(fleet.database),
        "their sagas' name": lambda: route(fleet.database, "other", allow=["http://a.test"]),
        "tenants should be a list": lambda: fleet.replica("a", tenants="acme"),
        "from 5 s to 120 s": lambda: fleet.replica("a", lease=1),
        "needs a URL with a plain path": lambda: fleet.replica("a", domain="test/?key="),
        "has no step": Worker().advertise(idle, fleet.capabilities, "http://a.test/in").drain,
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(DuraspecError, match=cause):
            mistake()
