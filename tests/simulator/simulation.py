"""What every run has: traffic under faults, then a drain and a check, and another once the frozen wake."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial

from tailrace.admin.commands import Command
from tailrace.errors import Superseded, Transient
from tailrace.runtime.worker import Worker
from tests.simulator import metering
from tests.simulator.checks import require_exact, require_no_spent_bookkeeping, require_tidy
from tests.simulator.hot_rows import every_row_hot
from tests.simulator.world import SETTLE_SECONDS, pause_reasons_of
from tests.support.virtual_time import Stalled

_LATE_RECORD_SECONDS = SETTLE_SECONDS * 3
_MOST_CHAOS_TURNS = 100_000
_FAULTY_TURNS = 150  # enough faults can keep a backfill from ever finishing


class Simulation:
    """One run. `scenario(simulation)` is awaited between the backfill and the drain."""

    def __init__(self, world, kind, scenario):
        self.world = world
        self.rng = world.rng
        self.kind = kind
        self.worker_count = self.rng.choice([1, 2, 2, 3])  # how many are kept awake
        self.lossless = True  # the log has lost no record
        self.rebuilds = []  # their processes
        self._scenario = scenario
        self._busy = True

    @property
    def label(self):
        tables = " over several tables" if self.world.has_several_tables else ""
        hot = " with hot rows" if self.world.has_hot_rows else ""
        return f"{self.kind} from {self.world.source}{tables} of {', '.join(self.world.names)}{hot}"

    async def run(self):
        with every_row_hot(self.world) if self.world.has_hot_rows else nullcontext():
            await self._run()

    async def _run(self):
        world = self.world
        await world.create_tables()
        self._delay_records()
        if world.has_metering:
            world.application.deadlines = metering.draw_deadlines(self.rng, world.store.clock())
            world.start("ttl", world.run_ttl)
        for _ in range(self.rng.choice([0, 5, 15])):
            await world.application.write()
        if self.kind in ("verify", "repair"):
            world.start_worker(mortal=False)  # with no one at work, stale rows would be a true alarm
        background = [world.start("application", self._traffic) for _ in range(world.application.writers)]
        background.append(world.start("chaos", self._chaos))
        await world.wait_for(lambda: world.ready, "the backfill did not finish")
        world.monitor.backfilled = True
        world.application.may_remove = True
        if world.source == "streams" and world.stream_faults.has_many_shards:
            world.reshape_stream()  # the backfill of so many may have outlasted all other reshaping
        await self._scenario(self)
        self.stop_traffic_and_chaos()
        for process in background:
            await process.wait()
        await self._drain_and_check()

    def stop_traffic_and_chaos(self):
        self._busy = False

    async def wait_for_rebuilds(self):
        for rebuild in self.rebuilds:
            await self.world.wait_for(partial(_is_at_rest, rebuild), "a rebuild did not end")

    async def drain(self):
        """Lets the rebuilds end, and runs one more worker until it has caught up."""
        world = self.world
        await self.wait_for_rebuilds()
        await world.wait_for(lambda: not world.application.writes_under_way, "a write did not end")
        delay = 0
        if self.kind == "late records":
            delay = _LATE_RECORD_SECONDS
        elif world.sibling_listed_late:
            delay = 5  # no listing can tell that a second child is still to come
        await asyncio.sleep(delay)
        process = world.start("worker", self._catch_up)
        await world.wait_for(lambda: not process.alive, "the log was not drained")
        await process.wait()

    def _delay_records(self):
        """Sets how long a write takes to show in the stream."""
        quirks = self.world.store.quirks
        if self.kind == "late records":
            self.world.max_skew = 0  # only the service's own dates can show that a cut is void
            quirks.publication_delay = self._late_record_delay
        elif self.rng.random() < 0.5:
            quirks.publication_delay = lambda _: self.rng.uniform(0, SETTLE_SECONDS / 2)

    def _late_record_delay(self, _):
        delay = self.rng.choice([0, 0, 0, 0, _LATE_RECORD_SECONDS])
        return delay if self._busy else 0

    async def _traffic(self):
        """Makes the writes of one of the application's processes."""
        world = self.world
        rng = self.rng
        world.application.may_remove = {"lifetime", "both", "seen"}.isdisjoint(world.names)
        is_brisk = self.kind == "brawl" or world.has_hot_rows
        if is_brisk:
            pause = rng.choice([0.1, 0.3])
        else:
            pause = rng.choice([0.3, 0.6, 1])
        if self.kind == "races":
            return  # that scenario makes its own writes
        for _ in range(100 if world.has_hot_rows else 50 // world.application.writers**2):
            if is_brisk:
                await world.wait_for(lambda: world.monitor.backfilled, "the backfill did not finish")
            if not self._busy:
                break
            await world.application.write()
            await asyncio.sleep(rng.choice([0, 0, pause, 3 * pause]) * rng.random())

    async def _chaos(self):
        """Starts workers, stops them at random, and reshapes the stream."""
        world = self.world
        reshapes_left = 0
        if world.source == "streams":
            reshapes_left = self.rng.choice([0, 2, 5])
        for turn in range(_MOST_CHAOS_TURNS):
            if not self._busy:
                break
            if turn > _FAULTY_TURNS:
                world.faults.calm = True
            mortals = [started for started in world.awake_workers() if started.mortal]
            if len(world.awake_workers()) < self.worker_count:
                world.start_worker()
            if not world.faults.calm:
                dice = self.rng.random()
                if dice < 0.25 and reshapes_left:
                    reshapes_left -= 1
                    world.reshape_stream()
                elif 0.25 < dice < 0.36 and mortals:
                    self._stop_worker(self.rng.choice(mortals), dice)
            await asyncio.sleep(self.rng.uniform(0.2, 1.2))

    def _stop_worker(self, victim, dice):
        if dice < 0.29:
            victim.process.kill()
            self.world.count("crash")
        elif dice < 0.33:
            victim.process.signal(victim.worker.stop)
            self.world.count("SIGTERM")
        else:
            self.world.faults.freeze(victim.process)
            self.world.count("freeze")

    async def _catch_up(self):
        world = self.world
        while True:
            app = world.new_app()
            worker = Worker(app, "last")
            if await worker.run(until_caught_up=True):
                return
            reasons = pause_reasons_of(worker)
            if all("too late for the last backfill" in reason for reason in reasons):
                continue  # after three void cuts in a row, only a restart tries again at once
            # A rebuild that freezes just as it raises the generation can find the outbox trimmed.
            excused = world.source == "outbox" and world.faults.frozen and self.lossless
            if not excused or not all("gap: outbox" in reason for reason in reasons):
                raise Stalled(worker.report().unready)
            self.lossless = False
            world.count("outbox trimmed under a frozen builder")
            await Command(app).rebuild(app.projections)

    async def _drain_and_check(self):
        world = self.world
        faults = world.faults
        faults.calm = True
        await self.drain()
        require_exact(world, self.lossless)
        require_tidy(world)
        if faults.late_writes or any(process.frozen for process in faults.frozen):
            wakes_a_rebuild = any(rebuild.frozen for rebuild in self.rebuilds)
            faults.wake_everything()
            await asyncio.sleep(2)
            if wakes_a_rebuild or not world.ready or {"leaders", "overall"}.intersection(world.names):
                await self.drain()
            require_exact(world, self.lossless)
        if world.has_metering:
            await self._outlast_deadlines()
        for rebuild in self.rebuilds:
            if not rebuild.alive:
                with suppress(Superseded, Transient):
                    await rebuild.wait()  # raises whatever ended it

    async def _outlast_deadlines(self):
        world = self.world
        if not metering.EXPIRING.keys().isdisjoint(world.names):
            last = max(time for time in world.application.deadlines if time != metering.NEVER)
            await asyncio.sleep(max(0, last + 3 - world.store.clock()))
        await self.drain()
        require_exact(world, self.lossless)
        require_no_spent_bookkeeping(world)


def _is_at_rest(process):
    return not process.alive or process.frozen
