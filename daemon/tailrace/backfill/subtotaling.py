"""Folding before spilling: an output's contributions are added up in memory, and only the sums stored.

When the room is full, the subtotals go to disk in batches, each of one bucket of keys. At the end each bucket
is added up by itself, so that most rows are left with one value.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from zlib import crc32

import anyio

from tailrace.backfill.multimap import DiskMultimap, Entry
from tailrace.backfill.spill import Spill
from tailrace.operators.protocols import Subtotals
from tailrace.plan.values import Key, pack

_BUCKETS = 32
_LEAST_TO_BATCH = 4 * _BUCKETS  # fewer subtotals than this are stored singly


class Subtotaling:
    """The way of one output's contributions to its multimap. All but `finish` may run on any thread."""

    def __init__(self, spill: Spill, subtotals: Subtotals, expected: DiskMultimap) -> None:
        self.subtotals = subtotals
        self._expected = expected
        self._batches = spill.multimap()  # by bucket
        self._spill = spill
        spill.subtotalers += 1

    @property
    def _is_full(self) -> bool:
        return self.subtotals.weight * self._spill.subtotalers > self._spill.memory.subtotals

    def make_room(self) -> Iterator[Entry]:
        """Yields what is to be stored in place of the subtotals, if they have filled their room."""
        if self._is_full:
            yield from self._in_batches()

    def _in_batches(self) -> Iterator[Entry]:
        rows = self.subtotals.take()
        if len(rows) < _LEAST_TO_BATCH:
            yield from self._singly(rows)
            return
        buckets: defaultdict[int, list[tuple[Key, Any]]] = defaultdict(list)
        while rows:
            key, subtotal = rows.popitem()
            buckets[crc32(pack(key)) % _BUCKETS].append((key, subtotal))
        while buckets:
            bucket, batch = buckets.popitem()
            yield self._batches.entry((bucket,), batch)

    async def finish(self) -> None:
        """Stores all that has been added."""
        if not self._batches:
            await self._store_singly()
            return
        await self._spill.store(self._in_batches())
        async for bucket in self._batches.keys_in_order():
            async for batch in self._batches.stream(bucket):
                for key, subtotal in batch:
                    self.subtotals.merge(key, subtotal)
                if self._is_full:
                    await self._store_singly()
                await anyio.lowlevel.checkpoint()
            await self._store_singly()
        await self._batches.clear()

    async def _store_singly(self) -> None:
        await self._spill.store(self._singly(self.subtotals.take()))

    def _singly(self, rows: dict[Key, Any]) -> Iterator[Entry]:
        for key, subtotal in rows.items():
            yield self._expected.entry(key, subtotal)
