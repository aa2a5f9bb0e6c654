"""duraspec conform --python examples.queues.for_outbox:Adapter"""

from datetime import timedelta
from importlib import metadata

from duraspec import guarantees
from duraspec.outbox import Acknowledged, Refused, Retryable
from duraspec.sql import Attempt, Outbox, RejectedError, ScratchDatabase

STATES = {"queued": "waiting", "retry_scheduled": "waiting", "acknowledged": "done"}
STATES |= dict.fromkeys(("claimed", "attempting", "cancellation_requested"), "held")


class Adapter(guarantees.Queue):
    name, version = "duraspec", metadata.version("duraspec")
    note = "error texts are cut to fit the outbox's limit of 4,096 bytes"
    claims, max_attempts, concurrent = guarantees.OF_A_QUEUE, 3, True

    def __init__(self, url: str | None = None) -> None:
        self.database, self.now = ScratchDatabase(url), 0
        self.outbox, self.close = Outbox(self.database), self.database.close

    def reset(self) -> None:
        self.database.empty()
        self.outbox.configure(
            max_attempts=3,
            visibility_timeout=timedelta(seconds=30),
            attempt_timeout=timedelta(days=1),
            unknown_outcome_policy="retry_with_idempotency",
        )

    def enqueue(self, payload: str, **options: object) -> str:
        return self.outbox.enqueue("to", "job", payload, now=self.now, **options).delivery_id

    def claim(self) -> tuple[str, str, Attempt] | None:
        begun = self.outbox.begin(self.outbox.claim(1, now=self.now), now=self.now)
        return next(((each.delivery_id, each.payload, each) for each in begun), None)

    def lapse(self, seconds: int = 60) -> None:
        self.now += seconds * 1_000
        self.outbox.sweep(now=self.now)

    def settle(self, claim: Attempt, outcome: str, error: str) -> None:
        failure = {"retry": Retryable, "fail": Refused}.get(outcome)
        result = failure(error[:1_000]) if failure else Acknowledged()
        self.outbox.settle([(claim, result)], now=self.now)

    def observe(self, job: str) -> tuple[str, str | None]:
        try:
            stage = self.outbox.get(job).stage
        except RejectedError:
            return "gone", None
        failure = getattr(stage, "failure", None)
        return STATES.get(stage.state, "dead"), failure and failure.message

    # The rest is optional.

    def heartbeat(self, claim: Attempt) -> None:
        self.outbox.heartbeat([claim], now=self.now)

    def linger(self) -> None:
        self.lapse(20)

    def cancel(self, job: str) -> None:
        self.outbox.cancel(job, now=self.now)

    def enqueue_once(self, payload: str, key: str) -> str:
        return self.enqueue(payload, idempotency_key=key)

    def enqueue_in_transaction(self, payload: str, commit: bool) -> str:
        with self.database.engine.connect() as connection:
            job = self.enqueue(payload, connection=connection)
            connection.commit() if commit else connection.rollback()
            return job
