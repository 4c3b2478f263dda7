"""A lane's records as puts and deletes of copy rows."""

from tailrace.dynamo.images import images_of
from tailrace.operators.batch_writes import BatchWrites
from tailrace.operators.copy.derive import copy_changes
from tailrace.operators.copy.repair import CopyRepair
from tailrace.operators.copy.rows import CopyRows
from tailrace.operators.view_rows import (
    ROWS_AT_ONCE,
    damage_weight,
    note_faults,
)
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Item, Key
from tailrace.rows.damage import DamageWatch
from tailrace.rows.references import lookup_faults
from tailrace.rows.source_items import event_of
from tailrace.rows.stamps import copy_revision
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.lane_context import LaneContext
from tailrace.tasks import batched


class CopyApplier:
    """Makes the batches of a view with copy rows."""

    def __init__(self, rows: CopyRows) -> None:
        self._rows = rows
        self.flush_seconds = rows.context.settings.flush_seconds

    def batch(self, lane: LaneContext) -> "CopyBatch":
        return CopyBatch(self._rows, lane)


class CopyBatch:
    """The writes of a run of records, in order, and the rows that something else changed meanwhile."""

    def __init__(self, rows: CopyRows, lane: LaneContext) -> None:
        self._rows = rows
        self._lane = lane
        self._source = rows.copy.feed.entity
        self._writes = BatchWrites(rows.writer)
        self._damage = DamageWatch(rows.layout)
        self._failures = BatchFailures(may_pause=False)
        self.weight = 0

    def add(self, record: LogRecord, version: int) -> None:
        old, new = images_of(self._source, record)
        old_fault, new_fault = lookup_faults(self._rows.view, record)
        if old is not None or new is not None:
            before = self._rows.deriver.derive(old)
            after = self._rows.deriver.derive(new)
            old_fault = before.fault or old_fault
            new_fault = after.fault or new_fault
            if before.items or after.items:
                event = event_of(old, new)
                changes = copy_changes(self._rows.copy, event, record.expired, before.items, after.items)
                self._add_writes(record, version, changes, before.items)
        elif self._damage.see(record):
            self.weight += damage_weight(record)
        if not self._lane.is_loaded(record):
            self.weight += note_faults(self._failures, record, version, old_fault, new_fault)

    def _add_writes(
        self, record: LogRecord, version: int, changes: dict[Key, Item | None], before: dict[Key, Item]
    ) -> None:
        rows = self._rows
        revision = copy_revision(rows.state.generation, version)
        last_items = None
        if rows.writer.announces_deletes and rows.copy.has_every_item:
            last_items = before
        self.weight += self._writes.add(record, revision, changes, last_items)

    async def apply(self, after: Position, last: Position) -> None:
        await self._lane.fence.report(self._failures)
        for keys in batched(self._damage.damaged, ROWS_AT_ONCE):
            await CopyRepair(self._rows).repair_for_lane(self._lane, self._damage.latest(keys))
        await self._writes.send(self._lane)
