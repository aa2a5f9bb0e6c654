"""Short ways to drive an outbox and to look at its rows."""

from sqlalchemy import select

from duraspec.outbox import Acknowledged
from tests.support.databases import table_of

ACKNOWLEDGED = Acknowledged()


def add(outbox, name, *, now=0, **options):
    """Enqueue a message whose id and payload are both `name`."""
    return outbox.enqueue("hook", "paid", name, delivery_id=name, now=now, **options)


def begun(outbox, limit=100, *, now=0):
    return outbox.begin(outbox.claim(limit, now=now), now=now)


def deliver(outbox, outcome=ACKNOWLEDGED, limit=100, *, now=0):
    """One round of a worker. Gives the ids of what it sent."""
    settled = outbox.settle([(each, outcome) for each in begun(outbox, limit, now=now)], now=now)
    return ids(settled)


def drain(outbox, *, now=0):
    sent = []
    while batch := deliver(outbox, now=now):
        sent += batch
    return sent


def ids(results):
    return [each.delivery_id for each in results]


def states(outbox):
    return {each.label.delivery_id: each.state for each in outbox.export().deliveries}


def rows(database, name="outbox_deliveries"):
    table = table_of(database, name)
    with database.engine.connect() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).mappings().all()


def edit(database, delivery_id, /, **values):
    """Change a row behind the outbox's back."""
    table = table_of(database, "outbox_deliveries")
    with database.engine.begin() as connection:
        connection.execute(table.update().where(table.c.delivery_id == delivery_id), values)
