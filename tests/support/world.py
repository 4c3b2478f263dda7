"""Real workers and commands, in this process, over the in-memory store.

Under `@virtual` they run in virtual time, and can be killed and frozen. See tests/scenarios.
"""

import asyncio
import functools
import time
from collections import Counter
from dataclasses import replace

import anyio
from prometheus_client.parser import text_string_to_metric_families

from tailrace import backoff
from tailrace.admin.commands import Command
from tailrace.admin.init import initialize
from tailrace.admin.status.reading import read_status
from tailrace.app import App, deployed_plan, state_table_of
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode_item, encode_item
from tailrace.dynamo.transport import Reply
from tailrace.engine.redrive import redrive
from tailrace.errors import SetupError, Transient
from tailrace.operators.protocols import LetterStays
from tailrace.plan.entities import tables_of
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tailrace.state.generations import set_disabled
from tailrace.state.table import state_schema
from tailrace.telemetry.metrics import render_metrics
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.memory_sink import MemorySink
from tailrace.testing.tables import Tables, create_tables
from tests.support import virtual_time

HOUR = 3600
DAY = 86_400
SLEEPY = {"lease_seconds": 3600, "poll_seconds": 300, "idle_poll_seconds": 600, "empty_pages": 2}
"""Settings under which days pass quickly."""


def virtual(test):
    """Makes an async test run in virtual time, with a fixed seed for backoff."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        backoff.chance.seed(1)
        virtual_time.run(functools.partial(test, *args, **kwargs), time_limit=30 * DAY)

    return run


async def _is_met(condition):
    result = condition()
    if asyncio.iscoroutine(result):
        return await result
    return result


async def until(condition, within=60, every=0.05):
    """Waits until the condition holds, and returns how long that took. The condition may be async."""
    started = anyio.current_time()
    while not await _is_met(condition):
        assert anyio.current_time() - started < within, f"still not so after {within} s"
        await anyio.sleep(every)
    return anyio.current_time() - started


def refusal(code):
    """Returns the reply with which DynamoDB refuses a request with this error code."""
    return Reply(400, f'{{"__type": "x#{code}", "message": "no"}}'.encode(), 0)


class FickleSink(MemorySink):
    """A sink in memory that a test can make be down, hang, deny access or reject documents."""

    down = False
    hanging = False
    denied = False
    rejects = staticmethod(lambda document: False)

    async def check(self):
        if self.denied:
            raise SetupError("the sink denies access")

    async def create(self, generation):
        await self.check()
        await super().create(generation)

    async def write(self, batch):
        while self.hanging:
            await anyio.sleep(0.5 + anyio.current_time() / 1000)
        if self.down:
            raise Transient("the sink is down")
        rejected = {}
        accepted = []
        for index, record in enumerate(batch.records):
            if record.document and self.rejects(record.document):
                rejected[index] = "unfit"
            else:
                accepted.append(record)
        await super().write(replace(batch, records=accepted))
        return rejected

    async def documents(self, generation, ids=None):
        if self.down:
            raise Transient("the sink is down")
        async for found in super().documents(generation, ids):
            yield found


class Link:
    """One process's connection to the store. It counts calls, and adds the world's latency."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.calls = Counter()

    async def send(self, operation, body):
        world = self.world
        self.calls[operation] += 1
        await asyncio.sleep(world.latency / 2)
        reply = None
        if world.intercept:
            reply = await world.intercept(self.name, operation, body)
        if reply:
            reply = reply._replace(date=int(world.store.clock()))
        else:
            reply = world.store.handle(operation, body)
        await asyncio.sleep(world.latency / 2)
        return reply


class Node:
    """A worker in a process of its own."""

    def __init__(self, app, name, until_caught_up=False, **options):
        self.name = name
        self.calls = app.dynamo.transport.calls
        self.worker = Worker(app, name, **options)
        self.process = virtual_time.Process(name, self._run, until_caught_up)
        self.kill = self.process.kill
        self.freeze = self.process.freeze
        self.thaw = self.process.thaw

    async def _run(self, until_caught_up):
        self.succeeded = await self.worker.run(until_caught_up)

    async def stop(self):
        """Stops the worker cleanly, as SIGTERM does, and waits for it."""
        self.process.signal(self.worker.stop)
        await self.process.wait()

    def report(self, name):
        """Returns the worker's report on one projection."""
        return next(p for p in self.worker.report().projections if p.name == name)

    def shards(self):
        """Returns the shards on which the worker has a lane."""
        shards = set()
        for projection in self.worker.report().projections:
            shards.update(lane.shard for lane in projection.lanes)
        return shards

    def series(self):
        """Returns every sample of the worker's metrics page."""
        text = render_metrics([self.worker.report()]).decode()
        samples = []
        for family in text_string_to_metric_families(text):
            samples += family.samples
        return samples

    def metric(self, name, projection, **labels):
        """Returns the greatest value among the series of `tailrace_<name>` that match."""
        wanted = {"projection": projection, **labels}.items()
        named = [sample for sample in self.series() if sample.name == f"tailrace_{name}"]
        return max(sample.value for sample in named if wanted <= sample.labels.items())


