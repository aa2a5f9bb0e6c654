"""What is particular to Kafka. A test that makes the cluster fail needs the mock."""

import threading
from collections import Counter, defaultdict

import pytest

from duraspec.core import DuraspecError
from duraspec.outbox import Acknowledged, Refused, Retryable, Unknown
from duraspec.workers import KafkaTopic, Worker
from duraspec.workers._kafka import _client
from tests.support.kafka import PRODUCE, produce_with_header
from tests.support.transports import KAFKA, Kafka
from tests.workers.support import PATIENCE, eventually, fill
from tests.workers.test_redis import send

pytestmark = pytest.mark.usefixtures("hurried")
on_the_mock = pytest.mark.skipif(bool(KAFKA), reason="a real broker cannot be told to fail")
INVALID_RECORD, NOT_AUTHORIZED = 87, 29


@pytest.fixture
def kafka():
    with Kafka("a") as way:
        yield way


def produce(kafka, *records):
    """As another program would. A record is the keywords of `Producer.produce`."""
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": kafka.servers})
    for each in records:
        producer.produce(kafka.name("a"), **each)
    assert producer.flush(60) == 0


def committed(kafka, partition):
    from confluent_kafka import Consumer, TopicPartition

    reader = Consumer({"bootstrap.servers": kafka.servers, "group.id": kafka.name("a")})
    (found,) = reader.committed([TopicPartition(kafka.name("a"), partition)], timeout=60)
    reader.close()
    return found.offset


def consuming(kafka, handle, **options):
    return Worker().consume(kafka.broker("a"), handle, group=kafka.name("a"), **options)


def test_a_record_is_keyed_by_its_ordering_key_its_saga_or_its_id(kafka, depot):
    outbox = depot.sagas.outbox
    depot.start("Leeds")
    outbox.enqueue("depot", "test", 1, ordering_key="shelf-7")
    outbox.enqueue("depot", "test", 2, delivery_id="alone")
    assert Worker().route(outbox, "depot", kafka.broker("a")).drain(PATIENCE)
    records = {it.key(): dict(it.headers()) for it in kafka.records(kafka.name("a"))}
    assert records.keys() == {b"Leeds", b"shelf-7", b"alone"}
    assert records[b"Leeds"]["X-Nasa-Event"] == b"saga.command"


def test_a_key_that_backs_off_holds_up_only_itself_and_the_offset_stays_before_it(kafka):
    handled, go_on = [], threading.Event()

    def handle(message):
        if message.payload == 1 and not go_on.is_set():
            return Retryable()
        return handled.append(message.payload)

    places = [(0, "x"), (0, "stuck"), (0, "stuck"), (0, "y"), (1, "stuck too")]
    records = enumerate(places)
    produce(kafka, *({"value": str(n), "partition": at, "key": key} for n, (at, key) in records))
    with consuming(kafka, handle):
        eventually(lambda: sorted(handled) == [0, 3, 4] and committed(kafka, 1) == 1)
    assert committed(kafka, 0) == 1
    go_on.set()
    assert consuming(kafka, handle).drain(PATIENCE)
    assert (handled[3:], committed(kafka, 0)) == ([1, 2], 4)


@on_the_mock
def test_an_offset_does_not_pass_a_dead_letter_until_that_is_confirmed(kafka):
    runs, letters = [], f"{kafka.name('a')}.DLT"
    kafka._mock.fail_topic(letters, NOT_AUTHORIZED)
    produce(kafka, {"value": "1", "partition": 2, "key": "k"})
    with consuming(kafka, lambda message: runs.append(1) or Refused("not_wanted")):
        eventually(lambda: len(runs) > 2)
        assert committed(kafka, 2) <= 0
        kafka._mock.fail_topic(letters, 0)
        eventually(lambda: committed(kafka, 2) == 1)
    (letter,) = kafka.records(letters)
    assert (letter.key(), letter.value()) == (b"k", b"1")
    assert dict(letter.headers()).items() >= {
        ("X-Nasa-DLT-Origin-Partition", b"2"),
        ("X-Nasa-DLT-Origin-Offset", b"0"),
        ("X-Nasa-DLT-Reason", b"not_wanted"),
    }


