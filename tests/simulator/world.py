"""A table, its stream, a sink, and the processes that work on them."""

import asyncio
import random
from typing import NamedTuple

from tailrace import backoff
from tailrace.app import App
from tailrace.client import Client
from tailrace.client.bucket_queues import BucketQueues
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.tables import create_table
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tailrace.state.table import state_schema
from tailrace.testing.memory import MemoryDynamo
from tests.simulator import metering, models, several_tables
from tests.simulator.application import Application, ClientApplication
from tests.simulator.faults import Faults
from tests.simulator.link import Link
from tests.simulator.monitor import WriteMonitor
from tests.simulator.sink import Documents, MirrorSink
from tests.simulator.stream_faults import StreamFaults
from tests.support.unqueued import Unqueued
from tests.support.virtual_time import Process, Stalled, wall_clock

STATE_TABLE = "sim-tailrace"
SETTLE_SECONDS = 2
_PATIENCE_SECONDS = 600
_PLANS = {source: load_plan(models, source=source) for source in ("streams", "outbox")}
_PLANS_OF_SEVERAL = {
    source: load_plan(several_tables.DECLARATIONS, source=source, tables=several_tables.REAL_NAMES)
    for source in ("streams", "outbox")
}
_PLANS_OF_METERING = {
    source: load_plan(metering.DECLARATIONS, source=source) for source in ("streams", "outbox")
}


class WorkerProcess(NamedTuple):
    """A worker and the process that runs it."""

    process: Process
    worker: Worker
    mortal: bool  # whether faults may crash, stop or freeze it


