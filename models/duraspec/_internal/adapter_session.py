"""Talking to an adapter: a target, a connection to it, and a session of numbered requests."""

import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from duraspec._internal.levels import CONCURRENT, RESTART
from duraspec._internal.messages import REPLIES, HelloReply, read_message
from duraspec.core import DuraspecError, Json
from duraspec.wire import PROTOCOL_VERSION, WireError

DEFAULT_TIMEOUT_SECONDS = 30.0
message_line = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
"""ASCII only, so that no line reader splits at U+2028 or guesses an encoding."""


class AdapterError(DuraspecError):
    """The adapter hung, died or broke the protocol. That says nothing of its implementation."""


def excerpt(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def without_password(url: str) -> str:
    """Reports get published, so the commands in them hide what a URL may hold."""
    url = re.sub(r"(://[^/:@]*):.*@", r"\1:***@", url)
    return re.sub(r"(?i)([?&]\w*(?:password|passwd|secret|token|key)=)[^&]*", r"\1***", url)


class Connection(ABC):
    """One running adapter."""

    @abstractmethod
    def exchange(self, requests: Sequence[Json]) -> list[Json]:
        """The reply to each request, in order. Several may be in flight at once."""

    @abstractmethod
    def close(self) -> None: ...

    def fault(self, problem: str) -> AdapterError:
        """An error that also tells what is known of the adapter's last transitions."""
        return AdapterError(f"the adapter {problem}")

    def kill(self, during: Json = None, after_seconds: float = 0) -> Json:
        """End the adapter with SIGKILL, if given a request then shortly after sending it.

        Returns the reply if one came in time, else `None`.
        """
        raise NotImplementedError


class Target(ABC):
    """An implementation to check."""

    arguments: tuple[str, ...] = ()
    """The command-line options that name it."""
    can_be_killed = True
    runs_in_process = False
    implied_features: frozenset[str] = frozenset()

    @abstractmethod
    def connect(self) -> Connection:
        """Start an adapter."""

    def spawn(self) -> Connection:
        """One more adapter on the same store, running independently of the others."""
        return self.connect()


class ForkSafe:
    """Marks a target in this process whose adapter, once closed, leaves no thread or connection."""


def is_answer(reply: Json) -> bool:
    return reply.get("unsupported") is not True and reply.get("error") is None


class Session:
    def __init__(self, target: Target, *, independent: bool | None = None) -> None:
        """An `independent` adapter runs apart from this process.

        By default that is one which declares that it may be killed or raced, but see `prepare`.
        """
        self.target = target
        self._independent = bool(independent)
        self._numbers = itertools.count(1)
        self._connection: Connection | None = None
        self._peers: list[Session] = []
        self.hello = self._open()
        declared = {name for each in self.hello.machines.values() for name in each.features}
        self._forks_late = independent is None and isinstance(target, ForkSafe)
        if target.runs_in_process and independent is None and declared & {RESTART, CONCURRENT}:
            self._move(independent=not self._forks_late)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        with ExitStack() as closing:
            while self._peers:
                closing.callback(self._peers.pop().close)
            if connection is not None:
                connection.close()

    def prepare(self, *, for_kills_or_races: bool) -> None:
        """Before a case. An adapter that is safe to fork runs here, unless the case needs a fork.

        That spares the pipes, and each fork inherits what the adapter has compiled until then.
        """
        if self._forks_late:
            self._move(independent=for_kills_or_races)

    def features(self, machine: str) -> frozenset[str]:
        declared = self.target.implied_features.union(self.hello.machines[machine].features)
        return declared if self.target.can_be_killed else declared - {RESTART}

    def with_peers(self, count: int) -> list["Session"]:
        """So many adapters on the same store, this one first."""
        while len(self._peers) + 1 < count:
            self._peers.append(Session(self.target, independent=True))
        return [self, *self._peers][:count]

    def ask(self, request: Json) -> Json:
        return self.ask_all([request])[0]

    def ask_all(self, requests: Sequence[Json]) -> list[Json]:
        """Only requests that keep no state may be asked together."""
        connection = self._connected()
        numbered = [{"id": next(self._numbers), **request} for request in requests]
        replies = connection.exchange(numbered)
        for request, reply in zip(requests, replies, strict=True):
            _check(connection, request["op"], reply)
        return replies

    def restart(self, during: Json = None, after_seconds: float = 0) -> Json:
        """Kill the adapter and start another. Returns the reply to `during`, if one came."""
        connection = self._connected()
        request = during and {"id": next(self._numbers), **during}
        self._connection = None
        reply = connection.kill(request, after_seconds)
        if reply is not None:
            _check(connection, request["op"], reply)
        self._open()
        return reply

    def _move(self, *, independent: bool) -> None:
        if independent != self._independent:
            self.close()
            self._independent = independent

    def _connected(self) -> Connection:
        if self._connection is None:
            self._open()
            return self._connected()
        return self._connection

    def _open(self) -> HelloReply:
        connection = self.target.spawn() if self._independent else self.target.connect()
        try:
            hello = _greet(connection, next(self._numbers))
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return hello


def _greet(connection: Connection, number: int) -> HelloReply:
    (reply,) = connection.exchange([{"id": number, "op": "hello", "protocol": PROTOCOL_VERSION}])
    if not is_answer(reply):
        raise connection.fault(f"did not accept hello: {excerpt(message_line(reply))}")
    if reply.get("protocol") != PROTOCOL_VERSION:
        raise connection.fault(
            f"speaks protocol {excerpt(message_line(reply.get('protocol')))}, "
            f"and duraspec speaks {PROTOCOL_VERSION}"
        )
    reply = _without_nulls(reply)
    _check(connection, "hello", reply)
    return read_message(HelloReply, {**reply, "id": number})


def _without_nulls(document: Json) -> Json:
    if not isinstance(document, dict):
        return document
    return {name: _without_nulls(value) for name, value in document.items() if value is not None}


def _check(connection: Connection, op: str, reply: Json) -> None:
    if not is_answer(reply):
        return
    try:
        read_message(REPLIES[op], reply)
    except WireError as error:
        raise connection.fault(
            f"answered {op} wrongly ({error}): {excerpt(message_line(reply))}"
        ) from None
