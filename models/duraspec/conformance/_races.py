"""Is there an order, one command at a time, that explains commands which ran at once?

The order must respect real time: a command that returned before another was called comes first.
Two things are allowed for. A command whose outcome is unknown may take effect at any later point,
or never. A claim may pass over records that an overlapping command could have locked.

For a machine of one record, each process also reads the state after its command. Whichever comes
last in the order must have seen the final state. That catches a write which lands after the check
that allowed it has been overtaken, and which would otherwise pass for having come first.
"""

import copy
import dataclasses
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from duraspec._internal.adapter_session import Session, is_answer
from duraspec._internal.reply_comparison import Comparer
from duraspec.conformance._report import Operation, Race
from duraspec.core import Accepted, Json, Machine, Rejected, command_name
from duraspec.wire import Difference, expectation, machine_codec

_MOST_SKIPPED = 8


def unexplained(
    machine: Machine[Any, Any],
    earlier: Sequence[Json],
    operations: Sequence[Operation],
    final: Json,
    comparer: Comparer,
) -> Race | None:
    """`earlier` are the commands before the race, and `final` is the state read after it."""
    state = None
    for command in map(machine_codec(machine).decode_command, earlier):
        state = _after(state, machine.step(state, command))
    search = _Search(machine, state, operations, final)
    return None if search.explains((), state, comparer) else search.nearest


class _Search:
    def __init__(
        self, machine: Machine[Any, Any], start: Any, operations: Sequence[Operation], final: Json
    ) -> None:
        self._machine = machine
        self._wire = machine_codec(machine)
        self._operations = tuple(operations)
        self._commands = [self._wire.decode_command(each.command) for each in operations]
        self._start, self._final = self._wire.state.encode(start), final
        self.nearest: Race | None = None

    def explains(self, order: tuple[int, ...], state: Any, comparer: Comparer) -> bool:
        left = [index for index in range(len(self._operations)) if index not in order]
        answered = [self._operations[each] for each in left if self._operations[each].reply]
        if not answered and self._ends_right(order, state, comparer):
            return True
        for index in left:
            called = self._operations[index].called_ms
            if any(other.returned_ms < called for other in answered):
                continue
            for result, skipped in self._results(index, state):
                onward = copy.copy(comparer)
                found = self._differences(index, state, result, skipped, onward)
                if found:
                    self._note(order, index, found)
                elif self.explains((*order, index), _after(state, result), onward):
                    return True
        return False

    def _ends_right(self, order: tuple[int, ...], state: Any, comparer: Comparer) -> bool:
        answer = {"ok": True, "state": self._wire.state.encode(state)}
        reply = {"ok": True, "state": self._final}
        found = copy.copy(comparer).with_answer(answer, reply, self._start)
        if not found and order and (seen := self._operations[order[-1]].seen) is not None:
            found = comparer.changes(seen, self._final)
        if found:
            self._note(order, None, found)
        return not found

    def _note(self, order: tuple[int, ...], stuck: int | None, found: list[Difference]) -> None:
        if self.nearest is None or len(order) > len(self.nearest.longest_order):
            self.nearest = Race(self._operations, self._final, order, stuck, tuple(found))

    def _results(self, index: int, state: Any) -> Iterator[tuple[Any, bool]]:
        command, own = self._commands[index], self._operations[index]
        yield self._machine.step(state, command), False
        overlapped = any(
            other.called_ms <= own.returned_ms
            and (other.reply is None or own.called_ms <= other.returned_ms)
            for other in self._operations
            if other is not own
        )
        if overlapped and command_name(command) in self._machine.skipping_commands:
            yield from ((result, True) for result in _skipping(self._machine, state, command))

    def _differences(
        self, index: int, state: Any, result: Any, skipped: bool, comparer: Comparer
    ) -> list[Difference]:
        if isinstance(result, Accepted):
            comparer.grant(self._machine.latitude(self._commands[index]))
        if (reply := self._operations[index].reply) is None:
            return []
        answer = self._wire.encode_result(result)
        answer.pop("state", None)
        expect = expectation(self._wire.reply_shape(), answer)
        if skipped and _after(state, result) is state:
            expect = _without_numbers(expect)  # "Next due at" may or may not count the locked.
        return comparer.with_expectation(expect, reply)


