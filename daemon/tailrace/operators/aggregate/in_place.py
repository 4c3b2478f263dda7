"""Aggregate rows that hold their own watermarks, and so need no shadow and no publishing."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tailrace.errors import Damaged, Gap, SetupError
from tailrace.operators.aggregate.lost_values import with_lost_values
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows, Shown, failure_of
from tailrace.operators.protocols import LetterStays
from tailrace.operators.view_rows import ROWS_AT_ONCE, damage_weight
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Aggregate, member_of
from tailrace.plan.values import Key, Values
from tailrace.rows import obstacles
from tailrace.rows.damage import Damage, DamageWatch
from tailrace.rows.keys import fields_of_row
from tailrace.rows.stamps import another_deployment
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import RecordFailure
from tailrace.state.generations import store_halt
from tailrace.state.lane_context import LaneContext
from tailrace.state.projection_state import Build, Halt
from tailrace.tasks import batched


class InPlaceRows(AggregateRows):
    """Rows of `Storage.AGGREGATE`."""

    async def publish(
        self, rows: Mapping[Key, RowState], fields: Mapping[Key, Values], adopted: Collection[Key] = ()
    ) -> list[RecordFailure]:
        failures = [failure_of(self.view, key, row, _shown(row)) for key, row in rows.items()]
        return [failure for failure in failures if failure]

    def watcher(self, lane: LaneContext) -> "_DamageUndoer":
        return _DamageUndoer(self, lane)

    async def unblock(self, letter: DeadLetterRecord, failed: LogRecord) -> None:
        rows = await self.store.read([failed.key])
        if rows[failed.key].foreign:
            raise LetterStays(obstacles.FOREIGN_ITEM)
        # The row has missed effects, which only the table can give back.
        table = self.context.table
        reason = "an item that stood in a derived row's way has gone. It will be built again"
        await store_halt(table, self.state, Halt("void", reason, table.now()))
        raise LetterStays(
            f"the row needs a rebuild; a worker starts one, and so does `tailrace rebuild {self.view.name}`"
        )


def _shown(row: RowState) -> Shown:
    if row.foreign:
        return Shown.FOREIGN
    if row.too_big:
        return Shown.SUMS
    return Shown.WHOLE


class _DamageUndoer:
    """Undoes what something else did to a row, from the old image in the log."""

    def __init__(self, rows: InPlaceRows, lane: LaneContext) -> None:
        self._rows = rows
        self._lane = lane
        self._watch = DamageWatch(rows.layout)

    def see(self, record: LogRecord, is_source: bool) -> int:
        if not is_source and self._watch.see(record):
            return damage_weight(record)
        return 0

    async def before_folds(self) -> None:
        damaged = self._watch.damaged
        for keys in batched(damaged, ROWS_AT_ONCE):
            for turn in range(max(len(damaged[key]) for key in keys)):
                await self._undo({key: damaged[key][turn] for key in keys if turn < len(damaged[key])})

    async def after_folds(self) -> None:
        pass

    async def _undo(self, damaged: dict[Key, Damage]) -> None:
        rows = self._rows
        fields = {key: fields_of_row(rows.view, key) or {} for key in damaged}

        async def decide(key: Key, row: RowState) -> RowState | None:
            return self._repaired(row, damaged[key])

        stored = await rows.store.read_afresh(list(damaged))
        stored = await rows.store.change(stored, fields, decide, self._lane.item.guard)
        ours = {key: row for key, row in stored.items() if not row.foreign}
        await self._lane.fence.file(await rows.publish(ours, fields))

    def _repaired(self, row: RowState, damage: Damage) -> RowState | None:
        """The row with the damage undone, or None if there is nothing to undo."""
        layout = self._rows.layout
        state = self._rows.state
        shard = self._lane.item.shard
        if row.epoch and row.epoch != layout.state_table.epoch:
            raise another_deployment(state.name)
        position = (shard, damage.sequence)
        if row.generation == state.generation and (row.repaired_to >= position or shard < row.floor):
            return None
        before = layout.decode_row(damage.before)
        after = layout.decode_row(damage.after)
        if before.generation != state.generation:
            repaired = self._after_a_rebuild(row, before, after)
        elif row.revision == after.revision:
            repaired = before
        else:
            raise Damaged("something else changed a derived row, and more was counted on it since")
        if repaired is None:
            return None
        revision = max(before.revision, row.revision) + 1
        return replace(repaired, revision=revision, repaired_to=position, exists=True, foreign=False)

    def _after_a_rebuild(self, row: RowState, before: RowState, after: RowState) -> RowState | None:
        """Gives back only the retained part, since a load has put the live part right after the damage."""
        rows = self._rows
        state = rows.state
        build = state.build
        if build is None:
            return None
        oldest_carried = max(build.continuous_from, row.adopted)
        if not oldest_carried <= before.generation <= state.generation:
            return None
        # What a distinct count retains is in the state table, from which the load has counted it.
        in_row = [member for member in rows.view.retaining if member.attribute not in rows.view.distincts]
        carried = [member for member in in_row if _is_carried(member, build, before)]
        if not carried or _lost_nothing(carried, before, after):
            return None
        if row.foreign:
            raise SetupError(obstacles.FOREIGN_ITEM)
        if row.revision and row.generation != state.generation:
            raise Damaged("something else put an old copy over a derived row")
        if not row.revision:
            row = replace(rows.new_row(), epoch=rows.context.table.epoch, generation=state.generation)
        repaired = with_lost_values(carried, row, before, after)
        if repaired is None:
            raise Gap("something else destroyed a row's retained values, and they cannot be restored exactly")
        return repaired


def _is_carried(member: Aggregate, build: Build, row: RowState) -> bool:
    """Whether the build goes on with what this row of an earlier generation retained for the member."""
    name = member_of(member.attribute)
    return not build.forgets(name, row.generation) and name not in build.introduced


def _lost_nothing(members: list[Aggregate], before: RowState, after: RowState) -> bool:
    if not all(before.retained.has(member.attribute) for member in members):
        return False  # the retained part was not stored apart, so nothing tells
    if before.retained.has_same_values(after.retained):
        return True
    return not before.retained.holding and not after.retained.holding
