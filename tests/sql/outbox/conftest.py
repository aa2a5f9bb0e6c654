import pytest

from duraspec.sql import Outbox


@pytest.fixture
def outbox(database):
    return Outbox(database)
