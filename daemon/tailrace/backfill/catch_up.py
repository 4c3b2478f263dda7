"""Reading all the logs that some projections follow, as one: each by its own `LogCatchUp`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from tailrace.app import App
from tailrace.backfill.log_catch_up import LogCatchUp, Receive
from tailrace.dynamo.clock import ServiceClock
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import Projection
from tailrace.settings import Settings
from tailrace.sources.log import Position, ShardGone
from tailrace.state.fleet import read_fleet
from tailrace.state.followed_logs import FollowedLogs, Follower, followers_of
from tailrace.state.notices import wait_for_clients
from tailrace.state.projection_state import Progress
from tailrace.state.registry import ShardRegistry
from tailrace.state.table import StateTable
from tailrace.tasks import task_group

_KEEPING_UP_SECONDS = 900


class CatchUp:
    """`open` it before a scan, and `read_until` after it. Its shard numbers are those of the projections."""

    def __init__(self, logs: FollowedLogs, clock: ServiceClock, settings: Settings) -> None:
        self.logs = logs
        self._clock = clock
        self._parts = {log.id: LogCatchUp(log, registry, clock, settings) for log, registry in logs.parts}
        self._first = next(iter(self._parts.values()))  # it is opened first, and all are of one source

    @property
    def readers(self) -> list[LogCatchUp]:
        """That of each log. Streams are in the order of the projections' tables."""
        return list(self._parts.values())

    @property
    def exact(self) -> bool:
        """Whether the logs have exact heads, and so need no settling after a scan."""
        return self._first.exact

    @property
    def scanned_before(self) -> float:
        """The time before which the scan is sure to have seen every write."""
        return min(reader.scanned_before for reader in self.readers)

    def void_before(self, horizon: float) -> float:
        """Returns the time before which a record that turns up later may have been seen by the scan."""
        return self._first.void_before(horizon)

    @property
    def progress(self) -> Progress:
        """How far it has read."""
        registry = self.logs.registry
        by_log = {log_id: part.progress for log_id, part in self._parts.items()}
        unfinished = []
        positions = {}
        for number, entry in registry.shards.items():
            origin = registry.origin(entry)
            reached = by_log[origin.log]
            if not reached.has_finished(origin.number):
                unfinished.append(number)
            if origin.number in reached.positions:
                positions[number] = reached.positions[origin.number]
        floor = min(unfinished, default=registry.head.count)
        finished = frozenset(range(floor, registry.head.count)).difference(unfinished)
        return Progress(floor, finished, positions)

    async def open(self) -> None:
        """Starts at the present."""
        for part in self._parts.values():
            await part.open(await self._starting_points(part.registry))
        await self.logs.registry.catch_up()
        await self.logs.number_new_shards()

    def open_at(self, start: Progress) -> None:
        """Starts at an earlier place, to read as much since then as the logs still hold."""
        registry = self.logs.registry
        for log_id, part in self._parts.items():
            finished = set()
            positions = {}
            for number, entry in registry.shards.items():
                origin = registry.origin(entry)
                if origin.log == log_id and start.has_finished(number):
                    finished.add(origin.number)
                if origin.log == log_id and number in start.positions:
                    positions[origin.number] = start.positions[number]
            part.open_at(Progress(finished=frozenset(finished), positions=positions))

    async def read_until(self, horizon: float, receive: Receive, pages_at_once: int | None = None) -> None:
        """Passes on every record written before the horizon, and maybe some later ones."""
        for log_id, part in self._parts.items():
            await part.read_until(horizon, partial(self._pass_on, receive, log_id), pages_at_once)
        # A shard that was read and got its number only later would be read again.
        await self.logs.number_new_shards()

    @asynccontextmanager
    async def keeping_up(self, receive: Receive) -> AsyncIterator[None]:
        """Around the reading of exports: reads the logs up to the present first, and now and then meanwhile.

        So no download is too long for the stream. Around a scan it does nothing.
        """
        if not self._first.follows_export:
            yield
            return
        done = anyio.Event()

        async def keep_up() -> None:
            while True:
                with anyio.move_on_after(_KEEPING_UP_SECONDS):
                    await done.wait()
                    return  # it is never cancelled in mid-read, which would lose a page
                await self.read_until(self._clock.now(), receive)

        await self.read_until(self._clock.horizon(), receive)
        async with task_group() as group:
            group.start_soon(keep_up)
            yield
            done.set()

    async def require_untrimmed(self) -> None:
        """Raises `Superseded` if the outbox has deleted rows beyond what was read."""
        await self._first.require_untrimmed()

    async def _pass_on(self, receive: Receive, log_id: str, shard: int, records: list[LogRecord]) -> None:
        registry = self.logs.registry
        if registry.number_of(log_id, shard) is None:
            await self.logs.number_new_shards()
        number = registry.number_of(log_id, shard)
        if number is None:
            raise ShardGone("a shard left the stream while it was being read")
        await receive(number, records)

    async def _starting_points(self, registry: ShardRegistry) -> dict[int, Position]:
        if not registry.is_stored:
            return {}
        fleet = await read_fleet(registry.table)
        followers = [follower async for follower in followers_of(registry, fleet)]
        if self.exact and not followers:
            # Clients begin to write the outbox once they have seen it, and the caller's heartbeat.
            await wait_for_clients(registry.table)
        return await _furthest_checkpoints(followers)


async def open_catch_up(app: App, table: StateTable, projection: Projection) -> CatchUp:
    """Returns a reader of a projection's logs from now on. A `table` with no epoch is left untouched."""
    catch_up = CatchUp(await app.followed_logs(projection, table), table.dynamo.clock, app.settings)
    await catch_up.open()
    return catch_up


async def _furthest_checkpoints(followers: Sequence[Follower]) -> dict[int, Position]:
    """Returns the furthest that any of these projections has come, by shard."""
    furthest: dict[int, Position] = {}
    for follower in followers:
        for shard, position in (await follower.checkpoints()).items():
            if position.sequence >= furthest.get(shard, Position()).sequence:
                furthest[shard] = position
    return furthest
