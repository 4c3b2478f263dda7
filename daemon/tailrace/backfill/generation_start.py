"""Planning a new generation: its stored state, and where its lanes start.

They usually start at the cut. A projection that remembers what the table does not (history, lifetime
totals, a function's changes) goes on from where its old lanes had come, so that it misses nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.backfill.context import ScanContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.inheritance import with_inheritance
from tailrace.backfill.options import BuildOptions
from tailrace.backfill.upgrades import stored_text
from tailrace.plan.definition_text import PARENT_PART
from tailrace.plan.definitions import changed_parts, to_store, updated_attributes
from tailrace.plan.projections import CascadePlan, Projection, ProjectorPlan, ViewPlan
from tailrace.sources.log import Position
from tailrace.state.checkpoints import WHOLE_SHARD, read_checkpoints, timestamp
from tailrace.state.generations import read_projection
from tailrace.state.numbering import Numbering
from tailrace.state.projection_state import Build, Progress, ProjectionState
from tailrace.state.real_tables import real_tables, replaced_tables
from tailrace.state.source_rules import source_rules

_STEADY_SECONDS = 600  # a generation that ran this long ends a run of void ones


class LaneStart(NamedTuple):
    """Where one new lane starts."""

    position: Position
    covered: str = ""  # how far the load covers its shard: a record's token, or `WHOLE_SHARD`


@dataclass(frozen=True)
class GenerationStart:
    """All that is stored when a generation begins."""

    state: ProjectionState
    lanes: dict[int, LaneStart]  # by shard
    old_lanes: Progress | None = None  # how far the last generation had come, if this one goes on from it
    leaves_gap: bool = False  # changes that it should remember are lost

    @property
    def new_lanes(self) -> Progress:
        """The lanes' starts as one place in the log."""
        positions = {shard: lane.position for shard, lane in self.lanes.items()}
        return Progress(self.state.floor, self.state.finished, positions)


async def plan_generation_start(
    context: ScanContext, projection: Projection, previous: ProjectionState, cut: Cut, options: BuildOptions
) -> GenerationStart:
    """Returns how the generation after `previous` starts. It writes nothing."""
    state = _state_at_cut(context, projection, previous, cut, options)
    if not projection.remembers:
        return _start_at_cut(state, cut)
    is_fresh_start = options.resets(projection) or _has_another_parent(projection, previous)
    if not is_fresh_start:
        state = replace(state, loss=previous.loss)
        old_lanes = None if replaced_tables(projection, previous) else await _old_lanes(context, previous)
        if old_lanes is not None:
            state = _with_unfinished_scan(state, projection, previous)
            return _go_on_from_old_lanes(state, previous, old_lanes, cut, context.logs.registry)

    # It has nothing to go on from. Should this load be interrupted, the next goes on from here.
    state = replace(state, resume=_place_of_new_lanes(cut))
    if is_fresh_start or not _had_started(previous, context, cut.horizon):
        return _start_at_cut(state, cut)
    state = replace(state, loss=gap_note(projection, cut.horizon))
    return _start_at_cut(state, cut, leaves_gap=True)


def _with_unfinished_scan(
    state: ProjectionState, projection: Projection, previous: ProjectionState
) -> ProjectionState:
    """A load that takes up an interrupted one sends a queue the same rows, and so under the same ids."""
    if not state.last_build.scans_since or previous.phase != "loading" or previous.build is None:
        return state
    if not previous.build.scans_since or changed_parts(previous.built_from, projection):
        return state
    if previous.schema_version != projection.schema_version:
        return state
    return replace(state, last_build=replace(state.last_build, scans_since=previous.build.scans_since))


def _has_another_parent(projection: Projection, previous: ProjectionState) -> bool:
    """Such a cascade is a new one, and no removal from before its first cut may delete anything."""
    if not isinstance(projection, CascadePlan):
        return False
    return PARENT_PART in changed_parts(previous.built_from, projection)


def gap_note(projection: Projection, before: float) -> str:
    """Returns the text of `ProjectionState.loss` for a gap that ended before this time."""
    what = "rows that were removed or changed in it" if isinstance(projection, ViewPlan) else "its changes"
    if isinstance(projection, CascadePlan):
        what = "removals, whose children stay and are listed as orphans by `tailrace verify`"
    return f"it was rebuilt after a gap, before {timestamp(before)}, and the gap may hide {what}"


def _state_at_cut(
    context: ScanContext, projection: Projection, previous: ProjectionState, cut: Cut, options: BuildOptions
) -> ProjectionState:
    """Returns the new generation's state, as it is if its lanes start at the cut."""
    generation = previous.generation + 1
    scans = options.scans(projection, previous)
    if not scans:
        cut = cut.for_start_without_scan()
    relayed_to = ""
    if isinstance(projection, ProjectorPlan) and projection.relays:
        relayed_to = projection.sink or ""
    state = ProjectionState(
        name=projection.name,
        generation=generation,
        phase="loading",
        last_ready=previous.last_ready,
        schema_version=projection.schema_version,
        definition=stored_text(context.app.plan, projection),
        definition_data=to_store(projection).data,
        attributes=updated_attributes(projection),
        log=context.logs.id,
        real_tables=real_tables(projection),
        source_rules=source_rules(projection),
        floor=cut.place.floor,
        finished=cut.place.finished,
        horizon=cut.void_before,
        begins=cut.horizon,
        skip_before=cut.skip_before,
        voids=_voids_in_a_row(previous),
        last_build=Build(
            generation,
            continuous_from=generation,
            accepts=tuple(sorted(options.accepts(previous))),
            scans=scans,
            scans_since=generation if scans and relayed_to else 0,
            relayed_to=relayed_to,
        ),
    )
    if isinstance(projection, ViewPlan):
        return with_inheritance(state, projection, previous, reset=options.reset)
    return state


