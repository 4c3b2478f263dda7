"""Adding up shares in memory, so that a backfill puts a few values on disk for a row of many items."""

from collections.abc import Sequence
from decimal import Decimal

import msgspec

from tailrace.dynamo.weights import value_weight
from tailrace.operators.aggregate.row_state import best
from tailrace.operators.aggregate.shares import Share, TopEntry, ValueId
from tailrace.plan.members import Aggregate, Top
from tailrace.plan.values import EXACT, Key, Scalar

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

    def __init__(self, aggregates: Sequence[Aggregate], keeps_every_entry: bool) -> None:
        """A verify `keeps_every_entry`: it sets aside those that change later, and needs the next best."""
        self._tops = {place: top for place, top in enumerate(aggregates) if isinstance(top, Top)}
        self._keeps_every_entry = keeps_every_entry
        self._rows: dict[Key, Subtotal] = {}
        self._weight_of_rows = 0
        self._entry_count = 0
        self._heaviest_entry = 0

    @property
    def weight(self) -> int:
        return self._weight_of_rows + self._entry_count * self._heaviest_entry

    def add(self, key: Key, share: Share) -> None:
        row = self._rows.get(key) or self._new_row(key, share.fields)
        for place, part in share.all_parts:
            if isinstance(part, TopEntry):
                self._add_entry(row, place, part)
            else:
                row.amounts[place] = EXACT.add(row.amounts.get(place, 0), part)
                row.item_count += 1
        for value, items in share.values.items():
            self._add_value(row, value, items)

    def merge(self, key: Key, other: Subtotal) -> None:
        row = self._rows.get(key) or self._new_row(key, other.fields)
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
        self._weight_of_rows = self._entry_count = self._heaviest_entry = 0
        if not self._keeps_every_entry:
            for row in rows.values():
                for place, entries in row.entries.items():
                    if len(entries) > (self._tops[place].size or 1):
                        row.entries[place] = best(self._tops[place], entries)
        return rows

    def _new_row(self, key: Key, fields: dict[str, Scalar]) -> Subtotal:
        row = Subtotal(fields, amounts={}, entries={}, values={})
        self._rows[key] = row
        self._weight_of_rows += _ROW_WEIGHT + value_weight(fields)
        return row

    def _add_entry(self, row: Subtotal, place: int, entry: TopEntry) -> None:
        entries = row.entries.setdefault(place, [])
        entries.append(entry)
        self._entry_count += 1
        self._heaviest_entry = max(self._heaviest_entry, len(entry.rank) + value_weight(entry.values))
        top = self._tops[place]
        if len(entries) > 2 * (top.size or 1) + _SPARE_ENTRIES and not self._keeps_every_entry:
            row.entries[place] = best(top, entries)
            self._entry_count -= len(entries) - len(row.entries[place])

    def _add_value(self, row: Subtotal, value: ValueId, items: int) -> None:
        if value not in row.values:
            self._weight_of_rows += _VALUE_WEIGHT
        row.values[value] = row.values.get(value, 0) + items
