"""The application: puts, deletes and expiries on a handful of keys, most of which share one join value."""

from collections import defaultdict
from contextlib import suppress
from string import Formatter

from tailrace.client import Delete, NotWritten, OutcomeUnknown, Put
from tests.simulator.application import wire
from tests.simulator.joins.definitions import DERIVED, KEYS, is_sound, key_of


class Application:
    """Writes plain items of some `kinds`, as any AWS client would."""

    def __init__(self, world, kinds):
        rng = world.rng
        self.kinds = kinds
        self.values_recur = rng.random() < 0.5
        self.writes_under_way = 0
        self._world = world
        self._rng = rng
        self._serial = 0
        self._users = rng.choice(["a", "aaab", "ab", "ab"])
        self._zones = rng.choice(["y", "yyyz"])
        self._ids = rng.choice(["1", "12", "123", "1234"])
        self._fans = rng.choice(["f", "fg", "fgh"])
        self._churn = rng.choice([0.1, 0.25, 0.4])
        self._spoiling = rng.choice([0, 0, 0.15])
        self._read_earlier = defaultdict(list)  # the derived attributes of some items, by kind

    async def write(self, kind=None):
        """Makes one random write."""
        kind = kind or self._rng.choice(self.kinds)
        self._serial += 1
        fields = getattr(self, f"_draw_{kind.lower()}")()
        old = self._world.tables.rows.get(key_of(kind, fields))
        # A parent that seldom goes would leave a cascade idle.
        churn = 0.6 if kind in self._world.monitor.parent_kinds else self._churn
        if old and self._rng.random() < churn:
            await self.delete(kind, fields)
            return
        for name in ("author", "parent", "zone", "rack", "slot"):
            is_mutable = name not in _key_fields(kind)
            if old and is_mutable and name in old and name in fields and self._rng.random() < 0.55:
                fields[name] = old[name]
        await self.put(kind, _present(fields))

    async def put_drawn(self, kind, **given):
        """Puts an item with these fields, and random others."""
        self._serial += 1
        await self.put(kind, _present(getattr(self, f"_draw_{kind.lower()}")() | given))

    async def remove_parent(self):
        """Puts a parent of a cascade and deletes it, if the run has one."""
        for kind in sorted(self._world.monitor.parent_kinds):
            fields = _present(getattr(self, f"_draw_{kind.lower()}")())
            await self.put(kind, fields)
            await self.delete(kind, fields)

    async def delete(self, kind, fields):
        self._world.change(kind, key_of(kind, fields), None, by_ttl=self._rng.random() < 0.25)

    async def put(self, kind, fields):
        key = key_of(kind, fields)
        item = fields | {"PK": key[0], "SK": key[1], "serial": self._serial}
        if kind == "User":
            item["type"] = "user"
        if kind == "Like":
            del item["postId"], item["fan"]
        if self._rng.random() < self._spoiling:
            item |= self._flaw(kind, key)
        self._world.change(kind, key, self._derived_attributes(kind, key) | wire(item))

    def _flaw(self, kind, key):
        flaws = {
            "User": {"malformed field": {"name": 7}, "parent with another's id": {"userId": "x"}},
            "Zone": {"malformed field": {"name": 7}},
            "Post": {"malformed field": {"text": 7}, "malformed reference": {"author": 7}},
            "Note": {"malformed reference": {"author": 7}},
        }.get(kind, {})
        if kind == "User" and is_sound(self._world.tables.rows.get(key)):
            flaws["retagged parent"] = {"type": "robot"}
        if not flaws:
            return {}
        name = self._rng.choice(list(flaws))
        self._world.count(name)
        return flaws[name]

    def _derived_attributes(self, kind, key):
        """Returns none, as a plain put has, or the item's own, or those that any item had earlier."""
        if kind.lower() not in self._world.names:
            return {}
        item = self._world.item(kind, key) or {}
        own = {name: value for name, value in item.items() if name in DERIVED[kind] or name.startswith("_tr")}
        self._read_earlier[kind].append(own)
        written = self._rng.choice([{}, own, own, self._rng.choice(self._read_earlier[kind])])
        if written != own:
            self._world.count("stale copy written" if written else "copy wiped")
        return written

    def _name(self, owner):
        """Returns a value that says whose it is. Unless values recur, a later one sorts later."""
        return f"{owner}{self._rng.randrange(2) if self.values_recur else self._serial:04}"

    def _maybe_long(self, text):
        """An entry does not hold a long value that its child's reference depends on."""
        if self._rng.random() < 0.6:
            return text
        self._world.count("reference that depends on a long value")
        return text.ljust(700)

    def _mostly(self, choices):
        return self._rng.choice(choices) if self._rng.random() < 0.92 else None

    def _draw_user(self):
        user = self._rng.choice(self._users)
        return {"userId": user, "name": self._name(user), "grade": self._rng.choice([None, 1, 1, 1])}

    def _draw_zone(self):
        zone = self._rng.choice(self._zones)
        return {"zoneId": zone, "name": self._name(zone)}

    def _draw_follow(self):
        rng = self._rng
        return {
            "fan": rng.choice(self._fans),
            "author": rng.choice(self._users),
            "zone": rng.choice(self._zones),
            "since": rng.choice([0, 1, 1, 1, 2, 2, 3]),
            "slot": rng.randrange(2),
        }

    def _draw_post(self):
        rng = self._rng
        return {
            "postId": rng.choice(self._ids),
            "author": self._mostly(self._users),
            "zone": rng.choice(self._zones),
            "level": rng.choice([1, 2, 3, 3]),
            "rack": rng.randrange(2),
            "text": self._name("t"),
            "hidden": rng.choice([True, False, *[None] * 8]),
        }

    def _draw_like(self):
        return {"postId": self._rng.choice(self._ids[:2]), "fan": self._rng.choice(self._fans)}

    def _draw_note(self):
        return {
            "noteId": self._rng.choice(self._ids),
            "author": self._mostly(self._users),
            "body": self._maybe_long(self._rng.choice(["a", "a", "a", "b", "kept"])),
        }

    def _draw_mention(self):
        user = self._rng.choice(self._users)
        return {
            "mentionId": self._rng.choice(self._ids),
            "handle": self._maybe_long(self._rng.choice([user, user.upper()])),
        }

    def _draw_node(self):
        """Most nodes point to a lower one. Some make a ring, or point to themselves."""
        node = self._rng.randrange(5)
        return {
            "nodeId": str(node),
            "parent": self._mostly([*"01234"[:node] * 3, str(self._rng.randrange(5))]),
        }


class ClientApplication(Application):
    """Writes through tailrace's client, under the same faults as the workers."""

    def __init__(self, world, kinds, client, models):
        super().__init__(world, kinds)
        self._client = client
        self._models = models
        self._held = []  # writes that wait to share a transaction with the next

    async def delete(self, kind, fields):
        await self._send(
            Delete(getattr(self._models, kind), {name: fields[name] for name in _key_fields(kind)})
        )

    async def put(self, kind, fields):
        values = {
            name: value if isinstance(value, str | bool) else int(value) for name, value in fields.items()
        }
        await self._send(Put(getattr(self._models, kind)(**values)))

    async def _send(self, write):
        self._held.append(write)
        if self._rng.random() < 0.7:
            writes = self._held
            self._held = []
            self.writes_under_way += 1
            with suppress(NotWritten, OutcomeUnknown):  # the oracle reads the table
                await self._client.transact(*writes)
            self.writes_under_way -= 1


def _present(fields):
    return {name: value for name, value in fields.items() if value is not None}


def _key_fields(kind):
    return [name for template in KEYS[kind] for _, name, _, _ in Formatter().parse(template) if name]
