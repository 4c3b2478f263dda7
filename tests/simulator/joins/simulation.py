"""What every run has: traffic under faults, then a drain and a check, and another once the frozen wake."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

from tailrace.errors import Superseded, Transient
from tests.simulator.checks import require_tidy
from tests.simulator.simulation import Simulation
from tests.support.virtual_time import Stalled

_MOST_DRAINS = 12
_SECONDS_TO_COME_RIGHT = 8


class JoinSimulation(Simulation):
    """One run. Its story makes the traffic, and the chaos is that of any run."""

    def __init__(self, world, kind, story):
        super().__init__(world, kind, story)
        self.worker_count = self.rng.choice([1, 1, 1, 2])
        self.meddlings_left = 0
        self.is_drained = False  # the story has ended with a drain
        world.store.on_look = self._meddle

    @property
    def label(self):
        world = self.world
        return f"{self.kind} from {world.source} of {world.cast}, {world.layout_name}"

    async def run(self):
        with patch("tailrace.state.cursors.CURSORS", self.world.cursors):
            await self._run()
        self.world.faults.counts["transaction met by another write"] += self.world.store.conflicts

    async def _run(self):
        world = self.world
        for part in (world.cast, world.layout_name, world.source, self.kind):
            world.count(f"run: {part}")
        await world.create_tables()
        self._delay_records()
        world.monitor.removals_may_count = self.kind == "late records"
        for _ in range(self.rng.choice([0, 6, 12])):
            await world.application.write()
        world.monitor.removals_may_count = True
        if self.kind in ("verify", "repair"):
            world.start_worker(mortal=False)  # with no one at work, stale rows would be a true alarm
        # The other seeds try a first backfill under faults, which can take most of a run.
        world.faults.calm = self.rng.random() < 0.8
        chaos = world.start("chaos", self._chaos)
        await self.traffic(seconds=self.rng.choice([0, 4]))
        await world.wait_for(lambda: world.ready, "the backfill did not finish")
        world.monitor.backfilled = True
        world.faults.calm = False
        await self._scenario(self)
        self.meddlings_left = 0
        self.stop_traffic_and_chaos()
        await chaos.wait()
        await self._drain_and_check()

    async def burst(self):
        """Makes a few writes so close together that their records are worked on side by side."""
        pause = self.rng.choice([0, 0.1, 0.5])
        for _ in range(self.rng.randint(2, 8)):
            await self.world.application.write()
            await asyncio.sleep(pause * self.rng.random())

    def _meddle(self, parent):
        """May write just after a worker has looked, and hold up what it saw until others have seen more."""
        if not self.meddlings_left or self.rng.random() < 0.5:
            return 0
        self.meddlings_left -= 1
        self.world.count("write just after a look")
        application = self.world.application
        kind = parent and parent.partition("#")[0].title()
        for _ in range(self.rng.choice([1, 2])):
            self.world.start("application", application.write, kind if kind in application.kinds else None)
            kind = None
        return self.rng.choice([0, 1.5, 3])

    async def traffic(self, seconds):
        until = self.world.store.clock() + seconds
        while self.world.store.clock() < until:
            await self.burst()
            await asyncio.sleep(self.rng.uniform(0.3, 2))

    async def come_right(self):
        """Requires what has been written to end exact, before another write can put it right by chance."""
        world = self.world
        if not await world.comes_true(lambda: not world.wrong(), _SECONDS_TO_COME_RIGHT):
            self.meddlings_left = 0
            was_calm = world.faults.calm
            world.faults.calm = True
            if not await world.comes_true(lambda: not world.wrong(), _SECONDS_TO_COME_RIGHT):
                await self.drain()
                self.require_exact()
            world.faults.calm = was_calm

    async def drain(self):
        """Drains until tailrace's own writes, which come back on the stream, have led to no others."""
        world = self.world
        monitor = world.monitor
        # The workers that are there cost less than another drain would.
        await world.comes_true(lambda: not world.awake_workers() or not world.wrong(), _SECONDS_TO_COME_RIGHT)
        for started in world.awake_workers():
            if started.mortal:
                started.process.signal(started.worker.stop)
        for _ in range(_MOST_DRAINS):
            writes = monitor.row_writes
            await super().drain()
            if monitor.row_writes == writes:
                return
        raise Stalled("the rows never came to rest")

    def require_exact(self):
        world = self.world
        assert not world.monitor.violations, world.monitor.violations
        wrong = world.wrong()
        assert not wrong, f"(expected, found): {wrong}"

    async def _drain_and_check(self):
        world = self.world
        faults = world.faults
        faults.calm = True
        if not self.is_drained:
            await self.drain()
        world.monitor.on_new_generation = lambda: None
        self._require_exact_and_tidy()
        if faults.late_writes or any(process.frozen for process in faults.frozen):
            world.count("late writes or frozen workers woken")
            writes = world.monitor.row_writes
            wakes_a_rebuild = any(rebuild.frozen for rebuild in self.rebuilds)
            faults.wake_everything()
            await asyncio.sleep(2)
            if wakes_a_rebuild or not world.ready or world.monitor.row_writes != writes:
                await self.drain()
            self._require_exact_and_tidy()
        for rebuild in self.rebuilds:
            if not rebuild.alive:
                with suppress(Superseded, Transient):
                    await rebuild.wait()  # raises whatever ended it

    def _require_exact_and_tidy(self):
        world = self.world
        self.require_exact()
        letters = world.oracle.wrong_letters(world.names)
        assert not letters, f"dead letters: {letters}"
        if world.tables.in_state("LETTER#"):
            world.count("dead letter")
        require_tidy(world)
        for name in world.names if self.lossless else ():
            tombstones = world.tables.in_state(f"TOMBSTONE#{name}#")
            removed = world.monitor.may_have_tombstones[name]
            assert len(tombstones) <= len(removed), f"{name} has {tombstones}, and removed are {removed}"
        lanes = {(lane["projection_name"], lane["SK"]) for lane in world.tables.in_state("LANE#")}
        for cursor in world.tables.in_state("CURSOR#"):
            _, name, lane = cursor["PK"].rpartition("#")[0].split("#", 2)
            assert (name, lane) in lanes, f"{cursor['PK']} outlived its lane"
        if any(int(world.projection_item(name)["floor"]["N"]) for name in world.names):
            world.count("floor raised")
