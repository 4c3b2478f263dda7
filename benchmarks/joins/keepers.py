"""tailrace and the hand-written handlers, each as a process in virtual time on a store of its own."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import anyio
import boto3

from benchmarks.baselines import answer
from benchmarks.joins.application import Application
from benchmarks.joins.by_hand import ByHand
from benchmarks.joins.store import PROJECTIONS, STATE_TABLE, Store, plan
from benchmarks.report.markdown import Figures
from benchmarks.rig import CALL_SECONDS, TRANSACTION_SECONDS, spent
from benchmarks.workload import require_exact
from tailrace import backoff
from tailrace.app import open_app
from tailrace.dynamo.transport import Reply
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tests.support import virtual_time

SETTINGS = Settings(state_table=STATE_TABLE)


class Keeper(ABC):
    """What keeps the join, the lookup or the cascade."""

    name: str
    needs_indexes: bool
    longest_pause: float  # in seconds, while there is work left
    _process: virtual_time.Process

    def __init__(self, kind: str, shards: int = 1) -> None:
        self.kind = kind
        self.store = Store(virtual_time.wall_clock(), indexed=self.needs_indexes, shards=shards)
        self.application = Application(self.store)

    async def begin(self) -> None:
        """Starts on what the application has written so far, which must lead to no row."""
        await self._prepare()
        self.start()
        await self.quiet()

    def start(self) -> None:
        self._process = virtual_time.Process(self.name, self._run)

    def kill(self) -> None:
        self._process.kill()

    async def quiet(self) -> None:
        await self.store.quiet(self.longest_pause)

    async def measure(self, write: Callable[[], None]) -> Figures:
        """Has the application write all at once, and returns what following that took. It must be exact."""
        before = self.application.writes
        write()
        self.store.start_measuring()
        started = time.process_time()
        await self.quiet()
        figures = {
            "records": self.application.writes - before,
            "seconds": self.store.busy_seconds,
            "cpu_seconds": time.process_time() - started - self.store.cpu_seconds,
            "write_units": spent(self.store).write,
        }
        require_exact(self.application.wrong_rows(self.kind), self.name)
        return figures

    @abstractmethod
    async def _prepare(self) -> None: ...

    @abstractmethod
    async def _run(self) -> None: ...


class Tailrace(Keeper):
    """One worker with default settings. It is its own transport."""

    name = "tailrace"
    needs_indexes = False
    longest_pause = 15  # a lane may hold a batch back, or wait for a lease

    def __init__(self, kind: str, shards: int = 1) -> None:
        super().__init__(kind, shards)
        self._serials = itertools.count()
        backoff.chance.seed(1)

    async def send(self, operation: str, body: bytes) -> Reply:
        seconds = TRANSACTION_SECONDS if operation.startswith("Transact") else CALL_SECONDS
        await anyio.sleep(seconds / 2)
        reply = self.store.handle(operation, body)
        await anyio.sleep(seconds / 2)
        return reply

    async def _prepare(self) -> None:
        await self._run(until_caught_up=True)

    async def _run(self, until_caught_up: bool = False) -> None:
        async with open_app(plan(), SETTINGS, self, [PROJECTIONS[self.kind]]) as app:
            await Worker(app, f"worker-{next(self._serials)}").run(until_caught_up)


class HandWritten(Keeper):
    """The handlers, whose signed requests go to the store in place of a socket."""

    name = "by hand"
    needs_indexes = True
    longest_pause = 2

    def __init__(self, kind: str, shards: int = 1) -> None:
        super().__init__(kind, shards)
        session = boto3.Session("test", "test", region_name="us-east-1")
        session.events.register("before-send", lambda request, **_: answer(self.store, request))
        dynamo = session.client("dynamodb", endpoint_url="http://127.0.0.1")
        streams = session.client("dynamodbstreams", endpoint_url="http://127.0.0.1")
        self._by_hand = ByHand(dynamo, streams, CALL_SECONDS)

    async def _prepare(self) -> None:
        for table in plan().source_tables:
            self.store.stream(table.name).trim()

    async def _run(self) -> None:
        await self._by_hand.run(self._by_hand.handlers(self.kind))


KEEPERS = (Tailrace, HandWritten)
