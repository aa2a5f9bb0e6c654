"""Messages over RabbitMQ. It uses public names alone, and so shows how to add a broker.

RabbitMQ can neither delay a message nor count its failures. So to give one back is to publish a
copy, with the counts in its headers, to a queue from which it expires into the first. The original
is acknowledged once the server has confirmed the copy.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from duraspec.core import DuraspecError, import_extra, is_integer, is_text
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.workers import Broker, Message, Received, Subscription

_SECONDS = 10
_FETCH_SECONDS = 0.25
_SHORT_DELAY_SECONDS = 4
_SHORT_STRING_BYTES = 255
_PERSISTENT, _NOT_FOUND = 2, 404
_ID, _KIND, _NUMBER = "duraspec-id", "duraspec-kind", "duraspec-publication"
_ATTEMPTS, _FAILURES, _REASON = "duraspec-attempts", "duraspec-failures", "duraspec-reason"
# RabbitMQ 4 would drop a message at its twentieth delivery.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}
# The server's own. With these, it would take a second delay for a loop, and drop the message.
_HISTORY = ("x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count")


class RabbitError(Exception):
    """The server is away, or has refused."""


class RabbitQueue(Broker):
    """A transport to a RabbitMQ queue, which `Worker.consume` reads.

    A queue that is missing is declared as a quorum queue. `max_bytes` is the server's limit on the
    size of a message.
    """

    concurrency = 100

    def __init__(self, url: str, name: str, *, max_bytes: int = 16 * 2**20) -> None:
        self._pika: Any = import_extra("pika", extra="rabbitmq")
        if not is_text(name, 240) or name.startswith("amq."):
            raise DuraspecError(
                f"a queue's name is 1 to 240 bytes, without amq., not {name!r:.300}"
            )
        if not is_integer(max_bytes, 1):
            raise DuraspecError(f"max_bytes should be a positive number, not {max_bytes!r:.60}")
        self.name = name
        self._max_bytes = max_bytes
        self._parameters = _parameters_in(self._pika, url)
        self._publishers: dict[asyncio.AbstractEventLoop, _Publisher] = {}

    async def send(self, message: Message) -> Outcome:
        """Publish a persistent message, and wait for the server's confirmation."""
        body = message.data.text.encode()
        if len(body) > self._max_bytes:  # The server would close the channel, under other sends.
            return Refused("message_too_large")
        given = {_ID: message.id, _KIND: message.kind, "traceparent": message.traceparent}
        properties = self._pika.BasicProperties(
            content_type="application/json",
            message_id=message.id if is_text(message.id, _SHORT_STRING_BYTES) else None,
            type=message.kind if is_text(message.kind, _SHORT_STRING_BYTES) else None,
            headers={name: value for name, value in given.items() if value},
        )
        loop = asyncio.get_running_loop()
        if loop not in self._publishers:
            self._publishers[loop] = _Publisher(self._pika, self._parameters)
        return await self._publishers[loop].publish(self.name, _QUORUM, body, properties)

    def subscribe(self, group: str, *, concurrency: int, deadline: float) -> Subscription:
        """Make a consumer. All of a queue's consumers share its messages, whatever their group."""
        return _QueueSubscription(self._pika, self._parameters, self.name, concurrency)

    async def aclose(self) -> None:
        """Close the connection of this event loop."""
        if publisher := self._publishers.pop(asyncio.get_running_loop(), None):
            await publisher.aclose()


def _parameters_in(pika: Any, url: str) -> Any:
    with suppress(ValueError, TypeError, AttributeError, SyntaxError, IndexError):
        if url.startswith(("amqp://", "amqps://")):
            return pika.URLParameters(url)
    # The URL may hold a password.
    raise DuraspecError("the RabbitMQ URL cannot be read: write amqp://user:password@host:5672/%2F")


