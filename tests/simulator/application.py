"""The application: puts, deletes and expiries on a handful of keys."""

from decimal import Decimal

from boto3.dynamodb.types import TypeSerializer

from tailrace.client import Delete, NeedsRebuild, NotWritten, OutcomeUnknown, Put
from tests.simulator import models, several_tables

_serialize = TypeSerializer().serialize

ANNEX = several_tables.REAL_NAMES["annex"]


def wire(row):
    """Returns a row in DynamoDB's wire form."""
    return {name: _serialize(value) for name, value in row.items()}


class Application:
    """Writes plain items, as any AWS client would."""

    writers = 1  # how many processes it writes from

    def __init__(self, rng, store):
        self.rng = rng
        self.store = store
        self.groups = rng.choice(["a", "aaab", "ab"])
        self.authors = rng.choice(["u", "uuv", "uvw"])
        # Some ranks are prefixes of others, so that a sort key lists them out of order.
        self.ranks = rng.sample(["1", "2", "3", "4", "4 x", "5", "55"], rng.randint(2, 7))
        self.serial = 0
        self.has_several_tables = False
        self.deadlines = []  # of which each entry gets one, if there are any
        self.writes_under_way = 0
        self.may_remove = False
        self.owners_read = []
        self.expired_groups = []
        self.entry_share = 0.75  # of the writes; groups and documents share the rest
        self.refusals = (NotWritten, OutcomeUnknown)  # that the client may give

    def expect_damage(self):
        """Allows the client to refuse writes, as it does once something has deleted one of its rows."""
        self.refusals += (NeedsRebuild,)

    async def write(self):
        """Makes one random write."""
        self.serial += 1
        if self.has_several_tables and self.rng.random() < 0.5:
            await self.rng.choice([self.write_extra, self.write_extra, self._write_vote])()
            return
        dice = self.rng.random()
        if dice < self.entry_share:
            await self._write_entry()
        elif dice < (1 + self.entry_share) / 2:
            await self._write_group()
        else:
            await self._write_doc()

    async def _write_entry(self):
        rng = self.rng
        group = rng.choice(self.groups)
        rank = rng.choice(self.ranks)
        key = {"PK": f"G#{group}", "SK": f"E#{rank}#{group}{rank}"}
        if self._removes():
            await self.delete(key, expired=rng.random() < 0.3)
            return
        row = key | {"group": group, "rank": rank, "id": group + rank, "serial": self.serial}
        row |= {"author": rng.choice(self.authors), "amount": Decimal(rng.randint(-10, 90)) / 10}
        if rng.random() < 0.6:
            row["st"] = rng.choice(["open", "closed"])
        if tags := set(rng.sample("xyz", rng.randint(0, 2))):
            row["tags"] = tags
        if self.deadlines:
            row["until"] = rng.choice(self.deadlines)
        await self.put(self.spoil(row))

    async def write_extra(self):
        """Writes to the annex, under a key that an entry may have too."""
        rng = self.rng
        group = rng.choice(self.groups)
        rank = rng.choice(self.ranks)
        key = {"PK": f"G#{group}", "SK": f"E#{rank}#{group}{rank}"}
        fields = {"group": group, "rank": rank, "id": group + rank}
        values = {"author": rng.choice(self.authors), "amount": Decimal(rng.randint(-10, 90)) / 10}
        await self._write_elsewhere(ANNEX, several_tables.Extra, key, fields, values)

    async def _write_vote(self):
        key = {"number": self.rng.randrange(4)}
        await self._write_elsewhere(
            "far", several_tables.Vote, key, key, {"author": self.rng.choice(self.authors)}
        )

    async def _write_elsewhere(self, table, model, key, key_fields, values):
        if self._removes():
            self.store.delete(table, wire(key))
        else:
            self.store.put(table, wire(key | key_fields | values))

    def _removes(self):
        return self.may_remove and self.rng.random() < 0.35

    async def put_entry(self, rank, **attributes):
        """Puts an entry, by default by the author "u", and returns its key."""
        self.serial += 1
        key = {"PK": "G#a", "SK": f"E#{rank}#a{rank}"}
        fields = {"group": "a", "rank": str(rank), "id": f"a{rank}", "serial": self.serial, "author": "u"}
        await self.put(key | fields | attributes)
        return key

    def spoil(self, row):
        """Returns the entry, now and then with text for its amount, or a rank that is not its key's."""
        dice = self.rng.random()
        if dice < 0.05:
            return row | {"amount": "much"}
        if dice < 0.08:
            return row | {"rank": "9"}
        return row

    async def _write_group(self):
        """Deletes a group or puts one, maybe with the derived fields of some owner that was read earlier."""
        rng = self.rng
        group = rng.choice(self.groups)
        key = {"PK": f"G#{group}", "SK": "META"}
        if owner := self.store.get("sim", wire(key)):
            self.owners_read.append(owner)
        if rng.random() < 0.2:
            await self.delete(key)
            return
        stale = {}
        if self.owners_read and rng.random() < 0.5:
            stale = rng.choice(self.owners_read)
        await self.put(key | {"group": group, "title": str(self.serial)}, on_top_of=stale)

    async def _write_doc(self):
        key = {"PK": f"DOC#{self.rng.choice('de')}", "SK": "DOC"}
        if self.rng.random() < 0.2:
            await self.delete(key)
        else:
            await self.put(key | {"version": self.serial // 4, "body": str(self.serial)})

    async def put(self, row, on_top_of=None):
        self.store.put("sim", (on_top_of or {}) | wire(row))

    async def delete(self, key, expired=False):
        if not expired:
            self.store.delete("sim", wire(key))
            return
        if self.store.get("sim", wire(key)):
            self.expired_groups.append(key["PK"].removeprefix("G#"))
        self.store.expire("sim", wire(key))


class ClientApplication(Application):
    """Writes through tailrace's client, under the same faults as the workers, some writes two at a time."""

    writers = 2

    def __init__(self, rng, store, client):
        super().__init__(rng, store)
        self._client = client
        self._held = []  # writes that wait to share a transaction with the next

    def spoil(self, row):
        return row

    async def put(self, row, on_top_of=None):
        model, fields = _identify(row)
        fields |= {name: value for name, value in row.items() if name not in ("PK", "SK", "st")}
        if "st" in row:
            fields["status"] = row["st"]
        await self._send(Put(model(**fields)))

    async def delete(self, key, expired=False):
        await self._send(Delete(*_identify(key)))

    async def _write_elsewhere(self, table, model, key, key_fields, values):
        await self._send(Delete(model, key_fields) if self._removes() else Put(model(**key_fields, **values)))

    async def _send(self, write):
        self._held.append(write)
        if self.rng.random() < 0.85:
            writes = self._held
            self._held = []
            self.writes_under_way += 1
            try:
                await self._client.transact(*writes)
            except Exception as error:
                # Only now, since damage may be planted while it is under way. The oracle reads the table.
                if not isinstance(error, self.refusals):
                    raise
            self.writes_under_way -= 1


def _identify(key):
    """Returns the entity class and the key fields of an item."""
    owner = key["PK"].partition("#")[2]
    if key["SK"] == "DOC":
        return models.Doc, {"docId": owner}
    if key["SK"] == "META":
        return models.Group, {"group": owner}
    _, rank, id = key["SK"].split("#")
    return models.Entry, {"group": owner, "rank": rank, "id": id}
