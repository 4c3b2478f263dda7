"""A projection's owner, checkpoint and lag on each shard, from its checkpoints and the heartbeats."""

from tailrace.admin.status.report import ShardStatus
from tailrace.app import App
from tailrace.sources.log import Position
from tailrace.sources.log_ids import logs_in, table_in
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.fleet import Fleet
from tailrace.state.leases import Heartbeat, ProjectionHealth
from tailrace.state.numbering import Origin
from tailrace.state.projection_state import ProjectionState
from tailrace.state.registry import ShardEntry


async def read_shards(app: App, fleet: Fleet, state: ProjectionState) -> list[ShardStatus]:
    """Returns the status of each shard that a built projection has yet to finish."""
    for log_id in logs_in(state.log):
        await (await app.registry(log_id)).catch_up()
    registry = await app.numbering(state.log)
    if len(logs_in(state.log)) > 1:
        await registry.catch_up()
    checkpoints = await read_checkpoints(await app.state(), state)
    beats = [beat for beat in fleet.workers.values() if state.name in beat.projection_health]
    beats.sort(key=lambda beat: beat.at)

    statuses = []
    for shard in registry.due(state):
        checkpoint = checkpoints.get(shard.number)
        position = checkpoint.position if checkpoint else Position()
        statuses.append(_shard_status(state, shard, registry.origin(shard), position, beats, fleet.now))

    # A finished shard whose child is not listed yet stands in for that child.
    for number in filter(state.has_finished, registry.childless()):
        current_at = max(await registry.ended_at(number), state.begins)
        origin = registry.origin(registry.shards[number])
        statuses.append(
            ShardStatus(
                origin.shard_id,
                table=table_in(origin.log),
                owner=None,
                checkpoint=0,
                log_position="",
                lag_seconds=_seconds_since(current_at, fleet.now),
                lag_records=None,
            )
        )
    return statuses


def _shard_status(
    state: ProjectionState,
    shard: ShardEntry,
    origin: Origin,
    position: Position,
    beats: list[Heartbeat],
    now: float,
) -> ShardStatus:
    """Starts from the checkpoint, and corrects it by each heartbeat that claims the shard, oldest first."""
    owner = None
    lag_records = None
    current_at = max(position.complete_to, state.begins)
    for beat in beats:
        if origin.number not in beat.shards(origin.log):
            continue
        alive = beat.expires > now
        owner = beat.worker if alive else None
        health = beat.projection_health[state.name]
        if not _reports_lag(health, state):
            continue
        seconds, records = _reported_lag(health, shard.number, beat.listed_shards)
        lag_records = records if alive else None
        if alive and not seconds:
            current_at = now
        else:
            current_at = max(current_at, beat.at - seconds)
    return ShardStatus(
        origin.shard_id,
        table=table_in(origin.log),
        owner=owner,
        checkpoint=position.ordinal,
        log_position=position.token,
        lag_seconds=_seconds_since(current_at, now),
        lag_records=lag_records,
    )


def _reports_lag(health: ProjectionHealth, state: ProjectionState) -> bool:
    """Whether a heartbeat says anything about the lag of this generation."""
    if health.paused and not health.lagging_shards:
        return False
    return health.generation == state.generation and state.running


def _reported_lag(health: ProjectionHealth, shard: int, listed_shards: int) -> tuple[float, int]:
    """Returns a shard's lag in seconds and in records."""
    if shard in health.lagging_shards:
        return health.lagging_shards[shard]
    if len(health.lagging_shards) == listed_shards:
        # A heartbeat lists only the worst shards, and the rest are no worse than the last of those.
        return min(health.lagging_shards.values())
    return 0, 0


def _seconds_since(moment: float, now: float) -> float:
    return round(max(0, now - moment), 1)
