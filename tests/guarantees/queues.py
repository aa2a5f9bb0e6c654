"""A sound queue in memory, and the same with one fault at a time."""

import itertools
import threading
import time
from dataclasses import dataclass
from functools import partial

from duraspec._internal.guarantee_names import QUEUE, STATEMENTS
from duraspec.guarantees import Queue

LEASE = 30
RACES = ("verbs_are_atomic", "recovery_is_atomic", "recovers_once")


@dataclass
class Row:
    id: int
    payload: str
    key: str | None = None
    state: str = "waiting"
    attempts: int = 0
    crashes: int = 0
    token: int | None = None
    expires: int = 0
    due: int = 0
    error: str | None = None
    is_unwanted: bool = False


class Sound(Queue):
    name = "memory"
    claims = tuple(name for name in STATEMENTS[QUEUE] if name not in RACES)
    max_attempts = 3
    patience = 0
    backoff = 0

    def __init__(self):
        self.numbers = itertools.count(1)
        self.now = 0
        self.rows = {}

    def reset(self):
        self.rows = {}

    def enqueue(self, payload, key=None):
        row = Row(next(self.numbers), payload, key)
        self.rows[row.id] = row
        return row.id

    def enqueue_once(self, payload, key):
        twins = (row.id for row in self.rows.values() if self.holds_key(row, key))
        return next(twins, None) or self.enqueue(payload, key)

    def holds_key(self, row, key):
        return row.key == key and row.state in ("waiting", "held")

    def enqueue_in_transaction(self, payload, commit):
        return self.enqueue(payload) if commit else next(self.numbers)

    def candidates(self):
        return [row for row in self.rows.values() if row.state == "waiting" and row.due <= self.now]

    def claim(self):
        for row in self.candidates():
            self.lease(row)
            return row.id, row.payload, (row.id, row.token)
        return None

    def lease(self, row):
        row.state, row.token, row.expires = "held", next(self.numbers), self.now + LEASE
        row.attempts += 1

    def lapse(self, seconds=1_000):
        self.now += seconds
        for row in list(self.rows.values()):
            if row.state == "held" and row.expires <= self.now:
                self.recover(row)

    def linger(self):
        self.lapse(20)

    def recover(self, row):
        self.apply(row, "retry", "the lease lapsed")

    def admits(self, row, token, verb):
        return row.state == "held" and row.token == token

    def settle(self, claim, outcome, error):
        row = self.rows.get(claim[0])
        if row and self.admits(row, claim[1], outcome):
            self.apply(row, outcome, error)

    def apply(self, row, outcome, error):
        if outcome == "retry" and self.may_retry(row):
            row.state, row.due = "waiting", self.now + self.backoff
            row.error = self.kept_at_a_retry(error)
        else:
            row.state, row.error = "done" if outcome == "success" else "dead", error

    def kept_at_a_retry(self, error):
        return error

    def may_retry(self, row):
        return row.attempts < self.max_attempts

    def heartbeat(self, claim):
        row = self.rows.get(claim[0])
        if row and self.admits(row, claim[1], "heartbeat"):
            row.expires = self.now + LEASE

    def cancel(self, job):
        if job in self.rows and self.rows[job].state in ("waiting", "held"):
            self.rows[job].state = "dead"

    def remove(self, job):
        self.rows.pop(job, None)

    def observe(self, job):
        return (self.rows[job].state, self.rows[job].error) if job in self.rows else "gone"


# Sound too, in other ways.


class BacksOff(Sound):
    backoff = 500


class LastInFirstOut(Sound):
    def candidates(self):
        return super().candidates()[::-1]


class OneAtATime(Sound):
    def candidates(self):
        busy = any(row.state == "held" for row in self.rows.values())
        return [] if busy else super().candidates()


class DeletesAndReusesIds(Sound):
    def enqueue(self, payload, key=None):
        row = Row(max(self.rows, default=0) + 1, payload, key)
        self.rows[row.id] = row
        return row.id

    def enqueue_in_transaction(self, payload, commit):
        return self.enqueue(payload) if commit else max(self.rows, default=0) + 1

    def apply(self, row, outcome, error):
        super().apply(row, outcome, error)
        if row.state == "done":
            del self.rows[row.id]


