"""Values under keys, in the scratch database. Nothing here holds more than a page, or the loop for long."""

import heapq
import itertools
import pickle
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import anyio

from tailrace.dynamo.weights import pickle_weight, portions
from tailrace.plan.values import Key, pack, unpack

# One table serves every multimap, since SQLite takes longer to make a table the more there are. The values
# stay out of the index, where a large one would be read at each comparison.
SCHEMA = """
    CREATE TABLE entries (serial INTEGER PRIMARY KEY, multimap INT, key BLOB, weight INT, value BLOB);
    CREATE INDEX by_key ON entries (multimap, key, serial, weight);
"""
_PAGE = 500
_KEYS_PER_TURN = 16

StoredEntry: TypeAlias = tuple[bytes, int, bytes]
"""A value as it stands on disk: its packed key, its weight and its pickle."""


class Entry(NamedTuple):
    """A value that is ready to be stored. Any thread may make one."""

    multimap: "DiskMultimap"
    key: Key
    weight: int
    pickled: bytes
    only_in: "DiskMultimap | None" = None  # it is stored only if that has its key


class KeyLoad(NamedTuple):
    """How much a key has under it."""

    packed: bytes
    values: int  # counted no further than a page
    heaviest: int


class DiskMultimap:
    """Values under keys, any number to a key, kept in the order in which they came."""

    def __init__(self, database: sqlite3.Connection, number: int, page_weight: int) -> None:
        self.heaviest = 0  # the greatest weight of any value that it has had
        self._database = database
        self._number = number
        self._page_weight = page_weight

    def entry(self, key: Key, value: Any, only_in: "DiskMultimap | None" = None) -> Entry:
        pickled = pickle.dumps(value)
        return Entry(self, key, pickle_weight(pickled), pickled, only_in)

    def insert(self, entry: Entry) -> None:
        self.heaviest = max(self.heaviest, entry.weight)
        row = (self._number, pack(entry.key), entry.weight, entry.pickled)
        self._database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)", row)

    def add(self, values: Iterable[tuple[Key, Any]]) -> None:
        for key, value in values:
            self.insert(self.entry(key, value))

    def insert_stored(self, entries: Sequence[StoredEntry]) -> None:
        """Takes what `stored_entries` has given, in any process."""
        self.heaviest = max([self.heaviest, *map(itemgetter(1), entries)])
        self._database.executemany(f"INSERT INTO entries VALUES (NULL, {self._number}, ?, ?, ?)", entries)

    def stored_entries(self) -> Iterator[StoredEntry]:
        """Yields every value, those of a key in their order."""
        query = (
            "SELECT key, serial, weight, value FROM entries "
            "WHERE multimap = ? AND (key, serial) > (?, ?) ORDER BY key, serial"
        )
        after = (b"", 0)
        while True:
            with closing(self._database.execute(query, (self._number, *after))) as rows:
                page: list[Any] = next(portions(rows, itemgetter(2), self._page_weight, _PAGE), [])
            if not page:
                return
            yield from ((key, weight, value) for key, _, weight, value in page)
            after = page[-1][:2]

    async def clear(self) -> None:
        page = "SELECT serial FROM entries WHERE multimap = ? LIMIT ?"
        while self:
            most = min(_PAGE, 1 + self._page_weight // self.heaviest)
            self._database.execute(f"DELETE FROM entries WHERE serial IN ({page})", (self._number, most))
            await anyio.lowlevel.checkpoint()

    def __bool__(self) -> bool:
        query = "SELECT 1 FROM entries WHERE multimap = ? LIMIT 1"
        return bool(self._database.execute(query, (self._number,)).fetchall())

    def __contains__(self, key: object) -> bool:
        if not self.heaviest or not isinstance(key, tuple):
            return False
        query = "SELECT 1 FROM entries WHERE multimap = ? AND key = ? LIMIT 1"
        return bool(self._database.execute(query, (self._number, pack(key))).fetchall())

    def get(self, key: Key) -> list[Any]:
        """Returns all of a key's values, where there can be only a few."""
        if not self.heaviest:
            return []
        query = "SELECT value FROM entries WHERE multimap = ? AND key = ? ORDER BY serial"
        rows = self._database.execute(query, (self._number, pack(key))).fetchall()
        return [pickle.loads(value) for (value,) in rows]

    async def stream(self, key: Key) -> AsyncIterator[Any]:
        """Yields a key's values, with only a page of them in memory."""
        query = (
            "SELECT serial, weight, value FROM entries "
            "WHERE multimap = ? AND key = ? AND serial > ? ORDER BY serial"
        )
        after = 0
        while True:
            with closing(self._database.execute(query, (self._number, pack(key), after))) as rows:
                page: list[Any] = next(portions(rows, itemgetter(1), self._page_weight, _PAGE), [])
                is_last = rows.fetchone() is None
            for _, _, value in page:
                yield pickle.loads(value)
            if is_last:
                return
            after = page[-1][0]
            await anyio.lowlevel.checkpoint()

    def key_loads(self) -> Iterator[KeyLoad]:
        """Yields each key once, in order. No query stays open, so a reader that fails leaves none behind."""
        query = f"SELECT key, weight FROM entries WHERE multimap = ? AND key > ? ORDER BY key LIMIT {_PAGE}"
        after = b""
        while page := self._database.execute(query, (self._number, after)).fetchall():
            loads = []
            for packed, rows in itertools.groupby(page, itemgetter(0)):
                weights = [weight for _, weight in rows]
                loads.append(KeyLoad(packed, len(weights), max(weights)))
            if len(page) == _PAGE:
                cut_short = loads.pop()  # the next page starts with it, unless it has filled this one
                if not loads:
                    loads.append(cut_short._replace(heaviest=self.heaviest))
            yield from loads
            after = loads[-1].packed

    def keys_in_order(self) -> AsyncIterator[Key]:
        return keys_of(self)

    async def count_keys(self) -> int:
        count = 0
        for _ in self.key_loads():
            count += 1
            if count % _PAGE == 0:
                await anyio.lowlevel.checkpoint()
        return count


async def weighed_keys(*multimaps: DiskMultimap, held: int = 1) -> AsyncIterator[tuple[Key, int]]:
    """Yields each key that any of them has, once, in order, with the weight of `held` values of each."""
    merged = heapq.merge(*(multimap.key_loads() for multimap in multimaps))
    for count, (packed, loads) in enumerate(itertools.groupby(merged, itemgetter(0))):
        if count % _KEYS_PER_TURN == 0:
            await anyio.lowlevel.checkpoint()
        yield unpack(packed), sum(load.heaviest * min(load.values, held) for load in loads)


async def keys_of(*multimaps: DiskMultimap) -> AsyncIterator[Key]:
    """Yields each key that any of them has, once, in order."""
    async for key, _ in weighed_keys(*multimaps):
        yield key


class KeyChunk(NamedTuple):
    """Keys whose rows are handled together."""

    keys: list[Key]
    weight: int


async def key_chunks(
    keys: AsyncIterator[tuple[Key, int]], room: Callable[[], int], most: int
) -> AsyncIterator[KeyChunk]:
    """Yields weighed keys in chunks of at most `most`. Only a chunk of one key can exceed the room."""
    chunk: list[Key] = []
    total = 0
    async for key, weight in keys:
        if chunk and (total + weight > room() or len(chunk) == most):
            yield KeyChunk(chunk, total)
            chunk = []
            total = 0
        chunk.append(key)
        total += weight
    if chunk:
        yield KeyChunk(chunk, total)
