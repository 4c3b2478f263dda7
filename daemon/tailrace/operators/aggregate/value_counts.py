"""Value counts: for each value of a row's distinct count, an item in the state table.

It says how many source items have the value, and whether one that has left the table keeps it counted. It
exists while either is so, and the row shows how many of these items it has.
"""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import msgspec

from tailrace.dynamo.codec import encode, encode_key
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.shares import ValueId
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import BookkeepingLocator, found_item, named_key
from tailrace.plan.members import HIDDEN_COUNT, Sum
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, digest, pack
from tailrace.rows.content import EXPIRES
from tailrace.rows.expiry import time_on
from tailrace.rows.layout import RowLayout
from tailrace.rows.writes import RowWriter
from tailrace.state.fence import Fence
from tailrace.state.table import from_item, to_item
from tailrace.state.value_keys import member_values_prefix, retaining_row_key, values_partition

VALUE_COUNTS = "value counts"

_COUNTS_IN_A_PAGE = 500


class ValueCount(msgspec.Struct, frozen=True):
    """The contents of one item. The defaults stand for none."""

    items: int = 0
    retained: bool = False

    @property
    def exists(self) -> bool:
        return self.items > 0 or self.retained


class Occurrences(NamedTuple):
    """What one image contributes to a value's count."""

    times: int
    expires: int | None  # the time of the row


class Totals(NamedTuple):
    """How many values one member has in one row."""

    live: int = 0  # those that some item in the table has
    gone: int = 0  # those that only count because they are retained
    retained: int = 0  # those that are retained, live or not

    @classmethod
    def in_row(cls, row: RowState, attribute: str) -> "Totals":
        retained = row.retained.sums
        parts = row.sums.get(attribute), retained.get(attribute), retained.get(HIDDEN_COUNT + attribute)
        return cls(*(int(part or 0) for part in parts))

    def plus(self, count: ValueCount, times: int = 1) -> "Totals":
        return Totals(
            self.live + times * (count.items > 0),
            self.gone + times * (count.retained and not count.items),
            self.retained + times * count.retained,
        )

    def put_in(self, row: RowState, member: Sum) -> RowState:
        name = member.attribute
        row = replace(row, sums=row.sums | {name: Decimal(self.live)})
        if not member.follows.retains:
            return row
        sums = row.retained.sums | {name: Decimal(self.gone), HIDDEN_COUNT + name: Decimal(self.retained)}
        return replace(row, retained=replace(row.retained, sums=sums))


def count_key(view: ViewPlan, row: Key, value: ValueId) -> Key:
    return values_partition(view.name, value.attribute, digest(*row)), value.digest


def count_in(item: Item | None) -> ValueCount:
    return from_item(item, ValueCount) if item else ValueCount()


def count_item(address: Item, count: ValueCount, expires: int | None) -> Item:
    item = to_item(address, count)
    if expires:
        item[EXPIRES] = encode(expires)
    return item


def retaining_row_note(layout: RowLayout, row: Key) -> Item:
    """Returns the item by which a load finds a row's retained values, should something delete the row."""
    address = encode_key(layout.state_table.schema, retaining_row_key(layout.view.name, digest(*row)))
    return address | {"of": encode(pack(row))}


def needs_notes(view: ViewPlan) -> bool:
    """Whether its rows need a `retaining_row_note`. One with a shadow is found by that."""
    return bool(view.retaining_distincts) and view.storage.holds_watermarks


async def recounted(layout: RowLayout, key: Key, row: RowState) -> RowState:
    """Returns the row with its distinct counts as its value counts give them."""
    for name, member in layout.view.distincts.items():
        totals = Totals()
        partition = values_partition(layout.view.name, name, digest(*key))
        async for item in layout.state_table.query(partition, Limit=_COUNTS_IN_A_PAGE):
            totals = totals.plus(count_in(item))
        row = totals.put_in(row, member)
    return row


class ValueCounts(BookkeepingLocator):
    """The counts of one view as an output: a backfill loads them, and verify compares them."""

    def __init__(self, layout: RowLayout, context: OperatorContext) -> None:
        view = layout.view
        self._members = {member_values_prefix(view.name, name): one for name, one in view.distincts.items()}
        super().__init__(context, *self._members)
        self._expiry = layout.expiry
        self._writer = RowWriter(context.table.dynamo, self._table)

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        writes = []
        for row in rows:
            found = found_item(row)
            items, expires = await _in_cut(row)
            wanted = self._loaded(self._member_of(row), count_in(found), items)
            if not wanted.exists or self._expiry.has_passed(expires):
                if found:
                    writes.append(self._writer.delete(row.key, revision=0))
            elif wanted != count_in(found) or expires != time_on(found):
                item = count_item(encode_key(self._table, row.key), wanted, expires)
                writes.append(self._writer.put(row.key, item, revision=0))
        await self._writer.load(writes, fence)

    async def compare(self, row: Row) -> Difference | None:
        """Under traffic, any number is right that some of the later changes lead to."""
        if not row.caught_up or not self._member_of(row).has_live_part:
            return None
        lowest, expires = await _in_cut(row)
        highest = lowest
        async for change in row.later():
            step = (change.new.times if change.new else 0) - (change.old.times if change.old else 0)
            lowest += min(step, 0)
            highest += max(step, 0)
        found = count_in(found_item(row)).items
        if lowest <= found <= highest or self._expiry.is_near(expires or time_on(found_item(row))):
            return None
        expected = min(max(found, lowest), highest)
        return Difference("wrong", named_key(self._table, row.key), {"items": expected}, {"items": found})

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=False)

    def _member_of(self, row: Row) -> Sum:
        return next(member for prefix, member in self._members.items() if str(row.key[0]).startswith(prefix))

    def _loaded(self, member: Sum, old: ValueCount, in_cut: int) -> ValueCount:
        """Returns a value's count in the new generation."""
        state = self._context.state
        build = state.last_build
        follows = member.follows
        items = in_cut if member.has_live_part else 0
        if not follows.retains:
            return ValueCount(items)
        is_new = member.attribute in build.introduced
        if is_new or build.forgets(member.attribute, state.last_ready):
            old = ValueCount()
        lanes_missed_some = build.continuous_from > state.last_ready
        left_unseen = lanes_missed_some and old.items > 0 and not in_cut and "removed" not in follows.events
        created_unseen = follows.as_created and in_cut > 0 and (is_new or lanes_missed_some)
        return ValueCount(items, retained=old.retained or left_unseen or created_unseen)


async def _in_cut(row: Row) -> Occurrences:
    total = Occurrences(0, expires=None)
    async for one in row.expected():
        total = Occurrences(total.times + one.times, one.expires)
    return total
