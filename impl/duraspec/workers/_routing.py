"""Routing by capability: a command goes to a live replica whose contract matches, or else waits."""

import asyncio
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from duraspec._internal.errors import summary
from duraspec._internal.logs import once_a_minute
from duraspec._internal.saga_ids import derive_command_id, derive_timer_id
from duraspec.capability import Contract, Reason, timer_waits
from duraspec.core import DuraspecError
from duraspec.outbox import Delivery, Ended, Failure, Leased, Outcome, Refused, Retryable, State
from duraspec.participant import CommandEnvelope
from duraspec.saga import Phase, Saga, StepDefinition, Timer, TimerKind
from duraspec.saga.store import Lease
from duraspec.sql import Capabilities, RejectedError, Sagas
from duraspec.wire import WireError, codec
from duraspec.workers import _options
from duraspec.workers._metrics import Measure
from duraspec.workers._routes import Routes
from duraspec.workers._runtime import TRANSIENT_ERRORS, current_runtime, log
from duraspec.workers._sagas import deferral_ms
from duraspec.workers._transactions import Transactions
from duraspec.workers._transport import Message, Transport

Connect: TypeAlias = Callable[[str, str], Transport]
"""From a step's owner and a replica's address to the transport that leads there."""

_NO_ROUTE = "no_route: "
_REMEMBERED_SECONDS = 1
_PASSED_OVER_SECONDS = 5
_UNUSED_SECONDS = 300
_MOST_TRIED = 3
_WHY = {
    Reason.NO_LIVE_REPLICA.value: "no replica holds a lease for it",
    Reason.CONTRACT_MISMATCH.value: "every live replica has another definition of the workflow",
    Reason.ENDPOINT_NOT_ALLOWED.value: "no replica's address fits `transport` and `allow`",
    Reason.RESULT_DIGEST_REFUSED.value: "no replica signs its results with an accepted key",
    Reason.ROUTE_CONFLICT.value: "replicas name different queues, or disagree behind one address",
    "store_unavailable": "the capabilities cannot be read",
}
_PHASES = {
    TimerKind.STEP_TIMEOUT: Phase.EXECUTE,
    TimerKind.CANCEL_TIMEOUT: Phase.CANCEL,
    TimerKind.COMPENSATE_TIMEOUT: Phase.COMPENSATE,
    TimerKind.RESOLVE_TIMEOUT: Phase.RESOLVE,
}


class _Step(NamedTuple):
    tenant_id: str
    workflow: str
    definition_version: int
    name: str


class _Choice(NamedTuple):
    addresses: tuple[str, ...]
    fault: str
    """Why there are none."""
    valid_until: float


@dataclass(eq=False)
class _Replica:
    transport: Transport
    chosen_at: float
    turn: int = 0
    failed_at: float = -math.inf


