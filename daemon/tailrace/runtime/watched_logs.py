"""The logs that a worker watches, and which of them each projection follows."""

from collections.abc import Callable, Iterator, Sequence

from tailrace.app import App
from tailrace.errors import SetupError
from tailrace.plan.changes import SourceName
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection
from tailrace.runtime.log_watch import LogWatch
from tailrace.sources.log_ids import joint_id
from tailrace.state.fleet import Fleet
from tailrace.state.followed_logs import FollowedLogs, RegisteredLog
from tailrace.state.numbering import Numbering


class WatchGroup:
    """The watches of the projections that read the same tables through one source, as of the last round."""

    def __init__(self, app: App, watches: Sequence[LogWatch]) -> None:
        self.logs: FollowedLogs | None = None  # None until each has been looked up, and has answered
        self.described_at = 0.0  # the earliest of those times
        self._app = app
        self._watches = watches

    @property
    def registry(self) -> Numbering | None:
        return self.logs.registry if self.logs else None

    @property
    def problem(self) -> SetupError | None:
        """Why one of the logs cannot be used."""
        return next((watch.problem for watch in self._watches if watch.problem), None)

    async def refresh(self, fleet: Fleet, followed: set[str]) -> None:
        """Takes what the watches have found. `followed` has the logs of the projections that run."""
        parts = {}
        for watch in self._watches:
            if not watch.log or not watch.registry:
                return
            parts[watch.log.id] = RegisteredLog(watch.log, watch.registry)
        self.described_at = min(watch.described_at for watch in self._watches)
        logs = FollowedLogs(list(parts.values()), await self._app.numbering(joint_id(parts)))
        self.logs = logs
        # The first numbers of several streams may be thousands, and are left to the build.
        if len(parts) > 1 and logs.id in followed:
            await logs.registry.catch_up(fleet.logs.get(logs.id))
            await logs.number_new_shards()


class WatchedLogs:
    """One watch for each table and source, however many projections read it."""

    def __init__(self, app: App, projections: Sequence[Projection], on_change: Callable[[], None]) -> None:
        self._watches: dict[tuple[SourceName, TablePlan], LogWatch] = {}
        self._groups: dict[tuple[SourceName, tuple[TablePlan, ...]], WatchGroup] = {}
        self._by_projection: dict[str, WatchGroup] = {}
        for projection in projections:
            source, tables = projection.source, projection.tables
            for table in tables:
                if (source, table) not in self._watches:
                    self._watches[source, table] = LogWatch(app, source, table, on_change)
            if (source, tables) not in self._groups:
                watches = [self._watches[source, table] for table in tables]
                self._groups[source, tables] = WatchGroup(app, watches)
            self._by_projection[projection.name] = self._groups[source, tables]

    def __iter__(self) -> Iterator[LogWatch]:
        return iter(self._watches.values())

    def of(self, projection: Projection) -> WatchGroup:
        return self._by_projection[projection.name]

    async def refresh(self, fleet: Fleet, leading: bool) -> None:
        """Brings the shard registries up to the fleet."""
        for watch in self:
            await watch.refresh_registry(fleet)
            watch.leading = leading
        followed = {state.log for state in fleet.projections.values() if state.running}
        for group in self._groups.values():
            await group.refresh(fleet, followed)
