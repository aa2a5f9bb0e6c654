"""A topic as a transport, and the form of its records."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from duraspec.core import DuraspecError
from duraspec.outbox import Outcome
from duraspec.workers._broker import Broker, Subscription
from duraspec.workers._kafka._client import ID, KIND, TRACEPARENT, Producer, Settings
from duraspec.workers._kafka._subscription import TopicSubscription
from duraspec.workers._transport import Message

_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,245}")  # Kafka allows 249, and ".DLT" is added.
_GROUP = re.compile(r"[A-Za-z0-9._-]{1,255}")
_SAGA_KINDS = ("saga.command", "saga.result")


class KafkaTopic(Broker):
    """A transport to a Kafka topic, which `Worker.consume` reads.

    `servers` is `host:port`, or several with commas. `config` has librdkafka's settings, such as
    those for TLS and SASL.
    """

    concurrency = 100
    _fails_with_codes = True

    def __init__(self, servers: str, name: str, *, config: Mapping[str, Any] | None = None) -> None:
        if not (isinstance(servers, str) and servers.strip()) or "@" in servers:
            raise DuraspecError("servers should be host:port, and a password belongs in config")
        if not (isinstance(name, str) and _TOPIC.fullmatch(name)):
            raise DuraspecError(
                f"a topic's name is 1 to 245 of A-Z a-z 0-9 . _ -, not {name!r:.300}"
            )
        if not isinstance(config, Mapping | None):
            raise DuraspecError(f"config should be a dictionary, not {type(config).__name__}")
        self.name = name
        self._settings = Settings(servers, config or {})
        self._producers: dict[asyncio.AbstractEventLoop, Producer] = {}

    async def send(self, message: Message) -> Outcome:
        """Write a record, and wait until every replica in sync has it."""
        loop = asyncio.get_running_loop()
        if loop not in self._producers:
            self._producers[loop] = Producer(self._settings, self.name)
        given = {ID: message.id, KIND: message.kind, TRACEPARENT: message.traceparent}
        headers = [(name, value) for name, value in given.items() if value]
        key, value = _key_of(message).encode(), message.data.text.encode()
        return await self._producers[loop].write(key, value, headers)

    def subscribe(self, group: str, *, concurrency: int, deadline: float) -> Subscription:
        """Make one consumer of a group. A new group begins at the start of the topic."""
        if not _GROUP.fullmatch(group):
            raise DuraspecError(f"a Kafka group is 1 to 255 of A-Z a-z 0-9 . _ -, not {group!r}")
        return TopicSubscription(self._settings, self.name, group, deadline)

    async def aclose(self) -> None:
        """Close the producer of this event loop."""
        if producer := self._producers.pop(asyncio.get_running_loop(), None):
            producer.close()


def _key_of(message: Message) -> str:
    """Records of one key are handled in order. A message that needs none has a key to itself."""
    if message.ordering_key is not None:
        return message.ordering_key
    envelope = message.payload if message.kind in _SAGA_KINDS else None
    saga_id = envelope.get("saga_id") if isinstance(envelope, dict) else None
    return saga_id if isinstance(saga_id, str) else message.id