def _after(state: Any, result: Accepted[Any, Any] | Rejected[Any]) -> Any:
    return result.state if isinstance(result, Accepted) else state


def _skipping(machine: Machine[Any, Any], state: Any, command: Any) -> Iterator[Accepted[Any, Any]]:
    """The results if the first record, or the first few, that the command would take are locked.

    Hiding a locked record would also lift whatever it holds back, such as an ordering key. So a
    phantom of the command takes it instead, and afterwards it is put back as it was.
    """
    locked = state
    for _ in range(_MOST_SKIPPED):
        phantom = _after(locked, machine.step(locked, command))
        result = machine.step(phantom, command)
        if phantom == locked or not isinstance(result, Accepted):
            return
        locked = phantom
        if result.state == locked:
            yield Accepted(state, result.effects)
        else:
            yield Accepted(_put_back(state, locked, result.state), result.effects)


def _put_back(original: Any, locked: Any, changed: Any) -> Any:
    """`original`, with just those records changed in which `changed` differs from `locked`."""
    if changed == locked:
        return original
    versions = original, locked, changed
    if isinstance(changed, tuple) and len(original) == len(locked) == len(changed):
        return tuple(old if new == held else new for old, held, new in zip(*versions, strict=True))
    if dataclasses.is_dataclass(changed) and type(original) is type(locked) is type(changed):
        names = [field.name for field in dataclasses.fields(changed)]
        parts = {name: _put_back(*(getattr(each, name) for each in versions)) for name in names}
        return original.__class__(**parts)
    return changed


def _without_numbers(document: Json) -> Json:
    if isinstance(document, list):
        return [_without_numbers(each) for each in document]
    if not isinstance(document, dict):
        return document
    kept = {name: each for name, each in document.items() if type(each) not in (int, type(None))}
    return {name: _without_numbers(each) for name, each in kept.items()}


def run_at_once(
    session: Session, requests: Sequence[tuple[int, Json]], usual_seconds: float, read: Json
) -> tuple[list[Operation], Json]:
    """Each process sends its own requests in turn, each followed by `read` if that is given.

    An error leaves an outcome unknown, because a store may give up under contention. Also returns
    the reply that makes the race worthless, if one does: `unsupported`, or nothing but errors.
    """
    processes = sorted({process for process, _ in requests})
    sessions = session.with_peers(len(processes))
    barrier = threading.Barrier(len(processes))
    # Half the races are staggered, to slide one command's write into the other's window.
    spread, began = random.Random().choice((0, usual_seconds)), time.monotonic()

    def run(process: int, own: Session) -> list[Operation]:
        done = []
        barrier.wait()
        if spread:
            time.sleep(random.Random().uniform(0, spread))
        for request in (request for owner, request in requests if owner == process):
            called = (time.monotonic() - began) * 1_000
            reply = without_id(own.ask(request))
            returned = (time.monotonic() - began) * 1_000
            seen = own.ask(read).get("state") if read and is_answer(reply) else None
            done.append(Operation(process, request["command"], called, returned, reply, seen))
        return done

    with ThreadPoolExecutor(len(processes)) as pool:
        done = [each for own in pool.map(run, processes, sessions) for each in own]
    first = min(each.called_ms for each in done)
    operations = [
        dataclasses.replace(
            each,
            called_ms=round(each.called_ms - first, 4),
            returned_ms=round(each.returned_ms - first, 4),
            reply=each.reply if is_answer(each.reply) else None,
        )
        for each in sorted(done, key=lambda each: each.called_ms)
    ]
    unanswered = [each.reply for each in done if not is_answer(each.reply)]
    obstacles = [it for it in unanswered if it.get("unsupported") or len(unanswered) == len(done)]
    return operations, next(iter(obstacles), None)


def without_id(reply: Json) -> Json:
    return {name: value for name, value in reply.items() if name != "id"}
