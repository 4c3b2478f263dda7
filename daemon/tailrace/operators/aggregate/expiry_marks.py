"""Marks: for each folded row that expires, an item in the state table, in order of time.

A sweep finds the row's bookkeeping by it. It also fences a late creation of the row: each creation gives the
mark a new token, on condition of the one that it read, so it fails if the row has come and gone since.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tailrace import backoff
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode
from tailrace.operators.comparison import Row
from tailrace.operators.expiring import write_each
from tailrace.plan.values import Item, Key
from tailrace.rows.layout import RowLayout
from tailrace.state.fence import Fence
from tailrace.state.keys import state_key, top_index_partition
from tailrace.state.table import ABSENT
from tailrace.state.value_keys import expiry_partition, expiry_sort_key

_REMEMBERED_ROWS = 2000


class Claim(NamedTuple):
    """The write of a mark that goes with its row's creation."""

    action: Action
    was_marked: bool  # so the row may have been created since it was found absent: look again


class ExpiryMarks:
    """Writes the marks of one view's rows."""

    def __init__(self, layout: RowLayout) -> None:
        self._layout = layout
        self._table = layout.state_table
        self._indexed = [top.attribute for top in layout.view.refilled_tops]
        self._marked: set[Key] = set()  # by this worker, lately

    def mark(self, key: Key, time: int, condition: Expression | None = None) -> Action:
        """It holds only digests of the key, since it may outlast a sparse row and the items behind that."""
        indexes = [top_index_partition(self._layout.view.name, name, key) for name in self._indexed]
        item = self._address(key, time) | {"indexes": encode(indexes), "token": encode(backoff.token())}
        return actions.put(self._table.name, item, condition)

    async def claim(self, key: Key, time: int) -> Claim:
        found = await reads.get(self._table.dynamo, self._table.name, self._address(key, time))
        if not found:
            return Claim(self.mark(key, time, ABSENT), was_marked=False)
        return Claim(self.mark(key, time, same_token(found)), was_marked=True)

    async def before_indexing(self, keys: Collection[Key], fence: Fence) -> list[Key]:
        """Marks rows whose top index is written before they are created. Returns those that are kept."""
        kept = await self._layout.expiry.kept(keys)
        unmarked = [key for key in kept if key not in self._marked]
        await self._write(unmarked, fence)
        if len(self._marked) + len(unmarked) > _REMEMBERED_ROWS:
            self._marked.clear()
        self._marked.update(unmarked[:_REMEMBERED_ROWS])
        return kept

    async def after_indexing(self, keys: Collection[Key], fence: Fence) -> None:
        """Marks again those that have expired meanwhile, since a sweep may have come before the writes."""
        kept = set(await self._layout.expiry.kept(keys))
        await self._write([key for key in keys if key not in kept], fence)

    async def before_load(self, rows: Sequence[Row], fence: Fence) -> None:
        """Marks the rows that were found, and those that the load has given any bookkeeping."""
        keys = [row.key for row in rows if row.found]
        if self._indexed or self._layout.view.distincts:
            times = await self._layout.expiry.times(row.key for row in rows if not row.found)
            keys += [key for key, time in times.items() if time and time >= fence.load_began]
        await self._write(keys, fence)

    async def _write(self, keys: list[Key], fence: Fence) -> None:
        times = await self._layout.expiry.times(keys)
        await write_each(fence, [self.mark(key, time) for key, time in times.items() if time])

    def _address(self, key: Key, time: int) -> Item:
        return state_key(expiry_partition(self._layout.view.name), expiry_sort_key(time, key))


def same_token(mark: Item) -> Expression:
    return Expression("#token = :token", token=mark["token"]["S"])
