"""One worker that is the orchestrator and all three participants."""

from datetime import timedelta
from itertools import islice

from duraspec import saga
from duraspec.sql import Database, Participant, Sagas
from duraspec.workers import Worker

BATCH = 100
ORDER = saga.workflow(
    "order",
    *(saga.Step(name, timeout=timedelta(hours=1)) for name in ("reserve", "charge", "ship")),
)

EMPTY = """
    TRUNCATE duraspec_sagas, duraspec_saga_timers, duraspec_outbox_deliveries,
        duraspec_participant_gates, duraspec_participant_inbox
"""
FINISHED = """
    SELECT count(*),
        (max(ended_at) - (SELECT min(enqueued_at) FROM duraspec_outbox_deliveries)) / 1000.0
    FROM duraspec_sagas WHERE status = 'completed'
"""


def _handle(call):
    return {"done": call.input["order"]}


def services(database):
    database.upgrade()
    sagas = Sagas(database)
    sagas.register(ORDER)
    handlers = {"execute": _handle, "compensate": _handle}
    names = [step.name for step in ORDER.steps]
    return sagas, [Participant(database, name).register(ORDER, name, **handlers) for name in names]


def start(sagas, numbers):
    starts = ((f"order-{number}", {"order": number}) for number in numbers)
    while batch := list(islice(starts, BATCH)):
        sagas.start_batch(ORDER, batch)


def work(url, count):
    with Database(url) as database:
        sagas, participants = services(database)
        start(sagas, range(count))
        worker = Worker(batch_size=BATCH * len(participants))
        worker.orchestrate(sagas, *participants, batch_size=BATCH).drain()


def work_by_default(url, count):
    """Each saga is started by itself, and each step has a transaction of its own."""
    with Database(url) as database:
        sagas, participants = services(database)
        for number in range(count):
            sagas.start(ORDER, f"order-{number}", input={"order": number})
        Worker().orchestrate(sagas, *participants).drain()
