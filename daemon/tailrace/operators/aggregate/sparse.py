"""Sparse rows: published while any source item counts towards them, and deleted when the last one goes."""

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode
from tailrace.dynamo.errors import ConditionFailed
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import Shown
from tailrace.operators.aggregate.shadowed import ShadowedRows
from tailrace.operators.view_rows import ROWS_AT_ONCE, damage_weight, redrive_blocked_row
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION
from tailrace.plan.members import PRESENCE
from tailrace.plan.values import Item, Key
from tailrace.rows import obstacles
from tailrace.rows.damage import Damage, DamageWatch
from tailrace.rows.expiry import with_time
from tailrace.rows.keys import fields_of_row
from tailrace.rows.repair import RowChanged, RowRepair
from tailrace.rows.stamps import another_deployment, epoch_of
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext
from tailrace.state.table import ABSENT
from tailrace.tasks import batched


class SparseRows(ShadowedRows):
    """Rows of `Storage.SPARSE`."""

    def watcher(self, lane: LaneContext) -> "_DamageWatcher":
        return _DamageWatcher(self, lane)

    async def unblock(self, letter: DeadLetterRecord, failed: LogRecord) -> None:
        await redrive_blocked_row(self.context, _SparseRepair(self), failed)

    async def _write(self, key: Key, row: RowState, form: Shown, content: Item | None, adopt: bool) -> Shown:
        layout = self.layout
        table = self.view.table.name
        address = layout.row_key(key)
        condition = None if adopt else layout.ours_or_absent
        time = await layout.expiry.time(key)
        claims: list[Action] = []
        if row.present and content is not None:
            if time and not layout.expiry.has_passed(time):
                condition, claims = await self._against_coming_back(key, time, condition)
            item = content | address | layout.stamp | {REVISION: encode(row.revision)}
            del item[PRESENCE]
            write = actions.put(table, item, condition)
        else:
            write = actions.delete(table, address, condition)
        if layout.expiry.has_passed(time):
            return Shown.WHOLE  # it is left to TTL as it stands
        try:
            await self.context.table.dynamo.transact([self._shadow_unchanged(key, row), write, *claims])
        except ConditionFailed as failed:
            if 0 in failed.items:
                return Shown.OVERTAKEN
            if time and failed.items.get(1) is None:
                return await self._write(key, row, form, content, adopt)  # it has come or gone meanwhile
            if epoch_of(failed.items[1] or {}):
                raise another_deployment(self.view.name) from None
            if row.present:
                return Shown.FOREIGN
        if row.present:
            return form
        return Shown.WHOLE  # it is rightly absent

    async def _against_coming_back(
        self, key: Key, time: int, condition: Expression | None
    ) -> tuple[Expression | None, list[Action]]:
        """Returns a put's condition, and writes to go with it, that fail once TTL has deleted the row."""
        if not await self._stands(key):
            claim = await self.store.marks.claim(key, time)
            if not (claim.was_marked and await self._stands(key)):
                return condition, [claim.action]
        return self.layout.still_there, []

    async def _stands(self, key: Key) -> bool:
        table = self.context.table
        found = await reads.get_many(table.dynamo, self.view.table, [self.layout.row_key(key)])
        return epoch_of(found.get(key, {})) == table.epoch

    def _shadow_unchanged(self, key: Key, row: RowState) -> Action:
        """Returns the check that fences late publishers, since a deleted row cannot hold a revision."""
        condition = ABSENT
        if row.exists:
            condition = Expression("#revision = :revision", {"revision": REVISION}, revision=row.revision)
        return actions.check(self.context.table.name, self.layout.fold_key(key), condition)


class _SparseRepair(RowRepair):
    """Publishes a damaged row again from its shadow."""

    def __init__(self, rows: SparseRows) -> None:
        super().__init__(rows.layout)
        self._rows = rows

    async def _right_rows(self, keys: list[Key]) -> dict[Key, Item]:
        layout = self._rows.layout
        shadows = await self._rows.store.read(keys)
        times = await layout.expiry.times(keys)
        right = {}
        for key, row in shadows.items():
            if row.present:
                fields = with_time(fields_of_row(layout.view, key) or {}, times[key])
                right[key] = layout.shown(fields, row) | layout.row_key(key)
                del right[key][PRESENCE]
        return right

    async def _repair(
        self, key: Key, damage: Damage, found: Item | None, right: Item | None, fence: Fence, guard: Action
    ) -> RecordFailure | None:
        overwritten = self._is_overwritten(damage, found, needed=right is not None)
        if not overwritten and self._agrees(found, right):
            return None
        shadows = await self._rows.store.read([key])
        fields = fields_of_row(self._rows.view, key) or {}
        shown = await self._rows.show(key, fields, shadows[key], adopt=overwritten)
        if shown is Shown.OVERTAKEN:
            raise RowChanged
        if shown is Shown.FOREIGN:
            return obstacles.blocked(key, obstacles.FOREIGN_ITEM, shadows[key].revision)
        return None


class _DamageWatcher:
    """Repairs the rows that something else changed."""

    def __init__(self, rows: SparseRows, lane: LaneContext) -> None:
        self._repair = _SparseRepair(rows)
        self._lane = lane
        self._watch = DamageWatch(rows.layout)

    def see(self, record: LogRecord, is_source: bool) -> int:
        if not is_source and self._watch.see(record):
            return damage_weight(record)
        return 0

    async def before_folds(self) -> None:
        for keys in batched(self._watch.damaged, ROWS_AT_ONCE):
            await self._repair.repair_for_lane(self._lane, self._watch.latest(keys))

    async def after_folds(self) -> None:
        pass