class RecoversWhenAsked(Sound):
    """A late worker is obeyed, and a lapse is noticed only by the next claim."""

    def lapse(self, seconds=1_000):
        self.now += seconds

    def claim(self):
        Sound.lapse(self, 0)
        return super().claim()


class RefusesLoudly(Sound):
    def enqueue(self, payload, key=None):
        if not payload.isascii() or len(payload) > 1_000:
            raise ValueError("not that payload")
        return super().enqueue(payload, key)

    def admits(self, row, token, verb):
        if not super().admits(row, token, verb):
            raise LookupError("not your job")
        return True


class Locks(Sound):
    claims, concurrent = tuple(STATEMENTS[QUEUE]), "all"
    lock = threading.RLock()

    def __init__(self):
        super().__init__()
        for verb in ("enqueue_once", "claim", "lapse", "settle", "heartbeat", "cancel", "remove"):
            setattr(self, verb, partial(self.locked, getattr(self, verb)))

    def locked(self, verb, *arguments):
        with self.lock:
            return verb(*arguments)


class LimitsCrashesApart(Sound):
    max_crashes = 5

    def recover(self, row):
        row.attempts, row.crashes = row.attempts - 1, row.crashes + 1
        row.state = "waiting" if row.crashes < self.max_crashes else "dead"


class AsksItsHolderToCancel(Sound):
    def cancel(self, job):
        if self.observe(job)[0] == "held":
            self.rows[job].is_unwanted = True
        else:
            super().cancel(job)

    def may_retry(self, row):
        return not row.is_unwanted and super().may_retry(row)


SOUND = [
    Sound,
    BacksOff,
    LastInFirstOut,
    OneAtATime,
    DeletesAndReusesIds,
    RecoversWhenAsked,
    RefusesLoudly,
    Locks,
    LimitsCrashesApart,
    AsksItsHolderToCancel,
]

FAULTS = {}
"""Each faulty queue, with all the guarantees that it breaks."""


def breaks(*guarantees):
    def register(queue):
        FAULTS[queue] = set(guarantees)
        return queue

    return register


def dawdle():
    """In a race, leave room for the other verb."""
    if threading.current_thread() is not threading.main_thread():
        time.sleep(0.003)


def unfenced(verb):
    class Unfenced(Sound):
        def admits(self, row, token, asked):
            return row.state == "held" and (asked == verb or row.token == token)

    Unfenced.__name__ = f"Unfenced{verb.title()}"
    return Unfenced


UnfencedSuccess = breaks("stale_success")(unfenced("success"))
UnfencedFail = breaks("stale_failure")(unfenced("fail"))
UnfencedRetry = breaks("stale_retry")(unfenced("retry"))
UnfencedHeartbeat = breaks("stale_heartbeat")(unfenced("heartbeat"))


@breaks("stale_retry")
class CountsAStaleRetry(Sound):
    """Nothing shows until the job dies an attempt early."""

    max_attempts = 4

    def settle(self, claim, outcome, error):
        row = self.rows[claim[0]]
        row.attempts += outcome == "retry" and row.state == "held" and row.token != claim[1]
        super().settle(claim, outcome, error)


@breaks("stale_success")
class ForgetsTheHolderAtAStaleSuccess(Sound):
    def settle(self, claim, outcome, error):
        row = self.rows[claim[0]]
        if outcome == "success" and row.token != claim[1]:
            row.token = None
        super().settle(claim, outcome, error)


@breaks("stale_failure")
class KeepsAStaleError(Sound):
    def settle(self, claim, outcome, error):
        row = self.rows[claim[0]]
        if outcome == "fail" and row.state == "dead" and row.token != claim[1]:
            row.error = error
        super().settle(claim, outcome, error)


@breaks("no_loss")
class DeletesWhatRunsOut(Sound):
    def apply(self, row, outcome, error):
        super().apply(row, outcome, error)
        if outcome == "retry" and row.state == "dead":
            del self.rows[row.id]


