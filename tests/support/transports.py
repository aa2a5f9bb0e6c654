"""Every way for saga messages to travel, in one shape, for the shared suite and the crash campaign.

To add a transport, subclass `Way` and list it in `WAYS`. A way is pickled for other processes, and
any number of them may receive on the same channel.
"""

import os
import secrets
import socket
import threading
import warnings
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from duraspec.sql import ReplayGuard
from duraspec.workers import (
    GrpcServer,
    GrpcTransport,
    HttpReceiver,
    KafkaTopic,
    MutualTls,
    RabbitQueue,
    RedisStream,
    SignedHttp,
)
from tests.support import require, require_module
from tests.support.certificates import Issuer
from tests.support.databases import _answers
from tests.support.kafka import MockCluster

REDIS = os.environ.get("DURASPEC_TEST_REDIS", "redis://127.0.0.1:6379/0")
RABBITMQ = os.environ.get("DURASPEC_TEST_RABBITMQ", "amqp://guest:guest@127.0.0.1:5672")
KAFKA = os.environ.get("DURASPEC_TEST_KAFKA")
KEY = "ab" * 32
# The mock cluster takes a second less than a session to rebalance. A real broker allows 6 s.
KAFKA_CONFIG = {"session.timeout.ms": 6_000 if KAFKA else 3_000, "heartbeat.interval.ms": 200}


class Way:
    """Carries named channels. Entering it sets them up, and leaving removes them."""

    is_broker = False

    def __init__(self, *channels):
        self.channels = channels
        self.prefix = f"duraspec-test-{secrets.token_hex(6)}"

    def __enter__(self):
        with ExitStack() as stack:
            self.set_up(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_error):
        self._stack.close()

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def set_up(self, stack):
        """Skip without what it needs, and put what must be tidied up on the stack."""

    def sender(self, channel, receiver):
        """The transport that leads to `receiver`, as `receiver.producer`."""
        raise NotImplementedError

    def listen(self, channel, receiver, database, worker, stack, **options):
        """Receive, in the worker or until the stack closes. `options` are for `Worker.consume`."""
        raise NotImplementedError


class InProcess(Way):
    def sender(self, channel, receiver):
        return receiver

    def listen(self, channel, receiver, database, worker, stack, **options):
        pass


class ServerWay(Way):
    """Each channel has a port on loopback, which servers share through `SO_REUSEPORT`."""

    def set_up(self, stack):
        self.ports = {}
        for channel in self.channels:
            reserved = stack.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            reserved.bind(("127.0.0.1", 0))
            self.ports[channel] = reserved.getsockname()[1]


class Http(ServerWay):
    def set_up(self, stack):
        require_module("uvicorn")
        super().set_up(stack)

    def sender(self, channel, receiver):
        url = f"http://127.0.0.1:{self.ports[channel]}/saga"
        return SignedHttp(url, producer=receiver.producer, key=KEY)

    def listen(self, channel, receiver, database, worker, stack, **options):
        app = HttpReceiver(receiver, ReplayGuard(database, channel, key=KEY))
        stack.enter_context(_serving(app, self.ports[channel]))


