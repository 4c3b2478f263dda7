"""Adding up shares in memory, so that a backfill puts a few values on disk for a row of many items."""

import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from operator import itemgetter

import msgspec

from tailrace.dynamo.images import Image, Side, images_of
from tailrace.dynamo.weights import value_weight
from tailrace.errors import BadRecord
from tailrace.operators.aggregate.row_state import best
from tailrace.operators.aggregate.shares import Part, Share, TopEntry, ValueId, parts_of
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Feed, Top
from tailrace.plan.values import EXACT, Key, Scalar
from tailrace.rows.keys import rows_for
from tailrace.rows.layout import RowLayout

# Roughly the bytes that each takes, beside its texts.
_ROW_WEIGHT = 700
_VALUE_WEIGHT = 250
_SPARE_ENTRIES = 4  # a top's candidates are sorted once they are twice its size, and so many more


class Subtotal(msgspec.Struct, gc=False):
    """What some of a row's items give it together. Amounts and entries are by their aggregate's place."""

    fields: dict[str, Scalar]
    amounts: dict[int, int | Decimal]
    entries: dict[int, list[TopEntry]]
    values: dict[ValueId, int]
    item_count: int = 0  # how many amounts were added up


class RowSubtotals:
    """The subtotals of one view's rows. Only for a view that retains nothing, as that needs each share."""

    def __init__(self, layout: RowLayout, keeps_every_entry: bool) -> None:
        """A verify `keeps_every_entry`: it sets aside those that change later, and needs the next best."""
        self._view = layout.view
        self._plain_feed = _plain_feed(layout)
        self._has_owners = not layout.view.storage.owns_items
        aggregates = layout.view.stream_aggregates
        self._tops = {place: top for place, top in enumerate(aggregates) if isinstance(top, Top)}
        self._most_entries = {
            place: math.inf if keeps_every_entry else 2 * (top.size or 1) + _SPARE_ENTRIES
            for place, top in self._tops.items()
        }
        self._keeps_every_entry = keeps_every_entry
        self._rows: dict[Key, Subtotal] = {}
        self._rows_by_fields: dict[object, Subtotal] = {}  # by what the plain feed's items bind
        self._weight_of_rows = 0
        self._entry_count = 0
        self._heaviest_entry = 0

    @property
    def weight(self) -> int:
        return self._weight_of_rows + self._entry_count * self._heaviest_entry

    def add(self, key: Key, share: Share) -> None:
        row = self._row(key, share.fields)
        self._add_parts(row, share.all_parts)
        for value, items in share.values.items():
            self._add_value(row, value, items)

    def add_plain(self, records: Sequence[LogRecord]) -> Sequence[LogRecord]:
        """A backfill spends most of its time here, so a row's key is made once and not for each item."""
        feed = self._plain_feed
        if feed is None:
            return records
        bound_by = itemgetter(*feed.binding.values())
        others = []
        for record in records:
            try:
                if not self._add_if_plain(feed, record, bound_by):
                    others.append(record)
            except BadRecord:
                others.append(record)  # the long way makes its dead letter
        return others

    def _add_if_plain(self, feed: Feed, record: LogRecord, bound_by: Callable[[Image], object]) -> bool:
        view = self._view
        _, image = images_of(feed.entity, record)
        if image is None or image.fault or (feed.where and not feed.where.holds(image)):
            return False
        if self._has_owners and images_of(view.rows, record)[Side.NEW] is not None:
            return False
        parts, _ = parts_of(view.stream_aggregates, feed, image.key, image)
        for place in self._tops:
            entry = parts.get(place)
            if isinstance(entry, TopEntry) and entry.indexed:
                return False
        bound = bound_by(image)
        if parts and bound not in self._rows_by_fields:
            for key, fields in rows_for(view, feed, image.key, image).items():
                self._rows_by_fields[bound] = self._row(key, fields)
        if not parts or bound not in self._rows_by_fields:
            return False
        self._add_parts(self._rows_by_fields[bound], parts.items())
        return True

    def merge(self, key: Key, other: Subtotal) -> None:
        row = self._row(key, other.fields)
        for place, amount in other.amounts.items():
            row.amounts[place] = EXACT.add(row.amounts.get(place, 0), amount)
        row.item_count += other.item_count
        for place, entries in other.entries.items():
            for entry in entries:
                self._add_entry(row, place, entry)
        for value, items in other.values.items():
            self._add_value(row, value, items)

    def take(self) -> dict[Key, Subtotal]:
        rows = self._rows
        self._rows = {}
        self._rows_by_fields = {}
        self._weight_of_rows = self._entry_count = self._heaviest_entry = 0
        if not self._keeps_every_entry:
            for row in rows.values():
                for place, entries in row.entries.items():
                    if len(entries) > (self._tops[place].size or 1):
                        row.entries[place] = best(self._tops[place], entries)
        return rows

    def _row(self, key: Key, fields: dict[str, Scalar]) -> Subtotal:
        if key not in self._rows:
            self._rows[key] = Subtotal(fields, amounts={}, entries={}, values={})
            self._weight_of_rows += _ROW_WEIGHT + value_weight(fields)
        return self._rows[key]

    def _add_parts(self, row: Subtotal, parts: Iterable[tuple[int, Part]]) -> None:
        amounts = row.amounts
        for place, part in parts:
            if isinstance(part, TopEntry):
                self._add_entry(row, place, part)
                continue
            total = amounts.get(place, 0)
            are_ints = type(part) is int and type(total) is int
            amounts[place] = total + part if are_ints else EXACT.add(total, part)
            row.item_count += 1

    def _add_entry(self, row: Subtotal, place: int, entry: TopEntry) -> None:
        entries = row.entries.setdefault(place, [])
        entries.append(entry)
        self._entry_count += 1
        weight = len(entry.rank) + value_weight(entry.values)
        if weight > self._heaviest_entry:
            self._heaviest_entry = weight
        if len(entries) > self._most_entries[place]:
            row.entries[place] = best(self._tops[place], entries)
            self._entry_count -= len(entries) - len(row.entries[place])

    def _add_value(self, row: Subtotal, value: ValueId, items: int) -> None:
        if value not in row.values:
            self._weight_of_rows += _VALUE_WEIGHT
        row.values[value] = row.values.get(value, 0) + items


def _plain_feed(layout: RowLayout) -> Feed | None:
    """Returns the view's only feed, if a sound item gives one share through it and nothing more."""
    view = layout.view
    feed = view.feeds[0]
    if len(view.feeds) > 1 or view.operators != ("aggregate",):
        return None
    if feed.element or feed.each or feed.one_to_one or feed.entity.view or not feed.binding:
        return None
    if view.distincts or view.expiry or layout.index_keys:
        return None
    if any(isinstance(top, Top) and top.refill_from == "index" for top in view.stream_aggregates):
        return None
    return feed
