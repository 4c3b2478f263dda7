"""Reading the whole log, parents first, from before a scan until it has settled after it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from typing import TypeAlias

import anyio

from tailrace.backfill.export.manifest import Export
from tailrace.backfill.export.whole_read import WholeRead
from tailrace.dynamo.clock import ServiceClock
from tailrace.engine.reader import CROSSING_SECONDS
from tailrace.errors import Gap, SetupError, Superseded
from tailrace.plan.changes import LogRecord
from tailrace.settings import Settings
from tailrace.sources.log import Log, LogNotReady, Page, Position, ShardGone, ShardIterator
from tailrace.sources.waiting import ListingWait, lacks_a_child
from tailrace.state.projection_state import Progress
from tailrace.state.pruning import prune
from tailrace.state.registry import Listing, ShardEntry, ShardRegistry
from tailrace.tasks import for_each

Receive: TypeAlias = Callable[[int, list[LogRecord]], Awaitable[None]]
"""Takes a shard's number and its next records."""

_SHARDS_AT_ONCE = 16
_CLOCK_MARGIN_SECONDS = 60
_DATING_MARGIN_SECONDS = 1
_READS_PER_POLL = 4  # at the end of a shard, it reads this much more often than a lane


class OutboxMovedOn(Superseded):
    """The outbox no longer has the next row that was to be read."""


