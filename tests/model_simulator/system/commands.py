"""Loading models into tailrace, and running its commands."""

import asyncio
import linecache
import sys
from contextlib import suppress
from typing import NamedTuple

from tailrace import backoff
from tailrace.admin.commands import Command
from tailrace.admin.drop import drop
from tailrace.admin.status.reading import read_status
from tailrace.app import App
from tailrace.backfill.mutation.build import record_if_empty
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.tables import create_table
from tailrace.engine.redrive import redrive
from tailrace.errors import ModelError
from tailrace.operators.protocols import LetterStays
from tailrace.plan.values import unpack
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tailrace.state.generations import set_disabled
from tailrace.state.table import state_schema
from tailrace.testing.memory import MemoryDynamo
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.specs import START
from tests.model_simulator.system.client import ModelsClient
from tests.model_simulator.system.link import Link
from tests.model_simulator.system.outputs import Outputs
from tests.model_simulator.system.refusals import Refused, as_refusals
from tests.model_simulator.system.tables import STATE_TABLE, Tables
from tests.support import virtual_time

_PATIENCE_SECONDS = 900  # for one command
_SETTINGS = {
    "sinks": {"memory": {"type": "memory"}},
    "lease_seconds": 60,
    "settle_seconds": 1,
    "poll_seconds": 1,
    "idle_poll_seconds": 1,
    "empty_pages": 1,
    "scan_segments": 1,
    "outbox_buckets": 2,
}


class Verdict(NamedTuple):
    """What verify says of one projection."""

    drift: int
    rows: int
    not_compared: bool
    shown: str  # its first differences


def run_in_virtual_time(main):
    backoff.chance.seed(1)
    try:
        virtual_time.run(main, time_limit=30 * 86_400)
    except virtual_time.Stalled as error:
        raise Failure(Kind.STALLED, None, str(error)) from None


