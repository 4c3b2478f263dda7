"""A lane's sliding window over a consumer's calls. A call waits only for a free slot, and for its own item.

Calls end in any order, whichever batch they came in. They are accounted for in *groups* of consecutive
ones: a group's failures are judged and filed together, and the lane passes only the leading groups that
are done.
"""

import heapq
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.errors import BadRecord
from tailrace.operators.protocols import Delivery
from tailrace.plan.changes import LogRecord, ordinal_of
from tailrace.plan.values import Key
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.fence import Fence
from tailrace.tasks import Signal, batched, task_group

# Roughly the bytes that Python spends on a call, on each byte of its images, and on a group.
_CALL_WEIGHT = 800
_IMAGE_FACTOR = 3
_GROUP_WEIGHT = 400
_CALLS_PER_SLOT = 3  # in a group, and so between chances to checkpoint
_MOST_TO_REPORT = 3  # groups


def weight_of_call(record: LogRecord) -> int:
    return _CALL_WEIGHT + _IMAGE_FACTOR * (len(record.old) + len(record.new))


@dataclass(slots=True)
class _Group:
    """Some consecutive calls."""

    calls: int
    unfinished: int
    oldest: float  # when the first one's record was written
    end: Position
    failures: BatchFailures | None = field(default_factory=BatchFailures)  # None once they are stored
    failures_weight: int = 0


class _Call(NamedTuple):
    """A call that has not ended."""

    delivery: Delivery
    group: _Group


class CallWindow:
    """The calls that one lane has handed over, and has yet to pass. After a failure it must be dropped."""

    def __init__(self, call: Callable[[Delivery], Awaitable[None]], fence: Fence, slots: int) -> None:
        self.weight = 0  # roughly the bytes that it holds. A call that has ended leaves next to nothing
        self.calls = 0  # from the oldest unfinished one on, and so what a restart would repeat at most
        self.has_failed = False
        self.on_progress: Callable[[], None] = lambda: None  # there may be more to pass, or room for more
        self._call = call
        self._fence = fence
        self._slots = slots
        self._free_slots = slots
        self._groups: deque[_Group] = deque()
        self._by_item: dict[Key, list[_Call]] = {}  # the first of each is ready, or under way
        self._ready: list[tuple[int, Key]] = []  # a heap by version, since the oldest holds the checkpoint
        self._to_report: deque[_Group] = deque()
        self._unreported = 0  # groups, whether or not their calls have ended
        self._changed = Signal()

    @property
    def oldest(self) -> float:
        """When the first record that it has yet to pass was written. Infinite if there is none."""
        return self._groups[0].oldest if self._groups else math.inf

    def add(self, deliveries: Sequence[Delivery], last: Position) -> None:
        """Takes the next calls of the shard, which are all that are due up to `last`."""
        for part in batched(deliveries, _CALLS_PER_SLOT * self._slots):
            record, version, _ = part[-1]
            end = Position(record.token, ordinal_of(version), record.created)
            if part[-1] is deliveries[-1]:
                end = last  # which also says how far in time the shard has been read
            group = _Group(len(part), len(part), part[0].record.created, end)
            self._groups.append(group)
            self._unreported += 1
            self.calls += group.calls
            self.weight += _GROUP_WEIGHT
            for delivery in part:
                self._queue(_Call(delivery, group))
        self._changed.send()

    def take_done(self) -> Position | None:
        """Drops the leading groups that are done, and returns where they end, if there were any."""
        end = None
        while self._groups and self._groups[0].failures is None:
            group = self._groups.popleft()
            self.calls -= group.calls
            self.weight -= _GROUP_WEIGHT
            end = group.end
        return end

    async def run(self, *, until_done: bool = False) -> None:
        """Makes the calls as they come, or else only those that it has. A failure cancels the rest."""
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._report_groups)
                while self._unreported or not until_done:
                    for _ in range(min(self._free_slots, self._calls_to_start)):
                        self._free_slots -= 1
                        tasks.start_soon(self._use_slot)
                    await self._changed.wait()
                tasks.cancel_scope.cancel()
        except Exception:
            self.has_failed = True
            raise

    @property
    def _calls_to_start(self) -> int:
        """It is 0 while dead letters pile up, or a flood would run far ahead of the pause that it earns."""
        return len(self._ready) if len(self._to_report) < _MOST_TO_REPORT else 0

    def _queue(self, call: _Call) -> None:
        record, version, _ = call.delivery
        self.weight += weight_of_call(record)
        of_item = self._by_item.setdefault(record.key, [])
        of_item.append(call)
        if len(of_item) == 1:
            heapq.heappush(self._ready, (version, record.key))

    async def _use_slot(self) -> None:
        while self._calls_to_start:
            _, key = heapq.heappop(self._ready)
            of_item = self._by_item[key]
            await self._make(of_item[0])
            del of_item[0]
            if of_item:
                heapq.heappush(self._ready, (of_item[0].delivery.version, key))
            else:
                del self._by_item[key]
        self._free_slots += 1
        self.on_progress()

    async def _make(self, call: _Call) -> None:
        group = call.group
        record, version, idempotency_key = call.delivery
        assert group.failures is not None
        try:
            await self._call(call.delivery)
        except BadRecord as fault:
            kept = group.failures.add("change", str(fault), record, version, idempotency_key)
            group.failures_weight += kept
            self.weight += kept
        else:
            group.failures.good_records += 1
        self.weight -= weight_of_call(record)
        group.unfinished -= 1
        if not group.unfinished:
            self._to_report.append(group)
            self._changed.send()

    async def _report_groups(self) -> None:
        """Files dead letters while the calls go on."""
        while True:
            while not self._to_report:
                await self._changed.wait()
            group = self._to_report.popleft()
            assert group.failures is not None
            await self._fence.report(group.failures)
            group.failures = None
            self.weight -= group.failures_weight
            self._unreported -= 1
            self._changed.send()
            self.on_progress()
