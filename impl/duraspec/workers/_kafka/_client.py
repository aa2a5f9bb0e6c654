"""The settings of Kafka's clients, and a producer whose answers can be awaited."""

import asyncio
import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias

from duraspec.core import Data, DuraspecError, import_extra
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.workers._threads import in_thread

Headers: TypeAlias = Sequence[tuple[str, bytes | str | None]]

# The original runtime's names, so that either can read the other's records.
KIND, TRACEPARENT = "X-Nasa-Event", "traceparent"
ID = "duraspec-id"
TOO_LARGE = Refused("message_too_large")
SECONDS = 5

_BATCH_BYTES = 65_536
_DEFAULTS = {
    "logger": logging.getLogger("duraspec.workers.kafka"),
    "topic.metadata.refresh.interval.ms": 10_000,  # Or a topic that is made late is found later.
}
_PRODUCER_DEFAULTS = {"partitioner": "murmur2_random", "message.timeout.ms": 10_000}
_CONSUMER_DEFAULTS = {"session.timeout.ms": 10_000, "auto.offset.reset": "earliest"}
# An application's settings may have these for its own clients.
_PRODUCER_FIXED = {"acks": "all", "enable.idempotence": True, "batch.size": _BATCH_BYTES}
_CONSUMER_FIXED = {"enable.auto.commit": False, "enable.partition.eof": True}
_DROPPED = (
    *("request.required.acks", "transactional.id", "delivery.report.only.error"),
    *("group.id", "auto.commit.enable", "metadata.broker.list"),
)
_TOPIC_ERRORS = (
    *("UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC", "_UNKNOWN_PARTITION"),
    *("TOPIC_AUTHORIZATION_FAILED", "CLUSTER_AUTHORIZATION_FAILED", "NOT_ENOUGH_REPLICAS"),
)


class Settings:
    """Makes the clients of one cluster."""

    def __init__(self, servers: str, config: Mapping[str, Any]) -> None:
        self.kafka: Any = import_extra("confluent_kafka", extra="kafka")
        kept = {name: value for name, value in config.items() if name not in _DROPPED}
        self._given = {**_DEFAULTS, **kept, "bootstrap.servers": servers}
        try:
            self.producer({"bootstrap.servers": "", "log_level": 0})
        except (self.kafka.KafkaException, TypeError, ValueError) as error:
            raise DuraspecError(f"Kafka's config will not do: {self.cause(error)}") from None

    def producer(self, own: Mapping[str, Any]) -> Any:
        return self.kafka.Producer({**_PRODUCER_DEFAULTS, **self._given, **_PRODUCER_FIXED, **own})

    def consumer(self, group: str, own: Mapping[str, Any]) -> Any:
        fixed = {**_CONSUMER_FIXED, "group.id": group}
        return self.kafka.Consumer({**_CONSUMER_DEFAULTS, **self._given, **fixed, **own})

    def cause(self, error: Any) -> str:
        """Of a `KafkaError`, or of the exception around one."""
        inner = error.args[0] if isinstance(error, self.kafka.KafkaException) else error
        is_kafkas = isinstance(inner, self.kafka.KafkaError)
        return f"{inner.name()} ({inner.str():.300})" if is_kafkas else str(error)


class Producer:
    """Writes to one topic, from one event loop.

    A record that times out in the client may or may not have been written. So at first, and after
    any trouble, none is handed to the client until a broker has answered. A send in an outage then
    certainly has no effect.
    """

    def __init__(self, settings: Settings, topic: str, **own: Any) -> None:
        self._settings = settings
        self._topic = topic
        self._own = {**own, "error_cb": self._note}
        self._client: Any = None
        self._is_reachable = False
        self._probe: asyncio.Task[Retryable | None] | None = None
        self._last_error: Any = None

    async def write(self, key: bytes | None, value: bytes | None, headers: Headers) -> Outcome:
        """Acknowledged only once every replica in sync has the record."""
        if not self._is_reachable and (failure := await self._reach()):
            return failure
        report: Future[tuple[Any, Any]] = Future()
        report.set_running_or_notify_cancel()
        try:
            self._client.produce(
                self._topic,
                value,
                key,
                headers=headers,
                on_delivery=lambda *it: report.set_result(it),
            )
        except BufferError:
            return Retryable("kafka_queue_full")
        except self._settings.kafka.KafkaException as error:
            if error.args[0].name() == "MSG_SIZE_TOO_LARGE":
                return TOO_LARGE
            self._is_reachable = False
            return Retryable(f"kafka_refused: {self._settings.cause(error)}")
        return self._outcome(*await asyncio.wrap_future(report), len(value or b""))

    def close(self) -> None:
        self._client, self._is_reachable = None, False

    def _outcome(self, error: Any, record: Any, size: int) -> Outcome:
        if error is None:
            return Acknowledged(
                Data.of({"partition": record.partition(), "offset": record.offset()})
            )
        cause = self._settings.cause(error)
        if error.name() == "MSG_SIZE_TOO_LARGE":  # A broker refuses the whole batch.
            return TOO_LARGE if size > _BATCH_BYTES else Retryable(f"kafka_refused: {cause}")
        self._is_reachable = False
        if error.name() in _TOPIC_ERRORS:
            return Retryable(f"kafka_refused: {cause}")
        return Unknown(f"kafka_unconfirmed: {cause}")

    async def _reach(self) -> Retryable | None:
        """Sends that come together share one question."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._ask_for_the_topic())
        return await asyncio.shield(self._probe)

    async def _ask_for_the_topic(self) -> Retryable | None:
        if self._client is None:
            self._client = self._settings.producer(self._own)
            name, arguments = "duraspec-kafka", [self._client]
            threading.Thread(target=self._report, args=arguments, name=name, daemon=True).start()
        client = self._client
        try:
            found = await in_thread(partial(client.list_topics, self._topic, timeout=SECONDS))
        except self._settings.kafka.KafkaException as error:
            return Retryable(f"no_connection: {self._settings.cause(self._last_error or error)}")
        if error_of_topic := found.topics[self._topic].error:
            return Retryable(f"kafka_refused: {self._settings.cause(error_of_topic)}")
        self._is_reachable, self._last_error = client is self._client, None
        return None if self._is_reachable else Retryable("no_connection: the client was closed")

    def _report(self, client: Any) -> None:
        """Callbacks run only inside `poll`, and every record must get its report."""
        while client is self._client or len(client):
            try:
                client.poll(0.2)
            except self._settings.kafka.KafkaException as error:  # A fatal one.
                self._note(error.args[0])

    def _note(self, error: Any) -> None:
        self._is_reachable = False
        if error.fatal():  # An idempotent producer that has lost its sequence must be replaced.
            self._client = None
        if error.name() != "_ALL_BROKERS_DOWN":  # That names no cause.
            self._last_error = error
