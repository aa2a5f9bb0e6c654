"""`Capabilities`: which replicas serve the steps of one store of sagas, and where."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar
from urllib.parse import urlsplit

from duraspec import capability
from duraspec._internal.urls import normalised_url
from duraspec.capability import (
    Address,
    Capability,
    Choose,
    Contract,
    Policy,
    Reason,
    Receipt,
    Register,
    Registration,
    Retire,
    Routes,
    TransportKind,
    Version,
    Withdraw,
    rules,
)
from duraspec.core import DuraspecError, Malformed, Rejected, replace
from duraspec.saga import Lifecycle, store
from duraspec.saga.store import CatalogEntry
from duraspec.sql._arguments import choice
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._capability._commands import CommandRun, Tables
from duraspec.sql._database import Database
from duraspec.sql._deadline import deadline_in
from duraspec.sql._errors import RejectedError, StoreError, accepted
from duraspec.sql._participant import Participant
from duraspec.sql._saga import Sagas
from duraspec.sql._saga import _catalog as catalog
from duraspec.sql._saga._sagas import DEFAULT_TENANT
from duraspec.sql._store import Store, store_names
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds

Result = TypeVar("Result")

_ENDPOINTS = {
    TransportKind.HTTP: "a URL with a plain path and no query, such as http://10.0.0.5/commands",
    TransportKind.GRPC: "an https origin, such as https://stock-1:8443",
    TransportKind.KAFKA: "a topic's name",
    TransportKind.REDIS_STREAM: "a stream's name of 1 to 190 bytes",
    TransportKind.QUEUE: "a queue's name of 1 to 255 bytes",
}


class Capabilities(Store):
    """A store of the leases by which replicas say which saga steps they serve, and where.

    It has the database and the name of its `Sagas`. An orchestrator sends only to endpoints that
    `allow` names. Given `result_digests`, which gives those that are accepted of an owner now, it
    also passes over a replica that signs its results with another key.
    """

    def __init__(
        self,
        database: Database,
        name: str = "default",
        *,
        transport: TransportKind | str = TransportKind.HTTP,
        allow: Iterable[str] = (),
        hash_tag: str | None = None,
        result_digests: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        super().__init__(database, name)
        kind = choice(TransportKind, transport, "transport")
        patterns = (each.strip().lower().rstrip("/") for each in allow) if kind.is_direct else allow
        self.policy = Policy(kind, tuple(patterns), hash_tag=hash_tag)
        _require_valid_policy(self.policy)
        self._result_digests = result_digests
        self._tables = Tables(self._backend.schema)

    @staticmethod
    def names(database: Database) -> list[str]:
        """List the stores of capabilities that a database holds."""
        return store_names(database, "capability_registries")

    # For replicas

    def describe(
        self,
        participant: Participant,
        endpoint: str,
        *,
        replica: str,
        tenants: Iterable[str] = (DEFAULT_TENANT,),
        result_digest: str | None = None,
    ) -> list[Capability]:
        """Make the capabilities of a participant's steps at an endpoint. This writes nothing."""
        address, service = self._address(endpoint), participant._service
        digests: dict[tuple[str, int], str | None] = {}
        for trust in service.trust if service else ():
            version = trust.workflow, trust.definition_version
            # Of a version with several trusted definitions, the handlers accept each.
            digests[version] = None if version in digests else trust.definition_digest
        described = [
            Capability(
                Contract(tenant, participant.name, step, digests[step.route[:2]]),
                replica,
                address,
                result_digest,
            )
            for tenant in dict.fromkeys(tenants)
            for step in participant.steps
            if step.route[:2] in digests
        ]
        for each in described:
            names = "the name of the replica, a tenant or the participant, or result_digest"
            _require_valid(Register(0, participant.name, each, 0), names)
        return described

    def register(
        self,
        capabilities: Iterable[Capability],
        *,
        lease: timedelta = timedelta(seconds=15),
        caller: str | None = None,
        deadline: timedelta | None = None,
        now: int | None = None,
    ) -> list[Receipt | Rejected[Reason]]:
        """Enter, change or renew capabilities in one transaction. A lease lasts 5 s to 120 s.

        One of a retired version is rejected by itself. `caller` is the service that asks, if you
        have authenticated it.
        """
        policy, lease_ms = self.policy if self.policy.allow else None, milliseconds(lease, "lease")
        commands = [
            Register(
                now or 0, it.contract.owner if caller is None else caller, it, lease_ms, policy
            )
            for it in capabilities
        ]
        if len({each.capability.key for each in commands}) < len(commands):
            raise StoreError("a replica has one capability for a step, and one is given twice")
        return self._register(commands, now, deadline)

    def withdraw(self, owner: str, replica: str, *, deadline: timedelta | None = None) -> bool:
        """Delete a replica's capabilities before their leases end. False if it has none."""
        command = Withdraw(owner, replica)
        _require_valid(command, "the name of the owner or the replica")
        return self._work(lambda run: run.withdraw(command), None, deadline=deadline) is None

    # For orchestrators

    def routes(self, contract: Contract, *, now: int | None = None) -> Routes:
        """Give the addresses to which a step's commands may go now, or raise why there are none."""
        return self._choose(self._choice(contract, now), now)

    def advance(
        self,
        workflow: str,
        version: int,
        to: Lifecycle | str,
        *,
        live_services: Iterable[str] = (),
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
        now: int | None = None,
    ) -> CatalogEntry:
        """Move a definition one stage on, as `Sagas.advance` does, if its replicas allow that.

        To become active, each step needs a route, unless `live_services` names its owner. To be
        retired, the definition must have no live lease, and it never gets one again.
        """
        sagas, stage = Sagas(self.database, self.name), choice(Lifecycle, to, "to")
        command, exempt = store.Advance(tenant, workflow, version, stage), set(live_services)
        subject = catalog.named_workflow(workflow, version)
        was_active = any(
            (each.key, each.lifecycle) == ((tenant, workflow, version), Lifecycle.ACTIVE)
            for each in sagas.definitions()
        )

        def operation(transaction: Transaction) -> CatalogEntry:
            # A refusal by either side rolls back both.
            entry = catalog.advance(sagas._work_in(transaction), command, actor, all_live=True)
            run = CommandRun(self._tables, self.name, transaction, now)
            if stage == Lifecycle.RETIRED:
                accepted(run.retire(Retire(0, Version(*entry.key))), subject)
            elif stage == Lifecycle.ACTIVE and not was_active:
                for step in entry.definition.steps:
                    if not step.wait and step.owner not in exempt:
                        needed = self._choice(Contract.of(tenant, entry.definition, step), now)
                        accepted(run.choose(needed), _named_step(needed.contract))
            return entry

        return self._run(operation)

    # For operators, and for a service of your own in front of the store

    def registrations(self) -> list[Registration]:
        """List every capability by key, with those whose leases lapsed within about a day."""
        return self._work(CommandRun.registrations, None, read_only=True)

    def apply(self, command: capability.Command) -> tuple[capability.Effect, ...]:
        """Store any command of the machine, with its own time and policy, and give its answer."""
        match command:
            case Register():
                return (accepted(self._register([command], command.now)[0]),)
            case Choose():
                _require_valid(command, "the contract or the policy")
                return (self._choose(command, command.now),)
            case Withdraw(owner, replica):
                if not self.withdraw(owner, replica):
                    raise RejectedError(Reason.NOT_REGISTERED, replica)
            case Retire():
                _require_valid(command, "the time or the version")
                accepted(self._work(lambda run: run.retire(command), command.now))
            case Malformed():
                raise RejectedError(Reason.INVALID_INPUT)
        return ()

    def export(self) -> capability.Registry | None:
        """Read the whole store as a state of `duraspec.capability`. For tests, and at rest."""
        return self._work(CommandRun.export, None, read_only=True)

    register_async = asynchronous(register)
    withdraw_async = asynchronous(withdraw)
    routes_async = asynchronous(routes)
    advance_async = asynchronous(advance)
    registrations_async = asynchronous(registrations)
    apply_async = asynchronous(apply)

    def _address(self, endpoint: str) -> Address:
        """No error quotes the endpoint, since a mistaken URL may hold a secret."""
        kind = self.policy.transport
        address = _address_of(kind, endpoint)
        verdict = capability.check_address(address, self.policy if self.policy.allow else None)
        if verdict == Rejected(Reason.ENDPOINT_INVALID):
            raise RejectedError(Reason.ENDPOINT_INVALID, f"{kind} needs {_ENDPOINTS[kind]}")
        accepted(verdict, str(address))
        return address

    def _choice(self, contract: Contract, now: int | None) -> Choose:
        digests = self._result_digests and tuple(self._result_digests(contract.owner))
        command = Choose(now or 0, contract, replace(self.policy, result_digests=digests))
        _require_valid(command, "the contract, the time or result_digests")
        return command

    def _choose(self, command: Choose, now: int | None) -> Routes:
        routes = self._work(lambda run: run.choose(command), now, read_only=True)
        return accepted(routes, _named_step(command.contract))

    def _register(
        self, commands: Sequence[Register], now: int | None, deadline: timedelta | None = None
    ) -> list[Receipt | Rejected[Reason]]:
        for each in commands:
            _require_valid(each, f"registering {_named_step(each.capability.contract)}")
        return self._work(lambda run: run.register(commands), now, deadline=deadline)

    def _work(
        self,
        operation: Callable[[CommandRun], Result],
        now: int | None,
        *,
        read_only: bool = False,
        deadline: timedelta | None = None,
    ) -> Result:
        return self._run(
            lambda transaction: operation(CommandRun(self._tables, self.name, transaction, now)),
            read_only=read_only,
            deadline=deadline_in(deadline),
        )


