from contextlib import closing

import pytest

from duraspec.workers import _consumer
from tests.support.transports import BROKERS, WAYS
from tests.transports.depot import CHANNELS, Depot


@pytest.fixture(params=WAYS)
def way(request):
    with WAYS[request.param](*CHANNELS) as way:
        yield way


@pytest.fixture(params=BROKERS)
def broker(request):
    """A way through a broker, with the one channel "a"."""
    with WAYS[request.param]("a") as way:
        yield way


@pytest.fixture
def depot(tmp_path):
    with closing(Depot(tmp_path)) as depot:
        yield depot


@pytest.fixture
def hurried(monkeypatch):
    """What a consumer gives back comes again at once."""
    monkeypatch.setattr(_consumer, "redelivery_delay", lambda *_: 10)
    monkeypatch.setattr(_consumer, "_STORE_PAUSE_SECONDS", 0)
