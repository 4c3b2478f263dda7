"""Waiting for other workers' builds and lanes, but only for as long as someone is at work."""

from collections.abc import Collection
from itertools import chain

import anyio

from tailrace.dynamo import reads
from tailrace.plan.values import Item, Key
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.cursors import CURSORS
from tailrace.state.entry_keys import cursor_key
from tailrace.state.fleet import Fleet, read_fleet
from tailrace.state.keys import lane_key
from tailrace.state.leases import Heartbeat
from tailrace.state.projection_state import Progress, ProjectionState
from tailrace.state.table import StateTable
from tailrace.state.troubles import Trouble
from tailrace.tasks import monotonic

_POLL_SECONDS = 0.5
_STUCK_SECONDS = 120
_COMMIT_SECONDS = 1  # DynamoDB commits a transaction item by item, as a rule within milliseconds


async def wait_for_old_commits(settle_seconds: float) -> None:
    """Call between fencing a generation and listing its rows.

    An old worker's last transaction may have passed the fence, and have yet to show its rows.
    """
    await anyio.sleep(min(_COMMIT_SECONDS, settle_seconds))


async def wait_for_old_lanes(fleet: Fleet, name: str, lease_seconds: float) -> None:
    """Call between ending a generation and any step that its last writes must not follow.

    Nothing fences a lookup's write or a delivery, so a worker goes on until its next round shows it the end.
    """
    if any(name in beat.projection_health for beat in fleet.live):
        await anyio.sleep(lease_seconds)


async def wait_for_builds(
    table: StateTable, names: Collection[str], but: str = "", unless_stuck: bool = False
) -> Fleet:
    """Waits until no one builds these projections, other than the builder named `but`.

    With `unless_stuck` it also returns once those builds have stood still and their builders say why. The
    fleet then shows them. Standing still proves nothing by itself, since a build counts only some steps.
    """
    wanted = set(names)
    last_builds = None
    moved_at = monotonic()
    while True:
        fleet = await read_fleet(table)
        builders = [beat for beat in fleet.live if beat.worker != but]
        builds = [
            build for beat in builders for build in beat.builds if wanted.intersection(build.projections)
        ]
        if builds != last_builds or not all(_are_held_up(wanted, beat) for beat in builders):
            last_builds = builds
            moved_at = monotonic()
        if not builds or (unless_stuck and monotonic() - moved_at > _STUCK_SECONDS):
            return fleet
        await anyio.sleep(_POLL_SECONDS)


def _are_held_up(names: set[str], beat: Heartbeat) -> bool:
    """Whether each of these that it builds is in a slow function, or in a call that keeps failing."""
    built = names.intersection(chain.from_iterable(build.projections for build in beat.builds))
    troubles = [beat.troubles.get(name, Trouble()) for name in built]
    return all(trouble.slow or trouble.retrying_seconds for trouble in troubles)


async def wait_for_lanes(
    table: StateTable, state: ProjectionState, goal: Progress, has_cursors: bool = False
) -> bool:
    """Waits for the lanes to reach the goal. Returns False once no worker runs them, or they stand still."""
    last_behind = None
    last_cursors = None
    moved_at = monotonic()
    while True:
        lanes = await read_checkpoints(table, state)
        fleet = await read_fleet(table)
        latest = fleet.state(state.name)
        if latest.generation != state.generation:
            return False
        reached = {shard: lane.position.sequence for shard, lane in lanes.items()}
        behind = {shard: reached.get(shard) for shard in _shards_behind(latest, reached, goal)}
        if not behind:
            return True
        if behind != last_behind:
            last_behind = behind
            moved_at = monotonic()
        if has_cursors and monotonic() - moved_at > _STUCK_SECONDS:
            # A long fan-out holds its lane's checkpoint still, and moves only a cursor.
            cursors = await _read_cursors(table, state, behind)
            if cursors != last_cursors:
                last_cursors = cursors
                moved_at = monotonic()
        if not _is_worked_on(latest, fleet) or monotonic() - moved_at > _STUCK_SECONDS:
            return False
        await anyio.sleep(_POLL_SECONDS)


async def _read_cursors(
    table: StateTable, state: ProjectionState, shards: Collection[int]
) -> dict[Key, Item]:
    lanes = [lane_key(state.name, state.generation, table.epoch, shard) for shard in shards]
    keys = [cursor_key(lane, number) for lane in lanes for number in range(CURSORS)]
    return await reads.get_many(table.dynamo, table.schema, keys)


def _shards_behind(state: ProjectionState, reached: dict[int, int], goal: Progress) -> list[int]:
    """Returns the shards whose lanes are short of the goal, given each lane's sequence number."""
    to_finish = [*range(state.floor, goal.floor), *goal.finished]
    short = [shard for shard, position in goal.positions.items() if reached.get(shard, 0) < position.sequence]
    return [shard for shard in to_finish + short if not state.has_finished(shard)]


def _is_worked_on(state: ProjectionState, fleet: Fleet) -> bool:
    healths = [
        beat.projection_health[state.name] for beat in fleet.live if state.name in beat.projection_health
    ]
    return state.running and any(not health.paused for health in healths)