@breaks("no_loss")
class SucceedsForAllThatAreHeld(Sound):
    def apply(self, row, outcome, error):
        held = [each for each in self.rows.values() if each.state == "held"]
        for each in held if outcome == "success" else [row]:
            super().apply(each, outcome, error)


@breaks("one_holder")
class ReadsAndThenWrites(Sound):
    concurrent = True

    def candidates(self):
        found = super().candidates()
        dawdle()
        return found


@breaks("one_holder")
class KeepsTheFirstDeadline(Sound):
    def lease(self, row):
        earlier = row.expires
        super().lease(row)
        row.expires = earlier if row.attempts == 2 else row.expires


@breaks("redelivery")
class BuriesAtALapse(Sound):
    def recover(self, row):
        row.state = "dead"


@breaks("redelivery")
class LeavesALastAttemptHeld(Sound):
    def recover(self, row):
        if self.may_retry(row):
            super().recover(row)


@breaks("finished_stays_finished")
class ObeysItsLastHolderForEver(Sound):
    def admits(self, row, token, verb):
        return row.token == token and (
            row.state != "waiting" if verb == "fail" else row.state == "held"
        )


@breaks("finished_stays_finished")
class CancelsWhatIsDone(Sound):
    def cancel(self, job):
        if job in self.rows:
            self.rows[job].state = "dead"


@breaks("bounded_attempts", "bounded_crashes")
class OneAttemptTooMany(Sound):
    def may_retry(self, row):
        return row.attempts <= self.max_attempts


@breaks("bounded_crashes")
class OneCrashTooMany(LimitsCrashesApart):
    def recover(self, row):
        super().recover(row)
        row.state = "waiting" if row.crashes == self.max_crashes else row.state


@breaks("bounded_crashes", "crashes_end")
class ForgivesCrashes(Sound):
    def recover(self, row):
        row.state = "waiting"
        row.attempts -= 1


@breaks("no_poison_blocking")
class StopsAtADeadJob(Sound):
    def candidates(self):
        dead = [row.id for row in self.rows.values() if row.state == "dead" and row.attempts]
        return [row for row in super().candidates() if row.attempts or not dead]


@breaks("no_poison_blocking")
class RetriesTheHeadForEver(Sound):
    max_attempts = None

    def may_retry(self, row):
        return True


@breaks("payloads_survive")
class TrimsPayloads(Sound):
    def enqueue(self, payload, key=None):
        return super().enqueue(payload.strip(), key)


@breaks("payloads_survive")
class CutsLongPayloads(Sound):
    def enqueue(self, payload, key=None):
        return super().enqueue(payload[:65_535], key)


@breaks("error_texts_survive")
class KeepsErrorsInAscii(Sound):
    def apply(self, row, outcome, error):
        super().apply(row, outcome, error.encode("ascii", "replace").decode())


@breaks("error_texts_survive")
class HasANarrowErrorColumn(Sound):
    def apply(self, row, outcome, error):
        if len(error) > 255:
            raise ValueError("value too long")
        super().apply(row, outcome, error)


@breaks("keys_deduplicate", "keys_last", "reused_keys_deduplicate")
class IgnoresKeys(Sound):
    def holds_key(self, row, key):
        return False


@breaks("keys_are_exact")
class FoldsTheCaseOfKeys(Sound):
    def holds_key(self, row, key):
        return super().holds_key(row, row.key) and (row.key or "").lower() == key.lower()


@breaks("keys_last")
class FreesAKeyAtItsClaim(Sound):
    def holds_key(self, row, key):
        return row.key == key and row.state == "waiting"


@breaks("heartbeat_keeps_lease")
class IgnoresHeartbeats(Sound):
    def heartbeat(self, claim):
        pass


@breaks("cancel_stops", "cancel_sticks", "cancel_outlasts_lapse")
class CancelsOnlyFreshJobs(Sound):
    def cancel(self, job):
        if job in self.rows and not self.rows[job].attempts:
            super().cancel(job)


@breaks("transactional_enqueue")
class EnqueuesOnItsOwnConnection(Sound):
    def enqueue_in_transaction(self, payload, commit):
        return self.enqueue(payload)


