"""A queue or a consumer through random kills, rebuilds, deploys, outages and shard changes, beside traffic.

Every write has a serial number, so the test knows each event that is due, and in which order.
"""

import random
from collections import defaultdict
from typing import NamedTuple

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.app import deployed_plan
from tailrace.client import Client, Delete, Put
from tailrace.errors import Transient
from tailrace.settings import Settings
from tests.scenarios.models import table
from tests.support.virtual_time import Process
from tests.support.world import Link, World, until, virtual

ITEMS = 12
STEPS = 10


class Parcel(tr.Entity, table=table, pk="PARCEL#{id}", sk="PARCEL"):
    id: Attr[str]
    zone: Attr[str]
    weight: Attr[int]
    serial: Attr[int]


class Crate(tr.Entity, table=table, pk="CRATE#{name}", sk="CRATE"):
    name: Attr[str]
    pieces: Attr[list[dict[str, object]]]


class Piece(tr.Element, of=Crate.pieces):
    id: Attr[str]
    zone: Attr[str]
    weight: Attr[int]
    serial: Attr[int]


class Row(NamedTuple):
    """A parcel or a piece."""

    id: str
    zone: str
    weight: int
    serial: int


class Event(NamedTuple):
    old: Row | None
    new: Row | None
    is_backfill: bool = False

    @property
    def row_id(self):
        return (self.new or self.old).id


class Shape(NamedTuple):
    """What is followed, and by whom."""

    receiver: str
    source: str = "streams"
    elements: bool = False
    where: bool = False
    fields: bool = False
    whole: bool = False

    def __str__(self):
        return "-".join([*self[:2], *(name for name in self._fields[2:] if getattr(self, name))])

    def shown(self, row):
        return None if row is None or (self.where and row.zone != "near") else row

    def events(self, old, new):
        """Returns those that are due for one row's change."""
        is_unwatched = self.fields and old and new and old.weight == new.weight
        old, new = self.shown(old), self.shown(new)
        if old == new or is_unwatched:
            return []
        if self.receiver == "consumer" and self.elements and old and new:
            return [Event(old, None), Event(None, new)]  # an element has no key
        return [Event(old, new)]


SHAPES = [
    Shape("queue"),
    Shape("queue", where=True, whole=True),
    Shape("queue", fields=True),
    Shape("queue", elements=True, where=True),
    Shape("queue", "outbox", elements=True),
    Shape("consumer", where=True),
    Shape("consumer", elements=True),
    Shape("consumer", "outbox", fields=True),
]


class Receiver:
    """It drops an event whose id it has seen, takes its time, and can be down."""

    keeps = "changes"
    flush_seconds = 0.0

    def __init__(self, shape):
        self.shape = shape
        self.down = False
        self.first = {}  # by id, in the order of arrival
        self.altered = []  # repeats that differ from the first event of their id
        self.calls = 0

    async def take(self, id, old, new, is_backfill):
        if self.down:
            raise Transient("the receiver is down")
        await anyio.sleep(0.02)
        self.calls += 1
        event = Event(self.shape.shown(old), self.shape.shown(new), is_backfill)
        if self.first.setdefault(id, event) != event:
            self.altered.append(event)

    async def write(self, batch):
        for one in batch.records:
            rows = [image and Row(*map(image.get, Row._fields)) for image in (one.old, one.document)]
            await self.take(one.idempotency_key, *rows, is_backfill=one.changed_at is None)
        return {}

    async def call(self, change):
        images = change.old, change.new
        rows = [image and Row(*(getattr(image, name) for name in Row._fields)) for image in images]
        await self.take(change.idempotency_key, *rows, change.backfill)

    async def check(self):
        pass

    async def create(self, generation):
        pass

    async def publish(self, generation):
        pass


def declared(shape, receiver, version):
    rows = Piece if shape.elements else Parcel
    options = {"name": "events", "schema_version": version}
    if shape.where:
        options["where"] = rows.zone.eq("near")
    if shape.fields:
        options["fields"] = [rows.weight]
    if shape.receiver == "queue":
        return tr.export(rows, sink="memory", whole=shape.whole, **options)

    @tr.consumer(rows, **options)
    async def events(change):
        await receiver.call(change)

    return events


