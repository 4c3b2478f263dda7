"""Keeping one log and its shard registry up to date, apart from the rounds so as never to delay them."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from tailrace import backoff
from tailrace.app import App
from tailrace.errors import SetupError
from tailrace.plan.changes import SourceName
from tailrace.plan.entities import TablePlan
from tailrace.runtime.attempts import PATIENCE_SECONDS, Attempts
from tailrace.runtime.shard_finder import ShardFinder
from tailrace.sources.log import Log
from tailrace.state.fleet import Fleet
from tailrace.state.registry import ShardEntry, ShardRegistry
from tailrace.tasks import task_group


class LogWatch:
    """Looks one table's log up once a lease, and has its shards found. It calls `on_change` on news."""

    def __init__(self, app: App, source: SourceName, table: TablePlan, on_change: Callable[[], None]) -> None:
        # These two are None until the log has been looked up, and has answered.
        self.log: Log | None = None
        self.registry: ShardRegistry | None = None
        self.described_at = 0.0  # by the service's clock
        self._app = app
        self._source: SourceName = source
        self._table = table
        self._on_change = on_change
        self._leading = False
        self._groups = 1
        self._lookups = Attempts(on_change)
        self._finder: ShardFinder | None = None
        self._finder_scope = anyio.CancelScope()

    @property
    def problem(self) -> SetupError | None:
        """Why the log cannot be used. If it has never answered, that is most likely for a mistake."""
        if self.log is None and self.lasting_obstacle:
            return self.lasting_obstacle
        return next((job.problem for job in self._jobs() if job.problem), None)

    @property
    def obstacle(self) -> str:
        """What keeps the log from being followed just now, if anything."""
        return next((job.obstacle for job in self._jobs() if job.obstacle), "")

    @property
    def lasting_obstacle(self) -> SetupError | None:
        return next((job.lasting_obstacle for job in self._jobs() if job.lasting_obstacle), None)

    @property
    def leading(self) -> bool:
        """Whether this is the worker that lists the whole log for its group."""
        return self._leading

    @leading.setter
    def leading(self, leading: bool) -> None:
        self._leading = leading
        if self._finder:
            self._finder.set_role(leading, self._groups)

    def shard_ended(self, shard: ShardEntry) -> None:
        """Starts looking for the shard's children."""
        if self._finder:
            self._finder.shard_ended(shard)

    async def refresh_registry(self, fleet: Fleet) -> None:
        """Reads the shards that other workers have registered, if the fleet shows any."""
        self._groups = max(1, len({beat.selection for beat in fleet.live} - {None}))
        if self.registry is None:
            return
        if head := fleet.logs.get(self.registry.head.log):
            await self.registry.catch_up(head)

    async def run(self) -> None:
        lease = self._app.settings.lease_seconds
        async with task_group() as group:
            while True:
                await self._lookups.run(lambda: self._look_up(group))
                if self._lookups.is_failing:
                    await anyio.sleep(self._lookups.seconds_to_retry(lease))
                else:
                    await anyio.sleep(lease)

    def _jobs(self) -> list[Attempts]:
        if self._finder is None:
            return [self._lookups]
        return [self._lookups, self._finder.finding, self._finder.listing]

    async def _look_up(self, group: TaskGroup) -> None:
        app = self._app
        asked_at = app.dynamo.clock.now()
        log = await app.log(self._source, self._table)
        registry = await app.registry(log.id)
        is_new = registry is not self.registry
        if is_new:
            self._stop_finder()
            await registry.catch_up()
        await _require_answer(log.for_listing(PATIENCE_SECONDS), registry)
        self.described_at = asked_at
        if is_new:
            self.log = log
            self.registry = registry
            self._finder = ShardFinder(app, log, registry, self._on_change)
            self._finder.set_role(self._leading, self._groups)
            self._finder_scope = anyio.CancelScope()
            group.start_soon(_run_in, self._finder_scope, self._finder)
            self._on_change()

    def _stop_finder(self) -> None:
        self._finder_scope.cancel()
        self._finder = None


async def _run_in(scope: anyio.CancelScope, finder: ShardFinder) -> None:
    with scope:
        await finder.run()


async def _require_answer(log: Log, registry: ShardRegistry) -> None:
    """Makes one call to the log, so that even a worker that holds no shard knows whether it could read one.

    A log that has shards was ready when they were listed, and asking about one needs no turn at listing.
    """
    leaves = sorted(registry.tree.childless)
    if leaves:
        await log.exists(registry.shards[backoff.chance.choice(leaves)].id)
    else:
        await log.require_ready()
