"""What a worker measures. Labels hold names from the program, and never an id or free text."""

from enum import Enum
from typing import Any

from duraspec._internal import tallies
from duraspec.core import import_extra

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3_600, 21_600, 86_400)


class Measure(Enum):
    """The kind, the meaning and the labels of `duraspec_<name>`."""

    DELIVERIES = "Counter", "Attempts, by the state they left.", "outbox route state"
    SEND_FAILURES = "Counter", "Sends that failed, by their cause.", "outbox route cause"
    SEND_SECONDS = "Histogram", "How long a send took.", "outbox route"
    DELIVERY_SECONDS = "Histogram", "From enqueue to acknowledgement.", "outbox route"
    LEASES_EXPIRED = "Counter", "Leases ended by a sweep.", "outbox state"
    OUTBOX_DELIVERIES = "Gauge", "Deliveries that are open or need an operator.", "outbox state"
    IN_FLIGHT = "Gauge", "Sends under way.", "outbox route"
    OPEN_BREAKERS = "Gauge", "Destinations whose messages are held.", "outbox route"
    COMPLETIONS = "Counter", "Attempts at completion events.", "store state"
    COMPLETION_SEND_SECONDS = "Histogram", "How long sending an event took.", "store"
    SAGAS = "Gauge", "Unfinished sagas.", "store status"
    SAGA_TIMERS = "Counter", "Timers fired.", "store"
    SAGA_STAGE_SECONDS = "Histogram", "How long a stage took.", "store workflow step status"
    SAGA_REFUSALS = "Counter", "Refusals by a tenant's quota or rate.", "store reason"
    UNROUTED_COMMANDS = "Counter", "Sends put off for lack of a replica.", "store owner reason"
    SLOW_HANDLERS = "Counter", "Saga handlers that held up others.", "participant step"
    RECEIVED = "Counter", "Messages from another process.", "source outcome"
    RECEIVE_SECONDS = "Histogram", "How long handling one took.", "source"
    DUPLICATES = "Counter", "Those of them that had been handled before.", "source"
    DEAD_LETTERS = "Counter", "Messages that a consumer gave up on.", "source"
    BROKER_BACKLOG = "Gauge", "Messages that a group has yet to finish.", "source group"
    REPLAY_GUARD_OCCUPANCY = "Gauge", "The share of its capacity that is in use.", "source"
    STORE_FAILURES = "Counter", "Calls that a database or a broker failed.", "error"


class Metrics:
    """A worker's Prometheus metrics, in `registry` or else the default one.

    Make one, and share it.
    """

    def __init__(self, registry: Any = None) -> None:
        client = import_extra("prometheus_client", extra="metrics")
        self.registry = client.REGISTRY if registry is None else registry
        self._families = {}
        self._series: dict[tuple[Measure, tuple[str, ...]], Any] = {}
        for measure in Measure:
            kind, meaning, labels = measure.value
            options = {"buckets": _BUCKETS} if kind == "Histogram" else {}
            name = f"duraspec_{measure.name.lower()}"
            self._families[measure] = getattr(client, kind)(
                name, meaning, labels.split(), registry=self.registry, **options
            )
        tallies.listeners.add(self)

    def _tally(self, name: tallies.Name, labels: tuple[str, ...], amount: float) -> None:
        series = self._of(Measure[name.upper()], *labels)
        (series.observe if name.endswith("_seconds") else series.inc)(amount)

    def _of(self, measure: Measure, *labels: str) -> Any:
        if (series := self._series.get((measure, labels))) is None:
            series = self._series[measure, labels] = self._families[measure].labels(*labels)
        return series