class Scenario:
    """The application, the operator and the service, each doing as chance has it."""

    def __init__(self, shape, seed):
        self.shape = shape
        self.chance = random.Random(f"{shape} {seed}")
        self.receiver = Receiver(shape)
        self.world = World(
            [declared(shape, self.receiver, 1)],
            shards=2,
            sinks={"memory": {"type": "sqs"}},
            source=shape.source,
            outbox_buckets=2,
            lease_seconds=4,
            poll_seconds=1,
            checkpoint_seconds=self.chance.choice([0, 1, 10]),
        )
        if shape.receiver == "queue":
            self.world.sinks["events"] = self.receiver
        self.version = 0
        self.deploy()
        self.client = Client(self.world.plan, Settings(**self.world.settings), Link(self.world, "app"))
        self.items = defaultdict(list)  # each item's rows
        self.due = defaultdict(list)  # each row's changes
        self.serial = 0
        self.writing = True
        self.workers = []
        self.commands = []
        self.story = []

    def deploy(self):
        self.version += 1
        models = [declared(self.shape, self.receiver, self.version)]
        self.world.use(models)
        self.world.plan = deployed_plan(models, Settings(**self.world.settings))

    def held_by_the_table(self):
        return {row.id: row.weight for rows in self.items.values() for row in rows if self.shape.shown(row)}

    # The application.

    async def write(self, name, count):
        """Gives an item so many rows. With none it is deleted."""
        self.serial += 1
        before = {row.id: row for row in self.items[name]}
        after = {}
        for place in range(count if self.shape.elements else min(count, 1)):
            id = f"{name}.{place}" if self.shape.elements else name
            zone = self.chance.choice(["near", "near", "far"])
            after[id] = Row(id, zone, self.serial, self.serial)
            if id in before and self.chance.random() < 0.3:
                after[id] = before[id]._replace(serial=self.serial)
        rows = list(after.values() or before.values())
        if not rows:
            return
        if self.shape.elements:
            item = Crate(name=name, pieces=[row._asdict() for row in rows])
        else:
            item = Parcel(**rows[0]._asdict())
        if self.shape.source == "outbox":
            key = {"name" if self.shape.elements else "id": name}
            await self.client.transact(Put(item) if after else Delete(type(item), key))
        else:
            (self.world.put if after else self.world.delete)(item)
        self.items[name] = list(after.values())
        for id in before | after:
            if events := self.shape.events(before.get(id), after.get(id)):
                self.due[id] += events

    async def keep_writing(self):
        while self.writing:
            await self.write(str(self.chance.randrange(ITEMS)), self.chance.randrange(4))
            await anyio.sleep(0.3)

    # What may happen meanwhile.

    def start_worker(self, **options):
        self.workers.append(self.world.start(f"w{len(self.story)}", **options))

    async def replace_a_worker(self):
        self.workers.pop(0).kill()
        self.start_worker()

    async def add_a_worker(self):
        if len(self.workers) < 3:
            self.start_worker()

    async def rebuild_by_name(self):
        self.commands.append(Process("rebuild", self.world.refusals, "events"))

    async def rebuild_all(self):
        self.commands.append(Process("rebuild", self.world.refusals))

    async def kill_a_rebuild(self):
        await self.rebuild_by_name()
        await anyio.sleep(self.chance.uniform(0, 12))
        self.commands.pop().kill()

    async def kill_a_rebuild_among_its_rows(self):
        rows = sum(event.is_backfill for event in self.receiver.first.values())
        await self.rebuild_by_name()
        with anyio.move_on_after(20):
            await until(lambda: sum(event.is_backfill for event in self.receiver.first.values()) > rows + 2)
        self.commands.pop().kill()

    async def roll_out(self, **options):
        self.deploy()
        old, self.workers = self.workers, []
        self.start_worker(**options)
        await anyio.sleep(self.chance.uniform(0, 8))
        for worker in old:
            worker.kill()

    async def accept_a_change(self):
        await self.roll_out(accept=["events"])

    async def have_an_outage(self):
        self.receiver.down = True
        await anyio.sleep(self.chance.uniform(0, 8))
        self.receiver.down = False

    async def reshard(self):
        stream = self.world.stream
        close = (
            stream.split if len(stream.open_shards) < 4 and self.chance.random() < 0.5 else stream.rollover
        )
        close(self.chance.choice(stream.open_shards))

    async def run(self):
        """Returns the rows that were there before the first build."""
        for name in range(ITEMS):
            await self.write(str(name), 2)
        self.due.clear()
        first_rows = self.held_by_the_table()
        await anyio.sleep(120)
        self.start_worker()
        await until(lambda: self.receiver.calls)  # the first load is under way
        application = Process("application", self.keep_writing)
        steps = [self.replace_a_worker, self.add_a_worker, self.rebuild_by_name, self.rebuild_all]
        steps += [
            self.kill_a_rebuild,
            self.kill_a_rebuild_among_its_rows,
            self.roll_out,
            self.accept_a_change,
        ]
        steps += [self.have_an_outage, self.reshard, self.reshard]
        for _ in range(STEPS):
            step = self.chance.choice(steps)
            self.story.append(step.__name__)
            await step()
            await anyio.sleep(self.chance.uniform(0, 4))
        self.writing = False
        await application.wait()
        for process in self.commands + self.workers:
            process.kill()
        await anyio.sleep(5)
        assert await self.world.catch_up(), self.story
        return first_rows


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("seed", range(2))
@virtual
async def test_each_change_comes_under_one_id_and_in_order_and_no_row_undoes_one(shape, seed):
    scenario = Scenario(shape, seed)
    first_rows = await scenario.run()
    story = scenario.story

    assert scenario.receiver.altered == [], story
    changes = defaultdict(list)
    weights = {}  # as the receiver holds them; None for a row that was removed
    for event in scenario.receiver.first.values():
        id, weight = event.row_id, event.new and event.new.weight
        if event.is_backfill:
            assert weight == weights.get(id, first_rows.get(id)), story
        else:
            changes[id].append(event)
        weights[id] = weight
    assert changes == scenario.due, story
    assert {id: weight for id, weight in weights.items() if weight} == scenario.held_by_the_table(), story
