"""The items of a cut, in the scratch database."""

import pickle
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing

import anyio
import msgspec

from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.weights import json_weight, portions
from tailrace.plan.values import Key, pack, unpack

_BUNDLE_BYTES = 32 << 10  # scanned items are stored together, since a row for each costs more than its scan
_PAGE_ITEMS = 250


class TableSnapshot:
    """The items of a scan, with those that changed during it replaced by their last image."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database = database
        self._scanned = f"{name}_scanned"
        self._changed = f"{name}_changed"
        self._has_changes = False
        database.execute(f"CREATE TABLE {self._scanned} (bundle BLOB)")
        database.execute(f"CREATE TABLE {self._changed} (key BLOB PRIMARY KEY, item BLOB)")

    def add_scanned(self, items: Sequence[tuple[Key, bytes]]) -> None:
        bundles = portions(items, lambda item: len(item[1]), _BUNDLE_BYTES, _PAGE_ITEMS)
        rows = ((pickle.dumps(bundle),) for bundle in bundles)
        self._database.executemany(f"INSERT INTO {self._scanned} VALUES (?)", rows)

    def add_changed(self, items: Sequence[tuple[Key, bytes]]) -> None:
        """Keeps each item's latest image. An empty one is a deletion."""
        self._has_changes |= bool(items)
        rows = ((pack(key), item) for key, item in items)
        self._database.executemany(f"REPLACE INTO {self._changed} VALUES (?, ?)", rows)

    async def pages(self, room: int) -> AsyncIterator[ScanPage]:
        """Yields the items. No query stays open between pages, so a reader that fails leaves none behind."""
        for pages in (self._scanned_pages(room), self.changed_pages(room)):
            for page in pages:
                yield [(key, msgspec.Raw(item)) for key, item in page if item]
                await anyio.lowlevel.checkpoint()

    def changed_pages(self, room: int) -> Iterator[list[tuple[Key, bytes]]]:
        """Yields the last image of each item that changed, which is empty if it was deleted."""
        query = f"SELECT rowid, key, item FROM {self._changed} WHERE rowid > ? ORDER BY rowid"
        after = 0
        while True:
            with closing(self._database.execute(query, (after,))) as rows:
                page = next(portions(rows, lambda row: json_weight(row[2]), room, _PAGE_ITEMS), None)
            if page is None:
                return
            yield [(unpack(key), item) for _, key, item in page]
            after = page[-1][0]

    def _scanned_pages(self, room: int) -> Iterator[list[tuple[Key, bytes]]]:
        page: list[tuple[Key, bytes]] = []
        weight = 0
        for bundle in self._bundles():
            page += pickle.loads(bundle)
            weight += json_weight(bundle)
            if weight >= room or len(page) >= _PAGE_ITEMS:
                yield self._unchanged(page)
                page = []
                weight = 0
        yield self._unchanged(page)

    def _bundles(self) -> Iterator[bytes]:
        query = f"SELECT rowid, bundle FROM {self._scanned} WHERE rowid > ? ORDER BY rowid LIMIT 1"
        after = 0
        while rows := self._database.execute(query, (after,)).fetchall():
            after, bundle = rows[0]
            yield bundle

    def _unchanged(self, items: list[tuple[Key, bytes]]) -> list[tuple[Key, bytes]]:
        if not self._has_changes:
            return items
        keys = [pack(key) for key, _ in items]
        query = f"SELECT key FROM {self._changed} WHERE key IN ({', '.join('?' * len(keys))})"
        changed = {key for (key,) in self._database.execute(query, keys)}
        return [item for key, item in zip(keys, items, strict=True) if key not in changed]
