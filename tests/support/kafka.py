"""librdkafka's mock cluster, which speaks Kafka's protocol on loopback, and its switches."""

import ctypes
from functools import cache

ALL_BROKERS = -1
PRODUCE, OFFSET_COMMIT = 0, 8
_POINTER, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int


@cache
def _library():
    """confluent-kafka does not wrap the switches, but its extension is linked to them."""
    from confluent_kafka import cimpl

    return ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments, returns=_INT):
    function = getattr(_library(), f"rd_kafka_{name}")
    function.restype = returns
    return function(*(it.encode() if isinstance(it, str) else it for it in arguments))


def _client(**settings):
    config, no_room = _POINTER(_call("conf_new", returns=_POINTER)), ctypes.c_size_t(0)
    for name, value in {"log_level": "0", **settings}.items():
        _call("conf_set", config, name, value, None, no_room)
    return _POINTER(_call("new", 0, config, None, no_room, returns=_POINTER))


def produce_with_header(servers, topic, value, name):
    """To partition 0. Unlike confluent-kafka, C lets a header's name be any bytes."""
    producer, size = _client(**{"bootstrap.servers": servers}), ctypes.c_size_t
    fields = (1, topic), (3, 0), (4, value, size(len(value))), (9, name, b"x", size(1)), (0,)
    assert _call("producev", producer, *(each for field in fields for each in field)) == 0
    assert _call("flush", producer, 60_000) == 0
    _call("destroy", producer)


class MockCluster:
    """It makes any topic that a producer asks for, with four partitions."""

    def __init__(self, brokers=1):
        self._owner = _client()
        self._cluster = _POINTER(_call("mock_cluster_new", self._owner, brokers, returns=_POINTER))
        self.servers = _call("mock_cluster_bootstraps", self._cluster, returns=_TEXT).decode()
        _call("mock_group_initial_rebalance_delay_ms", self._cluster, 0)

    def create(self, topic, partitions=4):
        _call("mock_topic_create", self._cluster, topic, partitions, 1)

    def fail_topic(self, topic, error):
        """Metadata then gives this error for the topic. 0 ends that."""
        _call("mock_topic_set_error", self._cluster, topic, error)

    def fail_requests(self, api, *errors):
        codes, count = (_INT * len(errors))(*errors), ctypes.c_size_t(len(errors))
        _call("mock_push_request_errors_array", self._cluster, api, count, codes)

    def stop(self):
        _call("mock_broker_set_down", self._cluster, ALL_BROKERS)

    def start(self):
        _call("mock_broker_set_up", self._cluster, ALL_BROKERS)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        _call("mock_cluster_destroy", self._cluster)
        _call("destroy", self._owner)
