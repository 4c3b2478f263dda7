"""Drives the daemon's own lane processor by hand: one shard, with no leases, no polling and no waiting."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tailrace.app import App
from tailrace.engine.memory import WorkerMemory
from tailrace.engine.processor import LaneProcessor
from tailrace.engine.projection import Counters, ProjectionRuntime
from tailrace.engine.routing import Router
from tailrace.operators.protocols import LetterStays
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection
from tailrace.sinks.protocol import Generation
from tailrace.sources.log import Log, Page
from tailrace.sources.streams import open_stream
from tailrace.state.failures import DERIVED_KINDS
from tailrace.state.followed_logs import FollowedLogs, RegisteredLog
from tailrace.state.generations import raise_generation, read_projection
from tailrace.state.projection_state import Build, ProjectionState
from tailrace.state.registry import ShardEntry

_WORKER = "harness"


async def open_lanes(app: App, projections: Sequence[Projection]) -> list["ManualLane"]:
    """Returns a lane for each table of each projection, after standing in for a backfill over no items."""
    streams = {table: await _open_stream(app, table) for table in app.plan.source_tables}
    lanes = []
    for projection in projections:
        state = await _start_generation(app, projection.name)
        for number, table in enumerate(projection.tables):
            log, shard_id = streams[table]
            lanes.append(ManualLane(app, projection, state, log, ShardEntry(number, shard_id)))
    return lanes


async def _open_stream(app: App, table: TablePlan) -> tuple[Log, str]:
    """Returns a stream with its only shard. A test may move the clock, and that must not count as a gap."""
    log = replace(await open_stream(app.dynamo, table, app.settings), lifetime=math.inf)
    (shard,) = await log.shards()
    return log, shard.id


async def _start_generation(app: App, name: str) -> ProjectionState:
    table = await app.state()
    first_build = Build(generation=1, continuous_from=1)
    state = ProjectionState(name, generation=1, phase="ready", last_build=first_build)
    await raise_generation(table, ProjectionState(name), state)
    if sink := app.sinks.get(name):
        generation = Generation(table.epoch, state.generation)
        await sink.create(generation)
        await sink.publish(generation)
    return state


async def retry_rows(app: App, projections: Sequence[Projection]) -> bool:
    """Tries again the pairs and the copies that could not be written, as the daemon does from time to time.

    No later record need come to them. Returns whether any letter closed.
    """
    table = await app.state()
    has_closed = False
    for projection in projections:
        if not projection.has_entries:
            continue
        letters = app.dead_letters(projection.name, table)
        for letter in [letter async for letter in letters.letters() if letter.kind in DERIVED_KINDS]:
            state = await read_projection(table, projection.name)
            if failed := await letters.payload(letter):
                with suppress(LetterStays):
                    for redriver in app.operators(projection, state, table).redrivers:
                        await redriver.redrive(letter, failed, failed, force=False)
                    has_closed |= await letters.close(letter)
    return has_closed


class ManualLane:
    """One projection's only lane in one table. It stores its checkpoint only when it is told to."""

    def __init__(
        self, app: App, projection: Projection, state: ProjectionState, log: Log, shard: ShardEntry
    ) -> None:
        self._app = app
        self._projection = projection
        self._state = state
        self._log = log
        self._router = Router([projection])
        self._shard = shard
        self._processor: LaneProcessor | None = None
        self._failed = False

    async def step(self) -> bool:
        """Applies the next page, and says whether there was one. After a failure it tries that page again."""
        if self._failed:
            await self.checkpoint()
            self.crash()
        processor = self._processor or await self._open()
        page = await self._next_page(processor)
        if not page.records:
            return False
        self._failed = True
        processor.take(page, self._router.index(page.records), now=self._app.dynamo.clock.now())
        await processor.apply()
        if processor.window:
            await processor.window.run(until_done=True)
            processor.pass_calls()
        self._failed = False
        return True

    async def checkpoint(self) -> None:
        if self._processor:
            await self._processor.checkpoint()

    def crash(self) -> None:
        """Forgets all that is not stored, so that the next step starts from the checkpoint."""
        self._processor = None
        self._failed = False

    async def _open(self) -> LaneProcessor:
        app = self._app
        registry = await app.registry(self._log.id)
        runtime = ProjectionRuntime(
            app,
            self._projection,
            state=self._state,
            table=await app.state(),
            logs=FollowedLogs([RegisteredLog(self._log, registry)], registry),
            counters=Counters(),
            memory=WorkerMemory(app, projections=1),
            functions=None,
        )
        self._processor = await LaneProcessor.open(runtime, self._shard, _WORKER)
        return self._processor

    async def _next_page(self, processor: LaneProcessor) -> Page:
        iterator = self._log.iterate(self._shard.id, processor.read)
        while True:
            page = await iterator.read()
            records = page.records
            if self._projection.source == "outbox":
                # The stream stands in for the outbox, which never hears of a delete by TTL.
                records = [record for record in records if not record.expired]
            if records or not page.records:
                return Page(records, complete_to=0)
