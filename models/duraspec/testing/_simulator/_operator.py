"""The work that a run has left with an operator."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from duraspec.outbox import State
from duraspec.saga import Status
from duraspec.sql import Completions, Outbox, Sagas
from duraspec.testing._simulator._database import ScratchFile

_STOPPED = (State.UNKNOWN_OUTCOME, State.DEAD_LETTERED)


class Leftover(NamedTuple):
    text: str
    dead_after: int = 0
    """For a dead letter, the attempts that it had."""
    key: str = ""


def leftovers(stores: Iterable[object], scratch: ScratchFile) -> Iterator[Leftover]:
    for store in stores:
        if isinstance(store, Sagas):
            yield from _held_sagas(store)
        elif isinstance(store, Outbox) and scratch.has_delivery(store, *_STOPPED):
            yield from _stopped_messages(store)
        elif isinstance(store, Completions):
            yield from _exhausted_completions(store)


def _held_sagas(sagas: Sagas) -> Iterator[Leftover]:
    if sagas.counts()[Status.MANUAL_INTERVENTION]:
        yield Leftover("a saga is in manual_intervention")


def _stopped_messages(outbox: Outbox) -> Iterator[Leftover]:
    after: int | None = 0
    while after is not None:
        page = outbox.receipts(states=_STOPPED, after=after or None)
        for each in page.receipts:
            subject = f"{each.label.kind} to {each.label.destination_ref}"
            if each.skipped_at is not None:
                continue
            if each.state is State.UNKNOWN_OUTCOME:
                yield Leftover(f"{subject} is parked")
            else:
                key = f"{outbox.name} {each.label.delivery_id} {each.generation}"
                yield Leftover(f"{subject} is dead-lettered", each.attempt, key)
        after = page.after


def _exhausted_completions(completions: Completions) -> Iterator[Leftover]:
    after = None
    while page := completions.subscriptions(state="exhausted", after=after):
        for each in page:
            key = f"{completions.name} {each.subscription_id} {each.generation}"
            text = f"the completion for {each.command.destination} is exhausted"
            yield Leftover(text, each.attempts, key)
        after = page[-1].subscription_id
