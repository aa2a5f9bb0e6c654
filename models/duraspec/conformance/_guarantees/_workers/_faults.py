"""What a scenario does to real workers, and which guarantee answers for each kind of harm."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from duraspec._internal import guarantee_names as names
from duraspec.core import frozen


class Kind(StrEnum):
    KILL = "kill"
    PAUSE = "pause"
    TERMINATE = "terminate"
    """SIGTERM to the main process, as from Kubernetes."""
    TERMINATE_ALL = "terminate_all"
    """SIGTERM to every process, as from systemd."""
    DROP_REQUEST = "drop_request"
    DROP_REPLY = "drop_reply"
    CRASH = "crash"
    """The handler's own process dies, once."""
    POISON = "poison"
    """It dies whenever it has that job."""
    SLOW = "slow"
    ERRORS = "errors"
    ERROR_TEXTS = "error_texts"
    OUTAGE = "outage"
    CLOSES = "closes"
    RESETS = "resets"
    """Many outages, which begin with connections that are closed, or reset."""
    RESTART = "restart"


class Point(StrEnum):
    ENQUEUE = "enqueue"
    FETCH = "fetch"
    HANDLER = "handler"
    SUCCESS = "success"
    FAILURE = "failure"
    """The worker's report of that outcome."""


@frozen
class Fault:
    kind: Kind
    at: Point = Point.HANDLER
    nth: int = 1
    """At which exchange with the broker, where a fetch or a report takes several."""


DROPS = (Kind.DROP_REQUEST, Kind.DROP_REPLY)
_OUTAGES = (Kind.OUTAGE, Kind.CLOSES, Kind.RESETS, Kind.RESTART)
_SIGNALS = (Kind.KILL, Kind.PAUSE, Kind.TERMINATE, Kind.TERMINATE_ALL)
KINDS_AT = {
    Point.HANDLER: tuple(each for each in Kind if each not in DROPS),
    Point.FETCH: (*_SIGNALS, Kind.DROP_REPLY),
    Point.SUCCESS: (*_SIGNALS, *DROPS),
    Point.FAILURE: (*_SIGNALS, *DROPS),
    Point.ENQUEUE: DROPS,
}
_ALWAYS = {
    Point.FETCH: (Kind.KILL, Kind.DROP_REPLY, Kind.PAUSE, Kind.TERMINATE),
    Point.SUCCESS: (Kind.KILL, *DROPS, Kind.PAUSE, Kind.TERMINATE),
    Point.FAILURE: (Kind.KILL, *DROPS),
    Point.ENQUEUE: DROPS,
}
_RANDOM_FAULTS = 4


def chosen_faults(exchanges: Mapping[Point, int], random: Random, effort: float) -> list[Fault]:
    """Every kind at the first exchange; kills and drops at the next and last; then random ones."""
    faults = [Fault(kind) for kind in reversed(KINDS_AT[Point.HANDLER])]  # The longest first.
    faults += (Fault(kind, at) for at, kinds in _ALWAYS.items() for kind in kinds)
    if effort:
        faults += (each for each in _at_later_exchanges(exchanges) if each not in faults)
    others = [
        fault
        for at, count in exchanges.items()
        for kind in KINDS_AT[at]
        for nth in range(1, count + 1)
        if (fault := Fault(kind, at, nth)) not in faults
    ]
    return faults + random.sample(others, min(len(others), round(_RANDOM_FAULTS * effort)))


def _at_later_exchanges(exchanges: Mapping[Point, int]) -> Iterator[Fault]:
    for at in (Point.FETCH, Point.FAILURE):
        if (last := exchanges.get(at, 0)) > 1:
            yield from (Fault(Kind.KILL, at, 2), Fault(Kind.KILL, at, last))
            yield from (Fault(kind, at, last) for kind in DROPS if kind in KINDS_AT[at])


@dataclass(frozen=True)
class Blame:
    """The guarantees that a fault tests. They are narrow, so that no finding hides another."""

    lost: str
    stranded: str = names.NOTHING_STRANDED
    exited: str | None = None
    deaf: str | None = None


_LOST = {
    Kind.TERMINATE: names.GRACEFUL_STOP,
    Kind.TERMINATE_ALL: names.GRACEFUL_STOP_OF_ALL,
    Kind.CRASH: names.NO_LOSS_ON_CRASH,
    Kind.POISON: names.POISON_SPARES_OTHERS,
    Kind.ERROR_TEXTS: names.ANY_ERROR_TEXT,
    Kind.RESTART: names.NO_LOSS_ON_RESTART,
}


def blame_for(fault: Fault) -> Blame:
    lost = _guarantee_against_loss(fault)
    if fault.kind is Kind.ERROR_TEXTS:
        return Blame(lost, lost, lost, lost)
    if fault.kind is Kind.ERRORS:
        return Blame(lost, exited=names.WORKER_SURVIVES)
    stranded = names.NOTHING_STRANDED_ON_DISCONNECT
    if fault.kind in _OUTAGES:
        return Blame(lost, stranded, names.WORKER_SURVIVES_OUTAGE, names.RESUMES_AFTER_OUTAGE)
    if fault.kind in DROPS and fault.at is not Point.ENQUEUE:
        return Blame(lost, stranded, names.WORKER_SURVIVES, names.RESUMES_AFTER_DISCONNECT)
    return Blame(lost)


def _guarantee_against_loss(fault: Fault) -> str:
    if fault.kind in _LOST:
        return _LOST[fault.kind]
    if fault.at is Point.ENQUEUE:
        return names.NO_LOSS_AT_ENQUEUE
    if fault.at is Point.FAILURE:
        return names.NO_LOSS_AT_RETRY
    if fault.kind in (*DROPS, *_OUTAGES):
        return names.NO_LOSS_ON_DISCONNECT
    return names.NO_LOSS_AT_FETCH if fault.at is Point.FETCH else names.NO_LOSS