@breaks("errors_survive_retries")
class DropsTheErrorOfARetry(Sound):
    def kept_at_a_retry(self, error):
        return None


@breaks("keys_are_freed")
class KeepsTheKeyOfADeadJob(Sound):
    def holds_key(self, row, key):
        return row.key == key and row.state != "done"


@breaks("reused_keys_deduplicate")
class FreesAKeyWithAnyJobThatHadIt(Sound):
    def remove(self, job):
        if removed := self.rows.pop(job, None):
            for row in self.rows.values():
                row.key = None if row.key == removed.key and not row.attempts else row.key


@breaks("cancel_sticks")
class ForgetsACancelAtARetry(AsksItsHolderToCancel):
    def admits(self, row, token, verb):
        if is_admitted := super().admits(row, token, verb):
            row.is_unwanted &= verb != "retry"
        return is_admitted


@breaks("cancel_outlasts_lapse")
class ForgetsACancelAtALapse(AsksItsHolderToCancel):
    def recover(self, row):
        row.is_unwanted = False
        super().recover(row)


@breaks("cancel_outlasts_lapse")
class NeverRecoversWhatIsCancelled(AsksItsHolderToCancel):
    def recover(self, row):
        if not row.is_unwanted:
            super().recover(row)


@breaks("no_loss")
class CancelsThoughItRefuses(Sound):
    def cancel(self, job):
        was_held = self.observe(job)[0] == "held"
        super().cancel(job)
        assert not was_held, "it is locked"


@breaks("keys_last", "shared_keys_lose_nothing")
class DropsARetryWhoseKeyIsTaken(FreesAKeyAtItsClaim):
    def may_retry(self, row):
        is_taken = row.key and any(self.holds_key(each, row.key) for each in self.rows.values())
        return not is_taken and super().may_retry(row)


@breaks("keys_last", "shared_keys_lose_nothing")
class RaisesAtRecoveryIfTheKeyIsTaken(DropsARetryWhoseKeyIsTaken):
    def recover(self, row):
        assert self.may_retry(row) == Sound.may_retry(self, row), "duplicate key"
        super().recover(row)


@breaks("keys_are_exact")
class RaisesAtAKeyInAnotherCase(FoldsTheCaseOfKeys):
    def enqueue_once(self, payload, key):
        assert not any(self.holds_key(row, key) for row in self.rows.values()), "duplicate key"
        return self.enqueue(payload, key)


@breaks("removal_is_clean")
class RemovesOnlyWhatIsDone(Sound):
    def remove(self, job):
        if self.observe(job)[0] == "done":
            super().remove(job)


@breaks("keys_deduplicate")
class LooksForAKeyAndThenInserts(Locks):
    def __init__(self):
        super().__init__()
        del self.enqueue_once

    def enqueue(self, payload, key=None):
        dawdle()
        return super().enqueue(payload, key)


@breaks("verbs_are_atomic")
class ChecksAndThenRetries(Locks):
    def __init__(self):
        super().__init__()
        self.settle = self.unlocked_for_a_retry

    def unlocked_for_a_retry(self, claim, outcome, error):
        row = self.rows.get(claim[0])
        if outcome == "retry" and row and self.admits(row, claim[1], outcome):
            dawdle()
            self.apply(row, outcome, error)
        else:
            self.locked(super().settle, claim, outcome, error)


@breaks("recovery_is_atomic")
class RecoversWhatItReadEarlier(Locks):
    def __init__(self):
        super().__init__()
        self.recovering = threading.Lock()
        del self.lapse

    def lapse(self, seconds=1_000):
        with self.recovering:
            super().lapse(seconds)

    def recover(self, row):
        dawdle()
        super().recover(row)


@breaks("recovers_once")
class ChargesForEachRecovery(Locks):
    def __init__(self):
        super().__init__()
        self.recoveries = []
        self.lapse = partial(self.counted, self.lapse)

    def counted(self, lapse, seconds=1_000):
        self.recoveries.append(None)
        dawdle()
        lapse(seconds)
        self.recoveries.pop()

    def recover(self, row):
        row.attempts += len(self.recoveries) - 1
        super().recover(row)
