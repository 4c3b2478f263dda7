"""What a load keeps of an aggregate row: the parts that the table cannot give back."""

from dataclasses import replace

from tailrace.operators.aggregate.folding import Tally
from tailrace.operators.aggregate.lost_values import applied_to_retained
from tailrace.operators.aggregate.row_state import (
    ZERO,
    Retained,
    RowState,
    best_by_rank,
    retaining_nothing,
    without_lists,
)
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.aggregate.whole_values import split_retained, stored_whole
from tailrace.operators.comparison import Row
from tailrace.operators.view_rows import found_item
from tailrace.plan.members import Aggregate, Sum, Top, member_of
from tailrace.plan.values import EXACT, same
from tailrace.rows.stamps import epoch_of


async def with_retained(
    rows: AggregateRows, row: Row, tally: Tally, loaded: RowState, old: RowState
) -> RowState:
    """Returns `loaded`, which has the live parts, with the retained parts that the new generation keeps.

    `old` is the row as it stands, and `row` as the backfill listed it.
    """
    state = rows.state
    retaining = rows.view.retaining
    written_in = min(old.generation, state.generation - 1)
    kept = [
        member
        for member in retaining
        if not state.last_build.forgets(member_of(member.attribute), written_in)
    ]
    carried = [member for member in kept if old.retained.has(member.attribute)]
    loaded = replace(loaded, retained=_carried(retaining, carried, old.retained), adopted=old.adopted)

    if rows.goes_on_from(old):
        loaded = _going_on(retaining, loaded, old)
    else:
        loaded = await _across_a_gap(rows, row, carried, loaded, old)

    whole = [member for member in stored_whole(rows, row) if member in kept]
    if _lacks_shadow(rows, row):
        whole = [member for member in whole if member.attribute in state.last_build.introduced]
    if whole:
        loaded = replace(loaded, retained=await split_retained(rows, row, whole, loaded))
        if not rows.layout.fold_item(row) or old.foreign:
            loaded = replace(loaded, adopted=state.generation)

    retained = _seeded(rows, loaded.retained, tally)
    if old.retained.overflowed and any(isinstance(member, Top) for member in kept):
        return without_lists(replace(loaded, retained=replace(retained, overflowed=True)))
    return replace(loaded, retained=retained)


def _lacks_shadow(rows: AggregateRows, row: Row) -> bool:
    """Whether a row that lanes have kept has no shadow, and so has retained nothing, whatever it shows."""
    state = rows.state
    had_lanes = state.last_build.continuous_from < state.generation or bool(state.loss)  # unless dropped
    if not rows.layout.shadowed or rows.layout.fold_item(row) or not had_lanes:
        return False
    is_owner = not rows.view.storage.owns_items
    return is_owner or epoch_of(found_item(row) or {}) == rows.context.table.epoch


def _carried(retaining: tuple[Aggregate, ...], carried: list[Aggregate], old: Retained) -> Retained:
    """Returns the old retained part of the carried aggregates, and an empty one for the others."""
    retained = retaining_nothing(retaining)
    for aggregate in carried:
        name = aggregate.attribute
        if isinstance(aggregate, Sum) and name in old.sums:
            retained.sums[name] = old.sums[name]
        elif isinstance(aggregate, Top) and name in old.tops:
            retained.tops[name] = old.tops[name][: aggregate.size]
    carries_all_sums = all(total in carried for total in retaining if isinstance(total, Sum))
    if carries_all_sums and retained.sums:
        return replace(retained, item_count=old.item_count)
    return retained


def _going_on(retaining: tuple[Aggregate, ...], loaded: RowState, old: RowState) -> RowState:
    """Returns the row with the old one's places in the log, so that the new lanes retain nothing twice."""
    # Damage that is undone after this load is checked against `first_records` for changes counted twice.
    retained = replace(loaded.retained, first_records=old.retained.first_records)
    loaded = replace(loaded, retained=retained, repaired_to=old.repaired_to)
    if not any(old.retained.has(aggregate.attribute) for aggregate in retaining):
        return loaded
    floor, watermarks = applied_to_retained(old)
    return replace(loaded, carried_floor=floor, carried_watermarks=watermarks)


async def _across_a_gap(
    rows: AggregateRows, row: Row, carried: list[Aggregate], loaded: RowState, old: RowState
) -> RowState:
    """Returns the row with what left the table unseen by any lane retained, as far as that can be told.

    Where a removal lowers nothing, whatever the old live part has beyond the new one must have left.
    """
    sums = dict(loaded.retained.sums)
    tops = dict(loaded.retained.tops)
    for aggregate in carried:
        name = aggregate.attribute
        if "removed" in aggregate.follows.events or not aggregate.has_live_part:
            continue
        if isinstance(aggregate, Top):
            gone = await _gone_from_the_table(rows, row, aggregate, old)
            tops[name] = best_by_rank(aggregate, gone + tops[name])
            continue
        # An average's sum goes with its count, whichever way it has moved.
        telling = aggregate.divisor.attribute if aggregate.is_average else name
        if old.sums.get(telling, ZERO) > loaded.sums[telling] >= 0:
            sums[name] = EXACT.add(sums[name], EXACT.subtract(old.sums[name], loaded.sums[name]))
    return replace(loaded, retained=replace(loaded.retained, sums=sums, tops=tops))


async def _gone_from_the_table(rows: AggregateRows, row: Row, top: Top, old: RowState) -> list[TopEntry]:
    """Returns the top's old live entries whose items the cut does not hold."""
    gone = {entry.identity: entry for entry in old.tops.get(top.attribute, ())}
    place = rows.view.stream_aggregates.index(top)
    async for share in row.expected():
        for entry in share.entries_at(place):
            gone.pop(entry.identity, None)
    return list(gone.values())


def _seeded(rows: AggregateRows, retained: Retained, tally: Tally) -> Retained:
    """Fills each top of items as they were created from the table, if no lane will see them created."""
    build = rows.state.last_build
    lanes_saw_everything = build.continuous_from <= rows.state.last_ready
    tops = dict(retained.tops)
    for top in rows.view.retaining:
        name = top.attribute
        if not isinstance(top, Top) or not top.follows.as_created:
            continue
        if lanes_saw_everything and name not in build.introduced:
            continue
        known = tops[name]
        unknown = [entry for entry in tally.row.tops[name] if not _is_among(entry, known)]
        tops[name] = best_by_rank(top, known + unknown)
    return replace(retained, tops=tops)


def _is_among(entry: TopEntry, entries: list[TopEntry]) -> bool:
    return any(entry.identity == other.identity or same(entry.values, other.values) for other in entries)
