"""A projection's computed fields and mapper, as its lanes run them: in a thread, in turns, and watched."""

from functools import partial

import anyio

from tailrace.engine.inbox import Stretch
from tailrace.engine.pending_batch import PendingBatch
from tailrace.function_thread import FunctionThread
from tailrace.plan.projections import Projection
from tailrace.user_code.watch import FunctionWatch, Pace

_TURN_SECONDS = 0.25  # after which a lane applies what it has, and the next lane goes on


class FunctionRunner:
    """Adds records to batches in the projection's own thread. A lane holds `turn` for it."""

    def __init__(self, projection: Projection, watch: FunctionWatch) -> None:
        self.turn = anyio.Lock(fast_acquire=True)
        self._name = projection.name
        self._thread = FunctionThread(projection)
        self._watch = watch

    @property
    def slow_seconds(self) -> float:
        """How long a record takes, or the present one has taken so far. It is 0 unless that is slow."""
        return self._watch.slow_record_seconds(self._name)

    async def add(self, stretches: list[Stretch], batch: PendingBatch, room: int) -> int:
        """Adds the first records until the room or the turn is used up. Returns how many: at least one."""
        with self._watch.deriving(self._name) as pace:
            await self._thread.run(partial(_add, stretches, batch, room, pace))
        return pace.records


def _add(stretches: list[Stretch], batch: PendingBatch, room: int, pace: Pace) -> None:
    limit = batch.weight + room
    turn_ends_at = pace.clock() + _TURN_SECONDS
    for stretch in stretches:
        for record, ordinal in pace.counting(zip(stretch.records, stretch.ordinals, strict=True)):
            batch.add(record, ordinal)
            record.images.clear()
            if batch.weight >= limit or pace.clock() >= turn_ends_at:
                return