class Router(Transport):
    """Sends each command of one store of sagas to the next replica that may have it."""

    def __init__(self, sagas: Sagas, capabilities: Capabilities, connect: Connect) -> None:
        _options.require(sagas, Sagas, "sagas")
        _options.require(capabilities, Capabilities, "capabilities")
        if capabilities.name != sagas.name:
            raise DuraspecError(f"the capabilities should have their sagas' name, {sagas.name!r}")
        if not capabilities.policy.allow:
            raise DuraspecError("no address would be sent to: give the capabilities an allow=")
        if not callable(connect):
            raise DuraspecError("connect should be a function of an owner and an address")
        self._sagas = sagas
        self._capabilities = capabilities
        self._connect = connect
        self._transactions = Transactions(capabilities.database)
        self._contracts: dict[_Step, Contract] = {}
        self._choices: dict[_Step, _Choice] = {}
        self._asking: dict[_Step, asyncio.Task[_Choice]] = {}
        self._replicas: dict[tuple[str, str], _Replica] = {}
        self._turns = itertools.count(1)

    async def send(self, message: Message) -> Outcome:
        """Try the replicas in turn, for as long as each is certain not to have taken it."""
        step = _step_in(message)
        try:
            choice = step and await self._choose(step)
        except _UnknownStepError:
            choice = None
        if not (step and choice):
            return Refused("not_a_saga_command")
        if not choice.addresses:
            return self._wait(message, step, choice.fault)
        await self._close_unused()
        loop = asyncio.get_running_loop()
        for replica in self._in_turn(message.destination, choice.addresses, loop.time()):
            replica.turn = next(self._turns)
            outcome = await replica.transport.send(message)
            if not replica.transport.is_outage(outcome):
                break
            replica.failed_at = loop.time()
            if not isinstance(outcome, Retryable):
                break
        return outcome

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the replicas' transport blames the destination."""
        transports = (each.transport for each in self._replicas.values())
        return not _lacks_a_route(outcome) and any(it.is_outage(outcome) for it in transports)

    async def aclose(self) -> None:
        """Close the transports of all replicas."""
        replicas, self._replicas, self._choices, self._asking = self._replicas, {}, {}, {}
        await asyncio.gather(*(each.transport.aclose() for each in replicas.values()))

    def _is_deferral(self, outcome: Retryable) -> bool:
        transports = (each.transport for each in self._replicas.values())
        return _lacks_a_route(outcome) or any(it._is_deferral(outcome) for it in transports)

    def _wait(self, message: Message, step: _Step, fault: str) -> Retryable:
        text = "commands for %r of %r version %d, of the tenant %r, wait: %s"
        named = step.name, step.workflow, step.definition_version, step.tenant_id
        once_a_minute(log.warning, text, *named, _WHY[fault])
        if (runtime := current_runtime.get()) and runtime.metrics:
            labels = self._sagas.name, message.destination, fault
            runtime.metrics._of(Measure.UNROUTED_COMMANDS, *labels).inc()
        return Retryable(_NO_ROUTE + fault, retry_after_ms=deferral_ms(message))

    # Where a step is served

    async def _choose(self, step: _Step) -> _Choice:
        """Sends that come together share one question, and its answer serves for a second."""
        now, known = asyncio.get_running_loop().time(), self._choices.get(step)
        if known and now < known.valid_until:
            return known
        if step not in self._asking:
            self._asking[step] = task = asyncio.create_task(self._ask(step, now))
            task.add_done_callback(lambda _: self._asking.pop(step, None))
        self._choices[step] = choice = await asyncio.shield(self._asking[step])
        return choice

    async def _ask(self, step: _Step, now: float) -> _Choice:
        read = partial(self._read, step, now)
        try:
            return await self._transactions.run(read, needs_the_loop=False)
        except TRANSIENT_ERRORS as error:
            log.warning("reading capabilities failed: %s", summary(error))
            return _Choice((), "store_unavailable", now + _REMEMBERED_SECONDS)

    def _read(self, step: _Step, now: float) -> _Choice:
        try:
            routes = self._capabilities.routes(self._contract_of(step))
        except RejectedError as error:
            if error.reason.value not in _WHY:
                raise
            return _Choice((), error.reason.value, now + _REMEMBERED_SECONDS / 4)
        seconds = min(routes.valid_for_ms / 1000, _REMEMBERED_SECONDS)
        return _Choice(tuple(map(str, routes.addresses)), "", now + seconds)

    def _contract_of(self, step: _Step) -> Contract:
        """A name and a version stand for one definition for ever, so it is read once."""
        if step not in self._contracts:
            self._contracts |= {
                _Step(*entry.key, each.name): Contract.of(entry.tenant_id, entry.definition, each)
                for entry in self._sagas.definitions()
                if entry.key == step[:3]
                for each in entry.definition.steps
                if not each.wait
            }
        if step not in self._contracts:
            raise _UnknownStepError
        return self._contracts[step]

    # Whose turn it is

    def _in_turn(self, owner: str, addresses: tuple[str, ...], now: float) -> list[_Replica]:
        """One that has just failed comes last: it may be dead, although its lease still runs."""
        replicas = [self._replica(owner, address, now) for address in addresses]
        replicas.sort(key=lambda it: (now < it.failed_at + _PASSED_OVER_SECONDS, it.turn))
        return replicas[:_MOST_TRIED]

    def _replica(self, owner: str, address: str, now: float) -> _Replica:
        if (owner, address) not in self._replicas:
            transport = self._connect(owner, address)
            _options.require(transport, Transport, "what connect gives")
            self._replicas[owner, address] = _Replica(transport, now)
            transports = (each.transport for each in self._replicas.values())
            self._fails_with_codes = all(each._fails_with_codes for each in transports)
        replica = self._replicas[owner, address]
        replica.chosen_at = now
        return replica

    async def _close_unused(self) -> None:
        before = asyncio.get_running_loop().time() - _UNUSED_SECONDS
        unused = [name for name, each in self._replicas.items() if each.chosen_at < before]
        for replica in list(map(self._replicas.pop, unused)):
            await replica.transport.aclose()

    # Timers

    def holds_back(self, found: Saga, step: StepDefinition, phase: Phase) -> bool:
        """Whether the time-out of this phase waits, since no replica has had its chance."""
        version = found.definition.version
        named = _Step(found.tenant_id, found.definition.name, version, step.name)
        attempt = sum((each.step, each.phase) == (step.name, phase) for each in found.attempts)
        command_id = derive_command_id(found.saga_id, version, step.name, phase, attempt)
        has_route, now = bool(self._read(named, 0).addresses), self._sagas.database.now()
        try:
            is_unsent, delivered_at = _progress_of(self._sagas.outbox.get(command_id))
        except RejectedError:  # It has been purged.
            is_unsent, delivered_at = False, None
        return timer_waits(now, step.timeout_ms, has_route, is_unsent, delivered_at)


