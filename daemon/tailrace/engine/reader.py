"""The only shard reader: one read for all the lanes that keep up, and one for those that do not."""

import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

import anyio

from tailrace.engine.inbox import weight_of_records
from tailrace.engine.lane import Lane
from tailrace.engine.lane_places import LanePlaces
from tailrace.engine.routing import PageIndex, Router
from tailrace.engine.shelf import KeptPage, PageShelf
from tailrace.settings import Settings
from tailrace.sources.log import Log, Page, Position, ShardIterator
from tailrace.state.registry import ShardEntry
from tailrace.tasks import Signal, monotonic, task_group
from tailrace.telemetry.retries import RetryWatch

CROSSING_SECONDS = 0.05  # between the empty pages of an old, silent stretch

_GATHER_SECONDS = 0.1  # lanes that open together should start on one read
_ACTIVE_SECONDS = 5  # of silence, before polls begin to slow down
_TURN_SECONDS = 0.02  # of offering a page to lanes, after which other tasks get a turn
_POLL_SECONDS_EACH = (
    0.0005  # for each lane, or offering polls to thousands would leave no time for their work
)
_FRESH_SECONDS = 5  # for which a kept page can still say that nothing follows it


@dataclass
class _OpenIterator:
    """A shard iterator, with what decides how soon it is read again."""

    iterator: ShardIterator
    active_at: float  # when it last gave records
    quick_polls: int  # empty pages still to be asked for with hardly a pause
    read_at: float = -math.inf
    behind: bool = True  # its next page may well be full


