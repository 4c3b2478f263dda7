"""Holding a lane's effects on hot rows back, so that one write takes those of many batches and lanes.

The lane goes on with its other rows meanwhile, and its checkpoint stays before all that it holds. Whichever
lane writes the row next folds in what the others hold. They let go of only as much as the written row's
watermarks cover, so if that lane fails, each still writes its own.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tailrace.dynamo.codec import item_size
from tailrace.operators.aggregate.folding import Effect
from tailrace.operators.aggregate.held_effects import HeldEffects, Parcel, effects_weight
from tailrace.operators.aggregate.hot_rows import WRITE_SECONDS, RowHeat, Ticks
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.write_cost import hot_write_units
from tailrace.plan.values import Key, Values
from tailrace.sources.log import Position
from tailrace.state.lane_context import HeldBack, LaneContext
from tailrace.tasks import monotonic

_GRACE_TICKS = 3  # past its time, for which a lane relies on another's write that is under way


class LaneHolds:
    """What one lane holds, from one batch to the next."""

    def __init__(self, rows: AggregateRows, lane: LaneContext) -> None:
        self.growth = 0  # the most bytes that folding one of the held effects brings into memory
        self._rows = rows
        self._hot = rows.hot_rows
        self._lane = lane
        self._ticks = Ticks(lane.item.builder)
        self._held: dict[Key, HeldEffects] = {}
        self._writing: dict[Key, RowHeat] = {}

    def hold_hot_rows(
        self, effects: dict[Key, list[Effect]], fields: Mapping[Key, Values], after: Position, oldest: float
    ) -> None:
        """Takes out of a batch's effects those on hot rows, and those that must follow held ones."""
        now = monotonic()
        context = self._rows.context
        age = max(0, context.table.now() - oldest)
        last_tick = self._ticks.at(now + context.settings.hot_row_seconds - WRITE_SECONDS - age)
        for key in list(effects):
            is_hot = self._lane.may_hold and self._hot.want(key, now).is_hot
            if is_hot or key in self._held:
                own = effects.pop(key)
                held = self._held.setdefault(key, HeldEffects(fields[key]))
                held.parcels.append(Parcel(own, after, oldest, last_tick, effects_weight(own)))

    @contextmanager
    def writing(self, effects: dict[Key, list[Effect]], fields: dict[Key, Values]) -> Iterator[None]:
        """Adds the held rows that are due to a batch's own, which the block writes."""
        tick = self._ticks.at(monotonic())
        shard = self._lane.item.shard
        for key, held in list(self._held.items()):
            row = self._hot.get(key)
            if row and held.parcels and not self._is_due(row, held, tick):
                row.held[shard] = held
                continue
            del self._held[key]
            if row:
                row.held.pop(shard, None)
            if held.parcels:
                effects[key] = held.effects
                fields[key] = held.fields
                if row:
                    row.writing += 1
                    self._writing[key] = row
        try:
            yield
        finally:
            for row in self._writing.values():
                row.writing -= 1
            self._writing.clear()
        self._tell_lane(tick)

    def note_written(self, folded: Mapping[Key, RowState], fields: Mapping[Key, Values]) -> None:
        """Call it once the rows are published. It frees the lanes whose effects they hold."""
        tick = self._ticks.at(monotonic())
        for key, written in folded.items():
            row = self._hot.get(key)
            if row is None or not self._is_ours(written):
                continue
            for shard, held in list(row.held.items()):
                held.drop_up_to(written.watermarks.get(shard, 0))
                if not held.parcels:
                    del row.held[shard]
            writes = max(1, written.revision - row.revision) if row.revision else 1
            row.revision = max(row.revision, written.revision)
            row.heat += writes - 1
            if row.is_hot:  # the workers that write it share its units
                row.next_tick = tick + writes * self._units(key, fields[key], written)
            if claimed := self._writing.pop(key, None):
                claimed.writing -= 1

    def _is_due(self, row: RowHeat, held: HeldEffects, tick: int) -> bool:
        if not self._lane.may_hold:
            return True
        if row.writing:
            return tick >= held.parcels[0].last_tick + _GRACE_TICKS
        return tick >= _due_tick(row, held)

    def _is_ours(self, row: RowState) -> bool:
        return row.epoch == self._rows.context.table.epoch and row.generation == self._rows.state.generation

    def _units(self, key: Key, fields: Values, row: RowState) -> int:
        layout = self._rows.layout
        folded = item_size(layout.encode_row(key, fields, row) | layout.fold_key(key))
        shown = item_size(layout.shown(fields, row)) if layout.shadowed else folded
        return hot_write_units(layout.view, folded, shown)

    def _tell_lane(self, tick: int) -> None:
        """Says what is still held. `tick` is when it last looked at what was due."""
        self._held = {key: held for key, held in self._held.items() if held.parcels}
        if not self._held:
            self._lane.held = None
            self.growth = 0
            return
        first_due = math.inf
        for key, held in self._held.items():
            row = self._hot.get(key)
            first_due = min(first_due, _due_tick(row, held) if row else tick)
        parcels = [parcel for held in self._held.values() for parcel in held.parcels]
        self._lane.held = HeldBack(
            after=min((parcel.after for parcel in parcels), key=lambda position: position.ordinal),
            oldest=min(parcel.oldest for parcel in parcels),
            weight=sum(parcel.weight for parcel in parcels),
            due_at=self._ticks.time_of(int(max(first_due, tick + 1))),
        )


def _due_tick(row: RowHeat, held: HeldEffects) -> int:
    return min(row.next_tick, held.parcels[0].last_tick)
