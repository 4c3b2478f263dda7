"""The real worker on the in-memory store, in virtual time, with the store's meter read around each call."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

import anyio
import structlog

from benchmarks.workload import MODELS, TABLE, Inexact
from tailrace.admin.commands import Command
from tailrace.app import App, open_app
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.tables import create_table
from tailrace.dynamo.transport import Reply
from tailrace.operators.costs import Units
from tailrace.plan.projections import Plan
from tailrace.plan.values import Item
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tailrace.state.table import state_schema
from tailrace.tasks import task_group
from tailrace.testing.memory import MemoryDynamo
from tests.support import virtual_time

CALL_SECONDS = 0.005
TRANSACTION_SECONDS = 0.015
_QUIET_SECONDS = 12  # longer than a lane holds a batch back, or its checkpoint where there are few shards


@cache
def forum() -> Plan:
    """Returns the plan of the forum's models."""
    return load_plan(MODELS)


async def create_tables(store: MemoryDynamo, plan: Plan | None = None) -> None:
    (table,) = (plan or forum()).source_tables
    await create_table(Dynamo(store), table, stream=True)
    await create_table(Dynamo(store), state_schema(Settings().state_table_for(table.name)))


def apply(store: MemoryDynamo, writes: Iterable[tuple[str, Item]]) -> None:
    """Makes a workload's writes, straight to the store."""
    for action, item in writes:
        if action == "put":
            store.put(TABLE, item)
        else:
            store.delete(TABLE, item)


def spent(store: MemoryDynamo) -> Units:
    """Returns the units that the store has metered since its last reset."""
    return Units(sum(store.meter.read_units.values()), sum(store.meter.write_units.values()))


def calling_projection() -> str | None:
    """Returns the projection whose lane is making a call, if a lane is."""
    return structlog.contextvars.get_contextvars().get("projection")


class Rig:
    """A store, and a transport to it that charges each call to the projection that made it."""

    def __init__(
        self, settings: Settings, only: Sequence[str] = (), shards: int = 1, plan: Plan | None = None
    ) -> None:
        self.plan = plan or forum()
        self.store = MemoryDynamo(virtual_time.wall_clock(), shards=shards)
        self.settings = settings
        self._only = only
        self._read: Counter[str] = Counter()
        self._written: Counter[str] = Counter()
        self._busy_at = -math.inf

    async def send(self, operation: str, body: bytes) -> Reply:
        await anyio.sleep(TRANSACTION_SECONDS if operation == "TransactWriteItems" else CALL_SECONDS)
        before = spent(self.store)
        reply = self.store.handle(operation, body)
        if projection := calling_projection():
            self._busy_at = anyio.current_time()
            after = spent(self.store)
            self._read[projection] += after.read - before.read
            self._written[projection] += after.write - before.write
        return reply

    @asynccontextmanager
    async def working(self, workers: int = 1) -> AsyncIterator[App]:
        """Keeps workers running, after a backfill. It verifies every view when the block ends."""
        async with AsyncExitStack() as opened:
            apps = [
                await opened.enter_async_context(open_app(self.plan, self.settings, self, self._only))
                for _ in range(workers)
            ]
            app = apps[0]
            await Worker(app, "backfill").run(until_caught_up=True)
            fleet = [Worker(its_app, f"benchmark-{number}") for number, its_app in enumerate(apps)]
            async with task_group() as group:
                for worker in fleet:
                    group.start_soon(worker.run)
                await self.quiet()
                yield app
                for worker in fleet:
                    worker.stop()
            verdicts = await Command(app).verify(app.projections)
            drifted = [verdict.projection for verdict in verdicts if verdict.drift]
            if drifted:
                raise Inexact(f"verify found drift in {', '.join(drifted)}")

    async def play(self, writes: Iterable[tuple[str, Item]], per_second: float = math.inf) -> None:
        """Resets the meter, writes all at once or at a rate, and waits until the lanes have finished."""
        self.reset()
        for write in writes:
            apply(self.store, [write])
            if per_second < math.inf:
                await anyio.sleep(1 / per_second)
        await self.quiet()

    async def quiet(self) -> None:
        """Waits until no lane has made a call for some time."""
        self._busy_at = anyio.current_time()
        while anyio.current_time() < self._busy_at + _QUIET_SECONDS:
            await anyio.sleep(1)

    def reset(self) -> None:
        self.store.meter.reset()
        self._read.clear()
        self._written.clear()

    def per_event(self, events: int, projection: str | None = None) -> Units:
        """Returns what one projection's lanes spent, or else everything, heartbeats included."""
        units = spent(self.store)
        if projection:
            units = Units(self._read[projection], self._written[projection])
        return Units(units.read / events, units.write / events)

    def get(self, key: Item) -> Item | None:
        return self.store.get(TABLE, key)