def test_members_join_and_leave_and_each_key_stays_whole_and_in_order(kafka, depot):
    outbox, by_key, by_member, sent = depot.sagas.outbox, defaultdict(list), Counter(), Counter()

    def member(name):
        def handle(message):
            by_member[name] += 1
            by_key[message.kind].append(message.payload)

        return consuming(kafka, handle)

    def under_load_until(condition):
        def with_more():
            if sum(map(len, by_key.values())) >= sent.total() - 8:
                for key in "abcdefgh":
                    outbox.enqueue("a", key, sent[key], ordering_key=key)
                    sent[key] += 1
            return condition()

        eventually(with_more)

    with Worker(poll_interval=0.05).route(outbox, "a", kafka.broker("a")), member("stays"):
        under_load_until(lambda: by_member["stays"])
        with member("visits"):
            under_load_until(lambda: by_member["visits"] > 8)
        eventually(lambda: all(len(set(by_key[key])) == sent[key] for key in sent))
    assert {key: list(dict.fromkeys(by_key[key])) for key in sent} == {
        key: list(range(count)) for key, count in sent.items()
    }


def test_records_of_other_programs_hold_nothing_up(kafka):
    handled, ordinary = [], 50  # So many that the interpreter has optimised the consumer's code.
    produce(kafka, *[{"value": "1", "partition": 0}] * ordinary)
    produce_with_header(kafka.servers, kafka.name("a"), b"0", name=b"\xff")
    produce(
        kafka,
        {"value": "1", "partition": 0, "headers": [("duraspec-id", b"\xfe")]},
        {"value": b"\xff", "partition": 0},
        {"value": None, "partition": 0},
        {"value": "2", "partition": 0, "headers": [("X-Nasa-Event", None)]},
    )
    assert consuming(kafka, lambda message: handled.append(message.id)).drain(PATIENCE)
    assert handled[ordinary:] == ["\N{REPLACEMENT CHARACTER}", f"{kafka.name('a')}:0:54"]
    assert set(kafka.dead_letters("a")) == {
        ("message_headers_undecodable", b"0"),
        ("message_payload_undecodable", b"\xff"),
        ("message_payload_undecodable", None),
    }


@on_the_mock
def test_only_the_brokers_answer_acknowledges(kafka, monkeypatch):
    kafka._mock.fail_requests(PRODUCE, INVALID_RECORD)
    assert list(map(type, send(kafka.broker("a"), 1, 2))) == [Unknown, Acknowledged]
    assert send(kafka.broker("a"), "x" * 2**20) == [Refused("message_too_large")]
    monkeypatch.setattr(_client, "SECONDS", 0.2)
    kafka._mock.stop()
    (outcome,) = send(kafka.broker("a"), 3)
    assert isinstance(outcome, Retryable)
    assert outcome.message.startswith("no_connection: ")


def test_an_applications_settings_cannot_weaken_the_guarantees(kafka, depot):
    lax = {"acks": 0, "enable.idempotence": False, "enable.auto.commit": True, "group.id": "x"}
    fill(depot.sagas.outbox, "a", 1, now=None)
    topic = KafkaTopic(kafka.servers, kafka.name("a"), config=lax)
    assert Worker().route(depot.sagas.outbox, "a", topic).drain(PATIENCE)
    (sent,) = depot.sagas.outbox.export().deliveries
    assert sent.stage.evidence.value["offset"] == 0  # Without acknowledgements there is none.


@pytest.mark.parametrize(
    ("servers", "name", "config", "cause"),
    [
        ("ada:secret@127.0.0.1:9092", "a", None, "a password belongs in config"),
        ("127.0.0.1:9092", "a b", None, "a topic's name"),
        ("127.0.0.1:9092", "a", {"securty.protocol": "ssl"}, "securty.protocol"),
    ],
)
def test_mistakes_are_refused_at_the_start(servers, name, config, cause):
    pytest.importorskip("confluent_kafka")
    with pytest.raises(DuraspecError, match=cause) as caught:
        KafkaTopic(servers, name, config=config)
    assert "secret" not in str(caught.value)
