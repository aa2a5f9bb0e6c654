"""What the receiver saw in a round, held against the guarantees."""

from collections.abc import Sequence

from duraspec.guarantees import _catalog as names
from duraspec.guarantees._dispatcher._plans import Plan, Treatment
from duraspec.guarantees._dispatcher._round import Arrival, Enqueued, Happening, Restarted
from duraspec.guarantees._examination import Breach, Trial, quoted
from duraspec.guarantees._report import Step

_FATES = {
    Treatment.ACCEPT: "is accepted",
    Treatment.FAIL: "gets a 503",
    Treatment.HANG: "gets no answer",
    Treatment.DROP: "loses its reply",
    Treatment.RESTART: "is kept waiting",
}


class Judge:
    def __init__(self, plans: Sequence[Plan], max_attempts: int | None, patience: float) -> None:
        self._plans = tuple(plans)
        self._max_attempts = max_attempts
        self._patience = patience
        self._trial: Trial[Plan] = Trial()
        self._steps: list[Step] = []
        self._arrivals: list[list[Arrival]] = [[] for _ in plans]
        self._owners: dict[str, int] = {}
        self._restarts = 0

    def judge(self, log: Sequence[Happening]) -> Trial[Plan]:
        for happening in log:
            match happening:
                case Enqueued(message):
                    key = self._plans[message].key
                    manner = "" if key is None else f" under the key {quoted(key)}"
                    self._steps.append(Step(f"{self._name(message)} is enqueued{manner}"))
                case Restarted():
                    self._restarts += 1
                    self._steps.append(Step("the dispatcher is restarted"))
                case Arrival(message, _, treatment):
                    self._steps.append(
                        Step(f"{self._name(message)} arrives and {_FATES[treatment]}")
                    )
                    self._judge_id(happening)
                    self._judge_order(message)
                    self._arrivals[message].append(happening)
                    self._judge_attempts(message)
        for message in range(len(self._plans)):
            self._judge_ending(message)
        return self._trial

    def _judge_id(self, arrival: Arrival) -> None:
        if arrival.id is None:
            return
        owner = self._owners.setdefault(arrival.id, arrival.message)
        first = next((each.id for each in self._arrivals[arrival.message] if each.id), None)
        self._trial.occasions[names.STABLE_IDS] += first is not None
        if owner != arrival.message:
            problem = f"Both came as {quoted(arrival.id)}, so a receiver would discard one."
            self._breach(names.STABLE_IDS, f"it has the id of {self._name(owner)}", problem)
        elif first not in (None, arrival.id):
            problem = f"It came as {quoted(first)} and then as {quoted(arrival.id)}."
            self._breach(names.STABLE_IDS, "its id has changed", problem)

    def _judge_order(self, message: int) -> None:
        for earlier in self._ahead_of(message):
            self._trial.occasions[names.ORDER_KEPT] += bool(self._plans[earlier].mishaps)
            if self._is_owed(earlier):
                ending = f"{self._name(earlier)} is not yet accepted"
                self._breach(names.ORDER_KEPT, ending, "It was overtaken within its key.")

    def _judge_attempts(self, message: int) -> None:
        attempts, limit = len(self._arrivals[message]), self._max_attempts
        if limit is not None and attempts > limit + self._restarts:
            self._breach(names.BOUNDED_ATTEMPTS, "", f"That is attempt {attempts} of {limit}.")

    def _judge_ending(self, message: int) -> None:
        plan, attempts = self._plans[message], len(self._arrivals[message])
        if plan.doomed and not self._is_owed(message):
            self._trial.occasions[names.BOUNDED_ATTEMPTS] += 1
        if plan.mishaps and self._is_accepted(message):
            self._trial.occasions[names.NO_LOSS] += 1
        is_held_up = not all(map(self._is_accepted, self._ahead_of(message)))
        if self._is_owed(message) and not is_held_up:
            ending = f"{self._name(message)} {'never comes again' if attempts else 'never arrives'}"
            problem = f"It was never accepted, had attempts left, and {self._patience:g} s passed."
            self._breach(names.NO_LOSS, ending, problem)

    def _ahead_of(self, message: int) -> list[int]:
        key = self._plans[message].key
        return [each for each in range(message) if key is not None and self._plans[each].key == key]

    def _is_accepted(self, message: int) -> bool:
        return any(each.treatment is Treatment.ACCEPT for each in self._arrivals[message])

    def _is_owed(self, message: int) -> bool:
        """A restart may cost an attempt that never reached the receiver."""
        spent = len(self._arrivals[message]) + self._restarts
        limit = self._max_attempts or len(self._plans[message].mishaps) + 1 + self._restarts
        return not self._is_accepted(message) and spent < limit

    def _name(self, message: int) -> str:
        return f"message {message + 1}" if len(self._plans) > 1 else "the message"

    def _breach(self, name: str, ending: str, problem: str) -> None:
        steps = (*self._steps, Step(ending)) if ending else tuple(self._steps)
        story = "; ".join(each.text for each in steps)
        self._trial.breaches.setdefault(name, Breach(self._plans, story, problem, steps))
