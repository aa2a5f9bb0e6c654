"""With `skip_locked`, a worker's batch passes over the rows that others hold."""

import pytest

from duraspec.outbox import Acknowledged, Retryable
from duraspec.sql import Attempt, Outbox
from tests.sql.outbox.helpers import add, begun, states
from tests.support.databases import PATIENCE, in_thread, on, on_servers, statements


def sending(database, names):
    outbox = Outbox(database)
    for name in names:
        add(outbox, name)
    return outbox, begun(outbox)


def words(answers):
    return [each.state if isinstance(each, Attempt) else each.reason for each in answers]


@on_servers
@pytest.mark.parametrize(
    ("outcome", "settled", "once_cancelled"),
    [
        (Acknowledged(), "acknowledged", "acknowledged"),
        (Retryable(), "retry_scheduled", "cancelled"),
    ],
)
def test_a_locked_row_is_put_off_and_a_changed_one_read_again(
    database, outcome, settled, once_cancelled
):
    outbox, attempts = sending(database, "abcde")
    outcomes = [(each, outcome) for each in attempts]
    outbox.cancel("b", now=0)
    with database.engine.begin() as connection:
        outbox.cancel("c", connection=connection, now=0)
        answers = in_thread(lambda: outbox.settle(outcomes, skip_locked=True, now=0))
        expected = [settled, once_cancelled, "row_locked", settled, settled]
        assert words(answers.result(PATIENCE)) == expected
        assert states(outbox) == dict(zip("abcde", expected, strict=True)) | {"c": "attempting"}
    assert words(outbox.settle(outcomes[2:3], skip_locked=True, now=0)) == [once_cancelled]


@on("postgresql")
def test_a_batch_of_acknowledgements_is_one_statement(database):
    outbox, attempts = sending(database, "abc")
    with statements(database) as sent:
        outbox.settle([(each, Acknowledged()) for each in attempts], skip_locked=True, now=0)
    assert len([text for text, _ in sent if "outbox_deliveries" in text]) == 1
    assert set(states(outbox).values()) == {"acknowledged"}