class _Connection:
    """One connection with one channel, and pika's callbacks as things to await."""

    def __init__(self) -> None:
        self.channel: Any = None
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Why it cannot be used any more."""
        self.is_blocked = False
        self._connection: Any = None

    async def open(self, parameters: Any) -> None:
        connect = import_extra(
            "pika.adapters.asyncio_connection", extra="rabbitmq"
        ).AsyncioConnection

        def begin(callback: Callable[[Any], None]) -> None:
            self._connection = connect(parameters, callback, self.end, self.end)

        await self.call(begin)
        self._connection.add_on_connection_blocked_callback(lambda *_: self._block(True))
        self._connection.add_on_connection_unblocked_callback(lambda *_: self._block(False))
        self.channel = await self._new_channel()
        self.channel.add_on_close_callback(self.end)

    async def call(self, method: Callable[..., object], *arguments: Any, **options: Any) -> Any:
        """Call a method of pika's, and give what it passes to its `callback`."""
        answer = asyncio.get_running_loop().create_future()
        if not self.ended.done():
            method(*arguments, callback=answer.set_result, **options)
        return await self.wait_for(answer)

    async def wait_for(self, answer: asyncio.Future[Any]) -> Any:
        await asyncio.wait([answer, self.ended], timeout=_SECONDS, return_when="FIRST_COMPLETED")
        if answer.done():
            return answer.result()
        self.end(None, f"no answer within {_SECONDS} s")
        raise RabbitError(self.ended.result())

    async def declare(self, queue: str, arguments: Mapping[str, Any]) -> int:
        """Leave a queue that exists as its owner made it. Gives the messages that are ready."""
        channel, answer = await self._new_channel(), asyncio.get_running_loop().create_future()
        channel.add_on_close_callback(
            lambda _, why: None if answer.done() else answer.set_result(why)
        )
        channel.queue_declare(queue, passive=True, callback=answer.set_result)
        found = await self.wait_for(answer)
        if not isinstance(found, Exception):
            channel.close()
        elif getattr(found, "reply_code", None) == _NOT_FOUND:
            found = await self.call(
                self.channel.queue_declare, queue, durable=True, arguments=arguments
            )
        else:
            raise RabbitError(f"{found!r:.300}")
        return int(found.method.message_count)

    def end(self, _source: object = None, why: object = "closed") -> None:
        """Closing the connection returns every message that it has not acknowledged."""
        if not self.ended.done():
            self.ended.set_result(why if isinstance(why, str) else f"{why!r:.300}")
            asyncio.get_running_loop().call_soon(self._close)

    async def aclose(self) -> None:
        self.end()
        for _ in range(100):  # The last acknowledgements may still be on their way.
            if self._connection is None or self._connection.is_closed:
                break
            await asyncio.sleep(0.01)

    def _close(self) -> None:
        if self._connection and not (self._connection.is_closing or self._connection.is_closed):
            self._connection.close()

    def _block(self, is_blocked: bool) -> None:
        self.is_blocked = is_blocked

    async def _new_channel(self) -> Any:
        return await self.call(lambda callback: self._connection.channel(on_open_callback=callback))


