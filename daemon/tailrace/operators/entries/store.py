"""A projection's entries in the state table, and what its lanes share while they work on them."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

import anyio
import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode_key, too_big
from tailrace.dynamo.weights import json_weight
from tailrace.errors import BadRecord
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.values import Item, Key
from tailrace.state.keys import state_key

ENTRIES = "entries"

_MOST_IN_A_PAGE = 500
_FIRST_GUESS = 12 << 10  # of an entry's weight, before any has been read


class Entry(NamedTuple):
    """One item in the list of those that have its join value."""

    partition: str
    sort: str  # a digest of the item's key
    content: Item

    @property
    def key(self) -> Key:
        return self.partition, self.sort

    @property
    def item(self) -> Item:
        return self.content | state_key(self.partition, self.sort)

    @property
    def size(self) -> int:
        """Its bytes as JSON."""
        return len(msgspec.json.encode(self.content))

    def require_storable(self) -> None:
        if too_big(self.item):
            raise BadRecord(
                "the fields that are read of it would pass DynamoDB's 400 KB in its entry; read less"
            )


def entry_in(item: Item) -> Entry:
    content = {name: wire for name, wire in item.items() if name not in ("PK", "SK")}
    return Entry(item["PK"]["S"], item["SK"]["S"], content)


class Page(NamedTuple):
    """Some entries of one partition, in order."""

    entries: list[Entry]
    weight: int
    is_last: bool


class EntryStore:
    """One projection's entries, as one process reads and writes them."""

    def __init__(self, context: OperatorContext) -> None:
        self.table = context.table
        self.activity = context.activity
        dynamo = context.table.dynamo
        self.fan_out_dynamo = replace(dynamo, limits=context.fan_out_limits)
        self._heaviest: dict[str, int] = {}  # in the last page, by role
        self._turns: dict[str, anyio.Lock] = {}
        self._waiting: Counter[str] = Counter()

    def address(self, key: Key) -> Item:
        return encode_key(self.table.schema, key)

    def put(self, entry: Entry) -> Action:
        return actions.put(self.table.name, entry.item)

    def delete(self, key: Key) -> Action:
        return actions.delete(self.table.name, self.address(key))

    async def read(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        """Returns those that exist."""
        addresses = [self.address(key) for key in dict.fromkeys(keys)]
        items = await reads.get_many(self.table.dynamo, self.table.schema, addresses)
        return {key: entry_in(item) for key, item in items.items()}

    async def page(self, partition: str, after: str, room: int, group: int) -> Page:
        """Reads about as many entries as the room takes, and whole groups of them if it can."""
        role = partition.rpartition("#")[2]
        limit = max(2, min(_MOST_IN_A_PAGE, room // self._heaviest.get(role, _FIRST_GUESS)))
        if limit > group:
            limit -= limit % group
        keys = Expression("#PK = :partition", partition=partition)
        if after:
            keys = Expression("#PK = :partition AND #SK > :after", partition=partition, after=after)
        reply = await reads.query_page(self.table.dynamo, self.table.name, keys, Limit=limit)
        weights = [json_weight(msgspec.json.encode(item)) for item in reply["Items"]]
        if weights:
            self._heaviest[role] = max(weights)
        return Page(list(map(entry_in, reply["Items"])), sum(weights), not reply.get("LastEvaluatedKey"))

    @asynccontextmanager
    async def turn_at(self, subject: str) -> AsyncIterator[None]:
        """Transactions that check the same item cancel each other, so those of one subject go in turn."""
        if subject not in self._turns:
            self._turns[subject] = anyio.Lock(fast_acquire=True)
        self._waiting[subject] += 1
        try:
            async with self._turns[subject]:
                yield
        finally:
            self._waiting[subject] -= 1
            if not self._waiting[subject]:
                del self._waiting[subject], self._turns[subject]
