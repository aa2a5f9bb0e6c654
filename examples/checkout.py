"""The checkout saga of checkout.toml. Run it: python examples/checkout.py

One order goes through. One meets a declined card, and its stock is put back. One loses the reply
of the card network and then cannot be shipped: the charge is found, and refunded by its id.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Column, Integer, MetaData, String, Table, select

from duraspec.core import Json
from duraspec.participant import Answer
from duraspec.saga import Phase
from duraspec.sql import Database, HandlerCall, Participant, Sagas
from duraspec.wire import read_workflow
from duraspec.workers import Worker, handles

CHECKOUT = read_workflow(Path(__file__).with_name("checkout.toml"))
ORDERS = {
    "order-1": {"item": "tea", "cents": 450, "card": "good", "to": "Leeds"},
    "order-2": {"item": "tea", "cents": 450, "card": "declined", "to": "Oslo"},
    "order-3": {"item": "tea", "cents": 450, "card": "slow", "to": "Atlantis"},
}

shelf = Table("shelf", MetaData(), Column("item", String(40)), Column("units", Integer))


class CardNetwork:
    """Somebody else's system. It does each thing once for an idempotency key."""

    def __init__(self) -> None:
        self.charges: dict[str, str] = {}
        self.refunded: set[str] = set()

    def charge(self, key: str, card: str) -> str | None:
        if card == "declined":
            return None
        charge_id = self.charges.setdefault(key, f"ch_{len(self.charges) + 1}")
        if card == "slow":
            raise TimeoutError  # The money has moved, and the caller does not know.
        return charge_id


def stock_service(database: Database) -> Participant:
    stock = Participant(database, "stock")

    @handles(stock, CHECKOUT, "reserve")
    class Reserve:
        def execute(self, call: HandlerCall) -> Answer:
            in_stock = shelf.update().where(shelf.c.item == call.input["item"], shelf.c.units > 0)
            taken = call.connection.execute(in_stock.values(units=shelf.c.units - 1)).rowcount
            return call.succeeded() if taken else call.rejected("sold_out")

        def compensate(self, call: HandlerCall) -> None:
            item = shelf.update().where(shelf.c.item == call.input["item"])
            call.connection.execute(item.values(units=shelf.c.units + 1))

    return stock


def payment_service(database: Database, network: CardNetwork) -> Participant:
    payments = Participant(database, "payments")

    @handles(payments, CHECKOUT, "charge")
    class Charge:
        def execute(self, call: HandlerCall) -> Answer:
            try:
                charge_id = network.charge(call.effect_id, call.input["card"])
            except TimeoutError:
                return call.unknown("reply_lost")
            if charge_id is None:
                return call.rejected("card_declined")
            return call.succeeded({"charge_id": charge_id})

        def resolve(self, call: HandlerCall) -> Answer:
            if call.target_phase == Phase.COMPENSATE:
                is_refunded = call.output["charge_id"] in network.refunded
                return call.succeeded() if is_refunded else call.unknown("not_found")
            if charge_id := network.charges.get(call.effect_id):
                return call.succeeded({"charge_id": charge_id})
            return call.unknown("not_found")  # It may still arrive, so this is no rejection.

        def compensate(self, call: HandlerCall) -> None:
            network.refunded.add(call.output["charge_id"])

    return payments


def shipping_service(database: Database) -> Participant:
    shipping = Participant(database, "shipping")

    @handles(shipping, CHECKOUT, "ship")
    def ship(call: HandlerCall) -> Json:
        return call.rejected("no_such_place") if call.input["to"] == "Atlantis" else None

    return shipping


def main(database: Database) -> None:
    database.upgrade()
    shelf.create(database.engine)
    network, sagas = CardNetwork(), Sagas(database)
    sagas.register(CHECKOUT)
    with database.engine.begin() as connection:  # A saga starts along with your own writes.
        connection.execute(shelf.insert().values(item="tea", units=10))
        started = {
            name: sagas.start(CHECKOUT, name, input=order, connection=connection).saga_id
            for name, order in ORDERS.items()
        }

    services = stock_service(database), payment_service(database, network)
    Worker().orchestrate(sagas, *services, shipping_service(database)).drain()

    for name, saga_id in started.items():
        saga = sagas.get(saga_id)
        story = ", ".join(f"{each.phase} {each.step} {each.status}" for each in saga.attempts)
        print(f"{name} is {saga.status}: {story}")
    with database.engine.connect() as connection:
        print("tea left:", connection.scalar(select(shelf.c.units)))
    print(f"charges: {len(network.charges)}, refunded: {len(network.refunded)}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, Database(f"sqlite:///{folder}/checkout.db") as opened:
        main(opened)
