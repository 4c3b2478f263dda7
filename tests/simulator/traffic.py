"""The application: puts, deletes and expiries on a handful of keys."""

from contextlib import suppress
from decimal import Decimal

from boto3.dynamodb.types import TypeSerializer

from tailrace.client import Delete, NeedsRebuild, NotWritten, OutcomeUnknown, Put
from tests.simulator import models

_serialize = TypeSerializer().serialize


def wire(row):
    return {name: _serialize(value) for name, value in row.items()}


class Application:
    """Writes plain items, as any AWS client would."""

    writers = 1

    def __init__(self, rng, store):
        self.rng, self.store = rng, store
        self.groups = rng.choice(["a", "aaab", "ab"])
        self.authors = rng.choice(["u", "uuv", "uvw"])
        # Some ranks are prefixes of others, so that a sort key lists them out of order.
        self.ranks = rng.sample(["1", "2", "3", "4", "4 x", "5", "55"], rng.randint(2, 7))
        self.serial = 0
        self.may_remove = False
        self.owners_read = []
        self.expired_groups = []
        self.entry_share = 0.75
        self.refusals = (NotWritten, OutcomeUnknown)  # that the client may give

    def expect_damage(self):
        """The client does not go on from a row of its own that something has deleted."""
        self.refusals += (NeedsRebuild,)

    async def write(self):
        self.serial += 1
        dice = self.rng.random()
        if dice < self.entry_share:
            await self._write_entry()
        elif dice < (1 + self.entry_share) / 2:
            await self._write_group()
        else:
            await self._write_doc()

    async def _write_entry(self):
        rng = self.rng
        group, rank = rng.choice(self.groups), rng.choice(self.ranks)
        key = {"PK": f"G#{group}", "SK": f"E#{rank}#{group}{rank}"}
        if self.may_remove and rng.random() < 0.35:
            return await self.delete(key, expired=rng.random() < 0.3)
        row = key | {"group": group, "rank": rank, "id": group + rank, "serial": self.serial}
        row |= {"author": rng.choice(self.authors), "amount": Decimal(rng.randint(-10, 90)) / 10}
        if rng.random() < 0.6:
            row["st"] = rng.choice(["open", "closed"])
        if tags := set(rng.sample("xyz", rng.randint(0, 2))):
            row["tags"] = tags
        return await self.put(self.spoil(row))

    async def put_entry(self, rank, amount):
        self.serial += 1
        key = {"PK": "G#a", "SK": f"E#{rank}#a{rank}"}
        fields = {"group": "a", "rank": str(rank), "id": f"a{rank}", "serial": self.serial, "author": "u"}
        await self.put(key | fields | {"amount": amount})
        return key

    def spoil(self, row):
        dice = self.rng.random()
        return row | {"amount": "much"} if dice < 0.05 else row | {"rank": "9"} if dice < 0.08 else row

    async def _write_group(self):
        """A plain put, a delete, or a put of what was read earlier, maybe from another owner."""
        rng, group = self.rng, self.rng.choice(self.groups)
        key = {"PK": f"G#{group}", "SK": "META"}
        self.owners_read += filter(None, [self.store.get("sim", wire(key))])
        if rng.random() < 0.2:
            return await self.delete(key)
        stale = rng.choice(self.owners_read) if self.owners_read and rng.random() < 0.5 else {}
        return await self.put(key | {"group": group, "title": str(self.serial)}, stale)

    async def _write_doc(self):
        key = {"PK": f"DOC#{self.rng.choice('de')}", "SK": "DOC"}
        if self.rng.random() < 0.2:
            return await self.delete(key)
        return await self.put(key | {"version": self.serial // 4, "body": str(self.serial)})

    async def put(self, row, beside=None):
        self.store.put("sim", (beside or {}) | wire(row))

    async def delete(self, key, expired=False):
        if expired and self.store.get("sim", wire(key)):
            self.expired_groups.append(key["PK"].removeprefix("G#"))
        (self.store.expire if expired else self.store.delete)("sim", wire(key))


class ClientApplication(Application):
    """Writes through tailrace's client, under the same faults as the workers, some writes two at a time."""

    writers = 2

    def __init__(self, rng, store, client):
        super().__init__(rng, store)
        self._client = client
        self._held = []

    def spoil(self, row):
        return row

    async def put(self, row, beside=None):
        model, fields = _identify(row)
        fields |= {"status" if name == "st" else name: row[name] for name in row.keys() - {"PK", "SK"}}
        await self._send(Put(model(**fields)))

    async def delete(self, key, expired=False):
        await self._send(Delete(*_identify(key)))

    async def _send(self, write):
        self._held.append(write)
        if self.rng.random() < 0.85:
            writes, self._held = self._held, []
            with suppress(*self.refusals):  # the oracle reads the table
                await self._client.transact(*writes)


def _identify(key):
    owner = key["PK"].partition("#")[2]
    if key["SK"] == "DOC":
        return models.Doc, {"docId": owner}
    if key["SK"] == "META":
        return models.Group, {"group": owner}
    _, rank, id = key["SK"].split("#")
    return models.Entry, {"group": owner, "rank": rank, "id": id}
