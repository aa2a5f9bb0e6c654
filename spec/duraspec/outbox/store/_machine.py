"""The store's edges and invariants, bundled as a `Machine`.

The store itself is only ever open. The edges between delivery states are those of its records.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import get_args

from duraspec import outbox
from duraspec._internal.outbox_limits import MOST_IN_A_BATCH, MOST_LISTED
from duraspec.core import Accepted, Edge, Invariant, Latitude, Machine, Status, edges
from duraspec.outbox._record import TERMINAL
from duraspec.outbox.store._commands import (
    Batch,
    BeginBatch,
    Claim,
    ClaimAndBegin,
    ClaimBatch,
    Command,
    Control,
    Defer,
    DeliverNext,
    Drain,
    Enqueue,
    EnqueueBatch,
    Maintain,
    Open,
    Operation,
    OperatorResend,
    OperatorRetryNow,
    OperatorSkip,
    Pause,
    Reason,
    Resume,
    SetRate,
    SettleBatch,
)
from duraspec.outbox.store._operations import events_of
from duraspec.outbox.store._replies import Effect
from duraspec.outbox.store._state import Store, id_of, is_open
from duraspec.outbox.store._step import step

OPEN = "open"


def _in_the_store(command: str) -> str:
    return Maintain.type if command == "expire" else f"store_{command}"


EDGES = (
    *edges([None, OPEN], Open.type, [OPEN]),
    *(Edge(OPEN, command.type, OPEN) for command in get_args(Operation)),
    *(
        Edge(edge.source, _in_the_store(edge.command), edge.target)
        for edge in outbox.MACHINE.edges
        if edge.command != "heartbeat"
    ),
    *edges(TERMINAL, Maintain.type, [None]),
)
_ADDED = {
    each.type
    for each in get_args(Defer | OperatorResend | OperatorRetryNow | Control | ClaimAndBegin)
}


def _edges_of_records(
    before: Store | None, command: Command, accepted: Accepted[Store, Effect]
) -> Iterator[Edge]:
    # A batch or a dispatch only repeats the edges of the single commands.
    if before is None or isinstance(command, Batch | DeliverNext | Drain):
        return
    for event in events_of(accepted):
        source = event.previous_state.value if event.previous_state else None
        yield Edge(source, command.type, event.state.value)
    kept = set(map(id_of, accepted.state.deliveries))
    for delivery in before.deliveries:
        if id_of(delivery) not in kept:
            yield Edge(delivery.state.value, command.type, None)


def _counters_exact(store: Store) -> bool:
    sequences = [*(each.label.sequence for each in store.deliveries), store.next_sequence]
    return (
        store.open_count == sum(map(is_open, store.deliveries))
        and all(earlier < later for earlier, later in pairwise(sequences))
        and store.next_sequence == store.enqueued_count
    )


def _key_unique(store: Store) -> bool:
    keys = [key for each in store.deliveries if (key := each.label.idempotency_key) is not None]
    ids = list(map(id_of, store.deliveries))
    return len(keys) == len(set(keys)) and len(ids) == len(set(ids))


def _of_every_record(invariant: Invariant[outbox.Delivery]) -> Invariant[Store]:
    return Invariant(
        invariant.name,
        invariant.statement,
        lambda store: all(map(invariant.holds, store.deliveries)),
    )


INVARIANTS: tuple[Invariant[Store], ...] = (
    Invariant(
        "counters_exact",
        "Sequences only increase and are never reused, and the counters count what they name. "
        "Without a backlog limit, an implementation may leave gaps and keep no counters.",
        _counters_exact,
    ),
    Invariant(
        "key_unique", "At most one retained record has a given id or idempotency key.", _key_unique
    ),
    *map(_of_every_record, outbox.MACHINE.invariants),
)


def _features(command: Command) -> frozenset[str]:
    messages = command.messages if isinstance(command, EnqueueBatch) else ()
    messages = (command,) if isinstance(command, Enqueue) else messages
    ordered = any(message.ordering_key is not None for message in messages)
    used = {
        "batch": isinstance(command, Batch),
        "claim_and_begin": isinstance(command, ClaimAndBegin),
        "dispatch": isinstance(command, DeliverNext | Drain),
        "ordering": ordered or isinstance(command, OperatorSkip),
        "unlimited_backlog": isinstance(command, Open) and command.policy.unlimited_backlog,
        "keep_unresolved": isinstance(command, Open) and command.policy.keep_unresolved,
        "deferral": isinstance(command, Defer),
        "redelivery": isinstance(command, OperatorResend | OperatorRetryNow),
        "destination_control": isinstance(command, Control),
    }
    return frozenset(name for name in used if used[name])


def _latitude(command: Command) -> Latitude:
    if isinstance(command, Open) and command.policy.unlimited_backlog:
        counters = frozenset({"next_sequence", "open_count", "enqueued_count", "enqueued"})
        return Latitude(ignored=counters, by_order=frozenset({"sequence"}))
    return Latitude()


MACHINE: Machine[Store, Command] = Machine(
    name="outbox_store",
    summary="Many deliveries: admission, claim order, sweeps, retention and a dispatcher's loop.",
    state_type=Store,
    command_type=Command,
    effect_type=Effect,
    step=step,
    reasons=tuple(Reason),
    status=lambda _: OPEN,
    statuses=(Status(OPEN, "store", "The store exists.", final=True), *outbox.MACHINE.statuses),
    edges=EDGES,
    added_edges=tuple(edge for edge in EDGES if edge.command in _ADDED),
    operator_commands=(
        *map(_in_the_store, outbox.MACHINE.operator_commands),
        Pause.type,
        Resume.type,
        SetRate.type,
    ),
    timer_commands=(Maintain.type,),
    skipping_commands=(Claim.type, ClaimBatch.type, ClaimAndBegin.type, Maintain.type),
    piecewise_commands=(BeginBatch.type, SettleBatch.type, DeliverNext.type, Drain.type),
    inner_edges=_edges_of_records,
    invariants=INVARIANTS,
    limits={"items in a batch": MOST_IN_A_BATCH, "deliveries in a listing": MOST_LISTED},
    caveats=(
        "Without keep_unresolved, retention silently deletes parked and dead-lettered deliveries.",
        "Deleting a record frees its idempotency key, so a late repeat is admitted as new.",
        "Only a sweep ends a lease that has run out; a claim does not.",
        "Deliveries without an ordering key leave in no promised order.",
        "A pause, a hold and a rate limit govern claims: what is claimed already is still sent.",
        "A reopened delivery may overlap a later one of its ordering key that is already claimed.",
    ),
    features=_features,
    latitude=_latitude,
)
"""The machine `outbox_store`: many deliveries."""
