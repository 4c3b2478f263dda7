"""The store's tables, reached without tailrace."""

import zlib
from base64 import b64decode
from contextlib import contextmanager, suppress

from tests.model_simulator import keys
from tests.model_simulator.oracle.history import Commit
from tests.model_simulator.values import item_from_wire, item_to_wire

STATE_TABLE = "state"


class Tables:
    """Reads and writes items as plain values. A table is given by its spec, and a key as a tuple."""

    def __init__(self, store, real_names):
        self.store = store
        self.commits = []  # every change to a table of the models
        self._real_names = real_names
        self._known = {}  # by real name
        self._writer = "tailrace"
        store.on_write = self._note

    def add(self, table):
        self._known[self.real_name(table)] = table

    def real_name(self, table):
        return f"Stack-{table.name}-1A2B" if self._real_names else table.name

    def now(self):
        return self.store.clock()

    def items(self, table):
        items = map(item_from_wire, self.store.items(self.real_name(table)))
        return {keys.key_of(table, item): item for item in items}

    def get(self, table, key):
        item = self.store.get(self.real_name(table), _wire_key(table, key))
        return item and item_from_wire(item)

    def put(self, table, item):
        with self._writing_as("the application"):
            self.store.put(self.real_name(table), item_to_wire(item))

    def delete(self, table, key, ttl=False):
        remove = self.store.expire if ttl else self.store.delete
        with self._writing_as("TTL" if ttl else "the application"):
            remove(self.real_name(table), _wire_key(table, key))

    def reshard(self, place, split):
        shards = self._open_shards()
        stream, shard = shards[place % len(shards)]
        if split:
            stream.split(shard)
        else:
            stream.rollover(shard)

    def roll_shards(self):
        for stream, shard in self._open_shards():
            stream.rollover(shard)

    def delete_state_table(self):
        self.store.call("DeleteTable", TableName=STATE_TABLE)

    def state_texts(self):
        """Returns each item of the state table as text, with its binary values unpacked, by its key."""
        return {f"{item['PK']['S']} {item['SK']['S']}": _text(item) for item in self.store.items(STATE_TABLE)}

    def _open_shards(self):
        streams = map(self.store.stream, self._known)
        return [(stream, shard) for stream in streams for shard in stream.open_shards]

    @contextmanager
    def _writing_as(self, writer):
        self._writer = writer
        yield
        self._writer = "tailrace"

    def _note(self, real_name, old, new):
        if table := self._known.get(real_name):
            old, new = (item and item_from_wire(item) for item in (old, new))
            place = (table.name, keys.key_of(table, old or new))
            ttl = self._writer == "TTL"
            self.commits.append(
                Commit(place, old, new, ttl, at=self.now(), by_tailrace=self._writer == "tailrace")
            )


def _wire_key(table, key):
    return item_to_wire(keys.key_attributes(table, key))


def _text(wire):
    if isinstance(wire, list):
        return " ".join(map(_text, wire))
    if not isinstance(wire, dict):
        return str(wire)
    if not isinstance(wire.get("B"), str):
        return " ".join(f"{name} {_text(value)}" for name, value in wire.items())
    data = b64decode(wire["B"])
    with suppress(zlib.error):
        data = zlib.decompress(data)
    return data.decode(errors="replace")
