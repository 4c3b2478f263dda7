"""A lane's records on their cursors: each cursor's singly and in order, and all cursors side by side."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tailrace.dynamo.weights import json_weight
from tailrace.operators.entries.steps import Paused, Step, StepInHand
from tailrace.operators.entries.store import EntryStore
from tailrace.operators.entries.transactions import CursorMoved
from tailrace.plan.changes import LogRecord
from tailrace.state.cursors import Cursor, LaneCursors, Place, cursor_of
from tailrace.state.lane_context import LaneContext
from tailrace.tasks import Signal, task_group

_STEP_WEIGHT = 900  # roughly the bytes that Python spends on one, beside its values


class _Job(NamedTuple):
    """What one record leads to."""

    sequence: int
    steps: Sequence[Step]


class _Queues(dict[int, deque[_Job]]):
    """One batch's unfinished jobs, by cursor. No queue is empty."""

    def remove_first(self, number: int) -> None:
        self[number].popleft()
        if not self[number]:
            del self[number]


class _Lasting:
    """What a lane keeps from one batch to the next."""

    def __init__(self, lane: LaneContext) -> None:
        self.cursors = LaneCursors(lane.item)
        self.newest = _Queues()  # of the batch that is being filled
        self.changed = Signal()


class CursorBatch:
    """The steps of a run of records.

    While it waits for a long fan-out, its idle cursors go on with the batch that is filling behind it.
    """

    def __init__(self, store: EntryStore, lane: LaneContext) -> None:
        if store not in lane.kept:
            lane.kept[store] = _Lasting(lane)
        self._lasting: _Lasting = lane.kept[store]
        self._store = store
        self._lane = lane
        self._queues = _Queues()
        self._lasting.newest = self._queues
        self._busy: set[int] = set()  # the cursors that have a task

    def add(self, record: LogRecord, steps: Sequence[Step]) -> int:
        """Returns roughly the bytes that this keeps in memory. The caller may yet cut the steps short."""
        if not steps:
            return 0
        self._queues.setdefault(cursor_of(record.key), deque()).append(_Job(record.sequence, steps))
        self._lasting.changed.send()
        return _STEP_WEIGHT * len(steps) + json_weight(record.old) + json_weight(record.new)

    async def apply(self) -> None:
        lasting = self._lasting
        async with task_group() as group:
            while self._queues and not lasting.cursors.are_sealed:
                idle = [number for number in self._queues | lasting.newest if number not in self._busy]
                if not idle:
                    await lasting.changed.wait()
                    continue
                await lasting.cursors.open(idle)
                for number in idle:
                    self._busy.add(number)
                    group.start_soon(self._work_through, number)
            self._queues.clear()  # if the lane is sealed, another worker has done them

    async def _work_through(self, number: int) -> None:
        """Returns when the cursor has nothing left to do, or must be opened again."""
        lasting = self._lasting
        with suppress(Paused):
            while self._queues and not lasting.cursors.are_sealed and not lasting.cursors[number].is_gone:
                queues = self._queues if number in self._queues else lasting.newest
                if number not in queues:
                    break
                with suppress(CursorMoved):
                    await self._finish(queues[number][0], lasting.cursors[number])
                    if number in queues:  # unless the seal has ended the batch meanwhile
                        queues.remove_first(number)
        self._busy.remove(number)
        lasting.changed.send()

    async def _finish(self, job: _Job, cursor: Cursor) -> None:
        """Takes those of its steps that the cursor has not passed."""
        for number, step in enumerate(job.steps):
            hand = StepInHand(self._store, self._lane, cursor, Place(job.sequence, number), self._is_applied)
            if cursor.place < hand.end:
                await step.take(hand)
            elif cursor.place == hand.end and not cursor.is_confirmed:
                await step.confirm(hand)
                cursor.is_confirmed = True

    def _is_applied(self) -> bool:
        """Whether this batch is done, so that a fan-out of the next one should let `apply` return."""
        return not self._queues
