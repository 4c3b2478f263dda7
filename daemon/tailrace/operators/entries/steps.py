"""The steps that a record leads to. Each can be taken again, or from its middle, by any worker."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tailrace.dynamo.actions import TRANSACTION_BYTES
from tailrace.dynamo.committed import get_committed
from tailrace.dynamo.sizing import SendFewer
from tailrace.operators.activity import FanOutProgress
from tailrace.operators.entries.store import Entry, EntryStore
from tailrace.operators.entries.transactions import Commit, CursorCommit
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key
from tailrace.state.cursors import Cursor, Place
from tailrace.state.lane_context import LaneContext

# Roughly the bytes that are held meanwhile.
_CALL_WEIGHT = 16 << 10
_COPIES_IN_FLIGHT = 3  # of a transaction: its actions, its body, and the socket's buffer
_FIRST_PAGE_WEIGHT = 64 << 10  # most fan-outs are short, and a lane has many in hand
_PAGE_WEIGHT = 1 << 20


class Paused(Exception):
    """A fan-out has stopped between two transactions. Its cursor says where it goes on."""


class SendSingly(Exception):
    """DynamoDB refuses what one of several writes holds, and does not say which."""


@dataclass(frozen=True)
class StepInHand:
    """One step of one record, with all that it takes to work on it."""

    store: EntryStore
    lane: LaneContext
    cursor: Cursor
    start: Place
    should_pause: Callable[[], bool]

    @property
    def end(self) -> Place:
        return Place(self.start.sequence, self.start.step + 1)

    @property
    def commit(self) -> Commit:
        """What sends the step's last writes."""
        return CursorCommit(self.store.table.dynamo, self.cursor, self.end)


class Step(ABC):
    """One of the things that a record leads to."""

    @abstractmethod
    async def take(self, hand: StepInHand) -> None:
        """Raises `CursorMoved` or `Paused`."""

    async def confirm(self, hand: StepInHand) -> None:  # noqa: B027
        """Returns once all of its writes show, though no answer to them has reached this worker."""


@dataclass(frozen=True)
class WriteEntries(Step):
    """Puts an item's entry, or drops one, or both."""

    put: Entry | None = None
    drop: Key | None = None

    async def take(self, hand: StepInHand) -> None:
        store = hand.store
        writes = [store.put(self.put)] if self.put else []
        if self.drop:
            writes.append(store.delete(self.drop))
        weight = _CALL_WEIGHT + _COPIES_IN_FLIGHT * (self.put.size if self.put else 0)
        async with hand.lane.memory.reserve(weight, least=weight):
            await hand.commit.send(store.table.name, 1, writes)

    async def confirm(self, hand: StepInHand) -> None:
        # The cursor of a transaction may show before its entry does, and the entry must come before the look.
        if self.put:
            table = hand.store.table
            await get_committed(table.dynamo, table.name, [hand.store.address(self.put.key)])


def replacing(old: Entry | None, new: Entry | None) -> list[Step]:
    """Returns the step that puts one entry in another's place, unless they are alike."""
    if old == new:
        return []
    is_elsewhere = old is not None and (new is None or new.key != old.key)
    return [WriteEntries(new, old.key if old and is_elsewhere else None)]


@dataclass(frozen=True)
class Look(Step):
    """Reads one item of the other side, and perhaps writes."""

    work: Callable[[StepInHand], Awaitable[None]]

    async def take(self, hand: StepInHand) -> None:
        async with hand.lane.memory.reserve(_CALL_WEIGHT, least=_CALL_WEIGHT):
            await self.work(hand)


@dataclass(frozen=True, kw_only=True)
class FanOut(Step):
    """Goes through a partition's entries in order, a few at a time, and moves the cursor past each few."""

    partition: str
    table: TablePlan  # that it writes to
    bytes_each: int = 0  # that its write for an entry holds, beside what comes from the entry

    most_at_once: ClassVar[int]

    @abstractmethod
    async def reach(self, hand: StepInHand, entries: Sequence[Entry], commit: Commit) -> bool:
        """Does its work for these entries, and commits. Or it returns False, and so ends the fan-out.

        It may raise `SendFewer` or `SendSingly`, and is then given fewer.
        """

    def bytes_for(self, entry: Entry) -> int:
        """Returns roughly what it sends for an entry."""
        return self.bytes_each + entry.size

    async def take(self, hand: StepInHand) -> None:
        progress = FanOutProgress(hand.cursor.reached if _is_partway(hand) else 0)
        under_way = hand.store.activity.fan_outs
        try:
            goes_on = True
            if not _is_partway(hand):
                goes_on = await self._take_page(hand, progress, _FIRST_PAGE_WEIGHT)
            if goes_on:
                under_way.append(progress)
            while goes_on:
                if hand.should_pause():
                    raise Paused
                goes_on = await self._take_page(hand, progress, _PAGE_WEIGHT)
        finally:
            if progress in under_way:
                under_way.remove(progress)

    async def _take_page(self, hand: StepInHand, progress: FanOutProgress, room: int) -> bool:
        """Returns whether there may be more."""
        after = hand.cursor.place.after if _is_partway(hand) else ""
        in_flight = self._in_flight(self.most_at_once * self.bytes_each)
        async with hand.lane.memory.reserve(room + in_flight, least=_CALL_WEIGHT + in_flight) as claim:
            page = await hand.store.page(self.partition, after, claim.size - in_flight, self.most_at_once)
            claim.resize(_CALL_WEIGHT + page.weight + self._in_flight(sum(map(self.bytes_for, page.entries))))
            waiting = page.entries
            singly = 0
            while waiting:
                few = waiting[:1] if singly else self._first_few(hand, waiting)
                ends = page.is_last and len(few) == len(waiting)
                place = hand.end if ends else hand.start._replace(after=few[-1].sort)
                commit = CursorCommit(
                    hand.store.fan_out_dynamo, hand.cursor, place, progress.reached + len(few)
                )
                try:
                    if not await self.reach(hand, few, commit):
                        return False
                except SendFewer:
                    continue
                except SendSingly:
                    singly = len(few)
                    continue
                singly = max(0, singly - 1)
                progress.reached += len(few)
                hand.store.activity.fanned_out += len(few)
                waiting = waiting[len(few) :]
        return not page.is_last

    def _in_flight(self, to_send: int) -> int:
        return _COPIES_IN_FLIGHT * min(to_send, max(self.bytes_each, TRANSACTION_BYTES))

    def _first_few(self, hand: StepInHand, entries: list[Entry]) -> list[Entry]:
        """Returns as many as one transaction has room for, and at least one."""
        few = entries[: min(self.most_at_once, hand.store.table.dynamo.room(self.table.name))]
        size = 0
        for count, entry in enumerate(few):
            size += self.bytes_for(entry)
            if count and size > TRANSACTION_BYTES:
                return few[:count]
        return few


def _is_partway(hand: StepInHand) -> bool:
    return hand.cursor.place > hand.start