class ShardReader:
    """Reads one shard for its lanes, and never waits for one.

    The front reads for those that are furthest on. A page that a lane has no room for is kept while the shelf
    has space. A lane that misses one all the same gets it from the rear, once it can move.
    """

    def __init__(
        self,
        log: Log,
        shard: ShardEntry,
        settings: Settings,
        shelf: PageShelf,
        router: Router,
        on_end: Callable[[], None],
    ) -> None:
        self.shard = shard
        self.lanes: dict[str, Lane] = {}
        self.retries = RetryWatch()
        self._log = log
        self._settings = settings
        self._shelf = shelf
        self._router = router
        self._places = LanePlaces()
        self._kept: list[KeptPage] = []
        self._on_end = on_end
        self._turn: AbstractAsyncContextManager[object] = nullcontext()
        if settings.shard_readers == 1:
            self._turn = anyio.Lock()
        self._iterators: dict[int, _OpenIterator] = {}  # by the sequence number that they have reached
        self._front: int | None = None
        self._changed = Signal()

    def hear_from(self, lane: Lane) -> None:
        """Notes that a lane has opened or failed, or has room again."""
        self._places.note(lane)
        self._changed.send()

    def remove(self, lane: Lane) -> None:
        del self.lanes[lane.projection.name]
        self._places.remove(lane)
        self._changed.send()

    def forget(self, kept: KeptPage) -> None:
        """Drops a page, which the shelf may need the space of."""
        self._shelf.kept.discard(self, kept)
        self._kept.remove(kept)
        self._changed.send()

    async def run(self) -> None:
        try:
            with self.retries.watching():
                async with task_group() as group:
                    group.start_soon(self._serve_kept)
                    group.start_soon(self._serve_rear)
                    await self._serve_front()
        finally:
            for kept in list(self._kept):
                self.forget(kept)

    def _waiting(self) -> dict[int, Position]:
        """Where the lanes stand that have room and need a read, by sequence number."""
        return {
            sequence: position
            for sequence, position in self._places.ready_positions().items()
            if not any(kept.has_more_for(sequence) for kept in self._kept)
        }

    async def _serve_front(self) -> None:
        while True:
            self._front = None
            while not self._waiting():
                await self._changed.wait()
            deadline = monotonic() + _GATHER_SECONDS
            while monotonic() < deadline and any(lane.is_opening for lane in self.lanes.values()):
                await self._changed.wait(deadline - monotonic())
            while waiting := self._waiting():
                self._front = max(waiting)
                if len(waiting) > 1:
                    self._changed.send()
                await anyio.sleep(await self._read(waiting[self._front], front=True))

    async def _serve_rear(self) -> None:
        while True:
            waiting = self._waiting()
            behind = [sequence for sequence in waiting if self._front is not None and sequence < self._front]
            if not behind:
                await self._changed.wait()
                continue
            longest_waiting = min(sorted(behind), key=self._last_read_at)
            await anyio.sleep(await self._read(waiting[longest_waiting], front=False))

    async def _serve_kept(self) -> None:
        while True:
            self._drop_unwanted()
            if not await self._offer_a_kept_page():
                await self._changed.wait()

    async def _offer_a_kept_page(self) -> bool:
        """Returns whether any lane was ready for one."""
        for kept in self._kept:
            if lanes := self._places.ready_lanes(kept.after, kept.page.last_sequence(kept.after) - 1):
                break
        else:
            return False
        page = kept.page
        if monotonic() - kept.read_at > _FRESH_SECONDS:
            page = page._replace(behind=True)
        self._kept.remove(kept)
        self._kept.append(kept)  # so that the others have their turns
        self._shelf.kept.note_use(self, kept)
        await self._offer(page, kept.index, kept.after, lanes)
        self._changed.send()
        await anyio.lowlevel.checkpoint()
        return True

    def _last_read_at(self, sequence: int) -> float:
        if sequence in self._iterators:
            return self._iterators[sequence].read_at
        return -math.inf

    async def _read(self, position: Position, front: bool) -> float:
        """Reads one page and offers it to the lanes. Returns how long to pause."""
        after = position.sequence
        current = self._iterators.pop(after, None)
        if current is None:
            iterator = self._log.iterate(self.shard.id, position)
            current = _OpenIterator(iterator, monotonic(), self._settings.empty_pages)
        async with self._turn, self._shelf.reading(self._log.source, likely_full=current.behind):
            try:
                page = await current.iterator.read()
                index = self._router.index(page.records)
            except Exception as error:
                for lane in self.lanes.values():
                    if lane.read and lane.read.sequence == after:
                        lane.fail(error)
                return 0
            reached = page.last_sequence(after)
            # Even a lane that cannot take the front's page learns from it how far behind it is.
            lanes = list(self.lanes.values()) if front else self._places.ready_lanes(after, reached)
            await self._offer(page, index, after, lanes)
            self._keep_if_wanted(KeptPage(page, index, after, monotonic()))
        if page.ended:
            self._on_end()
            return 0
        current.read_at = monotonic()
        current.behind = page.behind and bool(page.records)
        self._iterators[reached] = current
        if front:
            self._front = reached
        elif page.records:
            return 0
        pause = _pause(page, current, self._settings)
        if page.behind:
            return pause
        return max(pause, len(lanes) * _POLL_SECONDS_EACH)

    async def _offer(self, page: Page, index: PageIndex, after: int, lanes: list[Lane]) -> None:
        async with self._shelf.decoding if page.records else nullcontext():
            turn_began_at = monotonic()
            for lane in lanes:
                lane.offer(page, index, after)
                if self.lanes.get(lane.projection.name) is lane:
                    self._places.note(lane)
                if monotonic() - turn_began_at > _TURN_SECONDS:
                    await anyio.lowlevel.checkpoint()
                    turn_began_at = monotonic()
            for record in page.records:
                record.images.clear()

    def _keep_if_wanted(self, kept: KeptPage) -> None:
        """Shelves a page that a lane has not finished, and drops the iterators that no lane will reach."""
        wanted = set(self._places.sequences())
        if any(kept.has_more_for(sequence) for sequence in wanted):
            self._kept.append(kept)
            self._shelf.kept.admit(self, kept, weight_of_records(kept.page.records))
            self._changed.send()
        wanted.update(one.page.last_sequence(one.after) for one in self._kept)
        self._iterators = {sequence: one for sequence, one in self._iterators.items() if sequence in wanted}

    def _drop_unwanted(self) -> None:
        sequences = self._places.sequences()
        for kept in list(self._kept):
            if not any(kept.has_more_for(sequence) for sequence in sequences):
                self.forget(kept)


def _pause(page: Page, current: _OpenIterator, settings: Settings) -> float:
    """Returns the seconds until the next read. The longer a shard is silent, the more they are."""
    if page.records:
        current.active_at = current.read_at
        if page.behind:
            return 0
        return settings.poll_seconds
    if page.behind:
        return CROSSING_SECONDS
    if current.quick_polls:
        # A new iterator may give several empty pages before the records that are waiting.
        current.quick_polls -= 1
        return settings.poll_seconds / 4
    silence = current.read_at - current.active_at - _ACTIVE_SECONDS
    return max(settings.poll_seconds, min(silence / 4, settings.idle_poll_seconds))
