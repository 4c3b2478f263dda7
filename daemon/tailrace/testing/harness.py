"""The daemon's own views, mappers and consumers, run over tables in memory."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from tailrace.admin.dead_letters import letter_table
from tailrace.app import App, select_projections
from tailrace.backfill.mutation.build import MutationBuild
from tailrace.backfill.mutation.ownership import MutationBuildOptions
from tailrace.client import Client, SyncClient
from tailrace.compiler.loading import Models, load_plan
from tailrace.compiler.options import several
from tailrace.dynamo.calls import Dynamo
from tailrace.errors import UsageError
from tailrace.model.lookup import projection_of
from tailrace.model.projectors import Consumer, Export, Projector
from tailrace.operators.mutation.rows import kept_by_client
from tailrace.plan.changes import Change
from tailrace.plan.projections import Plan, Projection, ProjectorPlan
from tailrace.plan.values import Item, Scalar, unpack
from tailrace.settings import Settings
from tailrace.sinks.protocol import Document, Record
from tailrace.sinks.registry import relays
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.leases import BuildProgress
from tailrace.state.mutation_records import mark_used, read_records
from tailrace.state.table import state_schema
from tailrace.testing.clock import Clock, run_ttl
from tailrace.testing.manual_lane import ManualLane, open_lanes, retry_rows
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.memory_sink import MemorySink
from tailrace.testing.sync_client import HarnessSyncClient, StoreLock
from tailrace.testing.tables import Tables, create_tables

C = TypeVar("C")

_MOST_PASSES = 1000
_STATE_TABLE = "harness-tailrace"


@dataclass(frozen=True)
class DeadLetter:
    """A row that a projection could not take, and why."""

    projection: str
    key: tuple[Scalar, ...]
    reason: str
    table: str = field(default="", compare=False)


class Harness(Tables):
    """Some models' tables in memory, with their projections kept current over them.

    `models` is a module, its name or path, or a list of entities, views, projectors and consumers.
    A read first applies what has been written. In an async test, `await harness.drain()` does that.
    `now` stops the tables' clock at that time, so that only `advance` moves it.
    `queues` names the sinks that stand for a queue, a topic, a bus or a webhook.
    """

    def __init__(
        self, models: Models, *, now: datetime | float | None = None, queues: Collection[str] = ()
    ) -> None:
        queues = several(queues)
        plan = load_plan(models, relays=lambda sink: sink in queues or relays(sink, {}))
        _require_known_sinks(plan, queues)
        self._clock = Clock(now)
        super().__init__(plan, MemoryDynamo(self._clock))
        settings = Settings(state_table=_STATE_TABLE if len(plan.source_tables) > 1 else None)
        # With no patience, a consumer's transient failure fails the test instead of hanging it.
        self._app = App(plan, settings, Dynamo(self._store, patience=-1))
        create_tables(self._store, plan, state_schema(self._app.state_table_name))
        self._sinks: dict[str, MemorySink] = {}
        self._calls: dict[str, list[Change[Any]]] = {}
        self._letters: list[DeadLetter] = []
        streamed = [projection for projection in plan.projections.values() if projection.streamed]
        self._streamed = [self._with_recording(projection) for projection in streamed]
        self._lanes: list[ManualLane] | None = None
        self._unbuilt = kept_by_client(plan.projections.values())
        self._has_new_writes = False
        self._replays_due = 0
        self._draining = False
        self._lock = StoreLock()
        self._store.on_write = self._note_write

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        """Yields a client of the table in memory. It stands in for `tailrace.client.connect`."""
        await self._build_mutation_members()
        async with aclosing(Client(self._plan, self._app.settings, self._store)) as client:
            yield client

    def connect_sync(self) -> SyncClient:
        """Returns a client of the table in memory. It stands in for `tailrace.client.connect_sync`.

        Its reads first apply what has been written, except in an async test.
        """

        def catch_up() -> None:
            if not _loop_is_running():
                self._before_reading()

        return HarnessSyncClient(self.connect, self._lock, catch_up)

    async def drain(self) -> None:
        """Applies every write so far, and what views and consumers write in turn."""
        self._draining = True
        try:
            lanes = await self._open_lanes()
            # Checkpoints trail by one read, so that `replay` has that read's changes to go back over.
            if self._has_new_writes:
                for lane in lanes:
                    await lane.checkpoint()
            await _run_until_idle(lanes)
            while self._replays_due:
                self._replays_due -= 1
                self._has_new_writes = True  # should this fail, the next read goes on
                for lane in lanes:
                    lane.crash()
                await _run_until_idle(lanes)
            if await retry_rows(self._app, self._streamed):
                await _run_until_idle(lanes)
            await self._collect_letters()
        finally:
            self._draining = False
        self._has_new_writes = False

    def advance(self, by: timedelta | float, *, ttl: bool = True) -> None:
        """Applies what has been written, and moves the tables' clock on by so many seconds.

        TTL then deletes the rows whose `tr.expires` has passed. With `ttl=False` it has yet to find them.
        """
        with self._lock.held():
            self._before_reading()
            self._clock.advance(by)
            if ttl:
                run_ttl(self._store, self._plan)

    def replay(self) -> None:
        """Delivers everything since the last read again, as a worker does that crashed before its checkpoint.

        If nothing has been written since, it repeats what that read delivered. In an async test, follow it
        with `await harness.drain()`.
        """
        if self._has_new_writes:
            self._replays_due += 1  # once they have been delivered
        elif self._lanes:
            # At once, since a later write would have the next drain checkpoint past what is to be repeated.
            for lane in self._lanes:
                lane.crash()
            self._has_new_writes = True
        if not _loop_is_running():
            self._before_reading()

    def dead_letters(self, projection: object = None) -> list[DeadLetter]:
        """Returns the dead letters of all projections, or of one, given as its declaration or its name."""
        if projection is None:
            self._before_reading()
            return list(self._letters)
        name = self._name(projection)
        self._before_reading()
        return [letter for letter in self._letters if letter.projection == name]

    def documents(self, projector: Projector[Any, Any] | Export | str) -> dict[str, Document]:
        """Returns what the projector's sink would hold, by id, as its mapper returned them."""
        name = self._name(projector)
        if name not in self._sinks:
            raise UsageError(f"{name} is not a projector; read a view with `rows`, a consumer with `calls`")
        self._before_reading()
        return self._sinks[name].shown

    def changes(self, projector: Projector[Any, Any] | Export | str) -> list[Record]:
        """Returns the records that a sink which keeps changes was given, in order."""
        name = self._name(projector)
        if name not in self._sinks or self._sinks[name].keeps != "changes":
            raise UsageError(
                f"{name} sends no changes; if its sink is a queue, a topic, a bus or a webhook, name that in "
                "`Harness(models, queues=[...])`, and otherwise use `documents`"
            )
        self._before_reading()
        return list(self._sinks[name].changes)

    def calls(self, consumer: Consumer[C] | str) -> list[C]:
        """Returns the changes that the consumer was called with, those that it failed on included."""
        name = self._name(consumer)
        if name not in self._calls:
            raise UsageError(f"{name} is not a consumer; use `rows` or `documents`")
        self._before_reading()
        calls: list[Any] = self._calls[name]
        return list(calls)

    async def _build_mutation_members(self) -> None:
        """Builds them once, over the items that the test has put so far."""
        if not self._unbuilt:
            return
        build = MutationBuild(self._app, self._unbuilt, BuildProgress(()), MutationBuildOptions(), alone=True)
        outcomes = await build.run()
        for name, error in outcomes.items():
            if error:
                raise UsageError(f"the mutation members of {name} cannot be built: {error}")
        table = await self._app.state()
        records = await read_records(table)
        for record in records.values():
            await mark_used(table, record)
        self._unbuilt = []

    async def _open_lanes(self) -> list[ManualLane]:
        if self._lanes is None:
            self._lanes = await open_lanes(self._app, self._streamed)
        return self._lanes

    async def _collect_letters(self) -> None:
        table = await self._app.state()
        letters = []
        for name in self._plan.projections:
            queue = self._app.dead_letters(name, table)
            letters += [letter async for letter in queue.letters()]
        letters.sort(key=lambda letter: (letter.projection, letter.version))
        self._letters = list(map(self._as_dead_letter, letters))

    def _as_dead_letter(self, letter: DeadLetterRecord) -> DeadLetter:
        table = letter_table(self._plan, letter)
        key = unpack(letter.key.encode())
        return DeadLetter(letter.projection, key, letter.reason, table.name if table else "")

    def _before_reading(self) -> None:
        """Drains, unless there is nothing to apply, or a consumer reads in the middle of a drain."""
        with self._lock.held():
            is_behind = self._has_new_writes or self._replays_due > 0
            if self._draining or not is_behind:
                return
            if _loop_is_running():
                raise UsageError("in an async test, `await harness.drain()` between writing and reading")
            # A loop of our own, so that the thread's current one is left as the test runner set it.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(self.drain())

    def _note_write(self, table: str, old: Item | None, new: Item | None) -> None:
        if table != self._app.state_table_name:
            self._has_new_writes = True

    def _name(self, projection: object) -> str:
        if isinstance(projection, str):
            return select_projections(self._plan, [projection])[0].name
        return projection_of(self._plan, projection).name

    def _with_recording(self, projection: Projection) -> Projection:
        """Returns the projection to run, with its sink in memory or its consumer's calls recorded."""
        if not isinstance(projection, ProjectorPlan):
            return projection
        consumer = projection.consumer
        if consumer is None:
            sink = MemorySink("changes" if projection.remembers else "state")
            self._sinks[projection.name] = sink
            self._app.sinks[projection.name] = sink
            return projection
        calls: list[Change[Any]] = []
        self._calls[projection.name] = calls

        async def recorded(change: Change[Any]) -> None:
            calls.append(change)
            await consumer(change)

        return replace(projection, consumer=recorded)


def _require_known_sinks(plan: Plan, queues: Collection[str]) -> None:
    projectors = [one for one in plan.projections.values() if isinstance(one, ProjectorPlan)]
    sinks = sorted({one.sink for one in projectors if one.sink})
    for name in queues:
        if name not in sinks:
            raise UsageError(
                f"`queues` names {name!r}, which no projector has as its sink. They have: "
                f"{', '.join(sinks) or 'none'}"
            )


async def _run_until_idle(lanes: list[ManualLane]) -> None:
    """Steps the lanes in turn, until none has anything left to read."""
    for _ in range(_MOST_PASSES):
        moved = [await lane.step() for lane in lanes]
        if not any(moved):
            return
    raise UsageError(
        f"the table is still changing after {_MOST_PASSES:,} passes; does a consumer feed itself?"
    )


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
