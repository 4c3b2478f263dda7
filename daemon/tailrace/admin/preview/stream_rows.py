"""What a rebuild would do to the rows that the daemon keeps, from a whole scan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tailrace.admin.preview.results import RowsPreview
from tailrace.app import App
from tailrace.backfill.export.current_items import scan_or_export
from tailrace.backfill.leftovers import remove_old_rows
from tailrace.backfill.options import BuildOptions
from tailrace.backfill.redefinition import Redefinition, redefinition
from tailrace.backfill.refusals.checks import refusal_of
from tailrace.backfill.refusals.ownership import finder_for, others_rows, predecessor, row_changes
from tailrace.backfill.refusals.refusal import Refusal
from tailrace.backfill.refusals.retained import at_risk
from tailrace.backfill.spill import Spill, open_spill
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo import reads
from tailrace.plan.projections import ViewPlan
from tailrace.rows.examples import Examples
from tailrace.rows.purging import Purge, RowFinder
from tailrace.state.fleet import Fleet
from tailrace.state.footprints import footprint_of
from tailrace.state.generations import as_successor
from tailrace.state.table import StateTable
from tailrace.text import without_examples


async def preview_stream_rows(
    app: App, fleet: Fleet, views: Sequence[ViewPlan], options: BuildOptions
) -> dict[str, RowsPreview]:
    """Returns what a rebuild would do to each view, by name."""
    if not views:
        return {}
    table = app.rate_limited(app.unopened_state(fleet.epoch))
    with open_spill(app) as spill:
        stagings = []
        for view in views:
            state = fleet.state(view.name)
            if dropped := predecessor(view, fleet):
                state = as_successor(state, dropped)
            stagings.append(StagedProjection(view, state, app.operators(view, state, table), spill))
        await _scan_tables(app, table, views, stagings, options)

        previews = {}
        for staged, view in zip(stagings, views, strict=True):
            finder = finder_for(app, table, fleet, view.name, options.exports)
            previews[view.name] = await _preview_view(staged, view, options, finder, spill)
            if refusal := await refusal_of(app, table, fleet, staged, options, spill):
                previews[view.name].refusal = Refusal(without_examples(str(refusal)))
        return previews


async def _scan_tables(
    app: App,
    table: StateTable,
    views: Sequence[ViewPlan],
    stagings: list[StagedProjection],
    options: BuildOptions,
) -> None:
    """Stages the source items, the rows that stand in the views' tables, and their bookkeeping."""
    everyone = Stagings(stagings)
    for scanned in dict.fromkeys(one for view in views for one in (*view.tables, view.table)):
        await scan_or_export(
            app, table.dynamo, options.exports, scanned, partial(everyone.add_items, scanned)
        )
    for staged in stagings:
        await staged.combine()
    # Without its shadow, what a row retains would look like a difference.
    if table.epoch and any(view.storage.has_shadows and view.retaining for view in views):
        add = partial(everyone.add_bookkeeping, table.schema)
        await reads.scan(table.dynamo, table.schema, app.settings.scan_segments, add)


async def _preview_view(
    staged: StagedProjection, view: ViewPlan, options: BuildOptions, finder: RowFinder, spill: Spill
) -> RowsPreview:
    result = RowsPreview()
    change = redefinition(view, staged.state)
    others = await others_rows(staged)
    if others or change.changed or options.adopt:
        result.changes = await row_changes(staged)
    if options.reset:
        result.forgotten = await _forgotten(staged, change, finder, spill)
    if change.moved and change.before:
        purge = Purge(finder)  # with no guard, it only counts
        await remove_old_rows(purge, staged, view, (*staged.state.former, change.before))
        result.under_earlier_key = purge
    return result


async def _forgotten(
    staged: StagedProjection, change: Redefinition, finder: RowFinder, spill: Spill
) -> Examples:
    """Returns the rows that would lose retained values to a reset."""
    before = change.before or footprint_of(change.view)
    if before.storage.has_shadows and not finder.state.epoch:
        return Examples()  # there is no state table, and so no shadow
    nothing_continued = replace(
        change, before=before, continued=frozenset(), reinterprets_rows=before.keeps_rows
    )
    return await at_risk(staged, nothing_continued, finder, spill)
