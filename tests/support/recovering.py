"""Records, and a payment provider, for the tests of runners and stores."""

import threading
from datetime import timedelta

from duraspec import exact
from duraspec.recovery import Answer, IdempotencyKey, Once
from duraspec.worlds import Pick
from duraspec.worlds._exact import _data as data

DAY = timedelta(days=1)
NAMES = {"provider": "acme", "operation": "charge"}
NO_WAIT = timedelta(0)


def history(kind=exact.Kind.GENERIC, flavour=0):
    """Every version of one record, with each transition and a retry."""
    pick, records = Pick(flavour), [None]
    for command in (
        exact.Open(data.intent(kind, pick)),
        exact.ClockObserved(pick((1_000, 2**64 - 1))),
        exact.Prepared(data.preparation(kind, pick)),
        exact.SubmissionStarted(),
        exact.SubmissionObserved(exact.Disposition.NOT_SUBMITTED),
        exact.SubmissionStarted(),
        exact.Terminal(data.ending(kind, exact.Outcome.APPLIED, pick)),
    ):
        records.append(exact.step(records[-1], command).state)
    return records[1:]


def write(store, records):
    for record in records:
        store.compare_and_swap(record.revision - 1 if record.revision else None, record)


class Provider:
    """Charges once for each key. Each of `mishaps` spoils one request: (is charged, raises)."""

    def __init__(self, *mishaps):
        self.mishaps = list(mishaps)
        self.requests = []
        self.charges = {}
        self._lock = threading.Lock()

    def send(self, action):
        with self._lock:
            self.requests.append(action.idempotency_key)
            is_charged, error = self.mishaps.pop(0) if self.mishaps else (True, None)
            if is_charged:
                self.charges.setdefault(action.idempotency_key, {"charge": len(self.charges) + 1})
        if error:
            raise error
        return self.query(action)

    def query(self, action):
        charge = self.charges.get(action.idempotency_key)
        return charge and Answer("applied", charge)

    def once(self, records, *, can_query=False, **options):
        api = IdempotencyKey(self.send, retention=DAY, query=self.query if can_query else None)
        return Once(records, api, **NAMES | options)