def _voids_in_a_row(previous: ProjectionState) -> int:
    halt = previous.halt
    if halt is None or halt.kind != "void":
        return 0
    if halt.at - previous.horizon >= _STEADY_SECONDS:
        return 1
    return previous.voids + 1


def _start_at_cut(state: ProjectionState, cut: Cut, leaves_gap: bool = False) -> GenerationStart:
    positions = _place_of_new_lanes(cut).positions
    lanes = {shard: LaneStart(position) for shard, position in positions.items()}
    return GenerationStart(state, lanes, leaves_gap=leaves_gap)


def _place_of_new_lanes(cut: Cut) -> Progress:
    """Returns the cut's place, with each position marked as complete to its horizon."""
    positions = cut.place.positions
    marked = {shard: replace(position, complete_to=cut.horizon) for shard, position in positions.items()}
    return replace(cut.place, positions=marked)


def _go_on_from_old_lanes(
    state: ProjectionState, previous: ProjectionState, old_lanes: Progress, cut: Cut, registry: Numbering
) -> GenerationStart:
    """Starts each lane at the earlier of the old lane's checkpoint and the cut."""
    loaded = cut.place
    if not state.last_build.scans:
        loaded = old_lanes  # nothing is loaded, so the lanes simply go on
    floor = min(old_lanes.floor, loaded.floor)
    finished = frozenset(
        shard
        for shard in old_lanes.finished | loaded.finished
        if old_lanes.has_finished(shard) and loaded.has_finished(shard)
    )
    lanes = {
        shard: _earlier_start(shard, old_lanes, loaded, cut.horizon)
        for shard in registry.shards
        if shard >= floor and shard not in finished
    }
    state = replace(
        state,
        floor=floor,
        finished=finished,
        begins=previous.begins,
        skip_before=previous.skip_before,
        resume=old_lanes,
        last_build=replace(state.last_build, continuous_from=_continuous_from(previous)),
    )
    return GenerationStart(state, lanes, old_lanes)


def _earlier_start(shard: int, old_lanes: Progress, loaded: Progress, horizon: float) -> LaneStart:
    old_position = old_lanes.positions.get(shard, Position())
    if loaded.has_finished(shard):
        return LaneStart(old_position, covered=WHOLE_SHARD)
    loaded_to = loaded.positions.get(shard, Position())
    if old_lanes.has_finished(shard) or old_position.sequence > loaded_to.sequence:
        return LaneStart(replace(loaded_to, complete_to=horizon), covered=loaded_to.token)
    return LaneStart(old_position, covered=loaded_to.token)


def _continuous_from(previous: ProjectionState) -> int:
    """Returns the generation since which the old lanes have gone on from each other with no gap."""
    if previous.build:
        return previous.build.continuous_from
    return previous.last_ready or previous.generation  # the first release did not record it


def _had_started(previous: ProjectionState, context: ScanContext, now: float) -> bool:
    """Whether it was meant to follow changes that are now out of reach."""
    if previous.phase == "new":
        return False
    # The first release did not record where a first build began.
    unrecorded = previous.phase == "loading" and not previous.last_ready and previous.resume is None
    return not unrecorded or now - previous.begins > context.logs.lifetime


async def _old_lanes(context: ScanContext, previous: ProjectionState) -> Progress | None:
    """Returns how far the last generation had come, or None if the log does not reach back that far."""
    table = context.table
    halted_at_gap = previous.halt is not None and previous.halt.kind == "gap"
    if previous.log != context.logs.id or halted_at_gap:
        return None
    place = previous.resume
    if previous.phase == "ready":
        lanes = await read_checkpoints(table, previous)
        # Read after the lanes, since finishing a shard deletes its lane item.
        latest = await read_projection(table, previous.name)
        positions = {shard: lane.position for shard, lane in lanes.items()}
        place = Progress(latest.floor, latest.finished, positions)
    oldest = table.now() - context.logs.lifetime
    if place is None or not await _within_reach(place, previous, context.logs.registry, oldest):
        return None
    return place


async def _within_reach(
    place: Progress, previous: ProjectionState, registry: Numbering, oldest: float
) -> bool:
    """Whether the log, which keeps what was written since `oldest`, holds every record after the place."""
    for number in range(place.floor, registry.head.count):
        if number in place.finished:
            continue
        entry = registry.shards.get(number)
        if entry is None:
            return False
        if entry.parent is None or place.has_finished(entry.parent):
            complete_to = max(place.positions.get(number, Position()).complete_to, previous.begins)
            if complete_to < oldest and await registry.ended_at(entry.parent) < oldest:
                return False
    return True
