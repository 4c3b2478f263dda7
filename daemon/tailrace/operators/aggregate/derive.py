"""From a source image to its shares of aggregate rows, and its items in the top index."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from tailrace.dynamo.codec import encode
from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.aggregate.shares import Share, TopEntry, shares
from tailrace.operators.aggregate.top_index import TOP_INDEX, index_item
from tailrace.operators.aggregate.value_counts import VALUE_COUNTS, Occurrences, count_key
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Top
from tailrace.plan.values import Item, Key, Values
from tailrace.rows.content import EXPIRES, SharingEncoder
from tailrace.rows.layout import RowLayout, require_storable
from tailrace.rows.owners import owner_faults
from tailrace.rows.source_items import as_source

AGGREGATE_ROWS = "aggregate rows"


class Derived(msgspec.Struct, frozen=True):
    """What one image gives. With a fault it gives nothing, so that a row and its index always agree."""

    shares: dict[Key, Share]
    index_items: dict[Key, Item]
    fault: BadRecord | None = None


NOTHING = Derived({}, {})


class AggregateDeriver:
    """Turns images into shares."""

    def __init__(self, layout: RowLayout) -> None:
        self._layout = layout
        self._view = layout.view
        self._aggregates = layout.view.stream_aggregates
        self._tops = {place: top for place, top in enumerate(self._aggregates) if isinstance(top, Top)}
        self._has_row_rules = bool(layout.view.expiry or layout.index_keys)

    def derive(self, image: Image | None) -> Derived:
        if image is None or (image.entity.view and as_source(image) is None):
            return NOTHING
        try:
            if image.fault:
                image.require_usable()
            found = shares(self._view, self._aggregates, image)
            if self._has_row_rules or (self._tops and _has_indexed_entry(found)):
                return Derived(found, self._checked_index_items(found))
            return Derived(found, {})
        except BadRecord as fault:
            return Derived({}, {}, fault.with_traceback(None))

    def _checked_index_items(self, found: dict[Key, Share]) -> dict[Key, Item]:
        """Returns the shares' items in the top index. Raises `BadRecord` if a row cannot take its share."""
        index_items: dict[Key, Item] = {}
        encoders: defaultdict[int, SharingEncoder] = defaultdict(SharingEncoder)
        for row, share in found.items():
            time = self._layout.expiry.compute(row) if self._view.expiry else None
            if self._layout.index_keys:
                self._layout.require_indexable(self._top_level_values(share))
            index_items |= self._index_items(row, share, encoders, time)
        return index_items

    def entries_of(self, top: Top, row: Key, image: Image | None) -> list[TopEntry]:
        """The image's entries in one row's top."""
        share = self.derive(image).shares.get(row)
        if share is None:
            return []
        return share.entries_at(self._aggregates.index(top))

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        row_shares: dict[Key, Share] = {}
        index_items: dict[Key, Item] = {}
        fault = None
        for entity in self._view.sources:
            derived = self.derive(images_of(entity, record)[side])
            row_shares |= derived.shares
            index_items |= derived.index_items
            fault = fault or derived.fault
        fault = fault or owner_faults(self._view, record)[side]
        rows: dict[str, Mapping[Key, Any]] = {AGGREGATE_ROWS: row_shares, TOP_INDEX: index_items}
        if self._view.distincts:
            rows[VALUE_COUNTS] = self.value_counts(row_shares)
        return Contribution(rows, fault)

    def value_counts(self, row_shares: Mapping[Key, Share]) -> dict[Key, Occurrences]:
        """Returns what these shares add to each value count."""
        return {
            count_key(self._view, row, value): Occurrences(times, self._layout.expiry.compute(row))
            for row, share in row_shares.items()
            for value, times in share.values.items()
        }

    def _index_items(
        self, row: Key, share: Share, encoders: dict[int, SharingEncoder], time: int | None
    ) -> dict[Key, Item]:
        """Returns the items that list the share's entries. Raises `BadRecord` if one is too big."""
        items = {}
        for place, entry in share.all_parts:
            if isinstance(entry, TopEntry) and entry.indexed:
                key, item = index_item(self._layout, self._tops[place], row, entry, encoders[place])
                if time:
                    item[EXPIRES] = encode(time)
                require_storable(item)
                items[key] = item
        return items

    def _top_level_values(self, share: Share) -> Values:
        """What the share could put on the row itself, and not in a list."""
        values = {attribute: share.fields[name] for name, attribute in self._view.key_attributes.items()}
        for place, entry in share.all_parts:
            if isinstance(entry, TopEntry) and not self._tops[place].is_list:
                values |= entry.values
        return values


def _has_indexed_entry(found: dict[Key, Share]) -> bool:
    for share in found.values():
        for _, part in share.all_parts:
            if isinstance(part, TopEntry) and part.indexed:
                return True
    return False
