"""Sagas that are completed, paused with a kept result, and waiting for an operator."""

from duraspec import saga
from duraspec.core import Data
from duraspec.saga import Outcome, Phase, Status, store
from duraspec.sql import Sagas

ORDER = saga.workflow(
    "order", saga.Step("reserve"), saga.Step("charge", cancel_mode="resolve_only")
)
OPERATOR = {"actor": "ada", "reason": "ticket 7", "now": 3_000}


def _answer(saga_id, step, status, phase=Phase.EXECUTE, attempt=1, **options):
    return store.Result(2_000, step, step, phase, attempt, status, saga_id=saga_id, **options)


def populate(database):
    sagas = Sagas(database)
    sagas.register(ORDER)
    sagas.set_limits(max_unfinished=2, max_actions=5)
    for name in ("done", "paused", "held"):
        sagas.start(ORDER, f"order {name}", saga_id=name, input={"cents": 2**53 + 1}, now=1_000)
        if name == "done":
            sagas.receive(_answer(name, step.name, Outcome.SUCCEEDED) for step in ORDER.steps)
    sagas.operate("paused", "pause", **OPERATOR)
    sagas.receive(
        [
            _answer("paused", "reserve", Outcome.SUCCEEDED, output=Data.of(7), keep_if_paused=True),
            _answer("held", "reserve", Outcome.SUCCEEDED),
            _answer("held", "charge", Outcome.UNKNOWN),
            _answer("held", "charge", Outcome.HALTED, Phase.RESOLVE, reason_code="no_record"),
        ]
    )


def check(database):
    sagas = Sagas(database)
    sagas.check_ready([ORDER])
    assert sagas.start(ORDER, "order done", input={"cents": 2**53 + 1}).saga_id == "done"
    assert [line.transition.to for line in sagas.audit("done")][-1] == Status.COMPLETED
    assert [(each.unfinished, each.max_unfinished) for each in sagas.tenants()] == [(2, 2)]

    sagas.operate("paused", "resume", **OPERATOR)
    resumed = sagas.get("paused")
    assert (resumed.current_step, resumed.steps[0].output.value) == ("charge", 7)

    assert sagas.get("held").failure_code == "resolution_halted"
    sagas.operate("held", "retry_resolution", **OPERATOR)
    sagas.fire_timers(sagas.claim_timers(now=33_000), now=33_000)
    assert {each.status for each in sagas.summaries(after="done")} == {Status.WAITING_RESOLUTION}
    assert sagas.outbox.counts()["queued"] == 10
