"""Which projections the first release kept wrongly, and which it cannot keep beside this one."""

from tailrace.plan.corrections import Defect, misread_by_first_release
from tailrace.plan.definitions import to_store
from tailrace.plan.members import Top
from tailrace.plan.projections import Plan, Projection, ProjectorPlan, ViewPlan
from tailrace.state.projection_state import ROW_FORMAT_PART, ProjectionState

_ROW_FORMAT = "2"


def stored_defect(plan: Plan, projection: Projection, state: ProjectionState) -> Defect | None:
    """Returns why what the first release stored must be rebuilt once, or None if it need not be."""
    if state.phase != "ready" or state.build is not None:
        return None
    return _first_release_defect(plan, projection)


def excludes_first_release(plan: Plan, projection: Projection) -> bool:
    """Whether the first release's workers would spoil a generation that this release builds."""
    if isinstance(projection, ViewPlan) and projection.remembers:
        return True
    return _first_release_defect(plan, projection) is not None


def stored_text(plan: Plan, projection: Projection) -> dict[str, str]:
    """Returns the definition's text, with a part that keeps the first release's workers off if need be."""
    text = to_store(projection).text
    if excludes_first_release(plan, projection):
        return text | {ROW_FORMAT_PART: _ROW_FORMAT}
    return text


def _first_release_defect(plan: Plan, projection: Projection) -> Defect | None:
    if _is_consumer(projection):
        return None
    for name in _views_read(projection):
        upstream = plan.projections[name]
        if isinstance(upstream, ViewPlan) and upstream.storage.holds_watermarks:
            return Defect(f"it took the empty rows of {name} for sources")
    if isinstance(projection, ViewPlan):
        defect = _view_defect(plan, projection)
        if defect:
            return defect
    return misread_by_first_release(projection)


def _view_defect(plan: Plan, view: ViewPlan) -> Defect | None:
    readers = [one for one in plan.projections.values() if not _is_consumer(one)]
    if view.needs_item_count and any(view.name in _views_read(reader) for reader in readers):
        return Defect("its readers could not tell a total of 0 from an empty row")
    followed = [aggregate.follows for aggregate in view.stream_aggregates]
    if view.copy:
        followed.append(view.copy.follows)
    if any("removed" in follows.events and "updated" not in follows.events for follows in followed):
        return Defect("it followed removals, but not the updates before them")
    if any(aggregate.follows.tallies_events for aggregate in view.stream_aggregates):
        return Defect("it did not count the events that it follows")
    if any(isinstance(aggregate, Top) for aggregate in view.retaining):
        return Defect("a list, maximum or minimum that outlives its source was not refilled")
    return None


def _is_consumer(projection: Projection) -> bool:
    return isinstance(projection, ProjectorPlan) and projection.consumer is not None


def _views_read(projection: Projection) -> list[str]:
    return [entity.view for entity in projection.entities if entity.view]
