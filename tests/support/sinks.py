"""What the sinks' contract suite is made of.

To put a sink under contract, add tests/integration/sinks/cases_NAME.py with a subclass of `Case` and
`CASES = [ThatClass]`. Start its server with `tests.support.services.shared`.
"""

import base64
import json
import random
import uuid
from contextlib import AsyncExitStack
from decimal import Decimal
from urllib.parse import quote

from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from tailrace.plan.changes import version_of
from tailrace.sinks import Batch, Checkpoint, Destination, Generation, Kind, Record
from tailrace.sinks.registry import open_sink

FIRST = Generation("5eed01aa", 1)
SECOND = Generation("5eed01aa", 2)
NEW_EPOCH = Generation("0b57ac1e", 1)
STATE_TABLE = "app-tailrace"

COLUMNS = {
    "title": Kind("text"),
    "count": Kind("integer"),
    "price": Kind("decimal"),
    "blob": Kind("binary"),
    "flag": Kind("boolean"),
    "tags": Kind("set", Kind("text")),
    "extra": Kind("map"),
}


class MemoryReceipts:
    """`Receipts` in a dict."""

    def __init__(self):
        self.stored = {}
        self.intended = {}

    async def put(self, generation, name, receipt):
        if (generation, name) in self.stored:
            return False
        self.stored[generation, name] = dict(receipt)
        return True

    async def last(self, generation, prefix):
        names = [name for of, name in self.stored if of == generation and name.startswith(prefix)]
        if not names:
            return None
        return self.stored[generation, max(names)]

    async def put_intent(self, name, intent):
        self.intended[name] = dict(intent)

    async def intents(self, prefix=""):
        return {name: intent for name, intent in self.intended.items() if name.startswith(prefix)}

    async def remove_intent(self, name):
        self.intended.pop(name, None)


class Case:
    """One sink on its server. Each test gets a new instance, with a projection name of its own."""

    name = ""  # the test's id: the sink's type, or TYPE-VARIANT if `settings` gives the type
    keeps = "state"
    relays = False  # True for a `RelayCase`
    has_current = True  # False if the service itself does not say which generation is published
    unstorable = "\ud800"  # a title that the sink must reject

    def __init__(self, tmp_path):
        self.tmp_path = tmp_path
        self.projection = f"p{uuid.uuid4().hex[:12]}"
        self.columns = COLUMNS
        self.options = {}
        self.receipts = MemoryReceipts()
        self.cleanup = AsyncExitStack()

    async def start(self):
        """Prepares the service. Put what must be undone on `self.cleanup`."""

    def settings(self):
        raise NotImplementedError

    async def read(self):
        """Returns what a reader sees now, without the sink's help. It is empty until a publish.

        State: {id: document}. Changes: [(id, version, document or None)], in any order.
        """
        raise NotImplementedError

    async def generations(self):
        """Returns the labels of the generations that take up room, or None if old ones are kept."""
        return

    def form(self, document):
        """Returns the document as `read` gives it. Work it out without the sink's help."""
        return as_json(document)

    def destination(self, **settings):
        settings = {"type": self.name, **self.settings(), **settings}
        return Destination(
            self.projection, 1, "out", settings, self.receipts, self.columns, self.options, STATE_TABLE
        )

    async def open(self, **settings):
        """Returns another worker's sink, which is closed when the test ends."""
        return await self.cleanup.enter_async_context(open_sink(self.destination(**settings)))

    async def published(self, generation=FIRST, **settings):
        """Returns a sink that has created and published the generation."""
        sink = await self.open(**settings)
        await sink.create(generation)
        await sink.publish(generation)
        self.generation = generation
        return sink


class RelayCase(Case):
    """A sink that passes changes on as events. It has no generations, and may repeat an event."""

    keeps = "changes"
    relays = True
    has_current = False
    ordered = True  # False if the destination promises no order

    async def received(self):
        """Returns the JSON text of every event that has arrived, repeats included, in order of arrival."""
        raise NotImplementedError

    async def events(self):
        """Returns each event once, in order of first arrival. Asserts that it is valid, and repeats alike."""
        first = {}
        for body in await self.received():
            parsed = JSONFormat().read(CloudEvent, body)
            assert first.setdefault((parsed.get_source(), parsed.get_id()), body) == body
        return [json.loads(body, parse_float=Decimal) for body in first.values()]

    async def read(self):
        """An event has no version, so its place in the order of arrival stands in."""
        return [(one["subject"], place, one["data"]["new"]) for place, one in enumerate(await self.events())]


