"""Refilling a top that has lost an entry, from where its candidates are listed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tailrace.dynamo import reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import decode_key, encode_key
from tailrace.dynamo.images import image_of
from tailrace.operators.aggregate.derive import AggregateDeriver
from tailrace.operators.aggregate.row_state import RowState, best
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.aggregate.top_index import SPARE_ENTRIES, first_entries
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.keys import KEY_BYTES, fits_key
from tailrace.plan.members import Top
from tailrace.plan.values import Item, Key, Values
from tailrace.rows.layout import RowLayout

_PAGE_GROWTH = 4  # while a filter leaves too few entries in each page
_LARGEST_PAGE = 1000


@dataclass(frozen=True)
class Refiller:
    """Reads a top's live entries again, from the source's partition and the top index."""

    layout: RowLayout
    context: OperatorContext
    deriver: AggregateDeriver

    async def refilled(self, key: Key, fields: Values, row: RowState, tops: Sequence[Top]) -> RowState:
        """The row must have been read before this, and be written only if it is still unchanged."""
        entries = dict(row.tops)
        for top in tops:
            candidates = []
            if top.refill_from == "partition":
                candidates = await self._from_partition(top, key, fields)
            candidates += await first_entries(self.layout, top, key)
            entries[top.attribute] = best(top, candidates)
        return replace(row, tops=entries)

    async def only_entry(self, top: Top, key: Key, fields: Values) -> list[TopEntry]:
        """The live part of a top that lists no candidates, since it has at most one."""
        if not top.has_live_part:
            return []
        entity = top.feed.entity
        source_key = entity.key.render(_source_fields(top, fields))
        if not all(map(fits_key, source_key, KEY_BYTES)):
            return []
        dynamo = self.layout.state_table.dynamo
        item = await reads.get(dynamo, entity.table.name, encode_key(entity.table, source_key))
        if not item:
            return []
        return await self.context.derive(partial(self._entries, top, key, [item]))

    async def _from_partition(self, top: Top, key: Key, fields: Values) -> list[TopEntry]:
        keys = _partition_query(top, fields)
        if keys is None:
            return []
        dynamo = self.layout.state_table.dynamo
        size = top.size or 1
        limit = size + SPARE_ENTRIES
        found: list[TopEntry] = []
        start = None
        while True:
            page = await reads.query_page(
                dynamo,
                top.feed.entity.table.name,
                keys,
                start,
                ScanIndexForward=not top.descending,
                Limit=limit,
            )
            entries = await self.context.derive(partial(self._entries, top, key, page["Items"]))
            found += [entry for entry in entries if not entry.indexed]
            start = page.get("LastEvaluatedKey")
            if not start or len(found) >= size:
                return found
            limit = min(limit * _PAGE_GROWTH, _LARGEST_PAGE)

    def _entries(self, top: Top, row: Key, items: list[Item]) -> list[TopEntry]:
        """The entries that these source items have in one row's top."""
        entries = []
        for item in items:
            image = image_of(top.feed.entity, decode_key(top.feed.entity.table, item), item)
            entries += self.deriver.entries_of(top, row, image)
        return entries


def _source_fields(top: Top, fields: Values) -> Values:
    """The row's key fields, under the source's names for them."""
    return {theirs: fields[ours] for ours, theirs in top.feed.binding.items()}


def _partition_query(top: Top, fields: Values) -> Expression | None:
    """The key condition for the row's source items, or None if no such partition can exist."""
    partition, sort = top.feed.entity.key.templates
    value = partition.render(_source_fields(top, fields))
    if not fits_key(value, KEY_BYTES[0]):
        return None
    names = {"pk": partition.attribute, "sk": sort.attribute}
    if sort.prefix:
        return Expression("#pk = :pk AND begins_with(#sk, :prefix)", names, pk=value, prefix=sort.prefix)
    return Expression("#pk = :pk", names, pk=value)
