import pytest

from duraspec.sql import Database, Outbox
from tests.workers.support import Receiver


@pytest.fixture
def memory():
    with Database("sqlite://") as database:
        database.upgrade()
        yield database


@pytest.fixture
def outbox(memory):
    return Outbox(memory)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