def as_json(value):
    """Returns the value as a JSON reader gets it back from its canonical form."""
    if isinstance(value, dict):
        return {name: as_json(field) for name, field in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list):
        return [as_json(element) for element in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value


def without_bookkeeping(row):
    """Returns the fields of a stored row that came from the mapper."""
    return {name: value for name, value in row.items() if not name.startswith("_tr")}


def document(title, **fields):
    """Returns a document that has all of `COLUMNS`."""
    usual = {
        "count": 1,
        "price": Decimal("2.5"),
        "blob": b"b",
        "flag": True,
        "tags": {"t"},
        "extra": {"k": "v"},
    }
    return {"title": title, **usual, **fields}


def record(name, version, document):
    """Returns a record of the row `name`, which is a sort key or both parts of a key."""
    if isinstance(name, str):
        name = ("THREAD#a", name)
    pk, sk = name
    if document is None:
        event = "removed"
    elif version:
        event = "updated"
    else:
        event = "created"
    return Record(
        id=f"{quote(pk, safe='')}:{quote(sk, safe='')}",
        key={"PK": pk, "SK": sk},
        version=version,
        document=document,
        event=event,
        idempotency_key=f"{pk}/{sk}/{version}",
    )


class Log:
    """One shard: a record, or None for a change that the projector ignores, at each ordinal from 1."""

    def __init__(self, shard=1):
        self.shard = shard
        self.entries = []

    def add(self, name, document):
        self.entries.append(record(name, version_of(self.shard, len(self.entries) + 1), document))
        return self.entries[-1]

    def skip(self, count=1):
        self.entries += [None] * count

    @property
    def records(self):
        return [entry for entry in self.entries if entry]

    def batch(self, keeps, after=0, last=None, generation=FIRST):
        """Returns the ordinals above `after` and up to `last`, as the runtime would hand them to a sink."""
        if last is None or last > len(self.entries):
            last = len(self.entries)
        records = [entry for entry in self.entries[after:last] if entry]
        if keeps == "state":
            records = sorted({one.id: one for one in records}.values(), key=lambda one: one.version)
        checkpoint = Checkpoint(
            self.shard, version_of(self.shard, after), version_of(self.shard, last), f"{last:021}"
        )
        return Batch(generation, records, checkpoint)

    async def deliver(self, sink, page=1000, after=0, last=None, generation=FIRST):
        """Writes those ordinals to the sink, `page` at a time, and asserts that none is rejected."""
        if last is None:
            last = len(self.entries)
        for start in range(after, last, page):
            batch = self.batch(sink.keeps, start, min(start + page, last), generation)
            if batch.records:
                assert not await sink.write(batch)


def busy_log(seed, length=24, shard=1, prefix="POST#"):
    """Returns creates, updates and deletes of a few rows, between changes that the projector ignores."""
    chance = random.Random(seed)
    log = Log(shard)
    while len(log.entries) < length:
        name = f"{prefix}{chance.randrange(7)}"
        roll = chance.random()
        if roll < 0.15:
            log.skip(chance.randint(1, 4))
        elif roll < 0.35:
            log.add(name, None)
        else:
            log.add(name, document(f"edit {len(log.entries)}", count=len(log.entries)))
    return log


async def assert_holds(case, records):
    """Asserts that state is what these records leave, or that a change log has each of them once."""
    if case.relays:
        await _assert_relayed(case, records)
        return
    seen = await case.read()
    if case.keeps == "state":
        table = {one.id: one.document for one in sorted(records, key=lambda one: one.version)}
        wanted = {id: case.form(row) for id, row in table.items() if row is not None}
    else:
        seen = sorted(seen, key=lambda change: change[:2])
        wanted = []
        for one in sorted(records, key=lambda one: (one.id, one.version)):
            stored = None if one.document is None else case.form(one.document)
            wanted.append((one.id, one.version, stored))
    assert seen == wanted, f"\nseen   {seen}\nwanted {wanted}"


async def _assert_relayed(case, records):
    """Asserts that these changes have arrived and no others, and each item's in order if that is promised."""
    events = await case.events()
    seen = {one["id"]: (one["source"], one["type"], one["subject"], one["data"]) for one in events}
    wanted = {}
    for one in records:
        data = case.form({"key": one.key, "old": one.old, "new": one.document})
        source = f"tailrace/{STATE_TABLE}/{case.projection}"
        wanted[one.idempotency_key] = (source, f"{case.projection}.{one.event}", one.id, data)
    assert seen == wanted, f"\nseen   {seen}\nwanted {wanted}"
    if case.ordered:
        by_id = {one.idempotency_key: one for one in records}
        arrived = [by_id[one["id"]] for one in events]
        assert _by_item(arrived) == _by_item(sorted(records, key=lambda one: one.version))


def _by_item(records):
    items = {}
    for one in records:
        items.setdefault(tuple(one.key.values()), []).append(one.idempotency_key)
    return items
