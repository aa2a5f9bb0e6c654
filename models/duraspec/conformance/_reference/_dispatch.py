"""`store_deliver_next` and `store_drain`, through the workers' dispatcher on a virtual clock."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from duraspec._internal.clock import VirtualClock, current_clock, use_clock
from duraspec._internal.stepping import steps_of
from duraspec._internal.virtual_loop import VirtualLoop
from duraspec.outbox import Event, Outcome, State, Waiting, receipt, store
from duraspec.outbox.store import Effect, Reason, Reply, ReplyStatus
from duraspec.outbox.store.rules import is_valid, no_claim_reply
from duraspec.sql import Attempt, Outbox, RejectedError
from duraspec.workers import Message, Transport, Worker

Script = store.Replies | store.Throws | store.Hangs


class _Scripted(Transport):
    def __init__(self, script: Script) -> None:
        self._script = script
        self.sends: list[tuple[int, int]] = []
        """The attempt and the time of each."""

    async def send(self, message: Message) -> Outcome:
        self.sends.append((message.attempt, current_clock().now()))
        if isinstance(self._script, store.Hangs):
            await asyncio.Event().wait()
        else:
            await asyncio.sleep(self._script.elapsed_ms / 1000)
        if not isinstance(self._script, store.Replies):
            raise RuntimeError("the script says so")
        return self._script.outcome  # type: ignore[return-value]


class _Recorded(Outbox):
    """An outbox that claims under a given token, and keeps the events of the worker's calls."""

    def __init__(self, outbox: Outbox, token: str) -> None:
        super().__init__(outbox.database, outbox.name)
        self._token = token
        self.events: list[Event] = []

    def claim(self, *_limit: Any, **options: Any) -> list[Attempt]:
        return self._keep(super().claim(attempt_tokens=[self._token], **options))

    def settle(self, *arguments: Any, **options: Any) -> list[Any]:
        return self._keep(super().settle(*arguments, **options))

    def _keep(self, answers: list[Any]) -> list[Any]:
        self.events += (it for each in answers if isinstance(each, Attempt) for it in each.events)
        return answers


def deliver_next(outbox: Outbox, command: store.DeliverNext) -> tuple[Effect, ...]:
    _require_valid(outbox, command)
    token, clock = command.attempt_token, VirtualClock(command.now)
    recorded, transport = _Recorded(outbox, token), _Scripted(command.send)

    async def send_one() -> bool:
        send, _sweep = steps_of(Worker().route(recorded, "*", transport))
        return await send.run()

    runner = asyncio.Runner(loop_factory=lambda: VirtualLoop(clock))
    with _quietly(), use_clock(clock, outbox.database), runner:
        if not runner.run(send_one()):
            return (no_claim_reply(outbox.next_due()),)
    claim, begin, *settled = recorded.events
    name = claim.delivery_id
    sends = (store.Send(name, attempt, token, at) for attempt, at in transport.sends)
    reply = Reply(ReplyStatus.SETTLED, receipt(outbox.get(name)), committed=bool(settled))
    return (claim, begin, *sends, *settled, reply)


def _require_valid(outbox: Outbox, command: store.DeliverNext | store.Drain) -> None:
    if not is_valid(command, outbox.settings().policy):
        raise RejectedError(Reason.INVALID_INPUT, command.type)


def drain(outbox: Outbox, command: store.Drain) -> tuple[Effect, ...]:
    """Sweeps at every poll. The specification skips the idle ones, and this checks that it may."""
    _require_valid(outbox, command)
    now, end = command.now, command.now + command.timeout_ms
    effects: list[Effect] = list(outbox.sweep(now=now).events)
    sent, drained = 0, False
    while now < end or not command.timeout_ms:
        due_at = outbox.next_due()
        if due_at is not None and due_at <= now:
            token, script = f"{command.attempt_token}.{sent}", _at_once(command.sends, sent)
            effects += deliver_next(outbox, store.DeliverNext(now, token, script))[:-1]
            sent += 1
            continue
        effects += outbox.sweep(now=now).events
        drained = outbox.capacity().open == 0
        if drained or now == end or _all_wait_for_a_resume(outbox.export()):
            break
        now = min(now + command.poll_interval_ms, end, due_at or end)
    count = [each.state for each in effects if isinstance(each, Event)].count
    reply = store.DrainReply(
        acknowledged=count(State.ACKNOWLEDGED),
        rejected=count(State.REJECTED),
        retry_scheduled=count(State.RETRY_SCHEDULED),
        dead_lettered=count(State.DEAD_LETTERED),
        cancelled=count(State.CANCELLED),
        unknown=count(State.UNKNOWN_OUTCOME),
        pending=outbox.capacity().open,
        drained=drained,
    )
    return (*effects, reply)


def _all_wait_for_a_resume(held: store.Store) -> bool:
    paused = {each.destination for each in held.destinations or () if each.paused}
    waiting = (each for each in held.deliveries if isinstance(each.stage, Waiting))
    return sum(each.label.destination_ref in paused for each in waiting) == held.open_count


def _at_once(sends: Sequence[store.Replies | store.Throws], number: int) -> Script:
    script = sends[min(number, len(sends) - 1)]
    return store.Replies(script.outcome) if isinstance(script, store.Replies) else store.Throws()


@contextmanager
def _quietly() -> Iterator[None]:
    """The failures are scripted, so they are no news."""
    log = logging.getLogger("duraspec.workers")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)
