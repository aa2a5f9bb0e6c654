"""The worker processes: started, signalled, and replaced when they die."""

import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.crash import process

# Forked from a process that has imported everything, a replacement starts in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.crash.process", "tests.crash.fleet"])


class Member:
    def __init__(self, settings, random, plant):
        self.pipe, theirs = _CONTEXT.Pipe()
        arguments = theirs, *settings, random.random(), plant
        self.process = _CONTEXT.Process(target=process.main, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.frozen_until = 0.0
        self.reported = 0

    def tell(self, verb, what=None):
        with suppress(OSError):
            self.pipe.send((verb, what))

    def signal(self, number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)


def _require_a_cause(status, *expected):
    if status not in expected:
        raise SystemExit(f"VIOLATION a worker failed by itself, with the exit status {status}")


class Fleet:
    def __init__(self, size, settings, random, plant):
        self._random = random
        self._new = lambda: Member(settings, random, plant)
        self.members = [self._new() for _ in range(size)]
        self._roll_call = 0
        self.sprung = Counter()
        """How often each trap went off."""

    def strike(self, name):
        member = self._random.choice(self.members)
        if name == "SIGSTOP":
            self._freeze(member)
        member.signal(getattr(signal, name))

    def order(self, kind, count):
        now = time.monotonic()
        awake = [each for each in self.members if each.frozen_until < now] or self.members
        self._random.choice(awake).tell("take", (kind, count))

    def wait_for_orders(self, *, everybody=False):
        """Until those who are awake have taken their orders: work is fed no faster than that."""
        self._roll_call += 1
        self.tell_all("report", self._roll_call)
        asked, deadline = list(self.members), time.monotonic() + 60
        while time.monotonic() < deadline and any(
            each.reported < self._roll_call and (everybody or each.frozen_until < time.monotonic())
            for each in self.members
            if each in asked
        ):
            self.tend(0.02)

    def tell_all(self, verb, what=None):
        for member in self.members:
            member.tell(verb, what)

    def tend(self, seconds):
        time.sleep(seconds)
        for place, member in enumerate(self.members):
            status = member.process.exitcode
            self._hear(member)
            if status is not None:
                _require_a_cause(status, -signal.SIGKILL)
                member.pipe.close()
                self.members[place] = self._new()
            elif time.monotonic() > member.frozen_until:
                member.signal(signal.SIGCONT)

    def close(self):
        for member in self.members:
            member.signal(signal.SIGCONT)
            member.signal(signal.SIGTERM)
        statuses = []
        for member in self.members:
            member.process.join(60)
            statuses.append(member.process.exitcode)
            member.process.kill()
            member.process.join()
        for status in statuses:  # One that has only just started has no handler for SIGTERM yet.
            _require_a_cause(status, 0, -signal.SIGKILL, -signal.SIGTERM)

    def _hear(self, member):
        with suppress(EOFError, OSError):
            while member.pipe.poll():
                if isinstance(news := member.pipe.recv(), int):
                    member.reported = news
                else:
                    self.sprung[news] += 1
                    self._freeze(member)

    def _freeze(self, member):
        """Leases last 2 s, so some freezes outlast them and some do not."""
        member.frozen_until = time.monotonic() + self._random.uniform(0.2, 3.5)