@contextmanager
def _serving(app, port):
    import uvicorn

    options = {"log_config": None, "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 1}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    with socket.create_server(("127.0.0.1", port), reuse_port=True) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


class Grpc(ServerWay):
    def set_up(self, stack):
        issuer = Issuer(Path(stack.enter_context(TemporaryDirectory())))
        self.ca_file = issuer.ca_file
        self.certificates = {end: issuer.issue(end) for end in ("sender", "receiver")}
        super().set_up(stack)

    def tls(self, end):
        return MutualTls(self.certificates[end], ca_file=self.ca_file)

    def sender(self, channel, receiver):
        return GrpcTransport(f"https://127.0.0.1:{self.ports[channel]}", self.tls("sender"))

    def listen(self, channel, receiver, database, worker, stack, **options):
        server = GrpcServer(self.tls("receiver"), port=self.ports[channel], reuse_port=True)
        worker.listen(server.accept(receiver, peer=self.tls("sender").fingerprint))


class BrokerWay(Way):
    is_broker = True

    def name(self, channel):
        return f"{self.prefix}.{channel}"

    def broker(self, channel):
        raise NotImplementedError

    def dead_letters(self, channel):
        """Each as its reason and its payload, read with the broker's own client."""
        raise NotImplementedError

    def sender(self, channel, receiver):
        return self.broker(channel)

    def listen(self, channel, receiver, database, worker, stack, **options):
        worker.consume(self.broker(channel), receiver, group=self.name(channel), **options)


def _require_server(url, port, what):
    address = urlsplit(url)
    require(_answers(address.hostname, address.port or port), what)


class Redis(BrokerWay):
    def set_up(self, stack):
        require_module("redis")
        _require_server(REDIS, 6379, "Redis (set DURASPEC_TEST_REDIS)")
        import redis

        self.url = REDIS
        self._client = client = stack.enter_context(redis.Redis.from_url(REDIS, protocol=2))
        stack.callback(lambda: [client.delete(it) for it in client.scan_iter(f"{self.prefix}*")])

    def broker(self, channel):
        return RedisStream(self.url, self.name(channel), key=KEY)

    def dead_letters(self, channel):
        entries = self._client.xrange(f"{self.name(channel)}:dead")
        return [(fields[b"reason"].decode(), fields[b"payload"]) for _, fields in entries]


class Kafka(BrokerWay):
    """On the broker that `DURASPEC_TEST_KAFKA` names, or else on a mock cluster."""

    def set_up(self, stack):
        require_module("confluent_kafka")
        topics = [self.name(each) + suffix for each in self.channels for suffix in ("", ".DLT")]
        if KAFKA:
            from confluent_kafka.admin import AdminClient, NewTopic

            self.servers, admin = KAFKA, AdminClient({"bootstrap.servers": KAFKA})
            stack.callback(lambda: [it.exception() for it in admin.delete_topics(topics).values()])
            for made in admin.create_topics([NewTopic(each, 4) for each in topics]).values():
                made.result()
        else:
            self._mock = stack.enter_context(MockCluster())
            self.servers = self._mock.servers
            for each in topics:
                self._mock.create(each)
        self.url = f"kafka://{self.servers}"

    def broker(self, channel):
        return KafkaTopic(self.servers, self.name(channel), config=KAFKA_CONFIG)

    def dead_letters(self, channel):
        records = self.records(f"{self.name(channel)}.DLT")
        return [(dict(it.headers())["X-Nasa-DLT-Reason"].decode(), it.value()) for it in records]

    def records(self, topic):
        from confluent_kafka import Consumer, TopicPartition

        config = {"bootstrap.servers": self.servers, "group.id": "reader", "fetch.wait.max.ms": 10}
        reader, found, ends = Consumer({**config, "enable.partition.eof": True}), [], 0
        reader.assign([TopicPartition(topic, number, 0) for number in range(4)])
        while ends < 4:
            record = reader.poll(60)
            ends += bool(record.error())
            found += [] if record.error() else [record]
        reader.close()
        return found


class RabbitMq(BrokerWay):
    def set_up(self, stack):
        require_module("pika")
        _require_server(RABBITMQ, 5672, "RabbitMQ (set DURASPEC_TEST_RABBITMQ)")
        self.url = RABBITMQ
        stack.callback(self._delete_queues)

    def broker(self, channel):
        return RabbitQueue(self.url, self.name(channel))

    def dead_letters(self, channel):
        """They are not acknowledged, and so stay."""
        import pika

        found = []
        # The queue is declared for its first letter, and a get meanwhile may close the connection.
        absent = pika.exceptions.ChannelClosedByBroker, pika.exceptions.ConnectionClosedByBroker
        with suppress(*absent), self.channel() as own:
            while (got := own.basic_get(f"{self.name(channel)}.dead"))[0]:
                found.append((got[1].headers["duraspec-reason"], got[2]))
        return found

    @contextmanager
    def channel(self):
        import pika

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connection = pika.BlockingConnection(pika.URLParameters(RABBITMQ))
        with connection:
            yield connection.channel()

    def _delete_queues(self):
        with self.channel() as own:
            for each in self.channels:
                for suffix in (".retry", ".retry-later", ".dead", ""):
                    own.queue_delete(self.name(each) + suffix)


WAYS = {
    "in_process": InProcess,
    "http": Http,
    "grpc": Grpc,
    "redis": Redis,
    "kafka": Kafka,
    "rabbitmq": RabbitMq,
}
BROKERS = [name for name, way in WAYS.items() if way.is_broker]
