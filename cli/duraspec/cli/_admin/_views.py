"""The views of deliveries, destinations, subscriptions, participants' gates and capabilities."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import ClassVar

from sqlalchemy import Connection

from duraspec import completion, outbox
from duraspec.capability.rules import is_live
from duraspec.cli._admin._sagas import SagasView
from duraspec.cli._admin._view import (
    PAGE,
    Action,
    Change,
    Row,
    Selection,
    StoreView,
    each_or_any,
    paged,
    without,
)
from duraspec.core import Json
from duraspec.outbox.store import DestinationControl
from duraspec.outbox.store.rules import LEASED, REOPENABLE, WAITING
from duraspec.sql import (
    Capabilities,
    Completions,
    GateRecord,
    Outbox,
    Participant,
    PastAttempt,
    RejectedError,
)
from duraspec.wire import codec


class OutboxView(StoreView):
    machine = "outbox"
    store_type = Outbox
    states = tuple(outbox.State)
    filters = ("destination", "kind", "ordering_key", "since", "until")
    actions: ClassVar = {
        "retry": Action(REOPENABLE),
        "dead-letter": Action((outbox.State.UNKNOWN_OUTCOME,), takes_reason=True),
        "cancel": Action(WAITING + LEASED, takes_reason=True),
        "skip": Action(REOPENABLE),
        "resend": Action((outbox.State.ACKNOWLEDGED,), options=("new_id",), in_bulk=True),
        "retry-now": Action((outbox.State.RETRY_SCHEDULED,)),
    }

    @cached_property
    def _outbox(self) -> Outbox:
        return Outbox(self.database, self.store)

    def rows(self, selection: Selection) -> Iterator[Row]:
        after: int | None = 0
        while after is not None:
            page = self._outbox.receipts(
                states=selection.states or None, after=after, limit=PAGE, **selection.filters
            )
            yield from map(self._row, page.receipts)
            after = page.after

    def find(self, name: str) -> list[Row]:
        with suppress(RejectedError):
            return [self._row(outbox.receipt(self._outbox.get(name)))]
        return []

    def counts(self) -> Mapping[str, int]:
        return {state.value: count for state, count in self._outbox.counts().items()}

    def details(self, row: Row, *, with_data: bool) -> Json:
        history = [codec(PastAttempt).encode(each) for each in self._outbox.attempts(row.id)]
        details = {**row.document, "history": history}
        if with_data:
            details["payload"] = codec(outbox.Delivery).encode(self._outbox.get(row.id))["payload"]
        return details

    def act(self, change: Change, row: Row, connection: Connection | None) -> str:
        method = getattr(self._outbox, change.verb.replace("-", "_"))
        own = {name: change.options[name] for name in ("reason", "new_id") & change.options.keys()}
        return str(method(row.id, actor=change.actor, connection=connection, **own).state)

    def _row(self, receipt: outbox.Receipt) -> Row:
        label, failure = receipt.label, receipt.failure or receipt.last_failure
        cells = {
            "destination": label.destination_ref,
            "kind": label.kind,
            "attempts": f"{receipt.attempt}/{receipt.max_attempts}",
            "failure": failure and (failure.message or failure.reason),
        }
        return Row(label.delivery_id, receipt.state, cells, receipt)


class DestinationsView(StoreView):
    machine = "destination"
    store_type = Outbox
    states = ("paused", "held", "open")
    actions: ClassVar = {
        "pause": Action(("held", "open"), takes_reason=True),
        "resume": Action(("paused", "held")),
        "set-rate": Action(options=("per_second",)),
    }

    @cached_property
    def _outbox(self) -> Outbox:
        return Outbox(self.database, self.store)

    def rows(self, selection: Selection) -> Iterator[Row]:
        now = self.database.now()
        rows = (self._row(each, now) for each in self._outbox.destinations())
        return (row for row in rows if row.state in (selection.states or self.states))

    def find(self, name: str) -> list[Row]:
        """Any name is a destination, so that one can be paused before its first message."""
        found = [row for row in self.rows(Selection()) if row.id == name]
        return found or [self._row(DestinationControl(name), 0)]

    def counts(self) -> Mapping[str, int]:
        return Counter(row.state for row in self.rows(Selection(("paused", "held"))))

    def act(self, change: Change, row: Row, connection: Connection | None) -> str:
        how: Json = {"actor": change.actor, "connection": connection}
        if change.verb == "pause":
            self._outbox.pause(row.id, reason=change.reason, **how)
            return "paused"
        if change.verb == "resume":
            self._outbox.resume(row.id, **how)
            return "open"
        self._outbox.set_rate(row.id, change.options.get("per_second"), **how)
        return row.state

    def _row(self, control: DestinationControl, now: int) -> Row:
        held_for = max(0, (control.held_until or 0) - now)
        cells = {
            "held for": f"{held_for / 1000:,.0f} s" if held_for else None,
            "per second": control.interval_us and f"{1e6 / control.interval_us:.4g}",
        }
        state = "paused" if control.paused else "held" if held_for else "open"
        return Row(control.destination, state, cells, control)


class CompletionsView(StoreView):
    machine = "completion"
    store_type = Completions
    states = tuple(completion.State)
    filters = ("destination",)
    actions: ClassVar = {"rearm": Action((completion.State.EXHAUSTED,))}

    @cached_property
    def _completions(self) -> Completions:
        return Completions(self.database, self.store)

    def rows(self, selection: Selection) -> Iterator[Row]:
        for state in each_or_any(selection.states):
            yield from map(self._row, self._in_state(state, selection))

    def _in_state(
        self, state: str | None, selection: Selection
    ) -> Iterator[completion.SubscriptionStatus]:
        return paged(
            lambda last: self._completions.subscriptions(
                state=state,
                after=last.subscription_id if last else None,
                limit=PAGE,
                **selection.filters,
            )
        )

    def find(self, name: str) -> list[Row]:
        return list(islice(self.rows(Selection(filters={"subscription_id": name})), 1))

    def counts(self) -> Mapping[str, int]:
        wanted = [each for each in self.states if each != completion.State.DELIVERED]
        return Counter(row.state for row in self.rows(Selection(wanted)))

    def act(self, change: Change, row: Row, connection: Connection | None) -> str:
        seen = row.record  # Its generation: two operators at once then rearm it once.
        status = self._completions.retry(
            row.id,
            seen.generation,
            scope=seen.command.scope,
            actor=change.actor,
            connection=connection,
        )
        return status.state

    def _row(self, status: completion.SubscriptionStatus) -> Row:
        request = status.command
        cells = {
            "destination": request.destination,
            "target": f"{request.target.kind} {request.target.id}",
            "attempts": status.total_attempts,
            "failure": status.last_failure,
        }
        return Row(status.subscription_id, status.state, cells, status)


class ParticipantView(StoreView):
    """A gate goes by the id of its saga. Only its orchestrator changes it."""

    machine = "participant"
    store_type = Participant
    states = ("needs_attention",)

    def rows(self, selection: Selection) -> Iterator[Row]:
        participant = Participant(self.database, self.store)
        gates: Iterator[GateRecord] = paged(
            lambda last: participant.gates(
                needs_attention=bool(selection.states),
                after=last.key if last else None,
                limit=PAGE,
                **selection.filters,
            )
        )
        for gate in gates:
            cells = {"workflow": gate.row.workflow, "step": gate.row.step}
            yield Row(gate.row.saga_id, gate.stage, cells, gate)

    def find(self, name: str) -> list[Row]:
        return list(islice(self.rows(Selection(filters={"saga_id": name})), 1))

    def counts(self) -> Mapping[str, int]:
        return Counter(row.state for row in self.rows(Selection(self.states)))

    def listed(self, row: Row) -> Json:
        return without(row.document, "output")

    def details(self, row: Row, *, with_data: bool) -> Json:
        gates = [each.document for each in self.rows(Selection(filters={"saga_id": row.id}))]
        return {"gates": gates if with_data else without(gates, "output")}


class CapabilitiesView(StoreView):
    """The capabilities of a replica go by its name. Only that replica changes them."""

    machine = "capability"
    store_type = Capabilities
    states = ("live", "lapsed")

    def rows(self, selection: Selection) -> Iterator[Row]:
        now = self.database.now()
        for each in Capabilities(self.database, self.store).registrations():
            offered, state = each.capability, "live" if is_live(each, now) else "lapsed"
            names = "tenant", "workflow", "version", "step", "owner"
            cells = dict(zip(names, offered.contract.key, strict=True))
            if state in (selection.states or self.states):
                yield Row(offered.replica, state, {**cells, "address": str(offered.address)}, each)

    def find(self, name: str) -> list[Row]:
        return [row for row in self.rows(Selection()) if row.id == name]

    def counts(self) -> Mapping[str, int]:
        return {}


VIEWS: Mapping[str, type[StoreView]] = {
    view.machine: view
    for view in (
        *(OutboxView, CompletionsView, SagasView),
        *(ParticipantView, DestinationsView, CapabilitiesView),
    )
}
