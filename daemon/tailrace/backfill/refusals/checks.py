"""All that a build looks at after its scan and before its first write."""

from tailrace.app import App
from tailrace.backfill.mutation.handover import lost_by_handover
from tailrace.backfill.options import BuildOptions
from tailrace.backfill.refusals.overlaps import overlap_refusal
from tailrace.backfill.refusals.ownership import (
    finder_for,
    foreign_rows_refusal,
    lost_rows_refusal,
    others_rows,
    row_changes,
)
from tailrace.backfill.refusals.refusal import Refusal
from tailrace.backfill.refusals.retained import loses_retained, retained_refusal
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.plan.definitions import changed_parts
from tailrace.plan.projections import ProjectorPlan, ViewPlan
from tailrace.settings import Settings
from tailrace.state.failures import flood_error
from tailrace.state.fleet import Fleet
from tailrace.state.table import StateTable


async def refusal_of(
    app: App, table: StateTable, fleet: Fleet, staged: StagedProjection, options: BuildOptions, spill: Spill
) -> Refusal | None:
    """Returns why the build of a view must not go on, or None. A dry run asks the same."""
    view = staged.projection
    assert isinstance(view, ViewPlan)
    refusal = await overlap_refusal(staged, view, app.plan, fleet, options.reset)
    if refusal is None:
        refusal = await _others_rows_refusal(staged, view, options)
    if options.reset:
        return refusal
    if refusal is None:
        finder = finder_for(app, table, fleet, view.name, options.exports)
        refusal = await retained_refusal(staged, view, finder, spill)
    if table.epoch and await lost_by_handover(app, table, view):
        return Refusal(loses_retained(view.name, "what the client has kept beyond the table"))
    return refusal


async def _others_rows_refusal(
    staged: StagedProjection, view: ViewPlan, options: BuildOptions
) -> Refusal | None:
    accepted = options.accepts(staged.state)
    others = await others_rows(staged)
    if "lost" in others and "lost" not in accepted:
        return Refusal(lost_rows_refusal(view.name, others["lost"]))
    if "foreign" in others and "foreign" not in accepted and not options.is_routine(view, staged.state):
        return Refusal(foreign_rows_refusal(view.name, others["foreign"], await row_changes(staged)))
    return None


def require_no_flood(staged: StagedProjection, settings: Settings) -> None:
    """Refuses a build whose source items mostly fail, since its definition is probably wrong."""
    state = staged.state
    has_run_well = state.phase != "new" and not changed_parts(state.built_from, staged.projection)
    if has_run_well and not isinstance(staged.projection, ProjectorPlan):
        return  # its bad items are someone's data
    excess = staged.failed - staged.passed
    if excess >= settings.flood_rows:
        raise Refusal(str(flood_error(staged.name, excess)))
