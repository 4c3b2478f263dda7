"""What an operator knows of the lane that it writes for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.allowances import Allowance
from tailrace.plan.changes import LogRecord
from tailrace.sources.log import Position
from tailrace.state.checkpoints import LaneItem
from tailrace.state.fence import Fence


class HeldBack(NamedTuple):
    """Effects of earlier batches that an operator has kept for a later write."""

    after: Position  # the lane has applied nothing beyond this until they are written
    oldest: float  # when the first of their records was written
    weight: int
    due_at: float  # when to apply a batch, even an empty one, by the monotonic clock


@dataclass(kw_only=True)
class LaneContext:
    """One projection on one shard, from when its checkpoint was read."""

    item: LaneItem
    fence: Fence
    memory: Allowance  # for the rows and requests that it has in hand while it applies a batch
    log_id: str
    shard_id: str
    cursor: str  # how far the copy rows are written
    cut: int  # the sequence number up to which the load covers the shard
    floor: int = 0  # the projection's, as of the batch in hand
    # Lets a slow batch checkpoint on its way.
    on_progress: Callable[[Position], Awaitable[None]] | None = None
    may_hold: bool = False  # whether the batch in hand may leave effects `held`
    held: HeldBack | None = None
    kept: dict[object, Any] = field(default_factory=dict)  # by an operator, from one batch to the next

    def is_loaded(self, record: LogRecord) -> bool:
        """Whether the load already holds all that the table can tell of this record."""
        return record.sequence <= self.cut
