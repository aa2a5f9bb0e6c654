"""A machine of your own, with a bug. Find it: duraspec verify examples.payment:machine

A card payment is started, and the provider's webhook later says how it went. Meanwhile the customer
may cancel the order. To mend the bug, give the money back when `captured` comes late.
"""

from dataclasses import replace
from enum import StrEnum
from typing import Literal

from duraspec.core import Accepted, Invariant, Machine, Rejected, Status, edges, frozen

OPEN = ("open", "paying")


@frozen
class Order:
    status: str
    webhook_due: bool = False
    money_taken: bool = False


@frozen
class Command:
    type: Literal["place", "pay", "captured", "declined", "cancel"]


class Reason(StrEnum):
    NOT_NOW = "not_now"


def step(order: Order | None, command: Command) -> Accepted[Order, None] | Rejected[Reason]:
    if order is None:
        return Accepted(Order("open")) if command.type == "place" else Rejected(Reason.NOT_NOW)
    match order.status, command.type:
        case "open", "pay":
            return Accepted(Order("paying", webhook_due=True))
        case "paying", "captured":
            return Accepted(Order("paid", money_taken=True))
        case "paying", "declined":
            return Accepted(Order("open"))
        case "open" | "paying", "cancel":
            return Accepted(replace(order, status="cancelled"))
        case "cancelled", "captured" if order.webhook_due:
            return Accepted(Order("cancelled", money_taken=True))
    return Rejected(Reason.NOT_NOW)


def owes_nothing(order: Order) -> bool:
    return order.status != "cancelled" or not order.money_taken


machine: Machine[Order, Command] = Machine(
    name="payment",
    state_type=Order,
    command_type=Command,
    step=step,
    status=lambda order: order.status,
    statuses=(*map(Status, OPEN), Status("paid", final=True), Status("cancelled", final=True)),
    edges=(
        *edges([None], "place", ["open"]),
        *edges(["open"], "pay", ["paying"]),
        *edges(["paying"], "captured", ["paid"]),
        *edges(["paying"], "declined", ["open"]),
        *edges(OPEN, "cancel", ["cancelled"]),
        *edges(["cancelled"], "captured"),
    ),
    invariants=(Invariant("owes_nothing", "A cancelled order keeps no money.", owes_nothing),),
)
