"""Scenarios over the examples' own handlers."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from duraspec import saga
from duraspec.sql import Sagas
from duraspec.workers import Worker
from examples import charge_once, checkout


def one_order(sim, to="Leeds", **options):
    database, network = sim.database, sim.outside(checkout.CardNetwork())
    sagas = Sagas(database, **options)
    sagas.register(checkout.CHECKOUT)
    order = {"item": "tea", "cents": 450, "card": "good", "to": to}
    with database.engine.begin() as connection:
        checkout.shelf.create(connection, checkfirst=False)
        connection.execute(checkout.shelf.insert().values(item="tea", units=10))
        started = sagas.start(checkout.CHECKOUT, "order-1", input=order, connection=connection)

    @sim.always
    def charged_at_most_once():
        assert len(network.charges) <= 1

    @sim.at_rest
    def paid_and_taken_only_if_shipped():
        status = sagas.get(started.saga_id).status
        assert status in ("completed", "compensated")
        with database.engine.connect() as connection:
            taken = 10 - connection.scalar(select(checkout.shelf.c.units))
        paid = len(set(network.charges.values()) - network.refunded)
        assert taken == paid == (status == "completed")

    services = checkout.stock_service(database), checkout.payment_service(database, network)
    return Worker().orchestrate(sagas, *services, checkout.shipping_service(database))


def one_order_with_two_queries(sim, to="Leeds"):
    return one_order(sim, to, policy=saga.Policy(resolve_max_attempts=2))


def an_order_that_cannot_be_shipped(sim):
    return one_order_with_two_queries(sim, "Atlantis")


def one_charge(sim):
    folder = TemporaryDirectory()
    provider = sim.outside(charge_once.Provider(Path(folder.name)))
    answers = []

    @sim.job
    def pay():
        once = charge_once.payments(sim.database, provider)
        answers.append(once.run("order-1", {"cents": 1999}, patience=timedelta(0)))

    @sim.at_rest
    def charged_exactly_once():
        with folder:
            assert provider.query("SELECT cents FROM charges") == [1999]
        assert [each.state for each in answers] == ["applied"]
