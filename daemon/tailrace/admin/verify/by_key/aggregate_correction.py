"""Repairing one aggregate row in the generation that runs.

A quiet row is replaced by what the cut gives. A busy one has moved on since it was compared, but its sums
are still off by the same amounts, so those are added to it as it then stands.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from tailrace.admin.verify.by_key.backlog import Backlog, NotRepairable, needs_whole_repair
from tailrace.operators.aggregate.bounds import nearest_right
from tailrace.operators.aggregate.embedded import EmbeddedRows
from tailrace.operators.aggregate.folding import tally_of
from tailrace.operators.aggregate.in_place import InPlaceRows
from tailrace.operators.aggregate.row_state import ZERO, RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.sparse import SparseRows
from tailrace.operators.aggregate.store import Decide
from tailrace.operators.aggregate.value_counts import recounted
from tailrace.operators.comparison import Row
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import found_item
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.plan.values import EXACT, Key, Values
from tailrace.rows.keys import fields_of_row
from tailrace.rows.stamps import revision_of
from tailrace.state.fence import Fence

_ROWS: dict[Storage, Callable[[ViewPlan, OperatorContext], AggregateRows]] = {
    Storage.AGGREGATE: InPlaceRows,
    Storage.EMBEDDED: EmbeddedRows,
    Storage.SPARSE: SparseRows,
}
_END_OF_SHARD = 10**40  # a sequence number has at most 40 digits


class AggregateCorrection:
    """The writes to a view's aggregate rows that follow one audit."""

    def __init__(self, view: ViewPlan, context: OperatorContext, backlog: Backlog, fence: Fence) -> None:
        self._view = view
        self._rows = _ROWS[view.storage](view, context)
        self._table = context.table
        self._backlog = backlog
        self._fence = fence

    def as_compared(self, row: Row) -> RowState:
        layout = self._rows.layout
        return layout.decode_row(layout.fold_item(row))

    async def replace_quiet(self, row: Row, adopt: bool) -> None:
        """No change to the row's sources may lie after the cut, or in the backlog."""
        view = self._view
        seen = self.as_compared(row)
        self._require_retained_part(row.key, seen)
        tally = await tally_of(view.stream_aggregates, row.expected())
        right = replace(
            self._at_checkpoints(row, seen),
            sums=tally.live.sums,
            tops=tally.live.tops,
            item_count=tally.item_count if view.needs_item_count else None,
            too_big=seen.retained.overflowed,
        )

        async def decide(key: Key, old: RowState) -> RowState | None:
            return await recounted(self._rows.layout, key, right) if old == seen else None

        await self._write(row, tally.fields, decide, adopt)

    async def adjust_busy(self, row: Row) -> None:
        """The lanes must have passed the cut when the row was compared, so that its watermarks tell."""
        aggregates = self._view.stream_aggregates
        seen = self.as_compared(row)
        if seen.generation != self._backlog.state.generation or row.key in self._backlog.damage:
            return  # the lanes will write it, and then there is more to go by
        self._require_retained_part(row.key, seen)
        tally = await tally_of(aggregates, row.expected())
        right = await nearest_right(aggregates, tally.live, seen, row.later(), watermarked=True)
        errors = {
            name: EXACT.subtract(total, seen.sums.get(name, ZERO)) for name, total in right.sums.items()
        }
        fields = tally.fields or fields_of_row(self._view, row.key) or {}

        async def decide(key: Key, old: RowState) -> RowState | None:
            if not _was_only_folded(seen, old):
                return None
            sums = {name: EXACT.add(old.sums.get(name, ZERO), error) for name, error in errors.items()}
            new = replace(
                old, sums=sums, revision=old.revision + 1, repaired_to=self._next_repair(key, old, old.floor)
            )
            if not new.too_big:
                new = await self._rows.refiller.refilled(key, fields, new, self._view.refilled_tops)
            return await recounted(self._rows.layout, key, new)

        await self._write(row, fields, decide, adopt=False)

    async def _write(self, row: Row, fields: Values | None, decide: Decide, adopt: bool) -> None:
        rows = self._rows
        by_key = {row.key: fields or fields_of_row(self._view, row.key) or {}}
        stored = await rows.store.change({row.key: self.as_compared(row)}, by_key, decide, self._fence.guard)
        await self._fence.file(await rows.publish(stored, by_key, [row.key] if adopt else []))

    def _at_checkpoints(self, row: Row, seen: RowState) -> RowState:
        """Returns the row with bookkeeping by which no lane applies anything from before its checkpoint."""
        state = self._backlog.state
        applied = self._backlog.applied
        floor = max(seen.floor, applied.floor)
        reached = {shard: position.sequence for shard, position in applied.positions.items()}
        reached |= dict.fromkeys(applied.finished, _END_OF_SHARD)
        for shard, sequence in seen.watermarks.items():
            reached[shard] = max(sequence, reached.get(shard, 0))
        revision = max(seen.revision, revision_of(found_item(row) or {}), state.revision_floor)
        if not seen.revision and not self._rows.layout.shadowed:
            revision = int(self._table.now())  # above any that a worker has cached of the lost row
        return replace(
            seen,
            revision=revision + 1,
            epoch=self._table.epoch,
            generation=state.generation,
            floor=floor,
            watermarks={shard: last for shard, last in reached.items() if last and shard >= floor},
            partway={},
            birth=seen.birth if seen.exists else state.revision_floor,
            repaired_to=self._next_repair(row.key, seen, floor),
            exists=True,
            foreign=False,
        )

    def _next_repair(self, key: Key, row: RowState, floor: int) -> tuple[int, int]:
        """Returns a place after all damage so far, and no later than this repair's own write.

        So no lane undoes that damage again, and no other repair adds its amounts to this one's. A row
        forgets a place below its floor.
        """
        shard, sequence = max([(floor, 0), row.repaired_to, *self._backlog.damage.get(key)])
        return shard, sequence + 1

    def _require_retained_part(self, key: Key, seen: RowState) -> None:
        view = self._view
        if not view.retaining:
            return
        if key in self._backlog.damage and view.storage.holds_watermarks:
            raise NotRepairable("the log still holds what a row had retained; `tailrace run` puts it back")
        is_current = seen.generation == self._backlog.state.generation
        if not is_current or not all(seen.retained.has(member.attribute) for member in view.retaining):
            raise needs_whole_repair(view.name, "what a row had retained is not known")


def _was_only_folded(before: RowState, after: RowState) -> bool:
    """Returns whether nothing has rebuilt, replaced or repaired the row in between."""
    marks = attrgetter("generation", "birth", "floor", "repaired_to")
    return after.revision >= before.revision and marks(after) == marks(before)
