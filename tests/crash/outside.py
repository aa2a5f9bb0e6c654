"""The world that the workers talk to: a receiver of webhooks, and a bank. Both keep ledgers."""

import json
import random
import threading
import time
from collections import Counter

from tests.workers.support import DROP, Receiver


class Outside(Receiver):
    def __init__(self, seed):
        super().__init__(self._answer)
        self._random, self._lock = random.Random(seed), threading.Lock()
        self.effects = []
        """`(id, body)` for each webhook or event that was acted on, in order."""
        self.money = []
        """`(saga, cents)`: a charge is positive, and a refund negative."""
        self._outcomes = {}
        self.troubles = Counter()

    def _answer(self, request):
        with self._lock:
            self.requests.clear()
            luck = self._random.random()
            if luck < 0.02:
                self.troubles["requests refused with 503"] += 1
                return 503
            status = self._act(request.path, request.body)
            self.troubles["replies dropped after the effect"] += luck < 0.04
        time.sleep(1.5 if luck > 0.99 else 0)  # Long enough to need a heartbeat.
        return DROP if luck < 0.04 else status

    def _act(self, path, body):
        asked = json.loads(body)
        if path == "/hooks":
            self.effects.append((asked["id"], body))
            return 204
        # The bank decides each key once. Asking about a key that it has not seen voids that key.
        if asked["key"] not in self._outcomes:
            happens = path != "/find" and not asked.get("declined")
            self._outcomes[asked["key"]] = happens
            if happens:
                self.money.append((asked["saga"], asked["cents"]))
        return 204 if self._outcomes[asked["key"]] else 402
