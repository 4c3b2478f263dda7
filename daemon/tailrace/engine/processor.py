"""The rules of a lane, with no timers: take a page, apply its effects, and only then store the checkpoint."""

import math
from collections.abc import Awaitable, Callable
from typing import Self

import msgspec

from tailrace.engine.functions import FunctionRunner
from tailrace.engine.gaps import VoidCut, first_since_projection_start, require_no_gap, require_whole_cut
from tailrace.engine.inbox import Inbox, Stretch
from tailrace.engine.pending_batch import PendingBatch
from tailrace.engine.projection import ProjectionRuntime
from tailrace.engine.routing import PageIndex, place_after
from tailrace.errors import Damaged, Gap
from tailrace.operators.delivery.consumer import ConsumerCaller
from tailrace.operators.delivery.window import CallWindow
from tailrace.plan.changes import LogRecord
from tailrace.sources.log import Page, Position
from tailrace.sources.log_ids import table_in
from tailrace.state.checkpoints import CheckpointRecord, LaneItem
from tailrace.state.fence import Fence
from tailrace.state.generations import raise_floor
from tailrace.state.lane_context import HeldBack, LaneContext
from tailrace.state.projection_state import Halt
from tailrace.state.registry import ShardEntry


class LaneProcessor:
    """Takes one projection through one shard. Its driver, a `Lane` or the harness, decides when.

    It keeps three positions, with `stored <= applied <= read`. After any failure it must be dropped, and
    another opened from the checkpoint. Where a user's function must run, records wait in an inbox between
    `take` and `derive`. A consumer's calls outlive `apply`, in a `window` that the driver runs.
    """

    def __init__(
        self,
        projection: ProjectionRuntime,
        shard: ShardEntry,
        item: LaneItem,
        checkpoint: CheckpointRecord,
        start: Position,
    ) -> None:
        self.read = start
        self.applied = start
        self.stored = start
        self.ended = False  # `read` is the end of the shard
        self._projection = projection
        self._shard = shard
        self._lane = LaneContext(
            item=item,
            fence=Fence(item.guard, projection.state.generation, projection.dead_letters, item),
            memory=projection.memory.writes,
            log_id=projection.logs.id,
            shard_id=shard.id,
            cursor=checkpoint.cursor,
            cut=int(checkpoint.cut or 0),
        )
        self.pending = PendingBatch(projection.appliers, self._lane, start)
        self.window = _window_of(projection, self._lane)
        self.inbox = Inbox()
        self._derived = start  # how far the pending batch reaches
        self._reached = start  # where `applied` would be, but for effects that are held back
        self._oldest_in_hand = math.inf
        self._weight_in_hand = 0

    @classmethod
    async def open(cls, projection: ProjectionRuntime, shard: ShardEntry, worker: str) -> Self:
        """Starts at the stored checkpoint. Raises `Superseded` if the lane or its generation is finished."""
        item = LaneItem(projection.table, projection.state, shard.number, worker)
        checkpoint = await item.open()
        start = checkpoint.position
        if not start.token:
            parent_ended_at = await projection.registry.ended_at(shard.parent)
            inherited = max(start.complete_to, projection.state.begins, parent_ended_at)
            start = msgspec.structs.replace(start, complete_to=inherited)
        return cls(projection, shard, item, checkpoint, start)

    @property
    def held(self) -> HeldBack | None:
        return self._lane.held

    @property
    def has_effects(self) -> bool:
        """Whether `apply` has anything to do."""
        return bool(self.pending.records or self.held)

    @property
    def oldest_unapplied(self) -> float:
        """When the oldest record that is read but not applied was written. Infinite if there is none."""
        calling = self.window.oldest if self.window else math.inf
        return min(self._oldest_in_hand, self._oldest_held, self.pending.oldest, self.inbox.oldest, calling)

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds."""
        calls = self.window.weight if self.window else 0
        held = self.held.weight if self.held else 0
        return self.inbox.weight + self.pending.weight + self._weight_in_hand + calls + held

    @property
    def is_calling(self) -> bool:
        """Whether its window has calls that it has yet to pass."""
        return self.window is not None and self.window.calls > 0

    @property
    def _oldest_held(self) -> float:
        return self.held.oldest if self.held else math.inf

    def unread_records(self, page: Page, index: PageIndex) -> list[LogRecord]:
        """Returns the page's records that it has yet to take, and that may concern it."""
        first = place_after(page.records, self.read.sequence)
        return [page.records[place] for place in index.places_for(self._projection.name, first)]

    def take(
        self, page: Page, index: PageIndex, now: float, room: float = math.inf, seconds: float = math.inf
    ) -> int:
        """Takes a page's new records until the room or the time is used up, and at least one.

        Returns roughly the bytes that this adds. Raises `Gap` if some records may be missing before them.
        """
        read = self.read
        require_no_gap(read, page.trimmed, now, self._projection.logs.lifetime)
        stretch = self._unread_part(page, index)
        holder = self.inbox if self._projection.functions else self.pending
        weight_before = holder.weight
        if not stretch.records:
            taken = 0
        elif self._projection.functions:
            taken = self.inbox.add(stretch, room)
        else:
            taken = self.pending.fill(stretch, room, seconds)
        self.read = _not_before(read, stretch.position_after(taken))
        self.ended = page.ended and taken == len(stretch.records)
        if not self.inbox:
            self._derived_up_to(self.read)
        return holder.weight - weight_before

    async def derive(self, functions: FunctionRunner, room: int) -> None:
        """Moves the first records of the inbox to the pending batch. Never call it beside `apply`."""
        count = await functions.add(self.inbox.stretches(), self.pending, room)
        reached = self.inbox.remove(count)
        if self.inbox:
            self._derived_up_to(_not_before(self._derived, reached))
        else:
            self._derived_up_to(self.read)

    async def apply(
        self,
        on_start: Callable[[], None] = lambda: None,
        on_progress: Callable[[], Awaitable[None]] | None = None,
        may_hold: bool = False,
    ) -> None:
        """Makes the pending batch durable. From `on_start` on, `take` may fill the next one.

        A slow batch moves `applied` on its way, and calls `on_progress` each time. With `may_hold`, the
        effects on hot rows may be `held` for a later call, and `applied` then stays before them.
        """
        projection = self._projection
        last = self._derived
        batch = self.pending
        self.pending = PendingBatch(projection.appliers, self._lane, last)
        self._oldest_in_hand = min(batch.oldest, self._oldest_held)
        self._weight_in_hand = batch.weight
        on_start()

        async def passed_partway(position: Position) -> None:
            if on_progress:
                self._oldest_in_hand = position.created
                self._pass(position)
                await on_progress()

        self._lane.floor = projection.state.floor
        self._lane.on_progress = passed_partway
        self._lane.may_hold = may_hold
        await batch.apply(self._reached, last)
        self._count_letters()
        self._oldest_in_hand = math.inf
        self._weight_in_hand = 0
        if self.is_calling:
            return
        if self.pending.records:
            self._pass(last)
        else:
            self._pass(self._derived)  # what was read meanwhile has no effect

    def pass_calls(self) -> bool:
        """Moves `applied` up to the window's first unfinished calls, and returns whether it moved."""
        end = self.window.take_done() if self.window else None
        self._count_letters()
        if end is None:
            return False
        self._pass(_not_before(self.applied, end))
        self._derived_up_to(self._derived)
        return True

    def discard_pending(self) -> None:
        """Frees the memory of a processor that is kept only for its positions."""
        self.window = None
        self.inbox = Inbox()
        self._lane.kept.clear()
        self.pending = PendingBatch(self._projection.appliers, self._lane, self.read)

    async def checkpoint(self) -> None:
        position = self.applied
        if position != self.stored:
            await self._lane.item.advance(position)
            self.stored = position

    async def finish(self) -> None:
        """Marks the shard as done, which lets its children start. Call once its end is applied."""
        await self._projection.registry.mark_ended(self._shard.number, self.read.complete_to)
        await self._lane.item.finish()

    async def raise_floor(self) -> None:
        await raise_floor(self._projection.table, self._projection.name)

    async def halt(self, gap: Gap) -> None:
        """Stops the projection on every worker, until it is rebuilt."""
        projection = self._projection
        now = projection.table.now()
        if isinstance(gap, VoidCut | Damaged):
            halt = Halt("void", f"{gap}. It will be built again", now)
        else:
            where = ""
            if len(projection.logs.parts) > 1:
                where = f"in table {table_in(projection.registry.origin(self._shard).log)}, "
            halt = Halt("gap", f"gap: {where}{gap}. Run `tailrace rebuild {projection.name}`", now)
        projection.counters.setup_errors += 1
        await self._lane.item.halt(halt, self.read)

    async def is_current(self) -> bool:
        """Whether the state table still has this lane as unfinished, in this generation."""
        return await self._lane.item.is_current()

    def _unread_part(self, page: Page, index: PageIndex) -> Stretch:
        state = self._projection.state
        read = self.read
        records = page.records
        unread = place_after(records, read.sequence)
        first = first_since_projection_start(records, unread, read, state)
        if self._shard.after_child and first < len(records) and records[-1].sequence > self._lane.cut:
            raise Gap("the stream listed a shard only after its child, so their changes are out of order")
        if index.oldest < state.horizon:
            require_whole_cut(records[first:], state.horizon, self._lane.cut)
        last = records[-1] if unread < len(records) else read
        end = Position(last.token, read.ordinal + len(records) - first, last.created, page.complete_to)
        places = index.places_for(self._projection.name, first)
        ordinals = [read.ordinal + 1 + place - first for place in places]
        return Stretch([records[place] for place in places], ordinals, end)

    def _derived_up_to(self, position: Position) -> None:
        self._derived = position
        if self._oldest_in_hand == math.inf and not self.pending.records and not self.is_calling:
            self._pass(position)

    def _count_letters(self) -> None:
        letters = self._projection.dead_letters
        self._projection.counters.bad_records += letters.filed
        letters.filed = 0

    def _pass(self, position: Position) -> None:
        self._reached = position
        if self.held:
            position = self.held.after
        self._projection.counters.records += position.ordinal - self.applied.ordinal
        self.applied = position


def _window_of(projection: ProjectionRuntime, lane: LaneContext) -> CallWindow | None:
    for applier in projection.appliers:
        if isinstance(applier, ConsumerCaller):
            return applier.window(lane)
    return None


def _not_before(earlier: Position, position: Position) -> Position:
    """Returns the position, complete at least as far as the earlier one."""
    if position.complete_to >= earlier.complete_to:
        return position
    return msgspec.structs.replace(position, complete_to=earlier.complete_to)
