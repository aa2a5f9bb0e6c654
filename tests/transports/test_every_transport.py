"""The same stories over every way in `tests.support.transports`."""

import signal
from collections import Counter

import pytest

from duraspec.outbox import Unknown, receipt
from duraspec.sql import CommitUnknownError, UnavailableError
from duraspec.workers import Transport, Worker, current_traceparent
from tests.transports.depot import CHANNELS, PROCESSES, SHIPPED, TURNED_BACK, die_after_a_commit
from tests.workers.support import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("hurried")
TRACE = "0af7651916cd43dd8448eb211c80319c"


class Unreliable(Transport):
    """Sends each message twice, and then loses the reply, so that the outbox sends it again."""

    def __init__(self, inner):
        self._inner, self._seen = inner, set()

    async def send(self, message):
        outcome = await self._inner.send(message)
        if message.id in self._seen:
            return outcome
        self._seen.add(message.id)
        await self._inner.send(message)
        return Unknown("the reply was lost")

    async def aclose(self):
        await self._inner.aclose()


def dead_letters(way, depot, channel):
    """Without a broker, the sender's rejected row is the dead letter."""
    if way.is_broker:
        return sorted(reason for reason, _ in way.dead_letters(channel))
    rows = map(receipt, depot.outboxes[channel].export().deliveries)
    return sorted(each.failure.message for each in rows if each.state == "rejected")


def count_arrivals(depot):
    arrivals = Counter()
    for channel, receiver in depot.receivers.items():

        def store(messages, channel=channel, inner=receiver._store):
            outcomes = inner(messages)
            arrivals[channel] += len(messages)
            return outcomes

        receiver._store = store
    return arrivals


def test_duplicates_and_lost_replies_change_nothing_and_the_trace_goes_along(way, depot):
    arrivals, traces = count_arrivals(depot), set()
    depot.before = lambda call: traces.add(current_traceparent().split("-")[1])
    for name in ("Leeds", "nowhere"):
        depot.start(name, traceparent=f"00-{TRACE}-b7ad6b7169203331-01")
    with depot.running(way, Unreliable):
        assert (depot.ending("Leeds"), depot.ending("nowhere")) == (SHIPPED, TURNED_BACK)
        eventually(lambda: min(arrivals.values()) >= 3 * 5)
    assert set(depot.runs.values()) == {1}
    assert traces == {TRACE}


def test_a_pause_and_an_outage_of_each_store_outlast_the_budget(way, depot):
    """The participant's store is away, and then both lose the replies to their commits."""
    failures, handle = Counter(), depot.depot.handle_batch

    def fail_at_first(name, error):
        failures[name] += 1
        if failures[name] <= 3:
            raise error("the database is away")

    def handle_batch(*arguments, **keywords):
        fail_at_first("away", UnavailableError)
        return handle(*arguments, **keywords)

    depot.depot.handle_batch = handle_batch
    for channel in CHANNELS:
        depot.after_each_commit(channel, lambda it=channel: fail_at_first(it, CommitUnknownError))
    depot.start("Leeds")
    depot.sagas.operate("Leeds", "pause", actor="ada", reason="a test")
    with depot.running(way, max_retries=1):
        eventually(lambda: failures["results"] > 3 and failures["commands"] > 3)
        assert depot.effects("Leeds") == SHIPPED[:1]
        depot.sagas.operate("Leeds", "resume", actor="ada", reason="a test")
        assert depot.ending("Leeds") == SHIPPED
    assert [dead_letters(way, depot, each) for each in CHANNELS] == [[], []]


def test_poison_becomes_a_dead_letter_and_holds_nothing_up(way, depot):
    depot.sagas.outbox.enqueue("depot", "saga.command", {"not": "a command"})
    depot.depot.outbox.enqueue("orchestrator", "saga.result", "no result")
    for name in ("poison", "Leeds"):
        depot.start(name)
    with depot.running(way) as worker:
        assert depot.ending("Leeds") == SHIPPED
        eventually(lambda: depot.runs["poison", "execute ship"] >= 17)
        if way.is_broker:
            eventually(lambda: len(way.dead_letters("commands")) == 2)
        else:
            eventually(lambda: depot.sagas.outbox.counts().get("dead_lettered"))
        eventually(lambda: dead_letters(way, depot, "results"))
        assert worker.is_running
    assert depot.runs["poison", "execute ship"] == 17
    spent = ["saga_command_retry_exhausted"] * way.is_broker
    assert dead_letters(way, depot, "commands") == ["saga_command_payload_undecodable", *spent]
    assert dead_letters(way, depot, "results") == ["saga_result_payload_undecodable"]


def test_a_kill_between_the_commit_and_the_acknowledgement_loses_and_repeats_nothing(way, depot):
    depot.start("Leeds")
    if way.is_broker:  # So that only the broker can bring the command again.
        assert Worker().route(depot.sagas.outbox, "depot", way.broker("commands")).drain(PATIENCE)
    child = PROCESSES.Process(target=die_after_a_commit, args=[depot.folder, way], daemon=True)
    child.start()
    child.join()
    assert (child.exitcode, depot.effects("Leeds")) == (-signal.SIGKILL, SHIPPED[:1])
    arrivals = count_arrivals(depot)
    with depot.running(way, reclaim_after=2):
        assert depot.ending("Leeds") == SHIPPED
        eventually(lambda: arrivals["commands"] >= 2)
    assert depot.effects("Leeds") == SHIPPED
