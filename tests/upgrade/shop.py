"""One projection of each kind that an upgrade must not rebuild. The release and today's code both load it."""

from typing import TypedDict

import tailrace as tr
from tailrace import Attr
from tests.upgrade import outside

shop = tr.Table("shop", pk="PK", sk="SK", delimiter="#")
reports = tr.Table("reports", pk="PK", sk="SK", delimiter="#")


class Order(tr.Entity, table=shop, pk="CUSTOMER#{customerId}", sk="ORDER#{orderId}"):
    customerId: Attr[str]
    orderId: Attr[str]
    amount: Attr[int]
    status: Attr[str]
    placedAt: Attr[str]
    colours: Attr[set[str] | None] = tr.attr(default=None)

    @tr.computed
    def day(self) -> str:
        return self.placedAt[:10]


class Customer(tr.Entity, table=shop, pk="CUSTOMER#{customerId}", sk="PROFILE"):
    customerId: Attr[str]
    name: Attr[str]
    spent: tr.Derived[int] = tr.derived(lambda: tr.total(Order.amount))


class Note(tr.Entity, table=shop, pk="NOTE#{noteId}", sk="NOTE"):
    noteId: Attr[str]
    version: Attr[int]
    text: Attr[str]


class Ticket(tr.Entity, table=shop, pk="TICKET#{ticketId}", sk="TICKET"):
    """Written through the client."""

    ticketId: Attr[str]
    queue: Attr[str]
    hours: Attr[int]


class OrderLine(tr.Item[Order]):
    orderId = tr.copy(Order.orderId)
    amount = tr.copy(Order.amount)


class OrderById(tr.View, pk="ORDER#{orderId}", sk="BY#{customerId}"):
    orderId = tr.key(Order.orderId)
    customerId = tr.key(Order.customerId)
    amount = tr.copy(Order.amount)
    status = tr.copy(Order.status)


class NoteHistory(tr.View, pk="HISTORY#{noteId}", sk="V#{version:04d}", history=True):
    noteId = tr.key(Note.noteId)
    version = tr.key(Note.version)
    text = tr.copy(Note.text)


class CustomerStats(tr.View, pk="STATS#{customerId}", sk="STATS"):
    customerId = tr.key(Order.customerId)
    orders = tr.count(Order)
    spent = tr.total(Order.amount)
    largest = tr.top(2, OrderLine, by=Order.amount)  # refilled from the member index
    newest = tr.top(2, OrderLine, by=Order.orderId)  # refilled from the source's partition


class OpenOrders(tr.View, pk="OPEN#{customerId}", sk="OPEN", where=Order.status.eq("open")):
    customerId = tr.key(Order.customerId)
    owed = tr.total(Order.amount)


class Lifetime(tr.View, pk="LIFETIME#{customerId}", sk="LIFETIME"):
    customerId = tr.key(Order.customerId)
    ever = tr.count(Order, lifetime=True)
    unrefunded = tr.total(Order.amount, ignore_ttl=True)


class DailySales(tr.View, table=reports, pk="DAY#{day}", sk="SALES"):
    day = tr.key(Order.day)
    sold = tr.total(Order.amount)


class StatusTotals(tr.View, pk="STATUS#{status}", sk="TOTAL"):
    status = tr.key(OrderById.status)
    amount = tr.total(OrderById.amount)


# Not a set literal, whose order the release would spell otherwise once this file's bytecode is cached.
TRICOLOUR = "red", "green", "blue"


class Tricolours(tr.View, pk="TRICOLOURS", sk="TOTAL"):
    amount = tr.total(Order.amount, where=Order.colours.eq(set(TRICOLOUR)))


class QueueSize(tr.View, pk="QUEUE#{queue}", sk="SIZE", mode="mutation"):
    queue = tr.key(Ticket.queue)
    tickets = tr.count(Ticket)


class QueueHours(tr.View, pk="QUEUE#{queue}", sk="HOURS", source="outbox"):
    queue = tr.key(Ticket.queue)
    hours = tr.total(Ticket.hours)


class HalfBuilt(tr.View, pk="HALF#{orderId}", sk="BY#{customerId}"):
    """In the fixture, its first backfill died while it was loading."""

    orderId = tr.key(Order.orderId)
    customerId = tr.key(Order.customerId)
    amount = tr.copy(Order.amount)


class HalfRebuilt(tr.View, pk="EVER#{customerId}", sk="EVER"):
    """In the fixture, a rebuild died while it was loading."""

    customerId = tr.key(Order.customerId)
    billed = tr.total(Order.amount, lifetime=True)


class OrderDocument(TypedDict):
    orderId: str
    amount: int


@tr.projector(Order, sink="file", schema_version=1)
def order_documents(order: Order) -> OrderDocument:
    return {"orderId": order.orderId, "amount": order.amount}


@tr.consumer(Note)
async def announce(change: tr.Change[Note]) -> None:
    note = change.new or change.old
    if note.text in outside.read("unwelcome"):
        outside.append("refused", change.idempotency_key)
        raise ValueError("this note is unwelcome")
    outside.append("calls", [change.event, note.noteId, note.version, change.idempotency_key])
