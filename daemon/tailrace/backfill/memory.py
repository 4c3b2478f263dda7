"""How the builds of one process divide their part of the memory budget. All figures are weights, in bytes."""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from tailrace.budget import MemoryBudget
from tailrace.tasks import Signal


class SharedRoom:
    """Bytes that tasks borrow, first come first served. One that wants more than all gets them alone.

    An `Allowance` may grant a part of what is asked. A load cannot do with a part of one row, or of a scan.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self._lent = 0
        self._queue: deque[object] = deque()
        self._changed = Signal()

    @asynccontextmanager
    async def borrowed(self, weight: int) -> AsyncIterator[None]:
        weight = min(weight, self.total)
        ticket = object()
        self._queue.append(ticket)
        try:
            while self._queue[0] is not ticket or self._lent + weight > self.total:
                await self._changed.wait()
        finally:
            self._queue.remove(ticket)
            self._changed.send()
        self._lent += weight
        try:
            yield
        finally:
            self._lent -= weight
            self._changed.send()


class BuildMemory:
    """The room of each stage. Whatever its room, a stage takes at least one item or row."""

    def __init__(self, budget: MemoryBudget) -> None:
        total = budget.builds
        self.scratch_cache = total // 8
        self.page = total // 16  # the items that are derived together, or rows on their way to or from disk
        self.chunk = total // 8  # the rows of one view that are written or read together
        self.subtotals = total // 2  # of all the views that one build derives
        self.view_loads = SharedRoom(total // 4)
        self.differences = total  # those that a verify lists. It loads nothing meanwhile
        self._deliveries = total // 2
        self._projectors = 0

    @property
    def delivery(self) -> int:
        """What one projector sends at once. Each has a part to itself, since any may stall."""
        return self._deliveries // max(1, self._projectors)

    @contextmanager
    def delivering(self, projectors: int) -> Iterator[None]:
        """Counts so many more projectors as loading."""
        self._projectors += projectors
        try:
            yield
        finally:
            self._projectors -= projectors
