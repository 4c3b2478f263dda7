"""Where a new generation starts.

Usually at the cut. A projection that remembers what the table does not (history, lifetime totals, a
function's changes) starts no later than the old generation had come, so that it misses nothing.
"""

from dataclasses import dataclass

import msgspec

from tailrace.plan.definitions import changed_parts, part_name, shared_attributes, to_store
from tailrace.plan.log import Position
from tailrace.plan.projections import Projection, ProjectorPlan, ViewPlan
from tailrace.rebuild.window import Window
from tailrace.state.checkpoints import WHOLE_SHARD, read_checkpoints
from tailrace.state.generations import Progress, ProjectionState, read_projection
from tailrace.state.registry import Registry
from tailrace.state.table import StateTable


@dataclass(frozen=True)
class Succession:
    state: ProjectionState
    lanes: dict[int, tuple[Position, str]]  # each lane's start, and how far the load covers its shard


async def plan_succession(
    table: StateTable, projection: Projection, previous: ProjectionState, window: Window, horizon: float
) -> Succession:
    cut, timed = window.progress, not window.exact
    from_scan = not isinstance(projection, ProjectorPlan) or projection.backfill
    stored, attributes = to_store(projection), shared_attributes(projection)
    same_rows = "key" not in changed_parts(previous.built_from, projection)
    written = {*previous.attributes, *previous.dropped} if same_rows else set()
    state = ProjectionState(
        name=projection.name,
        generation=previous.generation + 1,
        phase="loading",
        last_ready=previous.last_ready,
        schema_version=projection.schema_version,
        definition=stored.text,
        definition_data=stored.data,
        attributes=attributes,
        dropped=tuple(sorted(written.difference(attributes))),
        log=window.log.id,
        floor=cut.floor,
        finished=cut.finished,
        horizon=window.void_before(horizon) if from_scan else 0,
        begins=horizon,
        skip_before=(window.scanned_before if from_scan else horizon) if timed else 0,
        voids=previous.voids + 1 if previous.halt and previous.halt.kind == "void" else 0,
    )
    old, settled = await _old_progress(table, previous, window) if projection.remembers else (None, False)
    if old is None:
        at_cut = {n: msgspec.structs.replace(p, complete_to=horizon) for n, p in cut.positions.items()}
        return Succession(state, {shard: (position, "") for shard, position in at_cut.items()})

    floor, lanes = min(old.floor, cut.floor), {}
    finished = frozenset(
        n for n in old.finished | cut.finished if old.has_finished(n) and cut.has_finished(n)
    )
    for shard in window.registry.shards:
        if shard >= floor and shard not in finished:
            covered = WHOLE_SHARD if cut.has_finished(shard) else cut.positions.get(shard, Position()).token
            start = old.positions.get(shard, Position())
            if not cut.has_finished(shard) and (
                old.has_finished(shard) or start.sequence > int(covered or 0)
            ):
                start = msgspec.structs.replace(cut.positions.get(shard, Position()), complete_to=horizon)
            lanes[shard] = start, covered
    state = msgspec.structs.replace(
        state,
        floor=floor,
        finished=finished,
        begins=previous.begins,
        skip_before=previous.skip_before,
        carried=_carried(projection, previous, settled),
        resume=old,
    )
    return Succession(state, lanes)


async def _old_progress(
    table: StateTable, previous: ProjectionState, window: Window
) -> tuple[Progress | None, bool]:
    """None if the log no longer reaches back that far. Also says whether those lanes had passed their cut."""
    if previous.log != window.log.id or (previous.halt and previous.halt.kind == "gap"):
        return None, False
    old, settled = previous.resume, False
    if previous.phase == "ready":
        lanes = await read_checkpoints(table, previous)
        # Read after the lanes, since finishing a shard deletes its lane item.
        latest = await read_projection(table, previous.name)
        old = Progress(latest.floor, latest.finished, {n: lane.position for n, lane in lanes.items()})
        settled = all(lane.position.sequence >= int(lane.cut or 0) for lane in lanes.values())
    reachable = old and await _within_reach(
        old, previous, window.registry, table.dynamo.clock.now() - window.log.lifetime
    )
    return (old, settled) if reachable else (None, False)


async def _within_reach(old: Progress, previous: ProjectionState, registry: Registry, oldest: float) -> bool:
    for number in range(old.floor, registry.head.count):
        if number in old.finished:
            continue
        if (entry := registry.shards.get(number)) is None:
            return False
        if entry.parent is None or old.has_finished(entry.parent):
            known = max(old.positions.get(number, Position()).complete_to, previous.begins)
            if known < oldest and await registry.ended_at(entry.parent) < oldest:
                return False
    return True


def _carried(projection: Projection, old: ProjectionState, settled: bool) -> tuple[str, ...]:
    """The lifetime attributes that mean the same in both generations."""
    if not isinstance(projection, ViewPlan):
        return ()
    changed = changed_parts(old.built_from, projection)
    return tuple(
        dict.fromkeys(
            aggregate.attribute
            for aggregate in projection.folded
            if not aggregate.follows.everything
            and (settled or aggregate.attribute in old.carried)
            and changed.keys().isdisjoint([part_name(aggregate), "key", "storage"])
        )
    )
