"""Seeds that rebuild or verify from exports, in the worlds of either simulator."""

import asyncio
import zlib
from functools import partial
from itertools import count

from tailrace.errors import Transient
from tests.simulator import metering, runs
from tests.simulator.joins.simulation import JoinSimulation
from tests.simulator.joins.world import JoinWorld
from tests.simulator.scenarios import alarms_in
from tests.simulator.simulation import Simulation
from tests.simulator.world import World
from tests.support.exports import BUCKET, MemoryBucket, export_of

_FILES = 3
_MINUTE = 60
_NEXT_DRAW = 1_000_000  # it keeps a seed's last digit, by which the worlds choose their models


def draw_simulation(seed):
    """Every third seed has joins, lookups or cascades. A world that follows the outbox is drawn again."""
    has_joins = seed % 3 == 1
    for drawn in count(seed, _NEXT_DRAW):
        world = JoinWorld(drawn) if has_joins else World(drawn)
        if all(world.plan.projections[name].source == "streams" for name in world.names):
            break
    kind = world.rng.choice(["rebuild", "rebuild", "verify"])
    story = _Story(world)
    return (JoinSimulation if has_joins else Simulation)(world, kind, story.run)


run_seed = partial(runs.run_seed, draw=draw_simulation)


class _Story:
    """Exports the tables while they change, with each file as of another moment, and uses that."""

    def __init__(self, world):
        self._world = world
        self._rng = world.rng
        self._bucket = MemoryBucket()
        self._bucket.intercept = self._be_unreliable
        self._moments = []  # each time, with the items of every table then
        self._create_tables = world.create_tables
        world.create_tables = self._create_tables_with_a_past

    async def run(self, simulation):
        world = self._world
        traffic = None
        if isinstance(simulation, JoinSimulation):  # the other has traffic throughout
            traffic = world.start("application", simulation.traffic, 12)
        if not self._moments:
            await self._take_moments(between=partial(asyncio.sleep, 1))
        self._export()
        await asyncio.sleep(self._rng.uniform(0, 3))
        if simulation.kind == "verify":
            await self._verify()
        else:
            for _ in range(self._rng.choice([1, 1, 2])):
                simulation.rebuilds.append(world.start("rebuild", self._rebuild))
                await asyncio.sleep(self._rng.uniform(0, 4))
            await asyncio.sleep(self._rng.uniform(3, 8))
        if traffic:
            await traffic.wait()

    async def _create_tables_with_a_past(self):
        """Some items are then in the export alone. It may be as old as they are."""
        await self._create_tables()
        if not isinstance(self._world, JoinWorld) and self._world.has_metering:
            self._world.application.deadlines = [metering.NEVER]  # until the run draws its own
        await asyncio.sleep(4 * _MINUTE)  # until the streams are enabled, and reach back far enough
        await self._write_and_reshape()
        await asyncio.sleep(5 * _MINUTE)
        await self._write_and_reshape()
        if self._rng.random() < 0.4:
            await self._take_moments(between=self._write_and_reshape)
            await asyncio.sleep(self._rng.choice([5, 60]) * _MINUTE)
            await self._write_and_reshape()
            await asyncio.sleep(5 * _MINUTE)
            self._world.count("export from before the first build")

    async def _write_and_reshape(self):
        world = self._world
        for _ in range(self._rng.randint(1, 5)):
            await world.application.write()
        if self._rng.random() < 0.4:
            world.reshape_stream()
        await asyncio.sleep(6)

    async def _take_moments(self, between):
        store = self._world.store
        for _ in range(_FILES):
            items = {table: store.items(table) for table in self._world.streamed_tables}
            self._moments.append((store.clock(), items))
            await between()

    def _export(self):
        """Dates each export as early or as late as leaves all its files within a minute of that."""
        world = self._world
        first, last = self._moments[0][0], self._moments[-1][0]
        for table in world.plan.tables:
            if table.name in world.streamed_tables:
                files = [
                    [item for item in items[table.name] if _file_of(table, item) == number]
                    for number, (_, items) in enumerate(self._moments)
                ]
                time = self._rng.choice([first + _MINUTE, last - _MINUTE])
                self._bucket.add(export_of(world.store, table.name, time, files))

    async def _rebuild(self):
        app = self._world.new_app(mortal=True)
        command = await self._bucket.command(app, [f"s3://{BUCKET}"], "rebuild")
        self._world.count("rebuild from an export")
        if not any((await command.rebuild(app.projections)).values()):
            self._world.count("rebuild from an export that ended well")

    async def _verify(self):
        world = self._world
        for _ in range(5):
            app = world.new_app()
            if not any(map(app.can_verify, app.projections)):
                return
            command = await self._bucket.command(app, [f"s3://{BUCKET}"], "verify")
            verdicts = await command.verify(app.projections)
            if not (world.faults.account.can_stop_workers and any(verdict.behind for verdict in verdicts)):
                break
        assert not any(verdict.drift for verdict in verdicts), f"false alarm: {alarms_in(verdicts)}"
        world.count("verify from an export")

    async def _be_unreliable(self, key):
        if self._rng.random() < 0.1:
            self._world.count("slow call to S3")
            await asyncio.sleep(self._rng.uniform(0.5, 2))
        if self._rng.random() < 0.1:
            self._world.count("error from S3")
            raise Transient("S3 got HTTP 503")


def _file_of(table, item):
    return zlib.crc32(repr([item[part.name] for part in table.key]).encode()) % _FILES
