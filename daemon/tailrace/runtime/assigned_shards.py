"""The shards that a worker reads: a reader for each, and a lane in it for each projection that is due."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from tailrace.engine.lane import Lane
from tailrace.engine.memory import WorkerMemory
from tailrace.engine.projection import ProjectionRuntime
from tailrace.engine.reader import ShardReader
from tailrace.engine.routing import Router
from tailrace.engine.worker_context import WorkerContext
from tailrace.sources.log import Log
from tailrace.state.registry import ShardEntry
from tailrace.tasks import monotonic


@dataclass
class _AssignedShard:
    """One shard's reader, with the means to cancel it and each of its lanes."""

    log_id: str
    reader: ShardReader
    reader_scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    lane_scopes: dict[str, anyio.CancelScope] = field(default_factory=dict)  # by projection
    releasing: bool = False  # it is given up once its lanes have stopped

    def due_entry(self, runtime: ProjectionRuntime) -> ShardEntry | None:
        """Returns the shard as the projection numbers it, if that should have a lane here.

        A shard is read only after its parent.
        """
        if self.releasing:
            return None
        entry = self.reader.shard
        if runtime.logs.id != self.log_id:
            number = runtime.registry.number_of(self.log_id, entry.number)
            if number is None:
                return None
            entry = runtime.registry.shards[number]
        return entry if entry.is_due(runtime.state) else None


class AssignedShards:
    """Runs the tasks of a worker's readers and lanes. It is true for as long as it has any shard."""

    def __init__(self, group: TaskGroup, context: WorkerContext) -> None:
        self.memory = WorkerMemory(context.app, len(context.projections))
        self._group = group
        self._context = context
        self._router = Router(context.projections)
        self._shards: dict[tuple[str, int], _AssignedShard] = {}  # by log and number
        group.start_soon(self.memory.watch)

    def __bool__(self) -> bool:
        return bool(self._shards)

    def numbers(self) -> dict[str, set[int]]:
        """Returns the shards' numbers by log.

        A shard counts until its lanes have stopped, so that no one else starts on it sooner.
        """
        numbers: dict[str, set[int]] = {}
        for log_id, number in self._shards:
            numbers.setdefault(log_id, set()).add(number)
        return numbers

    def lanes(self, name: str) -> Iterator[Lane]:
        """Yields the lanes of one projection."""
        for assigned in self._shards.values():
            if name in assigned.reader.lanes:
                yield assigned.reader.lanes[name]

    def take(self, log: Log, shard: ShardEntry, on_end: Callable[[ShardEntry], None]) -> None:
        """Starts a reader for the shard, or keeps the one that it has."""
        assigned = self._shards.get((log.id, shard.number))
        if assigned is None:
            reader = ShardReader(
                log, shard, self._context.settings, self.memory.shelf, self._router, partial(on_end, shard)
            )
            assigned = _AssignedShard(log.id, reader)
            self._shards[log.id, shard.number] = assigned
            self._group.start_soon(self._run_reader, assigned)
        assigned.releasing = False

    def keep_only(self, wanted: Collection[tuple[str, int]]) -> None:
        """Marks all other shards for `arrange` to release."""
        for key, assigned in self._shards.items():
            if key not in wanted:
                assigned.releasing = True

    def arrange(self, runtimes: Sequence[ProjectionRuntime], grace: float) -> None:
        """Starts the lanes that are due, and stops the others, by force once the grace has passed."""
        for key, assigned in list(self._shards.items()):
            lanes = assigned.reader.lanes
            due = {runtime: entry for runtime in runtimes if (entry := assigned.due_entry(runtime))}
            for name, lane in lanes.items():
                if lane.projection not in due:
                    lane.stop()
                    scope = assigned.lane_scopes[name]
                    scope.deadline = min(scope.deadline, monotonic() + grace)
            for runtime, entry in due.items():
                if runtime.name not in lanes:
                    self._start_lane(assigned, runtime, entry)
            if assigned.releasing and not lanes:
                assigned.reader_scope.cancel()
                del self._shards[key]
        self.memory.fit(self._context.lanes)

    def _start_lane(self, assigned: _AssignedShard, runtime: ProjectionRuntime, shard: ShardEntry) -> None:
        reader = assigned.reader
        lane = Lane(self._context, runtime, shard, reader.hear_from, reader.retries)
        reader.lanes[runtime.name] = lane
        assigned.lane_scopes[runtime.name] = anyio.CancelScope()
        self._context.lanes += 1
        self._group.start_soon(self._run_lane, assigned, lane)

    async def _run_reader(self, assigned: _AssignedShard) -> None:
        with assigned.reader_scope:
            await assigned.reader.run()

    async def _run_lane(self, assigned: _AssignedShard, lane: Lane) -> None:
        name = lane.projection.name
        with assigned.lane_scopes[name]:
            await lane.run()
        assigned.reader.remove(lane)
        del assigned.lane_scopes[name]
        self._context.lanes -= 1
        self._context.wake()