class System:
    """tailrace on an in-memory store. Each command's method calls what the command of its name calls."""

    def __init__(self, scenario, folder):
        self._scenario = scenario
        self._folder = folder  # for the models files
        self._store = MemoryDynamo(virtual_time.wall_clock(START), shards=scenario.shards)
        self._link = Link(self._store)
        self.tables = Tables(self._store, scenario.real_names)
        self.outputs = Outputs()
        self.client = None
        self._plan = None
        self._real_names = {}  # of the tables that the settings rename
        self._files_loaded = 0
        self._workers_started = 0
        self._daemon = None
        self._verdicts = []  # of the last verify

    @property
    def trace(self):
        return self._link.trace

    # Deploying.

    def load(self, source, tables):
        """Loads the text of a models file, for every later command and for the client."""
        for table in tables:
            self.tables.add(table)
        if self._scenario.real_names:
            self._real_names |= {table.name: self.tables.real_name(table) for table in tables}
        self._files_loaded += 1
        path = self._folder / f"models{self._files_loaded}.py"
        path.write_text(source, encoding="utf-8")
        linecache.clearcache()
        search_path = list(sys.path)
        try:
            self._plan = load_plan(path, tables=self._real_names, source=self._scenario.log)
        except ModelError as error:
            raise Failure(Kind.MODELS_REFUSED, None, str(error)) from None
        finally:
            sys.path[:] = search_path
        module = sys.modules["_tailrace_models"]
        self.outputs.attach(self._plan, module)
        self.client = ModelsClient(module, self._plan, self._settings(), self._link)

    async def init(self, state_table=STATE_TABLE):
        app = self._app(state_table=state_table)
        for table in [*self._plan.tables, state_schema(state_table)]:
            if table.name not in self._store.tables:
                await create_table(app.dynamo, table, stream=table.name != state_table)
        await app.state()
        if any(projection.source == "outbox" for projection in self._plan.projections.values()):
            await app.log("outbox")

    async def record_if_empty(self):
        """Does the rest of `init`. A table that will have items before tailrace comes must not get it yet."""
        await record_if_empty(self._app())

    # Commands. Those that build return the reason of each projection that stopped.

    async def catch_up(self, adopt=False, only=(), state_table=STATE_TABLE):
        worker = self._worker(self._app(only, state_table), adopt)
        if await self._run(worker.run, until_caught_up=True):
            return {}
        report = worker.final_report or worker.report()
        stops = {projection.name: projection.paused for projection in report.projections if projection.paused}
        if not stops:
            raise Failure(Kind.NEEDLESS_REFUSAL, None, "`run --until-caught-up` fails, and gives no reason")
        return stops

    def start_daemon(self):
        if self._daemon is None:
            worker = self._worker(self._app())
            self._daemon = worker, virtual_time.Process(worker.name, worker.run)

    async def stop_daemon(self):
        if self._daemon:
            worker, process = self._daemon
            self._daemon = None
            process.signal(worker.stop)
            await self._run(process.wait)

    async def kill(self, command, after_writes):
        """Runs `command()`, and kills it once it has made so many writes. Its lease then runs out."""
        await self.stop_daemon()
        self._link.writes_to_live = after_writes
        process = virtual_time.Process("doomed", command)
        with suppress(Refused):
            await process.wait()
        self._link.writes_to_live = None
        await asyncio.sleep(_SETTINGS["lease_seconds"])

    async def rebuild(self, names, adopt=False, reset=False):
        command = self._new_command(names, adopt, reset)
        errors = await self._run(command.rebuild, await command.chosen())
        return {name: str(error) for name, error in errors.items() if error}

    async def verify(self):
        """Returns a Verdict for each projection, by name."""
        command = self._new_command()
        self._verdicts = await self._run(command.verify, await command.chosen())
        return {
            verdict.projection: Verdict(
                drift=verdict.drift,
                rows=verdict.rows,
                not_compared=bool(verdict.not_compared),
                shown=str(verdict.differences[:2]),
            )
            for verdict in self._verdicts
        }

    async def repair(self, names, adopt=False):
        """Repairs these projections by the verdicts of the last verify."""
        verdicts = [verdict for verdict in self._verdicts if verdict.projection in names]
        errors = await self._run(self._new_command(adopt=adopt).repair, verdicts)
        return {name: str(error) for name, error in errors.items() if error}

    async def drop(self, name, purge=False, reset=False):
        """Drops a projection, and lets the next worker build it again."""
        app = self._app()
        await self._run(drop, app, name, purge, reset)
        await set_disabled(await app.state(), name, disabled=False)

    async def letters(self, name):
        """Returns the reason of each dead letter, by the place of its item."""
        table = self._plan.projections[name].tables[0].declared
        return {
            (letter.table or table, unpack(letter.key.encode())): letter.reason
            for letter in await self._letters(name)
        }

    async def redrive(self, name):
        for letter in await self._letters(name):
            with suppress(LetterStays):
                await self._run(redrive, self._app(), letter)

    async def note(self, name):
        """Returns what `status` says beside a projection's state."""
        return (await read_status(self._app([name]))).projections[0].note

    async def generations(self):
        """Returns the number of each projection's build, by name."""
        return {status.name: status.generation for status in (await read_status(self._app())).projections}

    def _settings(self, state_table=STATE_TABLE):
        scenario = self._scenario
        return Settings(
            **_SETTINGS,
            tables=self._real_names,
            state_table=state_table,
            source=scenario.log,
            batch_records=scenario.batch_records,
        )

    def _app(self, only=(), state_table=STATE_TABLE):
        dynamo = Dynamo(self._link)
        return App(self._plan, self._settings(state_table), dynamo, tuple(only), self.outputs.sinks)

    def _worker(self, app, adopt=False):
        self._workers_started += 1
        return Worker(app, f"worker{self._workers_started}", adopt)

    def _new_command(self, names=(), adopt=False, reset=False):
        return Command(self._app(names), adopt=adopt, reset=reset)

    async def _letters(self, name):
        app = self._app()
        return [letter async for letter in app.dead_letters(name, await app.state()).letters()]

    async def _run(self, function, *arguments, **options):
        """Awaits a command, which may refuse but must end."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                with as_refusals():
                    return await function(*arguments, **options)
        except TimeoutError:
            raise Failure(
                Kind.STALLED, None, f"{function.__name__} took over {_PATIENCE_SECONDS} s"
            ) from None
