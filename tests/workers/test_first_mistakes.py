"""What a newcomer gets wrong is refused at once, with the remedy."""

from functools import partial, wraps

import pytest

from duraspec import saga
from duraspec.cli._loading import load
from duraspec.core import DuraspecError
from duraspec.sql import Outbox, RejectedError, Sagas, ScratchDatabase
from duraspec.workers import Worker


@pytest.fixture(scope="module")
def scratch():
    with ScratchDatabase() as database:
        yield database


def needs_two(message, transaction):
    pass


@pytest.mark.parametrize("handler", [needs_two, lambda: None])
def test_a_handler_that_cannot_take_a_message_is_refused(scratch, handler):
    with pytest.raises(DuraspecError, match="just the message"):
        Worker().route(Outbox(scratch), "mail", handler)


@pytest.mark.parametrize(
    "handler", [print, partial(needs_two, transaction=1), wraps(needs_two)(lambda message: None)]
)
def test_a_handler_whose_other_arguments_are_supplied_is_taken(scratch, handler):
    worker = Worker()
    assert worker.route(Outbox(scratch), "mail", handler) is worker


def test_changed_steps_are_told_to_take_a_new_version(scratch):
    Sagas(scratch).register(saga.workflow("order", saga.Step("reserve")))
    with pytest.raises(RejectedError, match="give these a new version: definition_conflict"):
        Sagas(scratch).register(saga.workflow("order", saga.Step("pay")))


@pytest.mark.parametrize(
    "name", ["shop/mail.py:worker", "./shop/mail:worker", "shop.mail.py:worker"]
)
def test_a_file_in_place_of_a_module_is_told_the_module(name):
    with pytest.raises(DuraspecError, match=r"not its file: shop\.mail:worker$"):
        load(name)
