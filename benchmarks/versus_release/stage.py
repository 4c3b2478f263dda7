"""A deployment on the in-memory store, of whichever version of tailrace this process imports."""

import json
import logging
import random
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anyio
import structlog

from tailrace.client import Client
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.transport import Reply
from tailrace.settings import Settings
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.tables import create_tables

IS_RELEASE = find_spec("tailrace.app") is None

if TYPE_CHECKING or not IS_RELEASE:
    from tailrace import backoff
    from tailrace.app import App
    from tailrace.client.bucket_queues import BucketQueues
    from tailrace.compiler.loading import load_plan
    from tailrace.runtime.worker import Worker
    from tailrace.state.table import state_schema
    from tests.support import virtual_time
else:
    from tailrace.lanes.deployment import Deployment as App
    from tailrace.model.loading import load_plan
    from tailrace.worker.worker import Worker

    from tailrace.plan import backoff
    from tailrace.state.table import state_layout as state_schema
    from tailrace.testing import virtual_time

TABLE = "events"
CALL_SECONDS = 0.005
TRANSACTION_SECONDS = 0.015
_STARTING_SECONDS = 30


class Stage:
    """A store, and a transport to it that delays each call and counts the transactions.

    Each delay varies by up to `spread` either way. A transaction acts at its end, and any other call midway.
    """

    def __init__(self, models: Sequence[Any], spread: float = 0, shards: int = 1, **settings: Any) -> None:
        backoff.chance.seed(0)
        self.chance = random.Random(0)
        self.store = MemoryDynamo(virtual_time.wall_clock(), shards=shards)
        self.transactions = 0
        self.refused = 0
        self._spread = spread
        self.plan = load_plan(list(models))
        self.settings = Settings(**settings)
        create_tables(self.store, self.plan, state_schema(self.settings.state_table_for(TABLE)))

    @property
    def write_units(self) -> float:
        return sum(self.store.meter.write_units.values())

    def reset(self) -> None:
        self.store.meter.reset()
        self.transactions = 0
        self.refused = 0

    async def send(self, operation: str, body: bytes) -> Reply:
        factor = 1 + self.chance.uniform(-self._spread, self._spread)
        if operation == "TransactWriteItems":
            await anyio.sleep(TRANSACTION_SECONDS * factor)
            reply = self.store.handle(operation, body)
            self.transactions += 1
            if reply.status != 200:
                self.refused += 1
            return reply
        await anyio.sleep(CALL_SECONDS * factor / 2)
        reply = self.store.handle(operation, body)
        await anyio.sleep(CALL_SECONDS * factor / 2)
        return reply

    def client(self) -> Client:
        """Returns a client that shares nothing with any other, as in a process of its own."""
        if IS_RELEASE:
            return Client(self.plan, self.settings, self)
        return Client(self.plan, self.settings, self, queues=BucketQueues())

    async def catch_up(self) -> None:
        """Does what `tailrace run --until-caught-up` does."""
        await self._worker("once").run(until_caught_up=True)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Keeps a worker running, which has its shards by the time that the block begins."""
        worker = self._worker("benchmark")
        async with anyio.create_task_group() as group:
            group.start_soon(worker.run)
            await anyio.sleep(_STARTING_SECONDS)
            yield
            worker.stop()

    def _worker(self, name: str) -> Worker:
        return Worker(App(self.plan, self.settings, Dynamo(self), (), {}), name)


def main(measure: Callable[..., Awaitable[object]]) -> None:
    """Takes a JSON list of each case's arguments from the command line, and prints a list of figures."""
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    cases = json.loads(sys.argv[1])
    json.dump([virtual_time.run(measure, *case) for case in cases], sys.stdout)
