"""Clients in the in-memory world."""

import random
from decimal import Decimal

from model_defs import forum, shop
from tailrace.client import Client, Delete, Put
from tailrace.client.bucket_queues import BucketQueues
from tailrace.compiler.loading import load_plan
from tailrace.settings import Settings
from tests.support.world import Link, World


class ClientWorld(World):
    """A `World` that also gives clients. A table that only the outbox follows has no stream."""

    def __init__(self, models=shop, **settings):
        super().__init__(models, **{"outbox_buckets": 4} | settings)
        if all(projection.source == "outbox" for projection in self.plan.projections.values()):
            for table in self.plan.source_tables:
                self.set_stream(None, table.name)

    def use(self, models, table=None):
        super().use(models, table)
        settings = Settings(**self.settings)
        self.plan = load_plan(models, table=table, tables=settings.tables, source=settings.source)
        self._plan = self.plan

    def client(self, name="app", patience=30, **settings):
        """Returns a client that queues behind no other, as in a process of its own."""
        chosen = Settings(**self.settings | settings)
        return Client(self.plan, chosen, Link(self, name), patience, BucketQueues())

    def outbox_rows(self):
        """Returns the outbox's rows, without the buckets' heads."""
        return [row for row in self.state_rows("OUTBOX#") if row["SK"] != "HEAD"]

    def everything(self):
        """Returns all that a client's write can leave: the table's items and the outbox's rows."""
        return self.raw(), self.outbox_rows()


def customer(id="c"):
    return shop.Customer(customerId=id, name=f"Customer {id}")


def order(id="o", amount=10, customer="c", **more):
    return shop.Order(orderId=id, customerId=customer, placedAt=f"at-{id}", amount=Decimal(amount), **more)


def line(order="o", number=1, sku="tea", quantity=1):
    return shop.Line(orderId=order, number=number, sku=sku, quantity=quantity)


def forum_writes(seed, count):
    """Returns puts and deletes over so few keys that rows are often replaced, moved and made again."""
    chance = random.Random(seed)

    def pick(prefix, among):
        return f"{prefix}{chance.randrange(among)}"

    def post():
        number = chance.randrange(12)
        place = {"threadId": f"t{number % 2}", "postId": f"p{number}", "createdAt": f"at-{number // 3}"}
        return forum.Post(
            **place, authorId=pick("u", 3), body=pick("é", 99) * 50, score=Decimal(pick("0.", 99))
        )

    makers = [
        *[post] * 5,
        lambda: forum.User(
            userId=pick("u", 3), displayName=pick("N", 9), bio=chance.choice([None, "b" * 50])
        ),
        lambda: forum.Thread(threadId=pick("t", 2), title=pick("T", 9)),
        lambda: forum.Task(
            taskId=pick("k", 3),
            title=pick("T", 9),
            status=chance.choice(["active", "active", "done"]),
            assigneeId=chance.choice(["u0", "u1", None]),
        ),
        lambda: forum.Revision(docId=pick("d", 2), version=chance.randrange(4), body=pick("B", 9)),
        lambda: forum.Follow(followerId=pick("u", 3), followeeId=pick("u", 3)),
        lambda: forum.Membership(groupId=pick("g", 2), userId=pick("u", 3), role=pick("r", 2)),
    ]
    rows = [chance.choice(makers)() for _ in range(count)]
    return [Delete(type(row), row) if chance.random() < 0.25 else Put(row) for row in rows]
