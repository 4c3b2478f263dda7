"""The records that a lane has read and not yet applied, as effects of the projection's operators."""

import asyncio
import math
from collections.abc import Sequence

from tailrace.engine.inbox import Stretch
from tailrace.operators.protocols import Applier, FoldingBatch
from tailrace.plan.changes import LogRecord, version_of
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.lane_context import LaneContext

_MOST_MALFORMED = 100


class PendingBatch:
    """One batch for each operator, and the dead letters of the records that could not be read at all."""

    def __init__(self, appliers: Sequence[Applier], lane: LaneContext, start: Position) -> None:
        self._start = start
        self.records = 0  # those that have an effect
        self.oldest = math.inf  # when the first of them was written
        self._lane = lane
        self._batches = [applier.batch(lane) for applier in appliers]
        self._malformed = BatchFailures()
        self._effects_weight = 0
        self._malformed_weight = 0

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds."""
        return self._effects_weight + self._malformed_weight

    def is_full(self, most_bytes: int, most_records: int) -> bool:
        if self.weight >= most_bytes or len(self._malformed.by_identity) >= _MOST_MALFORMED:
            return True
        if self.records < most_records:
            return False
        # The limit bounds the work of applying it, to which records that fold into its rows add little.
        return not all(isinstance(one, FoldingBatch) and one.writes < most_records for one in self._batches)

    def add(self, record: LogRecord, ordinal: int) -> None:
        version = version_of(self._lane.item.shard, ordinal)
        if record.fault:
            self._malformed_weight += self._malformed.add("malformed", str(record.fault), record, version)
        else:
            weight = 0
            for batch in self._batches:
                batch.add(record, version)
                weight += batch.weight
            if weight == self._effects_weight:
                return  # it has no effect
            self._effects_weight = weight
        if not self.records:
            self.oldest = record.created
        self.records += 1

    def fill(self, stretch: Stretch, room: float, seconds: float) -> int:
        """Adds the first records until the room or the time is used up. Returns how many: at least one."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        limit = self._effects_weight + room
        for place, record in enumerate(stretch.records):
            self.add(record, stretch.ordinals[place])
            if self._effects_weight >= limit or clock() > deadline:
                return place + 1
        return len(stretch.records)

    async def apply(self, after: Position, last: Position) -> None:
        if malformed := len(self._malformed.by_identity):
            # Records that concern other projections count as good, although it never saw them.
            self._malformed.good_records = last.ordinal - self._start.ordinal - malformed
            await self._lane.fence.report(self._malformed)
        for batch in self._batches:
            await batch.apply(after, last)
