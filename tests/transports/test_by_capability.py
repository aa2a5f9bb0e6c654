"""Replicas that advertise themselves, over real transports and with databases of their own."""

import os
import signal
from contextlib import ExitStack

import pytest

from duraspec.sql import Capabilities
from duraspec.workers import GrpcTransport, SignedHttp, Worker
from tests.support.transports import KEY, WAYS
from tests.transports.depot import PROCESSES, SHIPPED, Depot
from tests.workers.support import eventually

KINDS = {"http": "http", "grpc": "grpc", "redis": "redis-stream"}


def endpoint(way, kind, channel):
    if way.is_broker:
        return way.name("first")
    port = way.ports[channel]
    return f"https://127.0.0.1:{port}" if kind == "grpc" else f"http://127.0.0.1:{port}/saga"


def serve(depot, way, kind, channel, stack):
    worker, commands = Worker(poll_interval=0.05), depot.receivers["commands"]
    heard_on = "first" if way.is_broker else channel
    way.listen(heard_on, commands, depot.depot.database, worker, stack, reclaim_after=4)
    capabilities = Capabilities(depot.sagas.database, transport=kind)
    worker.advertise(depot.depot, capabilities, endpoint(way, kind, channel), lease=5)
    return worker.route(depot.depot.outbox, "orchestrator", depot.receivers["results"])


def die_in_a_handler(folder, way, kind):
    depot = Depot(folder)
    depot.before = lambda call: os.kill(os.getpid(), signal.SIGKILL)
    with ExitStack() as stack:
        serve(depot, way, kind, "first", stack).run()


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_a_command_waits_for_a_replica_and_outlives_it(depot, name, kind):
    def connect(owner, address):
        if kind == "grpc":
            return GrpcTransport(address, way.tls("sender"))
        if kind == "http":
            return SignedHttp(address, producer="orchestrator", key=KEY)
        return way.broker(address.removeprefix(f"{way.prefix}."))

    def is_waiting():
        failures = (each.failure for each in depot.sagas.outbox.export().deliveries)
        return [each and each.message for each in failures] == ["no_route: no_live_replica"]

    depot.sagas.outbox.configure(max_attempts=100)
    with WAYS[name]("first", "second") as way, ExitStack() as stack:
        allow = (
            [f"{way.prefix}.*"] if way.is_broker else ["http://127.0.0.1:*", "https://127.0.0.1:*"]
        )
        capabilities = Capabilities(depot.sagas.database, transport=kind, allow=allow)
        worker = Worker(poll_interval=0.05).route_by_capability(depot.sagas, capabilities, connect)
        stack.enter_context(worker)
        depot.start("Leeds")
        eventually(is_waiting)
        child = PROCESSES.Process(target=die_in_a_handler, args=[depot.folder, way, kind])
        child.start()
        child.join()
        assert (child.exitcode, depot.effects("Leeds")) == (-signal.SIGKILL, [])
        stack.enter_context(serve(depot, way, kind, "second", stack))
        assert depot.ending("Leeds") == SHIPPED
