"""One round: messages are enqueued, and treated by plan until nothing more comes."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Condition, Event

from duraspec.guarantees._dispatcher._plans import Plan, Treatment
from duraspec.guarantees._dispatcher._receiver import Receiver
from duraspec.guarantees._examination import Client


@dataclass(frozen=True)
class Enqueued:
    message: int


@dataclass(frozen=True)
class Arrival:
    message: int
    id: str | None
    treatment: Treatment


@dataclass(frozen=True)
class Restarted:
    pass


Happening = Enqueued | Arrival | Restarted


class Round:
    def __init__(self, plans: Sequence[Plan], max_attempts: int | None) -> None:
        self._plans = plans
        self._max_attempts = max_attempts
        # Whatever envelope the dispatcher uses, this is found in it, and in no earlier round's.
        self._mark = f"duraspec{secrets.token_hex(6)}n"
        self._changed = Condition()
        self._log: list[Happening] = []
        self._attempts = [0] * len(plans)
        self._accepted: set[int] = set()
        self._restarts = 0
        self._awaiting_restart: list[Event] = []
        self._last_news = time.monotonic()
        self._over = Event()

    def run(self, client: Client, receiver: Receiver, patience: float) -> list[Happening]:
        client("reset")
        receiver.decide = self._decide
        try:
            client("restart", url=receiver.url)
            for message, plan in enumerate(self._plans):
                self._enqueue(client, message, plan)
                if plan.restart or self._awaiting_restart:
                    self._restart(client, receiver.url)
            while self._wait(patience):
                self._restart(client, receiver.url)
            with self._changed:
                return list(self._log)
        finally:
            self._over.set()
            for each in self._awaiting_restart:
                each.set()

    def _enqueue(self, client: Client, message: int, plan: Plan) -> None:
        with self._changed:
            self._log.append(Enqueued(message))
        payload = f"{self._mark}{message}x"
        if plan.key is None:
            client("enqueue", payload=payload)
        else:
            client("enqueue_in_order", payload=payload, key=plan.key)
        self._last_news = time.monotonic()

    def _restart(self, client: Client, url: str) -> None:
        with self._changed:
            waiting, self._awaiting_restart = self._awaiting_restart, []
            self._restarts += 1
            self._log.append(Restarted())
        try:
            client("restart", url=url)
        finally:
            for each in waiting:
                each.set()
        self._last_news = time.monotonic()

    def _wait(self, patience: float) -> bool:
        """Returns whether a restart is due. If not, the round is over."""
        with self._changed:
            while not self._awaiting_restart:
                left = self._last_news + patience - time.monotonic()
                if left <= 0 or not any(map(self._is_open, range(len(self._plans)))):
                    return False
                self._changed.wait(left)
            return True

    def _is_open(self, message: int) -> bool:
        """More of it could still change a verdict."""
        if self._max_attempts is None:
            unplanned = self._attempts[message] > len(self._plans[message].mishaps)
            return message not in self._accepted and not unplanned
        too_many = self._attempts[message] > self._max_attempts + self._restarts
        return message not in self._accepted and not too_many

    def _decide(self, body: str, identifier: str | None) -> tuple[Treatment, Event]:
        """Messages that share a request share the worst of their treatments, and have no id."""
        found = map(int, re.findall(rf"{self._mark}(\d{{1,4}})x", body))
        messages = [each for each in dict.fromkeys(found) if each < len(self._plans)]
        with self._changed:
            planned = (self._plans[each].treatment(self._attempts[each]) for each in messages)
            treatment = max(planned, key=list(Treatment).index, default=Treatment.ACCEPT)
            for message in messages:
                if self._is_open(message):
                    self._last_news = time.monotonic()
                self._attempts[message] += 1
                self._log.append(Arrival(message, None if messages[1:] else identifier, treatment))
            if treatment is Treatment.ACCEPT:
                self._accepted.update(messages)
            released = self._over
            if treatment is Treatment.RESTART and not self._over.is_set():
                self._awaiting_restart.append(released := Event())
            self._changed.notify()
        return treatment, released
