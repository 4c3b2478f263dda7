"""Rows of other projections that fit a view's key. A stamp names the state table, but not the projection."""

from functools import partial

from tailrace.backfill.refusals.ownership import rows_belong_to, takes_new_ground
from tailrace.backfill.refusals.refusal import Refusal
from tailrace.backfill.retained_rows import retains
from tailrace.backfill.staged_rows import FOUND, StagedProjection
from tailrace.operators.view_rows import found_item
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.rows.examples import Examples
from tailrace.rows.stamps import epoch_of
from tailrace.state.fleet import Fleet
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.projection_state import ProjectionState
from tailrace.state.stored_tables import may_share_table
from tailrace.text import FOR_EXAMPLE


async def overlap_refusal(
    staged: StagedProjection, view: ViewPlan, plan: Plan, fleet: Fleet, reset: bool
) -> Refusal | None:
    """Returns why the view may not take rows that another projection has written, or None."""
    if not view.storage.owns_items or not takes_new_ground(view, staged.state):
        return None
    for other in fleet.projections.values():
        is_undeclared = other.phase != "new" and other.name not in plan.projections
        if is_undeclared and other.rows:
            rows = await _found_under(staged, view, other.rows, fleet.epoch, only_retained=False)
            if rows.count:
                return Refusal(rows_belong_to(other.name))
        if reset:
            continue
        # The rows that a dropped projection has left are free, but for what the table cannot give back.
        for footprint in _left_behind(other, staged.state):
            rows = await _found_under(staged, view, footprint, fleet.epoch, only_retained=True)
            if rows.count:
                return Refusal(
                    f"its keys fit history or lifetime values that {other.name} has left ({rows.rows}). "
                    "Nothing was changed. Change the view's key, or give them up "
                    f"with `tailrace rebuild {view.name} --reset`.{FOR_EXAMPLE}{', '.join(rows.keys)}"
                )
    return None


def _left_behind(other: ProjectionState, own: ProjectionState) -> list[Footprint]:
    """Returns where a projection has left rows by being dropped, less those that `own` has taken over."""
    left = list(other.abandoned)
    if other.name == own.name:
        return left
    if other.phase == "new" and other.rows:
        left.append(other.rows)
    return [footprint for footprint in left if own.rows is None or not own.rows.may_be_rows_of(footprint)]


async def _found_under(
    staged: StagedProjection, view: ViewPlan, footprint: Footprint, epoch: str, only_retained: bool
) -> Examples:
    """Returns the rows at the view's keys that bear this deployment's stamp and fit the footprint too."""
    if not may_share_table(footprint, footprint_of(view)) or not footprint.storage.owns_items:
        return Examples()
    if footprint.shape(view.table) is None or (only_retained and not footprint.remembers):
        return Examples()
    return Examples.together(
        await staged.over_slices(partial(_fitting, footprint, epoch, only_retained), (FOUND,))
    )


async def _fitting(
    footprint: Footprint, epoch: str, only_retained: bool, staged: StagedProjection
) -> Examples:
    view = staged.view
    shape = footprint.shape(view.table)
    assert shape
    found = Examples()
    async for _, row in staged.found_rows():
        item = found_item(row) or {}
        if not shape.fits(row.key) or epoch_of(item) != epoch:
            continue
        if not only_retained or footprint.keeps_rows or retains(item, list(footprint.retaining)):
            found.add(view.table, row.key)
    return found
