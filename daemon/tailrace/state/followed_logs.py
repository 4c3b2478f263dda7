"""The logs that a projection follows, and the projections that follow a log."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.plan.changes import SourceName
from tailrace.sources.log import Log, Position
from tailrace.sources.log_ids import logs_in
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.fleet import Fleet
from tailrace.state.joint_registry import JointRegistry
from tailrace.state.numbering import Numbering
from tailrace.state.projection_state import ProjectionState
from tailrace.state.registry import ShardRegistry


class RegisteredLog(NamedTuple):
    """One log with its own registry."""

    log: Log
    registry: ShardRegistry


@dataclass(frozen=True)
class FollowedLogs:
    """The outbox, or the streams of a projection's tables, with the numbering that its lanes go by."""

    parts: Sequence[RegisteredLog]
    registry: Numbering

    @property
    def id(self) -> str:
        return self.registry.head.log

    @property
    def source(self) -> SourceName:
        return self.parts[0].log.source

    @property
    def lifetime(self) -> float:
        return self.parts[0].log.lifetime

    async def number_new_shards(self) -> None:
        """Gives each shard that a part's registry has a number of its own."""
        if isinstance(self.registry, JointRegistry):
            await self.registry.follow_streams()


class Follower(NamedTuple):
    """A projection that follows one log, maybe among others. It answers in that log's shard numbers."""

    state: ProjectionState
    log_id: str
    numbering: Numbering

    def has_finished(self, shard: int) -> bool:
        number = self.numbering.number_of(self.log_id, shard)
        return number is not None and self.state.has_finished(number)

    async def checkpoints(self) -> dict[int, Position]:
        numbering = self.numbering
        lanes = await read_checkpoints(numbering.table, self.state)
        if self.state.log == self.log_id:
            return {number: lane.position for number, lane in lanes.items()}
        positions = {}
        for number in lanes.keys() & numbering.shards.keys():
            origin = numbering.origin(numbering.shards[number])
            if origin.log == self.log_id:
                positions[origin.number] = lanes[number].position
        return positions


async def followers_of(registry: ShardRegistry, fleet: Fleet) -> AsyncIterator[Follower]:
    """Yields the stored projections that follow a registry's log, whether or not the models have them."""
    log_id = registry.head.log
    table = registry.table
    numberings: dict[str, Numbering] = {log_id: registry}
    for state in fleet.projections.values():
        logs = logs_in(state.log)
        if log_id not in logs:
            continue
        if state.log not in numberings:
            streams = [registry if log == log_id else ShardRegistry(table, log) for log in logs]
            numberings[state.log] = JointRegistry(table, streams)
            await numberings[state.log].catch_up()
        yield Follower(state, log_id, numberings[state.log])