class _Publisher:
    """Publishes with confirmations, and connects again when it must."""

    def __init__(self, pika: Any, parameters: Any) -> None:
        self._pika = pika
        self._parameters = parameters
        self._connection: _Connection | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._declared: set[str] = set()
        self._published = 0
        self._unconfirmed: dict[int, asyncio.Future[Outcome]] = {}

    async def publish(
        self, queue: str, arguments: Mapping[str, Any], body: bytes, properties: Any
    ) -> Outcome:
        try:
            connection = await self._ready_for(queue, arguments)
        except RabbitError as error:
            return Retryable(f"no_connection: {error}")
        if connection.is_blocked:
            return Retryable("rabbitmq_blocked: the server is short of memory or disk")
        properties.delivery_mode, properties.headers[_NUMBER] = _PERSISTENT, self._published + 1
        connection.channel.basic_publish("", queue, body, properties, mandatory=True)
        self._published += 1
        answer = self._unconfirmed[self._published] = asyncio.get_running_loop().create_future()
        try:
            outcome: Outcome = await connection.wait_for(answer)
        except RabbitError as error:
            return Unknown(f"rabbitmq_unconfirmed: {error}")
        return outcome

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.aclose()

    async def _ready_for(self, queue: str, arguments: Mapping[str, Any]) -> _Connection:
        """Sends that come together share one try at connecting."""
        while not self._connection or self._connection.ended.done() or queue not in self._declared:
            if not self._preparing or self._preparing.done():
                self._preparing = asyncio.create_task(self._prepare(queue, arguments))
            await asyncio.shield(self._preparing)
        return self._connection

    async def _prepare(self, queue: str, arguments: Mapping[str, Any]) -> None:
        if not self._connection or self._connection.ended.done():
            self._declared, self._published, self._unconfirmed = set(), 0, {}
            self._connection = connection = _Connection()
            await connection.open(self._parameters)
            connection.channel.add_on_return_callback(self._returned)
            await connection.call(connection.channel.confirm_delivery, self._confirmed)
        await self._connection.declare(queue, arguments)
        self._declared.add(queue)

    def _returned(self, _channel: object, method: Any, properties: Any, _body: bytes) -> None:
        """The queue has been deleted. The server then confirms the message all the same."""
        self._declared.discard(method.routing_key)
        if answer := self._unconfirmed.pop(properties.headers[_NUMBER], None):
            answer.set_result(Retryable("rabbitmq_refused: the queue is missing"))

    def _confirmed(self, frame: Any) -> None:
        is_taken, last = (
            isinstance(frame.method, self._pika.spec.Basic.Ack),
            frame.method.delivery_tag,
        )
        outcome = (
            Acknowledged() if is_taken else Retryable("rabbitmq_refused: the queue is full or away")
        )
        for number in (
            [n for n in self._unconfirmed if n <= last] if frame.method.multiple else [last]
        ):
            if answer := self._unconfirmed.pop(number, None):
                answer.set_result(outcome)


class _Delivery(NamedTuple):
    connection: _Connection
    tag: int
    properties: Any


