"""A small saga for the tests of its transports."""

from datetime import timedelta

from duraspec import saga
from duraspec.sql import Participant, Sagas
from tests.workers.support import SOON

TRIP = saga.workflow(
    "trip",
    saga.Step("flight", timeout=timedelta(minutes=5)),
    saga.Step("hotel", timeout=timedelta(minutes=5)),
)


class Trip:
    """The hotel refuses a trip whose input is "full". `calls` lists what the handlers did."""

    def __init__(self, database, *, hurried=True):
        self.sagas = Sagas(database)
        self.sagas.register(TRIP)
        self.calls = []
        self.before = lambda call: None
        self.flight, self.hotel = self.services = [
            Participant(database, step.name).register(
                TRIP, step.name, execute=self._handle, compensate=self._handle
            )
            for step in TRIP.steps
        ]
        for each in (self.sagas, *self.services) if hurried else ():
            each.outbox.configure(retry_backoff=SOON)

    def start(self, key, input=None, **options):
        return self.sagas.start(TRIP, key, input=input, **options).saga_id

    def status(self, saga_id):
        return self.sagas.get(saga_id).status

    def _handle(self, call):
        if answer := self.before(call):
            return answer
        self.calls.append((call.saga_id, call.phase.value, call.envelope.step))
        is_refused = call.input == "full" and call.envelope.step == "hotel"
        return call.rejected("full") if is_refused else None
