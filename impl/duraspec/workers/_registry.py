"""What a worker is asked to do. Nothing here touches a database or a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from duraspec._internal.keys import Keys
from duraspec.core import DuraspecError, is_text
from duraspec.sql import Capabilities, Completions, Database, Inbox, Outbox, Participant, Sagas
from duraspec.workers import _options
from duraspec.workers._advertising import Advertising, Offer
from duraspec.workers._breaker import DEFAULT_BREAKER, Breaker
from duraspec.workers._broker import Broker
from duraspec.workers._completions import CompletionDispatcher
from duraspec.workers._consumer import Consumer, Consumption
from duraspec.workers._dispatcher import Dispatcher
from duraspec.workers._grpc._server import GrpcServer, Serving
from duraspec.workers._http._client import HttpClient
from duraspec.workers._http._connections import ConnectionOptions
from duraspec.workers._http._signing import Secrets, signing_keys
from duraspec.workers._inbox import InboxHandler, InboxReceiver
from duraspec.workers._isolation import Isolation
from duraspec.workers._routes import Route, Routes
from duraspec.workers._routing import Connect, Router
from duraspec.workers._runtime import Job, Runtime
from duraspec.workers._saga_timers import Timers
from duraspec.workers._sagas import CommandReceiver, Receiver, ResultReceiver
from duraspec.workers._transport import Handler, Transport, as_transport

Decorated = TypeVar("Decorated", bound=Handler | InboxHandler)

_MOST_AT_ONCE = 10_000


class Registry(ABC):
    """The half of `Worker` that collects its routes, receivers and stores."""

    def __init__(self) -> None:
        self._routes: dict[tuple[Database, str], tuple[Outbox, Routes]] = {}
        self._other_jobs: list[Callable[[Runtime, Isolation], Job]] = []
        self._transports: list[Transport] = []
        self._served: list[object] = []
        self._producers: dict[tuple[type, str, str], str] = {}

    def route(
        self,
        outbox: Outbox,
        destination: str,
        transport: Transport | Handler,
        *,
        concurrency: int | None = None,
        breaker: Breaker | None = DEFAULT_BREAKER,
    ) -> Self:
        """Send the outbox's messages for `destination` through a transport, or to a function.

        A name that ends in `*` stands for every destination that begins so. Each of them has its
        own limit and its own breaker.
        """
        self._require_not_running()
        _options.require(outbox, Outbox, "outbox")
        chosen = as_transport(transport)
        limit, deduplicates = _concurrency(chosen, concurrency), isinstance(chosen, InboxReceiver)
        route = Route(destination, chosen, limit, _checked(breaker), deduplicates)
        key, routes = (outbox.database, outbox.name), self._routes_of(outbox)
        routes.add(route)
        if key not in self._routes:
            self._routes[key] = outbox, routes
            self._served.append(outbox)
        self._transports.append(chosen)
        return self

    def handler(
        self,
        outbox: Outbox,
        destination: str,
        *,
        concurrency: int | None = None,
        breaker: Breaker | None = DEFAULT_BREAKER,
        inbox: Inbox | None = None,
    ) -> Callable[[Decorated], Decorated]:
        """Route a destination to the decorated function. Returning nothing acknowledges.

        With an `inbox`, the function is the handler of an `InboxReceiver`.
        """

        def register(function: Decorated) -> Decorated:
            given: Any = function
            target = given if inbox is None else InboxReceiver(inbox, given)
            self.route(outbox, destination, target, concurrency=concurrency, breaker=breaker)
            return function

        return register

    def send_completions(
        self,
        completions: Completions,
        *,
        secrets: Mapping[str, Secrets] | None = None,
        breaker: Breaker | None = DEFAULT_BREAKER,
        **options: Unpack[ConnectionOptions],
    ) -> Self:
        """POST the events of every configured destination. Those in `secrets` are signed."""
        self._require_not_running()
        _options.require(completions, Completions, "completions")
        keys = {alias: signing_keys(secret) for alias, secret in (secrets or {}).items()}
        make = partial(
            CompletionDispatcher, completions, HttpClient(**options), keys, _checked(breaker)
        )
        self._other_jobs.append(make)
        self._served.append(completions)
        return self

    def orchestrate(
        self,
        sagas: Sagas,
        *participants: Participant,
        producer: str = "orchestrator",
        batch_size: int = 1,
        concurrency: int | None = None,
    ) -> Self:
        """Fire the sagas' timers, and exchange messages with the participants in this process.

        `batch_size` and `concurrency` are for their commands. Other participants need a `route`.
        """
        self._require_not_running()
        _options.require(sagas, Sagas, "sagas")
        for each in participants:
            commands = CommandReceiver(each, producer=producer, batch_size=batch_size)
            commands._answer_directly(sagas)
            self.route(sagas.outbox, each.name, commands, concurrency=concurrency)
            self.route(each.outbox, producer, ResultReceiver(sagas, producer=each.name))
        self._other_jobs.append(
            lambda runtime, _: Timers(sagas, participants, self._routes_of(sagas.outbox), runtime)
        )
        self._served += [sagas, *participants]
        return self

    def route_by_capability(
        self,
        sagas: Sagas,
        capabilities: Capabilities,
        connect: Connect,
        *,
        owner: str = "*",
        concurrency: int | None = None,
        breaker: Breaker | None = DEFAULT_BREAKER,
    ) -> Self:
        """Send each command to a live replica whose contract matches. Without one, it waits.

        `connect(owner, address)` makes the transport to a replica. `owner` is a `route`'s
        destination, so a service that has a route of its own keeps it.
        """
        router = Router(sagas, capabilities, connect)
        return self.route(sagas.outbox, owner, router, concurrency=concurrency, breaker=breaker)

    def advertise(
        self,
        participant: Participant,
        capabilities: Capabilities,
        endpoint: str,
        *,
        tenants: Iterable[str] = ("default",),
        result_keys: Keys | None = None,
        lease: timedelta | float = timedelta(seconds=15),
    ) -> Self:
        """Register the participant's steps as served at `endpoint`, for as long as this runs.

        `result_keys` are those with which it signs its results, if the orchestrator asks.
        """
        self._require_not_running()
        _options.require(participant, Participant, "participant")
        _options.require(capabilities, Capabilities, "capabilities")
        offer = Offer(participant, capabilities, endpoint, tenants, result_keys, lease)
        self._other_jobs.append(lambda runtime, _: Advertising(offer, runtime))
        return self

    def consume(
        self,
        stream: Broker,
        receiver: Transport | Handler,
        *,
        group: str,
        concurrency: int | None = None,
        reclaim_after: timedelta | float = timedelta(seconds=30),
        trim: bool = False,
        max_retries: int | None = 16,
    ) -> Self:
        """Hand a broker's messages to a receiver or a function, as one of a consumer group.

        `reclaim_after` is a handler's deadline, and the longest wait before a retry. A message
        that fails again after `max_retries` retries is a dead letter. `None` retries for ever.
        """
        self._require_not_running()
        _options.require(stream, Broker, "stream")
        if not is_text(group, 256):
            raise DuraspecError(f"a group's name is text of 1 to 256 bytes, not {group!r:.300}")
        chosen, deadline = as_transport(receiver), _options.seconds(reclaim_after, "reclaim_after")
        most = None if max_retries is None else _options.count(max_retries, "max_retries", 1_000)
        limit = _concurrency(chosen, concurrency)
        if isinstance(chosen, Receiver):
            self._bind(stream, group, chosen.producer)
        terms = Consumption(stream, chosen, group, limit, deadline, trim, most)
        self._other_jobs.append(partial(Consumer, terms))
        self._transports.append(chosen)
        return self

    def listen(self, server: GrpcServer) -> Self:
        """Take saga messages through a gRPC server, for as long as this worker runs."""
        self._require_not_running()
        _options.require(server, GrpcServer, "server")
        self._other_jobs.append(lambda runtime, _: Serving(server, runtime))
        return self

    def _routes_of(self, outbox: Outbox) -> Routes:
        _, routes = self._routes.get((outbox.database, outbox.name)) or (outbox, Routes())
        return routes

    def _bind(self, broker: Broker, group: str, producer: str) -> None:
        """Two such receivers would share the messages, and each would refuse the other's."""
        first = self._producers.setdefault((type(broker), broker.name, group), producer)
        if first != producer:
            raise DuraspecError(
                f"{broker.name!r} is bound to the producer {first!r}: give {producer!r} its own"
            )

    def _add_jobs(
        self, runtime: Runtime, adapt: Callable[[Outbox, Route], Route] = lambda _, route: route
    ) -> None:
        if not (self._routes or self._other_jobs):
            raise DuraspecError("this worker has nothing to do: give it a route, for a start")
        isolation = Isolation(runtime)
        for outbox, given in self._routes.values():
            routes = Routes()
            for route in given.by_name.values():
                routes.add(adapt(outbox, route))
            runtime.jobs.append(Dispatcher(outbox, routes, runtime, isolation))
        runtime.jobs += [make(runtime, isolation) for make in self._other_jobs]

    @abstractmethod
    def _require_not_running(self) -> None: ...


def _concurrency(transport: Transport, given: int | None) -> int:
    chosen = transport.concurrency if given is None else given
    return _options.count(chosen, "concurrency", _MOST_AT_ONCE)


def _checked(breaker: Breaker | None) -> Breaker | None:
    if breaker is not None:
        _options.require(breaker, Breaker, "breaker")
    return breaker
