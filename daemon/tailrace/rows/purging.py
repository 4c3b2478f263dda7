"""Finding the rows of a definition that is no longer kept, and removing them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import anyio
import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.guarded import send_each
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.tables import describe_table, table_plan
from tailrace.errors import Superseded
from tailrace.plan.entities import BOOKKEEPING_PREFIX, STAMP, TablePlan
from tailrace.plan.values import Item, Key
from tailrace.rows.examples import Examples
from tailrace.rows.stamps import epoch_of, read_stamp
from tailrace.state.entry_keys import entries_prefix
from tailrace.state.footprints import Footprint
from tailrace.state.keys import shadow_prefix, top_index_prefix
from tailrace.state.mutation_records import MutationFootprint
from tailrace.state.stored_tables import InTable, may_share_table
from tailrace.state.table import StateTable
from tailrace.state.value_keys import expiry_partition, values_prefix

Receive: TypeAlias = Callable[[TablePlan, list[tuple[Key, Item]]], Awaitable[None]]
ReadTable: TypeAlias = Callable[
    [TablePlan, Callable[[ScanPage], Awaitable[None]], Callable[[Key], bool]], Awaitable[None]
]
"""Hands over a table's items: at least those whose key passes the test."""


@dataclass(frozen=True)
class RowFinder:
    """Scans for the items that fit a footprint."""

    state: StateTable
    table_of: Callable[[InTable], str]  # gives the real name of a footprint's table
    segments: int
    read_table: ReadTable  # scans one of the application's tables, or reads its export
    # Gives where other projections keep their rows. Most finders never need to know.
    others: Callable[[], Sequence[Footprint]] = tuple

    async def scan(self, footprint: Footprint, receive: Receive) -> None:
        """Passes on the footprint's rows, a page at a time. A table that is gone has none."""
        description = await describe_table(self.state.dynamo, self.table_of(footprint))
        if description is None:
            return
        table = table_plan(description)
        shape = footprint.shape(table)
        if shape is None:
            return

        async def receive_page(page: ScanPage) -> None:
            items = [(key, msgspec.json.decode(raw)) for key, raw in page if shape.fits(key)]
            await receive(table, [(key, item) for key, item in items if _is_row_of(footprint, item)])

        await self.read_table(table, receive_page, shape.fits)

    async def scan_bookkeeping(self, name: str, receive: Receive) -> None:
        """Passes on a view's shadows, value counts, expiry marks, entries and top index."""
        prefixes = (shadow_prefix(name), top_index_prefix(name), values_prefix(name), entries_prefix(name))
        marks = expiry_partition(name)
        table = self.state.schema

        async def receive_page(page: ScanPage) -> None:
            its_own = [(key, raw) for key, raw in page if str(key[0]).startswith(prefixes) or key[0] == marks]
            await receive(table, [(key, msgspec.json.decode(raw)) for key, raw in its_own])

        await reads.scan(self.state.dynamo, table, self.segments, receive_page)

    def is_surely_ours(
        self, footprint: Footprint | MutationFootprint, table: TablePlan, key: Key, item: Item
    ) -> bool:
        """Returns whether this deployment stamped the item, and no other projection of it may have.

        A stamp names the state table, but not the projection.
        """
        if epoch_of(item) != self.state.epoch:
            return False
        for other in self.others():
            if not may_share_table(other, footprint):
                continue
            shape = other.shape(table)
            if shape and shape.fits(key) and _is_row_of(other, item):
                return False
        return True


def _is_row_of(footprint: Footprint, item: Item) -> bool:
    """Returns whether an item at one of the footprint's keys is of its kind: an owner, or a view's row."""
    stamp = read_stamp(item)
    is_owner = bool(stamp and stamp.owner)
    if footprint.storage.owns_items:
        return not is_owner
    if footprint.tag:
        attribute, *tag_values = footprint.tag
        if item.get(attribute, {}).get("S") not in tag_values:
            return False
    return is_owner or any(name in item for name in footprint.attributes)


def holds_lookups(footprint: Footprint, item: Item) -> bool:
    """Whether it is an owner with looked-up fields. They need no stamp: a lookup replaces what it finds."""
    return not footprint.storage.owns_items and any(name in item for name in footprint.looked_up)


def without_lookups(footprint: Footprint, table: TablePlan, key: Key) -> Action:
    """Returns the update that takes them off."""
    exists = Expression("attribute_exists(#key)", {"key": table.key[0].name})
    change = actions.assignment({}, footprint.looked_up)
    return actions.update(table.name, encode_key(table, key), change, exists)


@dataclass
class Purge:
    """A removal of rows, with a count of what became of them."""

    finder: RowFinder
    guard: Action | None = None  # None for a dry run
    deleted: Examples = field(default_factory=Examples)
    stripped: Examples = field(default_factory=Examples)  # they hold others' attributes too
    unknown: Examples = field(default_factory=Examples)  # left alone, since they may be someone else's
    _turn: anyio.Lock = field(default_factory=anyio.Lock)  # among the segments of its scans

    async def remove(self, footprint: Footprint, spare: Callable[[str, Key], bool] | None = None) -> None:
        """Removes the footprint's rows, except those for whose table and key `spare` returns True."""

        async def receive(table: TablePlan, items: list[tuple[Key, Item]]) -> None:
            writes = []
            for key, item in items:
                if spare and spare(table.name, key):
                    continue
                if self.finder.is_surely_ours(footprint, table, key, item):
                    writes.append(self._removal(footprint, table, key, item))
                elif holds_lookups(footprint, item) and epoch_of(item) is None:
                    self.stripped.add(table, key)
                    writes.append(without_lookups(footprint, table, key))
                else:
                    self.unknown.add(table, key)
            await self.send(writes)

        await self.finder.scan(footprint, receive)

    def _removal(self, footprint: Footprint, table: TablePlan, key: Key, item: Item) -> Action:
        """Returns the delete of the row, or the update that takes only our attributes off it."""
        address = encode_key(table, key)
        names = [name for name in item if name not in address]
        written = {*footprint.attributes, *footprint.lingering}
        ours = [name for name in names if name in written or name.startswith(BOOKKEEPING_PREFIX)]
        still_ours = Expression("#stamp.#e = :epoch", {"stamp": STAMP}, epoch=self.finder.state.epoch)
        if ours == names and footprint.storage.owns_items:
            self.deleted.add(table, key)
            return actions.delete(table.name, address, still_ours)
        self.stripped.add(table, key)
        return actions.update(table.name, address, actions.assignment({}, ours), still_ours)

    async def send(self, writes: list[Action]) -> None:
        """Sends the writes under the guard, except those whose own condition fails. A dry run sends none."""
        if self.guard is None or not writes:
            return
        try:
            await send_each(
                self.finder.state.dynamo, actions.table_of(writes[0]), self.guard, writes, self._turn
            )
        except ConditionFailed:
            raise Superseded("a later rebuild took over") from None

    def lines(self, dry_run: bool) -> list[str]:
        """Returns the report of what was removed, or of what would be."""
        deleted = "deleted"
        stripped = "stripped"
        if dry_run:
            deleted = "would delete"
            stripped = "would strip"
        lines = [self.deleted.sentence(deleted)]
        if self.stripped.count:
            lines.append(self.stripped.sentence(f"{stripped} tailrace's attributes from"))
        if self.unknown.count:
            lines.append(self.unknown.sentence("cannot tell whose they are, and leaves"))
        return lines