class World:
    """Everything that a run acts on, as its seed draws it."""

    def __init__(self, seed):
        backoff.chance.seed(seed)
        models.consumed.clear()
        self.rng = random.Random(seed)
        self.source = self.rng.choice(["streams", "streams", "streams", "outbox"])
        self.seed = seed
        self.has_several_tables = seed % 5 == 2
        self.plan = (_PLANS_OF_SEVERAL if self.has_several_tables else _PLANS)[self.source]
        self.has_metering = seed % 10 == 0
        if self.has_metering:
            self.plan = _PLANS_OF_METERING[self.source]
        self.names = self._draw_projections()
        self.settings = self._draw_settings()
        self.has_hot_rows = seed % 4 == 2 and self.source == "streams"
        shards = self.rng.choice([1, 2, 2, 3])
        if self.has_hot_rows:
            shards += 2  # so that a worker has several lanes
            self._draw_for_hot_rows()
        self.store = MemoryDynamo(wall_clock(), shards=shards, seed=seed)
        self.faults = Faults(self.rng, self.store)
        self.stream_faults = StreamFaults(self.faults)
        self.documents = Documents()
        self.monitor = WriteMonitor(self.store)
        self.application = Application(self.rng, self.store)
        if self.source == "outbox":
            self.application = ClientApplication(self.rng, self.store, self._new_client())
        self.application.has_several_tables = self.has_several_tables
        self._prepare_for_processes()

    def _new_client(self):
        """For two seeds in three its writes take no turns, and so conflict as those of two processes do."""
        queues = Unqueued() if self.seed % 3 else BucketQueues()
        return Client(self.plan, self.settings, Link(self.faults, skew=0, mortal=False), queues=queues)

    def _prepare_for_processes(self):
        self.max_skew = self.rng.choice([0, 0.5])
        self.leaseless = False
        self.sibling_listed_late = False  # one child of a split was listed after the other
        self.workers = []
        self._processes_started = 0

    def _draw_projections(self):
        # Only the client can keep `tally`, and it writes only where the source is the outbox.
        names = [name for name in self.plan.projections if self.source == "outbox" or name != "tally"]
        if self.has_metering:
            names.remove("group")
        chosen = set(self.rng.sample(names, self.rng.choice([1, 2, 2, 3])))
        if "leaders" in chosen:
            chosen.add("author_stats")
        if self.has_several_tables:
            chosen |= {self.rng.choice(several_tables.OVER_SEVERAL), self.rng.choice(several_tables.VIEWS)}
        if "overall" in chosen:
            chosen.add("sums")
        return tuple(sorted(chosen))

    def _draw_settings(self):
        rng = self.rng
        return Settings(
            source=self.source,
            state_table=STATE_TABLE,
            sinks={"mirror": {"type": "given"}},
            lease_seconds=rng.choice([6, 10]),
            settle_seconds=SETTLE_SECONDS,
            shutdown_seconds=3,
            poll_seconds=rng.choice([0.5, 1]),
            idle_poll_seconds=1,
            empty_pages=2,
            shard_readers=rng.choice([1, 2, 2]),
            flush_seconds=rng.choice([0, 0, 1.5]),
            checkpoint_seconds=rng.choice([0, 1, 3]),
            batch_records=rng.choice([1, 3, 100]),
            cached_rows=rng.choice([0, 100]),
            scan_segments=rng.choice([1, 3]),
            outbox_buckets=rng.choice([1, 2, 3]),
            rebuild_on_gap=rng.random() < 0.5,
            buffer_megabytes=rng.choice([1, 100]),
        )

    def _draw_for_hot_rows(self):
        """Adds a view whose rows several shards feed, and settings under which its lanes can hold them."""
        rng = self.rng
        folded = list(metering.DISTINCTS) if self.has_metering else ["author_stats", "group", "closer"]
        self.names = tuple(sorted({*self.names, rng.choice(folded)}))
        given = self.settings.model_dump(exclude_unset=True)
        given |= {"hot_row_seconds": rng.choice([5, 10]), "batch_records": rng.choice([3, 100, 100])}
        if rng.random() < 0.5:
            del given["checkpoint_seconds"]  # so that lanes take turns
        self.settings = Settings(**given)

    def count(self, name):
        """Counts something that was injected, for the summary."""
        self.faults.counts[name] += 1

    def crowd_one_row(self):
        """Narrows the run to one view, and the traffic to a few entries that feed one of its rows."""
        self.names = (self.rng.choice(["podium", "podium", "closer", "author_stats"]),)
        if self.has_several_tables:
            self.names = ("sums",)
        if self.has_metering:
            self.names = (self.rng.choice(["variety", "bucket"]),)
        self.application.authors = "u"
        self.application.groups = "ab"
        self.application.ranks = ["1", "2", "3"]
        self.application.entry_share = 1

    @property
    def streamed_tables(self):
        """The real names of the tables whose stream is read."""
        chosen = [self.plan.projections[name] for name in self.names]
        return sorted({table.name for one in chosen if one.source == "streams" for table in one.tables})

    async def create_tables(self):
        dynamo = Dynamo(self.store)
        for table in self.plan.tables:
            await create_table(dynamo, table, stream=table.name in self.streamed_tables)
        await create_table(dynamo, state_schema(STATE_TABLE))
        if self.streamed_tables:
            await self.stream_faults.live_a_past(self._some_stream())

    async def run_ttl(self):
        """Deletes each expired row of the main table, at once or some time later."""
        eagerness = self.rng.choice([0.1, 1])
        for _ in range(2 * (max(metering.LIFETIMES) + 20)):
            await asyncio.sleep(0.5)
            for item in self.store.items("sim"):
                is_due = "expiresAt" in item and int(item["expiresAt"]["N"]) <= self.store.clock()
                if is_due and self.rng.random() < eagerness:
                    self.monitor.taken_by_ttl.add((item["PK"]["S"], item["SK"]["S"]))
                    self.store.expire("sim", {"PK": item["PK"], "SK": item["SK"]})
                    self.count("derived row deleted by TTL")

    # Processes.

    def new_app(self, mortal=False):
        """Returns an App for one process, with a link and a clock skew of its own."""
        if self.max_skew:
            self.count("clock skew")
        link = Link(self.faults, self.rng.uniform(-self.max_skew, self.max_skew), mortal)
        sinks = {"mirror": MirrorSink(self.documents, link)}
        return App(self.plan, self.settings, Dynamo(link), self.names, sinks)

    def start(self, kind, function, *arguments):
        self._processes_started += 1
        return Process(f"{kind}{self._processes_started}", function, *arguments)

    def start_worker(self, mortal=True):
        app = self.new_app(mortal)
        if self.leaseless:
            # Workers with different selections do not share leases, so each takes every shard.
            app.only += app.only[:1] * len(self.workers)
        worker = Worker(app, f"w{backoff.token()[:4]}")
        self.workers.append(WorkerProcess(self.start("worker", worker.run), worker, mortal))

    def awake_workers(self):
        return [started for started in self.workers if started.process.alive and not started.process.frozen]

    def pause_reasons(self):
        reasons = []
        for started in self.awake_workers():
            reasons += pause_reasons_of(started.worker)
        return reasons

    # Waiting.

    def projection_item(self, name):
        return self.store.get(STATE_TABLE, {"PK": {"S": "FLEET"}, "SK": {"S": f"PROJECTION#{name}"}}) or {}

    @property
    def ready(self):
        return all(self.projection_item(name).get("phase") == {"S": "ready"} for name in self.names)

    async def require_eventually(self, condition, seconds, problem):
        """Waits for an invariant that must come to hold. If it does not, the run is broken."""
        assert await self.comes_true(condition, seconds), f"{problem} within {seconds} s"

    async def wait_for(self, condition, problem):
        """Waits for work that must finish. If it does not, the run has stalled."""
        if not await self.comes_true(condition, _PATIENCE_SECONDS):
            raise Stalled(f"{problem} within {_PATIENCE_SECONDS} s")

    async def comes_true(self, condition, seconds):
        for _ in range(seconds * 2):
            if condition():
                return True
            await asyncio.sleep(0.5)
        return False

    # The stream.

    def roll_every_shard(self):
        if self.source != "streams":
            return
        for stream in map(self.store.stream, self.streamed_tables):
            for shard in stream.open_shards:
                stream.rollover(shard)
                self.count("rollover")

    def _some_stream(self):
        tables = self.streamed_tables
        return self.store.stream(self.rng.choice(tables) if len(tables) > 1 else tables[0])

    def reshape_stream(self):
        """Rolls one shard over or splits it. Listings may be slow to show that."""
        rng = self.rng
        stream = self._some_stream()
        shard = rng.choice(stream.open_shards)
        first_delay, second_delay, looks_open_for = (rng.choice([0, 0, 1, 5]) for _ in range(3))
        if rng.random() < 0.5 or len(stream.open_shards) > 3:
            listing_delays = (first_delay,)
            stream.rollover(shard, first_delay, looks_open_for=looks_open_for)
            self.count("rollover")
        else:
            listing_delays = (first_delay, second_delay)
            stream.split(shard, listing_delays, looks_open_for=looks_open_for)
            self.count("split")
            self.sibling_listed_late |= first_delay != second_delay
        for delay in listing_delays:
            if delay:
                self.count("late-listed shard")
        if rng.random() < 0.15:
            stream.hide(shard, 3)
            self.count("parent missing from listings")
        self.stream_faults.may_linger(stream, shard)
        self.sibling_listed_late |= self.stream_faults.may_hide_for_good(stream, shard)


def pause_reasons_of(worker):
    return [projection.paused for projection in worker.report().projections if projection.paused]
