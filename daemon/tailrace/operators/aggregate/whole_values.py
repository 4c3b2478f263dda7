"""Taking over a row that holds its live and retained parts as one value.

The first release and an old handler write such rows. This module tells which changes their values include,
and `splitting` does the arithmetic.
"""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from tailrace.operators.aggregate.encoding import read_row, shown_values
from tailrace.operators.aggregate.lost_values import applied_to_retained
from tailrace.operators.aggregate.row_state import ZERO, Retained, RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.aggregate.splitting import PastChange, Split
from tailrace.operators.comparison import Row
from tailrace.operators.view_rows import found_item
from tailrace.plan.members import PRESENCE, Aggregate, Sum, Top
from tailrace.plan.projections import Storage
from tailrace.plan.values import EXACT, Item, same, sortable

_IsCounted: TypeAlias = Callable[[PastChange], bool]
"""Says whether a row's whole values include a change."""


class PastWrite(NamedTuple):
    """A write that changed the row's retaining attributes."""

    shard: int
    sequence: int
    created: float


def stored_whole(rows: AggregateRows, row: Row) -> list[Aggregate]:
    """Returns the aggregates that the row holds as one value for both parts."""
    layout = rows.layout
    item = layout.fold_item(row)
    stored = layout.decode_row(item)
    if not stored.generation:
        item = found_item(row)
    elif item and layout.shadowed:
        item = item["row"]["M"]
    if not item:
        return []
    whole = []
    for aggregate in rows.view.retaining:
        if isinstance(aggregate, Sum) and (aggregate.is_distinct or not aggregate.is_shown):
            continue  # its value does not tell what it was made of, so it is worked out afresh
        has_value = aggregate.attribute == PRESENCE or any(name in item for name in aggregate.attributes)
        if has_value and not stored.retained.has(aggregate.attribute):
            whole.append(aggregate)
    return whole


async def split_retained(
    rows: AggregateRows, row: Row, aggregates: list[Aggregate], loaded: RowState
) -> Retained:
    """Returns the retained part of `loaded`, with those of these aggregates split off their whole values."""
    view = rows.view
    whole = await _whole_values(rows, row, aggregates)
    watermarked = rows.goes_on_from(whole)
    if watermarked:
        is_counted = _by_watermarks(whole)
    elif view.source == "streams" and not view.in_other_table:
        is_counted = await _by_last_write(row)
    else:
        is_counted = _by_the_cut

    split = Split(view.stream_aggregates, whole, loaded)
    async for share in row.expected():
        split.see_in_cut(share)
    async for change in row.past():
        if not isinstance(change, PastChange):
            continue
        carried_watermark = loaded.carried_watermarks.get(change.shard, 0)
        if change.shard < loaded.carried_floor or change.sequence <= carried_watermark:
            change = change._replace(replayed=False)  # a fold skips its retained steps
        split.see(change, is_counted(change))

    readable = {*whole.sums, *whole.tops}
    names = [aggregate.attribute for aggregate in aggregates if aggregate.attribute in readable]
    return split.retained(names, into=loaded.retained, exact=watermarked)


async def _whole_values(rows: AggregateRows, row: Row, aggregates: list[Aggregate]) -> RowState:
    stored = rows.layout.decode_row(rows.layout.fold_item(row))
    if stored.generation and not stored.retained.sums and not stored.retained.tops:
        return _as_first_release_meant(aggregates, stored)
    return await _as_readers_see(rows, row, aggregates)


def _as_first_release_meant(aggregates: list[Aggregate], stored: RowState) -> RowState:
    """Corrects the first release's tallies of events.

    It subtracted what it should have counted on a removal, and kept only the net changes of updates.
    """
    sums = dict(stored.sums)
    for aggregate in aggregates:
        name = aggregate.attribute
        if not aggregate.follows.tallies_events or name not in sums:
            continue
        if aggregate.follows.events == ("removed",):
            sums[name] = EXACT.minus(stored.sums[name])
        else:
            sums[name] = ZERO
    return replace(stored, sums=sums)


async def _as_readers_see(rows: AggregateRows, row: Row, aggregates: list[Aggregate]) -> RowState:
    """Returns the values with no bookkeeping. Of a list, only the entries that the table does not hold."""
    view = rows.view
    item = found_item(row) or {}
    sums = read_row(aggregates, item).sums
    if view.storage is Storage.SPARSE:
        sums[PRESENCE] = Decimal(1)
    tops = {top.attribute: _ranked(top, item) for top in aggregates if isinstance(top, Top)}
    async for share in row.expected():
        for place, part in share.all_parts:
            name = view.stream_aggregates[place].attribute
            if name in tops:
                tops[name] = [entry for entry in tops[name] if not same(entry.values, part.values)]
    return RowState(sums=sums, tops=tops)


def _ranked(top: Top, item: Item) -> list[TopEntry]:
    """Returns the entries that can be ranked again, since they show the field that orders them."""
    order_columns = [column for column in top.columns if column.field == top.by and column.preview is None]
    if not order_columns:
        return []
    entries = []
    for place, values in enumerate(shown_values(top, item) or ()):
        order = values.get(order_columns[0].attribute)
        if isinstance(order, str | Decimal | bytes):
            entries.append(TopEntry(sortable(order, "", place), values))  # its source key is not known
    return entries


def _by_watermarks(whole: RowState) -> _IsCounted:
    floor, watermarks = applied_to_retained(whole)

    def was_applied(change: PastChange) -> bool:
        return change.drained or change.shard < floor or change.sequence <= watermarks.get(change.shard, 0)

    return was_applied


async def _by_last_write(row: Row) -> _IsCounted:
    """Takes a handler to have counted the changes that came before its last write to the row."""
    last_write = await _last_write(row)
    if last_write is None:
        return lambda change: False

    def came_before(change: PastChange) -> bool:
        if change.shard == last_write.shard:
            return change.sequence < last_write.sequence
        return change.created <= last_write.created

    async for change in row.past():
        if isinstance(change, PastChange) and came_before(change):
            return came_before
    # The write answers no change in the log, so the row was copied in, and nothing tells what it counted.
    return _by_the_cut


async def _last_write(row: Row) -> PastWrite | None:
    last = None
    async for write in row.past():
        if isinstance(write, PastWrite):
            last = write
    return last


def _by_the_cut(change: PastChange) -> bool:
    return change.in_cut