def _address_of(kind: TransportKind, endpoint: str) -> Address:
    if not kind.is_direct:
        return Address(kind, endpoint)
    try:
        url = normalised_url(endpoint)
    except DuraspecError:
        return Address(kind, "")
    origin = "{0.scheme}://{0.netloc}".format(urlsplit(url))
    path = url.removeprefix(origin)
    return Address(kind, origin, None if path == "/" else path)


def _require_valid(command: Register | Withdraw | Choose | Retire, subject: str) -> None:
    if fault := rules.request_fault(command):
        raise RejectedError(fault, subject)


def _require_valid_policy(policy: Policy) -> None:
    if not rules.is_valid_policy(replace(policy, allow=())):
        raise RejectedError(
            Reason.INVALID_POLICY, "hash_tag should be 1 to 64 bytes, without braces"
        )
    for number, pattern in enumerate(policy.allow, 1):
        if not rules.is_valid_policy(replace(policy, allow=(pattern,))):
            like = "https://*.example.test:8443 or http://10.0.0.0/8:*"
            like = like if policy.transport.is_direct else "saga.commands.*"
            raise RejectedError(
                Reason.INVALID_POLICY, f"entry {number} of allow is not like {like}"
            )


def _named_step(contract: Contract) -> str:
    workflow, version, step = contract.descriptor.route
    return f"{step[:128]!r} of {catalog.named_workflow(workflow, version)}"
