"""The worker processes: started, signalled, and replaced when they die."""

import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.crash import process

_LATE_IMPORTS = (
    *("httpcore", "anyio._backends._asyncio", "psycopg", "pymysql"),
    *("uvicorn", "redis.asyncio", "confluent_kafka", "pika.adapters.asyncio_connection"),
    *(f"sqlalchemy.dialects.{name}" for name in ("sqlite", "postgresql", "mysql")),
)
# Forked from a process that has imported everything, a replacement starts in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([*_LATE_IMPORTS, "tests.crash.process", "tests.crash.fleet"])


class Member:
    def __init__(self, settings, random, plant):
        self.pipe, theirs = _CONTEXT.Pipe()
        arguments = theirs, *settings, random.random(), plant
        self.process = _CONTEXT.Process(target=process.main, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.frozen_until = 0.0
        self.is_idle = False
        self.endings = {-signal.SIGKILL}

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
    def __init__(self, size, urls, settings, random, plant):
        """The members take the URLs in turn."""
        self._random = random
        self._deployed = 0
        self._new = lambda place: Member(
            (urls[place % len(urls)], *settings, place < self._deployed), random, plant
        )
        self.members = [self._new(place) for place in range(size)]
        self._outage_ends = None
        self._hangs_are_over = False
        self.traps = []
        self.sprung = Counter()
        """How often each trap went off."""

    def strike(self, name):
        member = self._random.choice(self.members)
        if name == "SIGSTOP":
            self._freeze(member)
        member.signal(getattr(signal, name))

    def arm(self, trap):
        """It stays set in every worker, old or new, until one of them runs into it."""
        self.traps.append(trap)
        self._tell_traps()

    def disarm(self):
        self.traps.clear()
        self._tell_traps()

    def deploy(self, count):
        """Replace the first members with ones that also have version 2 of the checkout."""
        for member in self.members[self._deployed : count]:
            member.endings |= {0, -signal.SIGTERM}
            member.signal(signal.SIGTERM)
        self._deployed = max(self._deployed, count)

    def begin_outage(self, seconds):
        """One participant is away in every worker."""
        self._outage_ends = time.monotonic() + seconds
        self._tell_traps()

    def end_the_hangs(self):
        self._hangs_are_over = True
        self._tell_traps()

    def _tell_traps(self):
        for member in self.members:
            member.tell("traps", (self.traps, self._hangs_are_over, bool(self._outage_ends)))

    def idle_members(self):
        now = time.monotonic()
        return [each for each in self.members if each.is_idle and each.frozen_until < now]

    def tend(self, seconds):
        time.sleep(seconds)
        if self._outage_ends and time.monotonic() > self._outage_ends:
            self._outage_ends = None
            self._tell_traps()
        for place, member in enumerate(self.members):
            status = member.process.exitcode
            self._hear(member)
            if status is not None:
                _require_a_cause(status, *member.endings)
                member.pipe.close()
                self.members[place] = self._new(place)
                self._tell_traps()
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
                if (news := member.pipe.recv()) == "idle":
                    member.is_idle = True
                else:
                    self.sprung[news] += 1
                    self._freeze(member)
                    self.traps = [each for each in self.traps if each != news]
                    self._tell_traps()

    def _freeze(self, member):
        """Leases last 2 s, so some freezes outlast them and some do not."""
        member.frozen_until = time.monotonic() + self._random.uniform(0.2, 3.5)