class LogCatchUp:
    """A reader of all the shards of one log. `open` it before a scan, and `read_until` after it."""

    def __init__(self, log: Log, registry: ShardRegistry, clock: ServiceClock, settings: Settings) -> None:
        self.log = log
        self.registry = registry
        self._clock = clock
        self._settings = settings
        self._finished: set[int] = set()
        self._positions: dict[int, Position] = {}
        self._before_scan: set[int] = set()  # shards still in records that the scan is sure to have seen
        self._seen_open: set[int] = set()  # shards that were listed as open before the scan
        self._skips_gone_shards = False
        self._opened_at = 0.0
        self._since_export: WholeRead | None = None

    @property
    def exact(self) -> bool:
        """Whether the log has an exact head, and so needs no settling after a scan."""
        return self.log.source == "outbox"

    @property
    def scanned_before(self) -> float:
        """The time before which the scan is sure to have seen every write."""
        if self._since_export:
            return self._since_export.since
        return self._opened_at - _CLOCK_MARGIN_SECONDS

    @property
    def follows_export(self) -> bool:
        return self._since_export is not None

    def void_before(self, horizon: float) -> float:
        """Returns the time before which a record that turns up later may have been seen by the scan."""
        if self.exact:
            return 0
        # Replies and records are dated by different servers. The margin comes out of the settle time.
        if self._settings.settle_seconds >= 2 * _DATING_MARGIN_SECONDS:
            return horizon + _DATING_MARGIN_SECONDS
        return horizon

    @property
    def progress(self) -> Progress:
        """How far it has read."""
        unfinished = self._unfinished()
        count = self.registry.head.count
        floor = min(unfinished, default=count)
        finished = frozenset(range(floor, count)).difference(unfinished)
        positions = {shard: at for shard, at in self._positions.items() if shard not in self._finished}
        return Progress(floor, finished, positions)

    async def open(self, checkpoints: Mapping[int, Position]) -> None:
        """Starts at the present. Checkpoints, read earlier, save reading a shard from its oldest record."""
        listing = await self._whole_listing()
        self._opened_at = self._clock.now()
        await prune(self.registry, self.log, listing)
        listed = {shard.id: shard for shard in listing.shards}
        childless = set(self.registry.childless())
        for entry in list(self.registry.shards.values()):
            shown = listed.get(entry.id)
            if entry.number not in childless or (shown and shown.closed):
                self._finished.add(entry.number)
                continue
            if shown:
                self._seen_open.add(entry.number)
            await self._open_shard(entry, checkpoints.get(entry.number, Position()))
        if self.exact:
            # A transaction that has moved a head may still be committing its items.
            await anyio.sleep(self._settings.settle_seconds)

    def open_at(self, start: Progress) -> None:
        """Starts at an earlier place, to read as much since then as the log still holds."""
        self._opened_at = self._clock.now()
        self._skips_gone_shards = True
        self._finished = {number for number in self.registry.shards if start.has_finished(number)}
        self._positions = dict(start.positions)

    async def open_since(self, export: Export) -> None:
        """Starts, or starts again, where an export may end. Reading then fails rather than miss a record."""
        listing = await self._whole_listing()
        past = WholeRead(export, self.registry, listing.shards, self.log.lifetime)
        self._since_export = past
        self._finished = {
            number for number, entry in self.registry.shards.items() if past.has_ended_before(entry)
        }
        self._positions = {}
        self._before_scan = {entry.number for entry in self._readable(self.registry.shards)}

    def fork(self) -> "LogCatchUp":
        """Returns a second reader that goes on from the same place."""
        other = copy(self)
        other._finished = set(self._finished)
        other._positions = dict(self._positions)
        other._before_scan = set(self._before_scan)
        other._since_export = self._since_export and self._since_export.fork()
        return other

    async def read_until(self, horizon: float, receive: Receive, pages_at_once: int | None = None) -> None:
        """Passes on every record written before the horizon, and maybe some later ones.

        `pages_at_once` limits those that are being read or received, which is otherwise one a shard.
        """
        pages = anyio.Semaphore(pages_at_once or _SHARDS_AT_ONCE, fast_acquire=True)
        if not self.exact:
            await anyio.sleep(max(0, horizon + self._settings.settle_seconds - self._clock.now()))
        current: set[int] = set()  # the open shards that have been read to the horizon
        wait = ListingWait()
        while True:
            listing = await self.registry.discover(self.log)
            due = [entry for entry in self._readable(self.registry.shards) if entry.number not in current]
            if due:
                current |= await self._read_lines(due, horizon, receive, pages)
                wait.reset()
                continue
            if self._awaiting_children():
                await prune(self.registry, self.log, listing, ended=self._finished)
            awaiting = self._awaiting_children()
            if awaiting:
                await wait.pause(lacks_a_child(self.registry.shards[awaiting[0]].id))
            elif listing.lacks:
                await wait.pause(listing.lacks)
            else:
                break
        outlasted = self._clock.now() - self._opened_at > self.log.lifetime - _CLOCK_MARGIN_SECONDS
        if outlasted and not self._since_export:  # which has checked each page
            raise SetupError(
                "the scan outlasted the stream's 24 hours; raise the rate limits or the segments"
            )

    async def require_untrimmed(self) -> None:
        """Raises `Superseded` if the outbox has deleted rows beyond what was read.

        It keeps them for a build only while that sends heartbeats.
        """
        if not self.exact:
            return
        for number, position in self._positions.items():
            entry = self.registry.shards[number]
            await self._read_page(self.log.iterate(entry.id, position))

    async def _open_shard(self, entry: ShardEntry, checkpoint: Position) -> None:
        head = await self.log.head(entry.id)
        if head is None:
            self._positions[entry.number] = Position(checkpoint.token, created=checkpoint.created)
            self._before_scan.add(entry.number)
        else:
            self._positions[entry.number] = Position(head, ordinal=int(head))

    def _unfinished(self) -> list[int]:
        return [number for number in self.registry.shards if number not in self._finished]

    def _is_unfinished(self, number: int) -> bool:
        return number in self.registry.shards and number not in self._finished

    def _readable(self, numbers: Iterable[int]) -> list[ShardEntry]:
        """Returns those of the shards that are unfinished, and whose parent is finished or gone."""
        entries = [self.registry.shards[number] for number in numbers if self._is_unfinished(number)]
        return [entry for entry in entries if not any(map(self._is_unfinished, entry.predecessors))]

    def _awaiting_children(self) -> list[int]:
        """Returns the finished shards whose children are still to be listed.

        One that was open a moment ago has a child, however long ago it began.
        """
        registry = self.registry
        just_closed = {number for number in self._seen_open if number not in registry.parents}
        childless = just_closed.union(registry.childless())
        return sorted(number for number in childless & self._finished if number in registry.shards)

    async def _whole_listing(self) -> Listing:
        """Lists until the log records every write, and all that it shows has a number."""
        wait = ListingWait()
        while True:
            try:
                listing = await self.registry.discover(self.log)
            except LogNotReady as error:
                await wait.pause(str(error))
                continue
            if not listing.lacks:
                return listing
            await wait.pause(listing.lacks)

    async def _read_lines(
        self, due: list[ShardEntry], horizon: float, receive: Receive, pages: anyio.Semaphore
    ) -> set[int]:
        """Reads these shards and their known descendants. Returns those that it left open, at the horizon."""
        current = set()

        async def read(entry: ShardEntry) -> None:
            if entry.after_child and not self._skips_gone_shards:
                misplaced = SetupError(f"the stream listed shard {entry.id} only after its child; try again")
                self._pass_unread(entry, misplaced)
                return
            try:
                await self._read_shard(entry, horizon, receive, pages)
            except ShardGone as gone:
                self._pass_unread(entry, gone)

        while due:
            await for_each(due, read, _SHARDS_AT_ONCE)
            children: set[int] = set()
            for entry in due:
                if entry.number in self._finished:
                    children.update(self.registry.tree.children.get(entry.number, ()))
                else:
                    current.add(entry.number)
            due = self._readable(sorted(children))
        return current

    def _pass_unread(self, entry: ShardEntry, cause: SetupError) -> None:
        """Finishes a shard that cannot be read, or raises if it is needed."""
        if self._since_export:
            self._since_export.pass_unread(entry)
        elif not self._skips_gone_shards:
            raise cause
        self._finished.add(entry.number)

    async def _read_shard(
        self, entry: ShardEntry, horizon: float, receive: Receive, pages: anyio.Semaphore
    ) -> None:
        """Reads to the shard's head if the log has one, and otherwise to its end or to the horizon."""
        number = entry.number
        position = self._positions.get(number, Position())
        iterator = self.log.iterate(entry.id, position)
        head = await self.log.head(entry.id)
        closed = number in self.registry.parents
        while head is None or position.sequence < int(head):
            async with pages:
                page = await self._read_page(iterator)
                if self._since_export:
                    self._since_export.check_page(entry, position, page)
                if page.trimmed:  # the checkpoint that it started from is no place for a new lane
                    position = Position()
                    self._positions[number] = position
                if page.records:
                    position = self._position_after(page.records[-1])
                    self._positions[number] = position
                    await receive(number, self._usable(number, page.records))
            if page.ended:
                self._finished.add(number)
                return
            # A closed shard has an end to read to, which beats presuming.
            if head is None and page.complete_to >= horizon and not closed:
                return
            if not page.behind:
                await anyio.sleep(self._settings.poll_seconds / _READS_PER_POLL)
            elif not page.records:
                await anyio.sleep(CROSSING_SECONDS)
            del page  # or it would be held beside the next

    async def _read_page(self, iterator: ShardIterator) -> Page:
        try:
            return await iterator.read()
        except Gap:
            if not self.exact:
                raise
            raise OutboxMovedOn("it stood still for so long that the outbox has moved on") from None

    def _position_after(self, record: LogRecord) -> Position:
        ordinal = record.sequence if self.exact else 0  # the outbox numbers its rows in order
        return Position(record.token, ordinal, record.created)

    def _usable(self, number: int, records: list[LogRecord]) -> list[LogRecord]:
        return [record for record in self._since_scan(number, records) if not record.fault]

    def _since_scan(self, number: int, records: list[LogRecord]) -> list[LogRecord]:
        """Drops those of a shard's first records that the scan is sure to have seen."""
        if number not in self._before_scan:
            return records
        for index, record in enumerate(records):
            if record.created >= self.scanned_before:
                self._before_scan.remove(number)
                return records[index:]
        return []
