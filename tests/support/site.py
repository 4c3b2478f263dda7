"""A real worker, in real time, from the in-memory table to a sink's server."""

from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any, TypedDict

import tailrace as tr
from tailrace import Attr
from tailrace.admin.commands import Command
from tailrace.app import open_app
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tailrace.sinks import Generation
from tailrace.tasks import task_group
from tests.integration.sinks.cases_ipfs import Ipfs
from tests.support.sinks import document
from tests.support.world import World, until

QUICK = {
    "lease_seconds": 2,
    "empty_pages": 2,
    "settle_seconds": 0,
    "poll_seconds": 0.05,
    "idle_poll_seconds": 0.1,
    "checkpoint_seconds": 0.1,
}
table = tr.Table("goods", pk="PK", sk="SK")


class Good(tr.Entity, table=table, pk="GOOD#{left}", sk="GOOD#{right}"):
    left: Attr[str]
    right: Attr[str]
    title: Attr[str]
    count: Attr[int]
    price: Attr[Decimal]
    blob: Attr[bytes]
    flag: Attr[bool]
    tags: Attr[set[str]]
    extra: Attr[dict[str, Any]]


class Stock(tr.View, pk="STOCK", sk="STOCK"):
    goods = tr.count(Good)


class Entry(TypedDict):
    title: str
    count: int
    price: Decimal
    blob: bytes
    flag: bool
    tags: set[str]
    extra: dict[str, Any]


def entry(good: Good) -> Entry:
    return {name: getattr(good, name) for name in Entry.__annotations__}


def good(title, left=None, right="r", **fields):
    return Good(left=left or title, right=right, **document(title, **fields))


class Site:
    """A world with one projector on one sink, beside a view."""

    def __init__(self, case, sink=(), **settings):
        self.case = case
        self.name = case.projection
        options = {"key": (Good.left, Good.right), "name": self.name, "options": case.options}
        projector = tr.projector(Good, sink="out", **options)(entry)
        sinks = {"out": {"type": case.name, **case.settings(), "flush_seconds": "0", **dict(sink)}}
        self.world = World.in_real_time([Stock, projector], shards=2, sinks=sinks, **QUICK | settings)

    @asynccontextmanager
    async def running(self):
        """Runs a worker meanwhile, starting once it reads for every projection."""
        async with self.deployed() as app, task_group() as group:
            self.worker = Worker(app, "a")
            group.start_soon(self.worker.run)
            await self.wait(lambda: all(p.lanes for p in self.worker.report().projections))
            yield
            self.worker.stop()

    def deployed(self, only=()):
        """Opens an `App` with the real sink."""
        return open_app(self.world.plan, Settings(**self.world.settings), self.world.store, only)

    def report(self):
        return next(p for p in self.worker.report().projections if p.name == self.name)

    async def wait(self, condition):
        await until(condition, within=120, every=0.1)

    async def drained(self):
        """Waits until every record written so far is checkpointed."""
        heads = {shard.id: shard.last_sequence for shard in self.world.stream.shards() if shard.records}

        async def checkpointed():
            status = await self.world.status(self.name)
            assert status.state != "paused", status.reason
            passed = all(int(lane.log_position or 0) >= heads.get(lane.shard, 0) for lane in status.shards)
            return passed and {lane.shard for lane in status.shards} == set(self.world.stream.open_shards)

        await self.wait(checkpointed)

    async def command(self, name):
        """Runs the method of `Command` that has this name on the projector."""
        async with self.deployed(only=[self.name]) as app:
            return await getattr(Command(app), name)([self.world.plan.projections[self.name]])

    async def generation(self):
        table = await self.world.app().state()
        return Generation(table.epoch, (await self.world.status(self.name)).generation)

    async def changes(self):
        """Returns what a sink that keeps changes holds, by id and version."""
        if isinstance(self.case, Ipfs):
            # Its case finds exports by their receipts, which a worker keeps in the state table.
            current = await self.generation()
            receipts = {}
            for row in self.world.state_rows("RECEIPT#"):
                generation = current if current.label in row["PK"] else row["PK"]
                receipts[generation, row["SK"]] = row["receipt"]
            self.case.generation = current
            self.case.receipts.stored = receipts
        return sorted(await self.case.read(), key=lambda change: change[:2])

    async def shown(self):
        """Returns the sink's documents, sorted by title. A change log is replayed."""
        if self.case.keeps == "state":
            documents = await self.case.read()
        else:
            documents = {id: document for id, _, document in await self.changes()}
        return sorted(filter(None, documents.values()), key=lambda document: document["title"])

    async def assert_mirrors(self, but=()):
        """Checks that the sink shows every item of the table, except those whose title is in `but`."""
        goods = sorted(self.world.rows(Good), key=lambda one: one.title)
        assert await self.shown() == [self.case.form(entry(one)) for one in goods if one.title not in but]
