"""The shop's writes, as steps: an action ("put", "delete" or "expire") and the plain item.

`python -m tests.upgrade.traffic STEPS` sends tickets, given as JSON, through the client.
"""

import asyncio
import json
import random
import sys

from tailrace.client import connect
from tailrace.dynamo.codec import encode_item
from tests.upgrade import shop

CUSTOMERS = ("ann", "bob", "cy")
TRICOLOUR = ["blue", "green", "red"]


def order(customer, number, amount, status="open", colours=None):
    item = {"PK": f"CUSTOMER#{customer}", "SK": f"ORDER#{number:04}", "customerId": customer}
    item |= {"orderId": f"{number:04}", "amount": amount, "status": status}
    item["placedAt"] = f"2025-01-0{1 + number % 2}T09:00Z"
    if colours:
        item["colours"] = colours
    return item


def customer(name):
    return {"PK": f"CUSTOMER#{name}", "SK": "PROFILE", "customerId": name, "name": name.title()}


def note(name, version, text):
    return {"PK": f"NOTE#{name}", "SK": "NOTE", "noteId": name, "version": version, "text": text}


def ticket(number, queue, hours):
    return {"PK": f"TICKET#{number}", "SK": "TICKET", "ticketId": str(number), "queue": queue, "hours": hours}


def opening():
    """What the table holds before the first backfill."""
    items = [customer(name) for name in CUSTOMERS]
    items += [order(CUSTOMERS[number % 3], number, 10 + number) for number in range(9)]
    items += [order("ann", 9, 7, "paid", TRICOLOUR), order("dee", 10, 30), order("dee", 11, 40)]
    items += [note("first", 1, "hello"), ticket(0, "billing", 1), ticket(1, "returns", 2)]
    return [("put", item) for item in items]


def standing(steps):
    """The items that these steps leave in the table, by key."""
    items = {}
    for action, item in steps:
        if action == "put":
            items[item["PK"], item["SK"]] = item
        else:
            del items[item["PK"], item["SK"]]
    return items


def more(history, rounds):
    """Steps that follow a history, of every kind in each round. The same history gives the same steps."""
    rng, steps = random.Random(len(history)), []
    for _ in range(rounds):
        so_far = [*history, *steps]
        number = len(so_far)
        items = list(standing(so_far).values())
        orders = [item for item in items if isinstance(item.get("amount"), int)]
        changed, leaving = rng.sample(orders, 2)
        old_note = rng.choice([item for item in items if item.get("noteId") == "first"])
        old_ticket = rng.choice([item for item in items if "ticketId" in item])
        colours = rng.choice([TRICOLOUR, ["red"]])
        steps += [
            ("put", order(rng.choice(CUSTOMERS), number, rng.randrange(100), colours=colours)),
            ("put", changed | {"amount": rng.randrange(100), "status": rng.choice(["open", "paid"])}),
            (rng.choice(["delete", "expire"]), leaving),
            ("put", note("first", old_note["version"] + 1, f"edit {number}")),
            ("put", ticket(number, rng.choice(["billing", "returns"]), rng.randrange(9))),
            rng.choice([("delete", old_ticket), ("put", old_ticket | {"queue": "billing"})]),
        ]
    return steps


def wire_form(step):
    """The action, with the item for a put and else the key."""
    action, item = step
    if action != "put":
        return action, encode_item({"PK": item["PK"], "SK": item["SK"]})
    if "colours" in item:
        item = item | {"colours": set(item["colours"])}
    return action, encode_item(item)


def is_ticket(step):
    return step[1]["SK"] == "TICKET"


async def send_tickets(client, steps):
    for action, item in filter(is_ticket, steps):
        row = shop.Ticket(ticketId=item["ticketId"], queue=item["queue"], hours=item["hours"])
        if action == "put":
            await client.put(row)
        else:
            await client.delete(shop.Ticket, row)


def write_directly(store, table, steps):
    """All but the tickets, to the in-memory store."""
    for step in steps:
        if not is_ticket(step):
            action, item = wire_form(step)
            getattr(store, action)(table, item)


async def _main(steps):
    async with connect(shop) as client:
        await send_tickets(client, steps)


if __name__ == "__main__":
    asyncio.run(_main(json.loads(sys.argv[1])))