class _UnknownStepError(Exception):
    """The catalog has no such step, so no saga has sent this command."""


def without_held_timers(sagas: Sagas, routes: Routes, leases: list[Lease]) -> list[Lease]:
    """The claimed timers that may fire. One that is left out comes again when its lease ends."""
    if not any(isinstance(each.transport, Router) for each in routes.by_name.values()):
        return leases
    return [each for each in leases if not _is_held(sagas, routes, each)]


def _is_held(sagas: Sagas, routes: Routes, lease: Lease) -> bool:
    try:
        found = sagas.get(lease.saga_id)
        timer = next((it for it in found.timers if _id_of(found, it) == lease.timer_id), None)
        if timer is None or timer.kind not in _PHASES:
            return False
        step = found.definition.step_named(timer.step)
        route = routes.find(step.owner) if step else None
        if not (step and route and isinstance(route.transport, Router)):
            return False
        return route.transport.holds_back(found, step, _PHASES[timer.kind])
    except TRANSIENT_ERRORS:
        raise
    except Exception:  # Firing it, or sending its command, reports what is wrong.
        return False


def _id_of(found: Saga, timer: Timer) -> str:
    return derive_timer_id(found.saga_id, timer.step, timer.kind, timer.attempt)


def _progress_of(command: Delivery) -> tuple[bool, int | None]:
    """Whether a command has yet to be sent, and else when it went out, if it got through."""
    stage = command.stage
    if isinstance(stage, Leased):
        return False, stage.lease.claimed_at if command.attempt == 1 else None
    if isinstance(stage, Ended):
        return False, stage.terminal_at if stage.state is State.ACKNOWLEDGED else None
    return command.failure is None or _lacks_a_route(command.failure), None


def _lacks_a_route(failure: Outcome | Failure) -> bool:
    return (getattr(failure, "message", None) or "").startswith(_NO_ROUTE)


def _step_in(message: Message) -> _Step | None:
    try:
        command: CommandEnvelope = codec(CommandEnvelope).decode(message.payload)
    except WireError:
        return None
    return _Step(command.tenant_id, command.workflow, command.definition_version, command.step)
