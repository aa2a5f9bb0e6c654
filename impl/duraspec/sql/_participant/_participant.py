"""A participant as its service sees it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from inspect import iscoroutinefunction
from typing import Self, TypeAlias

from duraspec import participant
from duraspec._internal.handlers import active_watch
from duraspec._internal.outbox_limits import MOST_IN_A_BATCH
from duraspec.core import Json, Rejected
from duraspec.participant import CommandEnvelope, Descriptor, Reason, Service, Trust
from duraspec.participant.rules import authorize
from duraspec.saga import CancelMode, Definition, Phase
from duraspec.saga.store.rules import digest_of
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._database import Database
from duraspec.sql._errors import RejectedError, StoreError, accepted
from duraspec.sql._handlers._isolation import TransactionEndedError, savepoint
from duraspec.sql._outbox import Outbox
from duraspec.sql._paging import first_sound
from duraspec.sql._participant._batch import Batch, Handling, subject_of
from duraspec.sql._participant._handler import Handler
from duraspec.sql._participant._reply import Reply
from duraspec.sql._participant._rows import (
    Announcement,
    GateRecord,
    InboxEntry,
    Rows,
    commands_with_gates,
    disconnect,
)
from duraspec.sql._saga import Sagas
from duraspec.sql._store import PURGE_BATCH, Store, store_names
from duraspec.sql._transaction import Transaction
from duraspec.wire import WireError, codec

Handlers: TypeAlias = Mapping[str, Handler]
"""By phase."""

_IN_TROUBLE = "participant_gates_in_trouble", "needs_attention"


class Participant(Store):
    """A service in sagas. It runs each step's handler at most once, and never behind a cancel.

    `name` is the service, as workflows name it in `owner`. Results go to `outbox`, by default
    the one of the same name, addressed to whoever sent the command. With `patience`, a command for
    a version that this process lacks waits for one that has it, and a query may precede its step.
    """

    def __init__(
        self, database: Database, name: str, *, outbox: Outbox | None = None, patience: bool = True
    ) -> None:
        super().__init__(database, name)
        self.outbox = outbox or Outbox(database, name)
        # Whether it is the same server too is checked with the first result.
        if self.outbox.database.engine.url.database != database.engine.url.database:
            raise StoreError(
                "a result commits with its gate, so the outbox needs the same database"
            )
        self._patience = patience
        self._rows = Rows(self._backend.schema, name)
        self._service: Service | None = None
        self._handlers: dict[tuple[str, int, str], Handlers] = {}

    @staticmethod
    def names(database: Database) -> list[str]:
        """List the participants that have announced themselves."""
        return store_names(database, "participants")

    @property
    def steps(self) -> tuple[Descriptor, ...]:
        """The steps that this participant serves."""
        return self._service.steps if self._service else ()

    @property
    def is_async(self) -> bool:
        """Whether any handler is a coroutine function, and so needs `handle_async`."""
        phases = self._handlers.values()
        return any(iscoroutinefunction(each) for handlers in phases for each in handlers.values())

    def register(
        self,
        definition: Definition,
        step: str,
        *,
        execute: Handler,
        compensate: Handler | None = None,
        cancel: Handler | None = None,
        resolve: Handler | None = None,
        producer: str = "orchestrator",
    ) -> Self:
        """Serve one step of exactly this definition, for commands that `producer` sends."""
        terms = definition.step_named(step)
        if terms is None:
            names = ", ".join(each.name for each in definition.steps)
            raise StoreError(f"{definition.name} has no step {step!r}, only {names}")
        if terms.wait:
            raise StoreError(f"{step} is a wait, which has no handler: end it with Sagas.signal")
        descriptor = participant.describe(definition, terms)
        given = {"execute": execute, "compensate": compensate, "cancel": cancel, "resolve": resolve}
        handlers = {phase: handler for phase, handler in given.items() if handler is not None}
        _require_the_right_handlers(descriptor, handlers)
        known = self._service or Service(self.name.lower(), (), ())  # A consumer has no capitals.
        trust = Trust(producer, definition.name, definition.version, digest_of(definition))
        trusted = known.trust if trust in known.trust else (*known.trust, trust)
        command = participant.Configure(known.consumer, trusted, (*known.steps, descriptor))
        subject = f"registering {step} of {definition.name} version {definition.version}"
        self._service = accepted(participant.step(None, command), subject).state
        self._handlers[descriptor.route] = handlers
        return self

    def configure(self, command: participant.Configure, handler: Handler) -> Self:
        """Serve steps with trust and descriptors written out, and one handler for them all."""
        self._service = accepted(participant.step(self._service, command), self.name).state
        self._handlers = {each.route: dict.fromkeys(Phase, handler) for each in command.steps}
        return self

    def announce(self, *, connection: Caller | None = None) -> bool:
        """Show operators what this service handles. True if its name is new to the database."""
        service, table = self._configured(), self._rows.announcements.table
        announcement = Announcement(service.consumer, service.trust, service.steps)
        row = self._rows.announcements.row(announcement, store=self.name)

        def operation(transaction: Transaction) -> bool:
            is_new = transaction.insert_if_absent(table, row)
            if not is_new:
                transaction.update(table, row, where={"store": self.name})
            return is_new

        return self._run(operation, connection)

    def handle(
        self,
        envelope: CommandEnvelope | Json,
        *,
        producer: str,
        connection: Caller | None = None,
        enqueue: bool = True,
        sagas: Sagas | None = None,
        traceparent: str | None = None,
        now: int | None = None,
    ) -> Handling:
        """Take one command. If this raises, nothing of the command stays in the transaction.

        `producer` is the sender as your transport authenticated it. With `enqueue=False` the
        result is not sent, and you pass it on within the same transaction. With `sagas` of the
        same database, it is applied to its saga at once.
        """
        command = self._admitted(envelope, producer)
        reply = Reply(producer, {command.command_id: traceparent}, sagas) if enqueue else None
        (outcome,) = self._deliver([command], producer, connection, reply, now, separately=False)
        assert isinstance(outcome, Handling)
        return outcome

    def handle_batch(
        self,
        envelopes: Iterable[CommandEnvelope | Json],
        *,
        producer: str,
        connection: Caller | None = None,
        enqueue: bool = True,
        sagas: Sagas | None = None,
        traceparents: Mapping[str, str | None] | None = None,
        now: int | None = None,
    ) -> list[Handling | Exception]:
        """Take up to 1,000 commands in one transaction. One that fails gives its exception.

        `traceparents` are by command id.
        """
        reply = Reply(producer, traceparents or {}, sagas) if enqueue else None
        arrivals: list[CommandEnvelope | RejectedError] = []
        for envelope in envelopes:
            if len(arrivals) == MOST_IN_A_BATCH:
                raise StoreError(f"a batch holds at most {MOST_IN_A_BATCH:,} commands")
            try:
                arrivals.append(self._admitted(envelope, producer))
            except RejectedError as refusal:
                arrivals.append(refusal)
        commands = [each for each in arrivals if isinstance(each, CommandEnvelope)]
        outcomes = iter(self._deliver(commands, producer, connection, reply, now, separately=True))
        return [each if isinstance(each, RejectedError) else next(outcomes) for each in arrivals]

    # For operators, without any handler

    def announced(self) -> Service | None:
        """Read the trust and the descriptors that were last announced under this name."""
        return self._run(self._announcement, read_only=True)

    def gates(
        self,
        *,
        saga_id: str | None = None,
        needs_attention: bool = False,
        after: tuple[str, str] | None = None,
        limit: int = 100,
    ) -> list[GateRecord]:
        """List a page of gates by saga and step, `after` a record's `key`.

        Those that are in doubt or halted need attention.
        """
        filters = {"saga_id": saga_id, "needs_attention": needs_attention or None}
        index, leading = _IN_TROUBLE if needs_attention else (None, None)
        cursor, gates = self._rows.gate_key(after) if after else None, self._rows.gates
        return self._page(gates.table, gates.record, filters, cursor, limit, index, leading=leading)

    def inbox(self, saga_id: str) -> list[InboxEntry]:
        """List the commands of one saga that were taken, oldest first."""
        inbox = self._rows.inbox
        query = self._select(inbox.table, "participant_inbox_by_command").filter_by(saga_id=saga_id)
        rows = self._run(lambda transaction: transaction.rows(query), read_only=True)
        return inbox.sound_records(sorted(rows, key=lambda row: row["number"]))

    def purge(
        self,
        older_than: timedelta,
        *,
        limit: int = PURGE_BATCH,
        actor: str | None = None,
        now: int | None = None,
    ) -> list[tuple[str, str]]:
        """Delete the longest idle gates that need no attention, and give their keys.

        A purged gate fences nothing: a redelivered execute runs again, and an undo halts.
        """
        gates = self._rows.gates

        def delete(transaction: Transaction, before: int) -> list[tuple[str, str]]:
            column, order = gates.table.c, ("updated_at", "saga_id", "step")
            query = (
                self._select(gates.table, "participant_gates_by_age")
                .where(column.updated_at < before, column.needs_attention.is_(None))
                .with_for_update(skip_locked=True)
            )
            found = first_sound(transaction, query, order, gates.record, limit)
            keys = [each.key for each in found]
            transaction.delete(self._rows.inbox.table, list(map(self._rows.gate_key, keys)))
            self._rows.drop_gates(transaction, keys)
            inbox = self._rows.inbox.table
            gateless = self._select(inbox, "participant_inbox_gateless")
            old = gateless.where(inbox.c.gateless_at < before).order_by(inbox.c.gateless_at)
            rows = transaction.rows(old.limit(limit))
            transaction.delete(inbox, [{"number": row["number"]} for row in rows])
            return keys

        return self._purge("participant", delete, older_than, limit, actor, now)

    def export(self) -> Service | None:
        """Read an announced participant's whole state, as the specification holds it."""

        def operation(transaction: Transaction) -> Service | None:
            if (service := self._announcement(transaction)) is None:
                return None
            rows = transaction.rows(commands_with_gates(self._backend.schema), {"store": self.name})
            gated = (row for row in rows if row["gateless_at"] is None and row["store"])
            distinct = {(row["saga_id"], row["step"]): row for row in gated}
            return Service(
                service.consumer,
                service.trust,
                service.steps,
                inbox=tuple(row["command_id"] for row in rows),
                gates=tuple(self._rows.gates.record(row).row for row in distinct.values()),
            )

        return self._run(operation, read_only=True)

    announce_async = asynchronous(announce)
    handle_async = asynchronous(handle)
    handle_batch_async = asynchronous(handle_batch)
    announced_async = asynchronous(announced)
    gates_async = asynchronous(gates)
    inbox_async = asynchronous(inbox)
    purge_async = asynchronous(purge)

    def _announcement(self, transaction: Transaction) -> Service | None:
        row = transaction.find(self._rows.announcements.table, {"store": self.name})
        if row is None:
            return None
        announced = self._rows.announcements.record(row)
        return Service(announced.consumer, announced.trust, announced.steps)

    def _configured(self) -> Service:
        if self._service is None:
            raise RejectedError(Reason.NOT_CONFIGURED, f"{self.name} has no registered step")
        return self._service

    def _admitted(self, envelope: CommandEnvelope | Json, producer: str) -> CommandEnvelope:
        """A command that fails these guards costs the database nothing."""
        service = self._configured()
        try:
            if not isinstance(envelope, CommandEnvelope):
                envelope = codec(CommandEnvelope).decode(envelope)
        except WireError as error:
            raise RejectedError(Reason.PAYLOAD_UNDECODABLE, f"the envelope ({error})") from None
        command: CommandEnvelope = envelope
        verdict = authorize(service, producer, command, patience=self._patience)
        if isinstance(verdict, Rejected):
            raise RejectedError(verdict.reason, subject_of(command))
        return command

    def _deliver(
        self,
        commands: Sequence[CommandEnvelope],
        producer: str,
        caller: Caller | None,
        reply: Reply | None,
        now: int | None,
        *,
        separately: bool,
    ) -> list[Handling | Exception]:
        if caller is None and reply is None:
            raise StoreError("enqueue=False needs your connection, or a crash loses the result")

        if watch := active_watch.get():
            watch.disconnect = lambda: self._run(
                partial(disconnect, session_id=watch.session_id), read_only=True
            )

        def operation(transaction: Transaction) -> list[Handling | Exception]:
            service, connection = self._configured(), transaction.connection
            batch = Batch(
                transaction,
                self._rows,
                service,
                self._handler_for,
                producer,
                watch,
                self._patience,
            )
            # The caller may catch an error and still commit.
            with nullcontext() if caller is None else savepoint(transaction, batch):
                at = transaction.estimated_now(now)
                outcomes = batch.run(commands, at, separately=separately)
                if reply:
                    handlings = (each for each in outcomes if isinstance(each, Handling))
                    results = [result for each in handlings if (result := each.result)]
                    left = reply.not_taken(results, self.name, connection, now)
                    messages = map(reply.message, left)
                    self.outbox.enqueue_batch(messages, connection=connection, now=at)
                if batch.was_committed:
                    connection.connection.commit()
                    raise TransactionEndedError(
                        "committed it through the driver or a procedure, so its step is halted"
                    )
            return outcomes

        return self._run(operation, caller) if commands else []

    def _handler_for(self, command: CommandEnvelope) -> Handler:
        route = command.workflow, command.definition_version, command.step
        return self._handlers[route][command.phase]


def _require_the_right_handlers(descriptor: Descriptor, handlers: Handlers) -> None:
    """One that could never be called is as surely a mistake as one that is missing."""
    step = f"{descriptor.step} is {descriptor.compensation} and {descriptor.cancel_mode}"
    is_local = descriptor.cancel_mode == CancelMode.LOCAL_FENCEABLE
    for phase in Phase:
        is_asked = descriptor.supports(phase) and not (is_local and phase == Phase.CANCEL)
        if is_asked and not callable(handlers.get(phase)):
            raise StoreError(f"{step}, so it needs a function for {phase}=")
        if phase in handlers and not is_asked:
            raise StoreError(f"{step}, so {phase}= would never be called")
