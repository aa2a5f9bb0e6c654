"""Sending commands to several adapters at the same instant."""

import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from duraspec.conformance._report import Operation
from duraspec.conformance._session import Session, is_answer
from duraspec.core import Json


def run_at_once(
    session: Session, requests: Sequence[tuple[int, Json]], usual_seconds: float
) -> tuple[list[Operation], Json]:
    """Each process sends its own requests in turn.

    An error leaves an outcome unknown, because a store may give up under contention. Also returns
    the reply that makes the race worthless, if one does: `unsupported`, or nothing but errors.
    """
    processes = sorted({process for process, _ in requests})
    sessions = session.with_peers(len(processes))
    barrier = threading.Barrier(len(processes))
    # Half the races are staggered, to slide one command's write into the other's window.
    spread = random.Random().choice((0, usual_seconds))

    def run(process: int, own: Session) -> list[tuple[float, float, int, Json, Json]]:
        calls = []
        barrier.wait()
        if spread:
            time.sleep(random.Random().uniform(0, spread))
        for request in (request for owner, request in requests if owner == process):
            called = time.monotonic()
            reply = own.ask(request)
            calls.append((called, time.monotonic(), process, request["command"], reply))
        return calls

    with ThreadPoolExecutor(len(processes)) as pool:
        calls = [each for own in pool.map(run, processes, sessions) for each in own]
    calls.sort(key=lambda call: call[0])
    first = calls[0][0]
    operations = [
        Operation(
            process,
            command,
            round((called - first) * 1_000, 4),
            round((returned - first) * 1_000, 4),
            _without_id(reply) if is_answer(reply) else None,
        )
        for called, returned, process, command, reply in calls
    ]
    unanswered = [reply for *_, reply in calls if not is_answer(reply)]
    unsupported = [reply for reply in unanswered if reply.get("unsupported")]
    return operations, next(
        iter(unanswered if len(unanswered) == len(calls) else unsupported), None
    )


def _without_id(reply: Json) -> Json:
    return {name: value for name, value in reply.items() if name != "id"}