class World(Tables):
    """An in-memory store with the models' tables, on which a test runs workers and commands.

    Its sinks are in memory, unless the settings name others. A test may set `intercept` to an async function
    of (process name, operation, body), which may wait, raise, or return a reply in the store's place.
    """

    def __init__(self, models, shards=1, clock=None, **settings):
        self.store = MemoryDynamo(clock or virtual_time.wall_clock(), shards=shards)
        self.settings = {"settle_seconds": 1, "sinks": {"memory": {"type": "memory"}}} | settings
        self.latency = 0.005
        self.intercept = None
        self.sinks = {}
        self.use(models)
        create_tables(self.store, self.plan, state_schema(self.state_table))

    @classmethod
    def in_real_time(cls, models, shards=1, **settings):
        """Returns a world on the real clock, for tests that also talk to a real server."""
        world = cls(models, shards, time.time, **settings)
        world.latency = 0
        return world

    def use(self, models, table=None):
        """Deploys other models. Workers that are running keep theirs."""
        settings = Settings(**self.settings)
        plan = deployed_plan(models, settings.model_copy(update={"table": table, "source": "streams"}))
        super().__init__(plan, self.store)
        self.plan = plan
        self.table = tables_of(plan.entities.values())[0].name  # what the methods below mean by default
        if len(plan.source_tables) > 1:
            self.settings.setdefault("state_table", getattr(self, "state_table", "state"))
        self.state_table = state_table_of(plan, Settings(**self.settings))
        for name, projection in plan.projections.items():
            if getattr(projection, "sink", None) == "memory":
                self.sinks.setdefault(name, FickleSink("changes" if projection.remembers else "state"))

    async def create_missing_tables(self):
        async for _ in initialize(self.app(), all_tables=True):
            pass

    def put_state(self, row):
        self.store.put(self.state_table, encode_item(row))

    @property
    def stream(self):
        return self.store.stream(self.table)

    def raw(self, table=None):
        """Returns a table's items, with their bookkeeping."""
        return [decode_item(item) for item in self.store.items(table or self.table)]

    def raw_row(self, pk, sk):
        """Returns one item with its bookkeeping, or None."""
        item = self.store.get(self.table, encode_item({"PK": pk, "SK": sk}))
        return item and decode_item(item)

    def state_rows(self, prefix=""):
        """Returns the state table's items whose partition key starts with the prefix."""
        return [row for row in self.raw(self.state_table) if row["PK"].startswith(prefix)]

    def set_stream(self, view_type, table=None):
        """Disables the stream, and enables a new one unless the type is None."""
        table = table or self.table
        update = functools.partial(self.store.call, "UpdateTable", TableName=table)
        if self.store.latest_streams.get(table) and self.store.stream(table).enabled:
            update(StreamSpecification={"StreamEnabled": False})
        if view_type:
            update(StreamSpecification={"StreamEnabled": True, "StreamViewType": view_type})

    def app(self, name="command", only=(), **settings):
        """Returns an `App` with a link of its own, which `intercept` knows by this name."""
        dynamo = Dynamo(Link(self, name))
        return App(self.plan, Settings(**self.settings | settings), dynamo, tuple(only), self.sinks)

    def start(self, name="a", adopt=False, accept=(), until_caught_up=False, **settings):
        """Starts a worker, and returns it at once."""
        return Node(self.app(name, **settings), name, until_caught_up, adopt=adopt, accept=accept)

    async def running(self, name="a", within=60, **options):
        """Starts a worker, and returns it once it reads for every projection."""
        node = self.start(name, **options)
        await until(lambda: all(p.lanes for p in node.worker.report().projections), within, within / 600)
        return node

    async def catch_up(self, within=600, **options):
        """Does `run --until-caught-up`, and returns whether it succeeded."""
        node = self.start(f"once-{backoff.token()}", until_caught_up=True, **options)
        with anyio.fail_after(within):
            await node.process.wait()
        return node.succeeded

    async def rebuild(self, *names, **options):
        """Rebuilds the named projections, or all. None may be refused."""
        refusals = await self.refusals(*names, **options)
        assert not refusals, refusals

    async def refusals(self, *names, adopt=False, reset=False, **settings):
        """Rebuilds, and returns the reason for each projection that was not rebuilt."""
        command = Command(self.app(only=names, **settings), adopt, reset)
        outcomes = await command.rebuild(await command.chosen())
        return {name: str(error) for name, error in outcomes.items() if error}

    async def verify(self, *names, **settings):
        """Verifies the named projections, or all, and returns their verdicts by name."""
        command = Command(self.app(only=names, **settings))
        return {verdict.projection: verdict for verdict in await command.verify(await command.chosen())}

    async def drift(self, *names):
        """Verifies, and returns the differences of each projection that has drifted."""
        verdicts = await self.verify(*names)
        return {name: verdict.differences for name, verdict in verdicts.items() if verdict.drift}

    async def status(self, name):
        return (await read_status(self.app(only=[name]))).projections[0]

    async def state_is(self, name, state):
        return (await self.status(name)).state == state

    async def disable(self, name, disabled=True):
        await set_disabled(await self.app().state(), name, disabled)

    async def enable(self, name):
        await self.disable(name, disabled=False)

    async def dead_letter_queue(self, name):
        app = self.app()
        return app.dead_letters(name, await app.state())

    async def letters(self, name):
        """Returns a projection's dead letters."""
        queue = await self.dead_letter_queue(name)
        return [letter async for letter in queue.letters()]

    async def redrive(self, letter, force=False):
        """Redrives a dead letter. Returns the reason why it stays, which is empty if it closed."""
        try:
            await redrive(self.app(), letter, force)
        except LetterStays as error:
            return str(error)
        return ""