class _QueueSubscription(Subscription):
    def __init__(self, pika: Any, parameters: Any, queue: str, concurrency: int) -> None:
        self._pika = pika
        self._parameters = parameters
        self._queue = queue
        self._concurrency = concurrency
        self._connection: _Connection | None = None
        # A connection of its own: one that publishes is held up while the server is short of room.
        self._publisher = _Publisher(pika, parameters)
        self._arrived: deque[Received] = deque()
        self._has_arrived = asyncio.Event()
        self._unsettled = 0
        self._last_return_at = 0.0
        # A message expires only at the head of its queue, so short delays have one to themselves.
        self._soon, self._later = f"{queue}.retry", f"{queue}.retry-later"
        self._delaying = {
            **_QUORUM,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": queue,
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }

    async def fetch(self, limit: int) -> list[Received]:
        if self._connection is None:
            await self._connect()
        elif self._connection.ended.done():
            why, self._connection = self._connection.ended.result(), None
            raise RabbitError(why)
        if not self._arrived:
            self._has_arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_arrived.wait(), _FETCH_SECONDS)
        return [self._arrived.popleft() for _ in range(min(limit, len(self._arrived)))]

    async def acknowledge(self, received: Received) -> None:
        connection, tag, _ = received.handle
        if connection.ended.done():
            raise RabbitError(connection.ended.result())
        connection.channel.basic_ack(tag)
        self._unsettled -= 1

    async def give_back(self, received: Received, delay: float, *, failed: bool) -> None:
        loop, failures = asyncio.get_running_loop(), received.failures + failed
        queue = self._soon if delay <= _SHORT_DELAY_SECONDS else self._later
        counts = {_ATTEMPTS: received.attempt, _FAILURES: failures}
        try:
            await self._move(received, queue, self._delaying, counts, str(int(delay * 1000)))
        except RabbitError:  # It is still ours, so it waits here.
            again = replace(
                received, attempt=received.attempt + 1, failures=failures, interrupted=False
            )
            loop.call_later(delay, self._offer, again)
            raise
        self._last_return_at = max(self._last_return_at, loop.time() + delay + _FETCH_SECONDS)

    async def dead_letter(self, received: Received, reason: str) -> None:
        """Without its counts, so that it has a whole budget if an operator moves it back."""
        await self._move(received, f"{self._queue}.dead", _QUORUM, {_REASON: reason})

    async def backlog(self) -> int:
        """The server does not say what other consumers hold, or what is between two queues."""
        if self._connection is None:
            raise RabbitError("not connected")
        waiting = await self._declare(self._connection) + self._unsettled
        return waiting or int(asyncio.get_running_loop().time() < self._last_return_at)

    async def aclose(self) -> None:
        await asyncio.gather(*(it.aclose() for it in (self._connection, self._publisher) if it))

    async def _connect(self) -> None:
        self._arrived.clear()
        self._unsettled, connection = 0, _Connection()
        try:
            await connection.open(self._parameters)
            await self._declare(connection)
            channel = connection.channel
            channel.add_on_cancel_callback(lambda _: connection.end(None, "the queue was deleted"))
            await connection.call(channel.basic_qos, prefetch_count=self._concurrency)
            await connection.call(
                channel.basic_consume, self._queue, partial(self._take, connection)
            )
        except BaseException:
            connection.end()
            raise
        self._connection = connection

    async def _declare(self, connection: _Connection) -> int:
        """In the order in which messages move, so that none is counted in neither."""
        delayed = [await connection.declare(it, self._delaying) for it in (self._later, self._soon)]
        return sum(delayed) + await connection.declare(self._queue, _QUORUM)

    def _take(
        self, connection: _Connection, _: object, method: Any, given: Any, body: bytes
    ) -> None:
        headers = given.headers or {}
        # A classic queue says only whether a message has come before, and not how often.
        interruptions = max(_count(headers.get("x-delivery-count")), 1) * method.redelivered
        name = _text(headers.get(_ID) or given.message_id)
        self._unsettled += 1
        self._offer(
            Received(
                name,
                _text(headers.get(_KIND) or given.type),
                body,
                _text(headers.get("traceparent")),
                attempt=_count(headers.get(_ATTEMPTS)) + interruptions + 1,
                failures=_count(headers.get(_FAILURES)) + interruptions,
                interrupted=method.redelivered,
                verdict=None if name else Refused("message_id_missing"),
                handle=_Delivery(connection, method.delivery_tag, given),
            )
        )

    def _offer(self, received: Received) -> None:
        if not received.handle.connection.ended.done():
            self._arrived.append(received)
            self._has_arrived.set()

    async def _move(
        self,
        received: Received,
        queue: str,
        arguments: Mapping[str, Any],
        headers: Mapping[str, Any],
        expiration: str | None = None,
    ) -> None:
        connection, _, given = received.handle
        if connection.ended.done():  # The server has taken it back, and a copy would double it.
            raise RabbitError(connection.ended.result())
        properties, dropped = copy.copy(given), (*_HISTORY, _ATTEMPTS, _FAILURES)
        kept = {
            name: it
            for name, it in (given.headers or {}).items()
            if not _text(name).startswith(dropped)
        }
        properties.headers, properties.expiration = {**kept, **headers}, expiration
        properties.user_id = None  # The server accepts only our own.
        outcome = await self._publisher.publish(queue, arguments, received.body, properties)
        if not isinstance(outcome, Acknowledged):
            raise RabbitError(f"{queue}: {outcome.message}")
        await self.acknowledge(received)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def _count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0
