"""`--until-caught-up`: waiting until every projection is current, whichever workers hold its shards."""

from collections.abc import Sequence

import anyio

from tailrace.engine.worker_context import WorkerContext
from tailrace.errors import Transient
from tailrace.plan.projections import Projection
from tailrace.runtime.attempts import PATIENCE_SECONDS
from tailrace.runtime.coordinator import Coordinator
from tailrace.sources.log_ids import logs_in
from tailrace.sources.waiting import ListingWait, lacks_a_child
from tailrace.state.followed_logs import FollowedLogs, Follower
from tailrace.state.leases import Heartbeat
from tailrace.state.numbering import Numbering
from tailrace.state.projection_state import ProjectionState
from tailrace.state.pruning import prune
from tailrace.state.registry import ShardEntry, ShardRegistry


async def wait_until_caught_up(context: WorkerContext, coordinator: Coordinator) -> bool:
    """Waits until each projection is current or paused. Returns whether none is paused."""
    await _pass_the_present(context, coordinator)
    if await coordinator.housekeeping.retry_rows():
        await _pass_the_present(context, coordinator)  # a try may have asked for a rebuild
    # What a view writes comes back on the stream for the views that read it, so each level needs a pass.
    plan = context.app.plan
    levels = max(
        (plan.dependencies.steps(projection.name) for projection in coordinator.projections), default=0
    )
    for _ in range(levels):
        await _pass_the_present(context, coordinator)
    return not any(_is_paused(coordinator, projection.name) for projection in coordinator.projections)


async def _pass_the_present(context: WorkerContext, coordinator: Coordinator) -> None:
    """Waits until every record that has been written by now is applied."""
    dynamo = coordinator.table.dynamo
    goal = dynamo.clock.horizon()
    wait = ListingWait()
    while True:
        _require_no_lasting_obstacle(coordinator)
        lacking = ""
        if _all_reached(coordinator, goal):
            lacking = await _list_shards(coordinator)
            # The listing may have found shards that the first look did not know of.
            if not lacking and _all_reached(coordinator, goal):
                return
        context.wake()
        if lacking:
            await wait.pause(lacking)
        else:
            wait.reset()
            await anyio.sleep(max(context.settings.poll_seconds, coordinator.rest_seconds))


def _require_no_lasting_obstacle(coordinator: Coordinator) -> None:
    """Ends the job if its log has stopped answering. A daemon would wait, and not be ready."""
    for watch in coordinator.watches:
        if watch.lasting_obstacle and not watch.problem:
            raise watch.lasting_obstacle


async def _list_shards(coordinator: Coordinator) -> str:
    """Registers any new shards of each log. Returns what a listing lacks, if anything."""
    for watch in coordinator.watches:
        registry = watch.registry
        if not watch.log or not registry or watch.problem:
            continue
        log = watch.log.for_listing(PATIENCE_SECONDS)
        try:
            listing = await registry.discover(log)
            if _awaiting_children(coordinator, registry):
                await prune(registry, log, listing)
        except Transient as error:
            return str(error)
        if awaiting := _awaiting_children(coordinator, registry):
            return lacks_a_child(awaiting[0].id)
        if listing.lacks:
            return listing.lacks
        for logs in _running_on(coordinator, registry):
            await logs.number_new_shards()
    return ""


def _awaiting_children(coordinator: Coordinator, registry: ShardRegistry) -> list[ShardEntry]:
    """Returns the shards that a running projection has finished, and whose children are not listed yet."""
    followers = [
        Follower(coordinator.fleet.state(projection.name), registry.head.log, numbering)
        for projection in coordinator.assessor.to_run()
        if (numbering := coordinator.registry_in_use(projection))
        and not _is_paused(coordinator, projection.name)
    ]
    childless = [registry.shards[number] for number in registry.childless()]
    return [shard for shard in childless if any(one.has_finished(shard.number) for one in followers)]


def _running_on(coordinator: Coordinator, registry: ShardRegistry) -> list[FollowedLogs]:
    """Returns the sets of logs that running projections follow, and that include this registry's."""
    in_use = [coordinator.watches.of(projection).logs for projection in coordinator.assessor.to_run()]
    by_id = {logs.id: logs for logs in in_use if logs and registry.head.log in logs_in(logs.id)}
    return list(by_id.values())


def _is_paused(coordinator: Coordinator, name: str) -> bool:
    """Whether it is paused here, or a worker that holds one of its shards has paused it or lacks it."""
    if coordinator.pause_of(name):
        return True
    if coordinator.assessor.latest(name).action != "run":
        return False
    if coordinator.peers_lacking(name):
        return True
    log_id = coordinator.fleet.state(name).log
    return any(
        beat.projection_health[name].paused for beat in coordinator.peers() if beat.count_shards(log_id)
    )


def _all_reached(coordinator: Coordinator, goal: float) -> bool:
    """Whether each projection that is neither paused nor disabled has applied all from before the goal."""
    awaited = []
    for projection in coordinator.projections:
        action = coordinator.assessor.latest(projection.name).action
        if action == "off" or _is_paused(coordinator, projection.name):
            continue
        if action != "run":
            return False
        awaited.append(projection)
    beats = [coordinator.heartbeat(), *coordinator.peers()]
    return all(_has_reached(coordinator, projection, beats, goal) for projection in awaited)


def _has_reached(
    coordinator: Coordinator, projection: Projection, beats: Sequence[Heartbeat], goal: float
) -> bool:
    registry = coordinator.watches.of(projection).registry
    if not registry:
        return False
    state = coordinator.fleet.state(projection.name)
    if registry.first_lost(state) is not None:
        return False
    # A due shard that has a child is closed, so there is an end to wait for and no need to presume.
    current = _current_shards(state, registry, beats, goal) & registry.tree.childless
    return all(shard.number in current for shard in coordinator.due_shards(projection))


def _current_shards(
    state: ProjectionState, registry: Numbering, beats: Sequence[Heartbeat], goal: float
) -> set[int]:
    """Returns the shards of the workers on which the projection has reached the goal."""
    current: set[int] = set()
    for beat in beats:
        health = beat.projection_health.get(state.name)
        if health and health.generation == state.generation and health.current_to >= goal:
            current.update(registry.numbers_of(beat.shards))
    return current
