"""Giving an aggregate row back the retained values that it held before something else destroyed it."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.operators.aggregate.row_state import Retained, RowState, best_by_rank
from tailrace.plan.members import Aggregate, Sum
from tailrace.plan.values import EXACT


def with_lost_values(
    aggregates: Sequence[Aggregate], row: RowState, before: RowState, after: RowState
) -> RowState | None:
    """Returns the row with what the damage took. It has gone on from `after`, the damaged form of `before`.

    Returns None if no exact value can be told, as when `row` and `before` may both have counted one change.
    """
    if not all(before.retained.has(aggregate.attribute) for aggregate in aggregates):
        return None
    if _may_overlap(row, before, after):
        return None
    retained = _restored(aggregates, row.retained, before.retained, after.retained)
    floor, watermarks = applied_to_retained(before)
    for shard, sequence in row.carried_watermarks.items():
        watermarks[shard] = max(sequence, watermarks.get(shard, 0))
    return replace(
        row,
        retained=retained,
        too_big=row.too_big or retained.overflowed,
        carried_floor=max(floor, row.carried_floor),
        carried_watermarks=watermarks,
    )


def applied_to_retained(row: RowState) -> tuple[int, dict[int, int]]:
    """Returns the floor and the watermarks of the row's retained part, over all generations."""
    floor = max(row.floor, row.carried_floor)
    watermarks = {}
    for shard in row.carried_watermarks | row.watermarks:
        if shard >= floor:
            watermarks[shard] = max(row.watermarks.get(shard, 0), row.carried_watermarks.get(shard, 0))
    return floor, watermarks


def _restored(aggregates: Sequence[Aggregate], now: Retained, before: Retained, after: Retained) -> Retained:
    sums = dict(now.sums)
    tops = dict(now.tops)
    for aggregate in aggregates:
        name = aggregate.attribute
        if isinstance(aggregate, Sum):
            lost = EXACT.subtract(before.sums[name], after.sums.get(name, 0))
            sums[name] = EXACT.add(sums.get(name, 0), lost)
        else:
            tops[name] = best_by_rank(aggregate, [*tops.get(name, []), *before.tops[name]])
    return Retained(
        sums=sums,
        tops=tops,
        item_count=now.item_count + before.item_count - after.item_count,
        first_records=now.first_records | before.first_records,
        overflowed=now.overflowed or before.overflowed,
    )


def _may_overlap(row: RowState, before: RowState, after: RowState) -> bool:
    """Returns whether a replay may have added to the row what `before` held already."""
    if row.retained.has_same_values(after.retained):
        return False
    if not row.retained.holding and not after.retained.holding:
        return False
    if any(shard < row.floor for shard in before.retained.first_records):
        return True  # the row has forgotten what it took from that shard
    floor, watermarks = applied_to_retained(before)
    first_records = row.retained.first_records
    return any(shard < floor or first <= watermarks.get(shard, 0) for shard, first in first_records.items())
