"""The checkout of checkout.py as four processes, each with a database of its own.

    python examples/checkout_services.py http                  (pip install uvicorn)
    python examples/checkout_services.py grpc                  (pip install trustme)
    python examples/checkout_services.py redis://127.0.0.1:6379/0
    python examples/checkout_services.py kafka://127.0.0.1:9092
    python examples/checkout_services.py amqp://guest:guest@127.0.0.1:5672

The services are the same, whatever carries their messages. Each has a channel for its commands and
one for its results. A Kafka cluster must have those topics, or make them when they are first used.
"""

import argparse
import multiprocessing
import secrets
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from checkout import (
    CHECKOUT,
    ORDERS,
    CardNetwork,
    payment_service,
    shelf,
    shipping_service,
    stock_service,
)

from duraspec.sql import Database, Participant, ReplayGuard, Sagas
from duraspec.workers import (
    Broker,
    CommandReceiver,
    GrpcServer,
    GrpcTransport,
    HttpReceiver,
    KafkaTopic,
    MutualTls,
    Peers,
    RabbitQueue,
    RedisStream,
    ResultReceiver,
    SignedHttp,
    Transport,
    Worker,
)

Receiver = CommandReceiver | ResultReceiver


def stocked(database: Database) -> Participant:
    shelf.create(database.engine)
    with database.engine.begin() as connection:
        connection.execute(shelf.insert().values(item="tea", units=10))
    return stock_service(database)


SERVICES: dict[str, Callable[[Database], Participant]] = {
    "stock": stocked,
    "payments": partial(payment_service, network=CardNetwork()),
    "shipping": shipping_service,
}
CHANNELS = [f"{service}.{what}" for service in SERVICES for what in ("commands", "results")]


class OverHttp:
    """Each channel has a port and a key, which real services read from their configuration."""

    def __init__(self) -> None:
        self.listeners = {each: socket.create_server(("127.0.0.1", 0)) for each in CHANNELS}
        self.keys = {each: secrets.token_hex(32) for each in CHANNELS}

    def sender(self, channel: str, producer: str) -> Transport:
        url = f"http://127.0.0.1:{self.listeners[channel].getsockname()[1]}/saga"
        return SignedHttp(url, producer=producer, key=self.keys[channel])

    def listen(self, channel: str, receiver: Receiver, database: Database, _: Worker) -> None:
        import uvicorn

        app = HttpReceiver(receiver, ReplayGuard(database, channel, key=self.keys[channel]))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
        threading.Thread(target=server.run, args=[[self.listeners[channel]]], daemon=True).start()


class OverGrpc:
    """Each service has a certificate, which real services get from their own authority."""

    def __init__(self, folder: str) -> None:
        import trustme

        self.folder, authority = folder, trustme.CA()
        authority.cert_pem.write_to_path(f"{folder}/ca.pem")
        for name in ("orchestrator", *SERVICES):
            issued = authority.issue_cert("127.0.0.1")
            issued.private_key_pem.write_to_path(f"{folder}/{name}.key")
            issued.cert_chain_pems[0].write_to_path(f"{folder}/{name}.pem")
        # These sockets only keep free ports for the servers.
        self.reserved = {each: socket.socket() for each in CHANNELS}
        for each in self.reserved.values():
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            each.bind(("127.0.0.1", 0))

    def tls(self, name: str) -> MutualTls:
        stem = f"{self.folder}/{name}"
        return MutualTls(f"{stem}.pem", f"{stem}.key", ca_file=f"{self.folder}/ca.pem")

    def sender(self, channel: str, producer: str) -> Transport:
        port = self.reserved[channel].getsockname()[1]
        return GrpcTransport(f"https://127.0.0.1:{port}", self.tls(producer))

    def listen(self, channel: str, receiver: Receiver, _: Database, worker: Worker) -> None:
        service, what = channel.split(".")
        tls = self.tls(service if what == "commands" else "orchestrator")
        server = GrpcServer(tls, port=self.reserved[channel].getsockname()[1], reuse_port=True)
        peer = Peers.from_file(f"{self.folder}/{receiver.producer}.pem")
        worker.listen(server.accept(receiver, peer=peer))


class OverBroker:
    """Whoever may write to a channel is its producer, so the broker's permissions must say who."""

    def __init__(self, broker: Callable[[str], Broker], prefix: str) -> None:
        self.broker, self.prefix = broker, prefix

    def sender(self, channel: str, _producer: str) -> Broker:
        return self.broker(f"{self.prefix}.{channel}")

    def listen(self, channel: str, receiver: Receiver, _: Database, worker: Worker) -> None:
        name = f"{self.prefix}.{channel}"
        worker.consume(self.broker(name), receiver, group=name)


Network = OverHttp | OverGrpc | OverBroker


def network_at(url: str, prefix: str, folder: str) -> Network:
    match url.partition("://"):
        case "http", _, "":
            return OverHttp()
        case "grpc", _, "":
            return OverGrpc(folder)
        case "redis" | "rediss", _, _:
            return OverBroker(partial(RedisStream, url), prefix)
        case "kafka", _, servers:
            return OverBroker(partial(KafkaTopic, servers), prefix)
        case "amqp" | "amqps", _, _:
            return OverBroker(partial(RabbitQueue, url), prefix)
    raise SystemExit(__doc__)


def serve(name: str, folder: str, network: Network) -> None:
    """One participant, until it gets SIGTERM."""
    with Database(f"sqlite:///{folder}/{name}.db") as database:
        database.upgrade()
        service, worker = SERVICES[name](database), Worker()
        network.listen(f"{name}.commands", CommandReceiver(service), database, worker)
        worker.route(service.outbox, "orchestrator", network.sender(f"{name}.results", name))
        worker.run()


def orchestrate(folder: str, network: Network) -> None:
    with Database(f"sqlite:///{folder}/orders.db") as database:
        database.upgrade()
        sagas = Sagas(database)
        sagas.register(CHECKOUT)
        worker = Worker().orchestrate(sagas)
        for name in SERVICES:
            worker.route(sagas.outbox, name, network.sender(f"{name}.commands", "orchestrator"))
            network.listen(
                f"{name}.results", ResultReceiver(sagas, producer=name), database, worker
            )
        started = {name: sagas.start(CHECKOUT, name, input=it) for name, it in ORDERS.items()}
        with worker:
            for name, order in started.items():
                while (saga := sagas.get(order.saga_id)).status not in ("completed", "compensated"):
                    time.sleep(0.1)
                story = ", ".join(f"{it.phase} {it.step} {it.status}" for it in saga.attempts)
                print(f"{name} is {saga.status}: {story}")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("transport")
    parser.add_argument("--prefix", default="checkout", help="of the streams, topics or queues")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        network = network_at(options.transport, options.prefix, folder)
        services = [
            multiprocessing.Process(target=serve, args=(name, folder, network)) for name in SERVICES
        ]
        for each in services:
            each.start()
        try:
            orchestrate(folder, network)
        finally:
            for each in services:
                each.terminate()
            for each in services:
                each.join()


if __name__ == "__main__":
    main()
