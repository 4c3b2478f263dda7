"""A lane's records as the steps by which an item leaves its pairs, and enters new ones."""

import msgspec

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import images_of
from tailrace.operators.entries.batch import CursorBatch
from tailrace.operators.entries.steps import Step, WriteEntries
from tailrace.operators.join.fan_outs import Spread, Sweep
from tailrace.operators.join.halves import Half
from tailrace.operators.join.pairs import JoinRows
from tailrace.operators.join.repair import JoinDamage
from tailrace.operators.view_rows import note_faults
from tailrace.plan.changes import LogRecord
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.lane_context import LaneContext


class JoinApplier:
    """Makes the batches of a join."""

    def __init__(self, rows: JoinRows) -> None:
        self.flush_seconds = 0  # no two records share a write, so none gains by waiting
        self.rows = rows
        self._constant_bytes = len(msgspec.json.encode(encode_item(rows.view.constants)))

    def batch(self, lane: LaneContext) -> "JoinBatch":
        return JoinBatch(self, lane)

    def steps(self, old: Half | None, new: Half | None) -> list[Step]:
        """An item leaves before it enters, since its new pairs may have the keys of its old ones."""
        stays = bool(old and new and new.has_rows_of(old))
        leave = self._leave(old) if old and not stays else []
        differs = new and (old is None or new.entry != old.entry)
        enter = self._enter(new, is_update=stays) if new and differs else []
        return leave + enter

    def _leave(self, half: Half) -> list[Step]:
        """The mark keeps spreads off its pairs. The entry stays to the end, for the other side's sweeps."""
        sweep = Sweep(partition=self._others(half), table=self.rows.view.table, rows=self.rows, own=half)
        return [WriteEntries(put=half.leaving), sweep, WriteEntries(drop=half.entry.key)]

    def _enter(self, half: Half, is_update: bool) -> list[Step]:
        spread = Spread(
            partition=self._others(half),
            table=self.rows.view.table,
            bytes_each=self._constant_bytes + half.entry.size,
            rows=self.rows,
            own=half,
            is_update=is_update,
        )
        return [WriteEntries(put=half.entry), spread]

    def _others(self, half: Half) -> str:
        return self.rows.opposite(half).partition(half.join_value)


class JoinBatch:
    """The steps of a run of records, and the rows that something else changed meanwhile."""

    def __init__(self, applier: JoinApplier, lane: LaneContext) -> None:
        self._applier = applier
        self._lane = lane
        self._steps = CursorBatch(applier.rows.store, lane)
        self._damage = JoinDamage(applier.rows)
        self._failures = BatchFailures(may_pause=False)
        self.weight = 0

    def add(self, record: LogRecord, version: int) -> None:
        steps: list[Step] = []
        old_fault = None
        new_fault = None
        for halves in self._applier.rows.halves.values():  # in a self-join, one item is on both sides
            old_image, new_image = images_of(halves.side.entity, record)
            old, fault = halves.try_image(old_image)
            old_fault = old_fault or fault
            new, fault = halves.try_image(new_image)
            new_fault = new_fault or fault
            steps += self._applier.steps(old, new)
        self.weight += self._steps.add(record, steps)
        self.weight += note_faults(self._failures, record, version, old_fault, new_fault)
        self.weight += self._damage.see(record)

    async def apply(self, after: Position, last: Position) -> None:
        await self._lane.fence.report(self._failures)
        await self._damage.repair(self._lane.fence)
        await self._steps.apply()
