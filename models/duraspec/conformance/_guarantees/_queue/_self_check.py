"""Each verb in its plainest use. What goes wrong here is far likelier the adapter's fault."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from duraspec.conformance._guarantees._harness import (
    AdapterFaultError,
    Client,
    RefusedError,
    UnsupportedError,
    quoted,
)
from duraspec.conformance._guarantees._queue._model import (
    DEAD,
    DONE,
    GONE,
    HELD,
    KEYS,
    RACERS,
    UNKNOWN,
    WAITING,
    Capabilities,
    Outcome,
)
from duraspec.core import Json

_PAYLOAD = "a plain payload"
_ERROR = "a plain error"
_PAUSE_SECONDS = 0.05


class SelfCheck:
    def __init__(self, client: Client, capabilities: Capabilities) -> None:
        self._client = client
        self._capabilities = capabilities
        self._job: Json = None
        self._claim: Json = None

    def run(self) -> None:
        self._optionally("observe", self._check_observe)
        self._check_reset()
        self._check_success()
        self._optionally(Outcome.FAIL, self._check_failure)
        self._optionally(Outcome.RETRY, self._check_retry)
        self._optionally("enqueue_once", self._check_keys)
        self._optionally(
            "enqueue_in_transaction", lambda: self._begin("enqueue_in_transaction", commit=True)
        )
        self._optionally("cancel", self._check_cancel)
        self._optionally("race", self._check_race)
        self._optionally("remove", self._check_remove)
        self._optionally("together", self._check_together)
        if self._ends_a_lease("lapse"):
            self._optionally("linger", self._check_linger)
        elif self._lapse_has_an_effect():
            self._capabilities.lacks.add("linger")
        else:
            self._capabilities.lacks |= {"lapse", "linger"}
        self._optionally("heartbeat", self._check_heartbeat)

    def _optionally(self, verb: str, check: Callable[[], object]) -> None:
        try:
            check()
        except UnsupportedError:
            self._capabilities.lacks.add(verb)

    def _check_observe(self) -> None:
        self._begin()

    def _check_reset(self) -> None:
        self._begin()
        if self._client("enqueue", payload="another payload").get("job") == self._job:
            raise AdapterFaultError(f"enqueue gave two jobs the id {quoted(self._job)}")
        self._client("reset")
        if self._client("claim").get("job") is not None:
            raise AdapterFaultError("claim found a job after reset, which should forget them all")

    def _check_success(self) -> None:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.SUCCESS)
        self._capabilities.succeeded = frozenset({DONE, self._expect("a success", {DONE, GONE})})

    def _check_failure(self) -> None:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.FAIL)
        self._capabilities.failed = frozenset({DEAD, self._expect("a failure", {DEAD, GONE})})
        self._note_the_error()

    def _check_retry(self) -> None:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.RETRY)
        if self._capabilities.max_attempts != 1:
            self._expect("a retry", {WAITING})
            self._take("a job that was retried")
        if Outcome.FAIL in self._capabilities.lacks:  # Then running out is the only way to die.
            for _ in range((self._capabilities.max_attempts or 1) - 1):
                self._settle(Outcome.RETRY)
                if self._state() in (WAITING, UNKNOWN):
                    self._next_claim()
            self._note_the_error()

    def _check_keys(self) -> None:
        self._begin("enqueue_once", key="key")
        for key in KEYS:
            self._client("reset")
            try:
                self._client("enqueue_once", payload=_PAYLOAD, key=key)
            except RefusedError:
                self._capabilities.refused_keys |= {key}

    def _check_cancel(self) -> None:
        self._begin()
        self._client("cancel", job=self._job)

    def _check_remove(self) -> None:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.SUCCESS)
        with suppress(RefusedError):
            self._client("remove", job=self._job)
        if self._state() == DONE:
            raise UnsupportedError  # Some adapters answer what they do not know in other ways.

    def _check_together(self) -> None:
        with suppress(RefusedError):
            if self._client("together", requests=[{"op": "claim"}]).get("replies"):
                return
        raise UnsupportedError

    def _lapse_has_an_effect(self) -> bool:
        """If it has, a lease that never ends is the queue's fault, and not the adapter's."""
        for sign in (
            self._disowns_the_holder,
            self._ends_a_backoff,
            self._ends_a_renewed_lease,
            self._ends_a_second_lease,
        ):
            with suppress(AdapterFaultError):
                if sign():
                    return True
        return False

    def _disowns_the_holder(self) -> bool:
        with suppress(RefusedError):
            self._settle(Outcome.SUCCESS)
        return self._state() == HELD

    def _ends_a_renewed_lease(self) -> bool:
        self._check_heartbeat()
        if self._is_ended_by("lapse"):
            return True
        try:
            self._client("heartbeat", claim=self._claim)
        except RefusedError:
            return True  # It was obeyed before the lapse.
        return False

    def _ends_a_second_lease(self) -> bool:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.RETRY)
        self._take("a job that was retried")
        return self._is_ended_by("lapse")

    def _ends_a_backoff(self) -> bool:
        self._begin()
        self._take("a job that was just enqueued")
        self._settle(Outcome.RETRY)
        if self._client("claim").get("job") is not None:
            return False
        time.sleep(self._capabilities.patience)
        if self._client("claim").get("job") is not None:
            return False  # Its backoff ran out by itself.
        self._client("lapse")
        return self._client("claim").get("job") is not None

    def _check_race(self) -> None:
        self._begin()
        self._client("claim_together", workers=RACERS)

    def _check_linger(self) -> None:
        if not self._ends_a_lease("linger", "linger"):
            raise AdapterFaultError("linger, twice, should end a lease as lapse does")

    def _check_heartbeat(self) -> None:
        if "linger" in self._capabilities.lacks:
            raise UnsupportedError
        self._begin()
        self._take("a job that was just enqueued")
        self._client("heartbeat", claim=self._claim)

    def _ends_a_lease(self, *ops: str) -> bool:
        self._begin()
        self._take("a job that was just enqueued")
        return self._is_ended_by(*ops)

    def _is_ended_by(self, *ops: str) -> bool:
        for op in ops:
            self._client(op)
        if self._is_released() or self._client("claim").get("job") is not None:
            return True
        # Unless observe tells, a backoff that follows the lease has to pass too.
        may_wait = "lapse" in ops or self._state() == UNKNOWN
        return may_wait and (self._next_claim() is not None or self._is_released())

    def _is_released(self) -> bool:
        return self._state() not in (HELD, UNKNOWN)

    def _begin(self, op: str = "enqueue", **members: Json) -> None:
        self._client("reset")
        self._job = self._client(op, payload=_PAYLOAD, **members).get("job")
        if self._job is None:
            raise AdapterFaultError(f"{op} should give the job's id")
        self._expect(op, {WAITING})

    def _take(self, what: str) -> None:
        reply = self._next_claim()
        if reply is None:
            raise AdapterFaultError(f"claim did not find {what}, even after lapse")
        if reply["job"] != self._job:
            given, got = quoted(self._job), quoted(reply["job"])
            raise AdapterFaultError(f"claim gave the id {got} for {what}, and enqueue gave {given}")
        if reply.get("payload") != _PAYLOAD:
            got = quoted(reply.get("payload"))
            raise AdapterFaultError(f"claim gave the payload {got} for {quoted(_PAYLOAD)}")
        self._expect("claim", {HELD})

    def _next_claim(self) -> Json:
        deadline, rounds = time.monotonic() + self._capabilities.patience, 0
        while (reply := self._client("claim")).get("job") is None:
            if (rounds := rounds + 1) > 3:
                if time.monotonic() >= deadline:
                    return None
                time.sleep(_PAUSE_SECONDS)
            with suppress(UnsupportedError):
                self._client("lapse")
        self._claim = reply["job"] if reply.get("claim") is None else reply["claim"]
        return reply

    def _settle(self, outcome: Outcome) -> None:
        error = "" if outcome is Outcome.SUCCESS else _ERROR
        self._client("settle", claim=self._claim, outcome=outcome.value, error_text=error)

    def _note_the_error(self) -> None:
        self._capabilities.keeps_errors = _ERROR in (self._observe().get("error_text") or "")

    def _observe(self) -> Json:
        if "observe" in self._capabilities.lacks:
            return {"state": UNKNOWN}
        return self._client("observe", job=self._job)

    def _state(self) -> str:
        return str(self._observe()["state"])

    def _expect(self, after: str, states: Collection[str]) -> str:
        if (state := self._state()) == UNKNOWN:
            return GONE
        if state not in states:
            wanted = " or ".join(sorted(states))
            raise AdapterFaultError(f"after {after}, observe should say {wanted}, not {state}")
        return state
