"""What a rebuild would do to the rows that the client keeps."""

from collections.abc import Iterable, Sequence

from tailrace.admin.preview.results import RowsPreview
from tailrace.admin.preview.sample import Samples
from tailrace.app import App
from tailrace.backfill.mutation.definitions import NotAllowed, build_status, is_built
from tailrace.backfill.mutation.ownership import (
    MutationBuildOptions,
    RetainedFootprints,
    read_retained_footprints,
)
from tailrace.backfill.mutation.scanning import find_tables, scan_anchors, scan_rows
from tailrace.backfill.mutation.view_build import ViewBuild
from tailrace.backfill.options import BuildOptions
from tailrace.backfill.spill import open_spill
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import SetupError
from tailrace.operators.mutation.rows import MutationRows, kept_by_client
from tailrace.plan.projections import Projection
from tailrace.plan.values import Item, Key
from tailrace.state.leases import BuildProgress
from tailrace.state.mutation_records import MutationRecord, read_records
from tailrace.state.table import StateTable
from tailrace.text import without_examples


async def preview_client_rows(
    app: App,
    projections: Sequence[Projection],
    options: BuildOptions,
    samples: Samples | None = None,
    always_scan: bool = False,
) -> dict[str, RowsPreview]:
    """Returns what a rebuild would do to each view that has mutation members, by name.

    Without `always_scan`, it scans only where a row could go, or the rebuild be refused.
    """
    views = kept_by_client(projections)
    if not views:
        return {}
    build_options = MutationBuildOptions(options.adopt, options.reset)
    scan_all = always_scan or options.adopt or options.reset
    table = app.rate_limited(app.unopened_state())
    records = await _read_records_if_any(table)
    has_state_table = records is not None
    retained = RetainedFootprints()
    if has_state_table:
        retained = await read_retained_footprints(table)

    previews = {}
    with open_spill(app) as spill:
        builds = []
        for rows in views:
            name = rows.view.name
            record = (records or {}).get(name)
            previews[name] = RowsPreview(mutation_members=build_status(rows, record))
            if scan_all or _needs_scan(rows, record, (samples or {}).get(rows.view.table, ())):
                try:
                    builds.append(ViewBuild(table, rows, record, build_options, spill, retained))
                except NotAllowed as error:
                    previews[name].refusal = error
        if builds:
            await _scan_tables(app, table, builds, has_state_table)
        for build in builds:
            await _add_findings(build, options, previews[build.name])
    return previews


async def client_refusals(app: App, projections: Sequence[Projection]) -> list[SetupError]:
    """Returns why a plain rebuild of their mutation members would be refused. Each names its view."""
    previews = await preview_client_rows(app, projections, BuildOptions(by_command=True), always_scan=True)
    return [NotAllowed(f"{name}: {preview.refusal}") for name, preview in previews.items() if preview.refusal]


async def _read_records_if_any(table: StateTable) -> dict[str, MutationRecord] | None:
    """Returns None if there is no state table."""
    try:
        return await read_records(table)
    except ServiceError as error:
        if error.code != "ResourceNotFoundException":
            raise
        return None


def _needs_scan(
    rows: MutationRows, record: MutationRecord | None, sample: Iterable[tuple[Key, Item]]
) -> bool:
    """Whether no build vouches for the rows, or the sample shows other items under the view's keys."""
    if record is None or not is_built(rows, record) or record.unused:
        return True
    view = rows.view
    if view.in_other_table or not view.storage.owns_items:
        return False
    for key, item in sample:
        if not view.key.fits(key):
            continue
        if not rows.is_row(key, item) or (view.copy and rows.is_bare(item)):
            return True
    return False


async def _scan_tables(app: App, table: StateTable, builds: list[ViewBuild], has_state_table: bool) -> None:
    scans = [build.scan for build in builds]
    segments = app.settings.scan_segments
    if has_state_table:
        await scan_anchors(table, scans, segments)
    tables = await find_tables(app, scans)
    await scan_rows(app, table, scans, tables, BuildProgress(()))


async def _add_findings(build: ViewBuild, options: BuildOptions, preview: RowsPreview) -> None:
    try:
        await build.plan()
    except NotAllowed as error:
        preview.refusal = NotAllowed(without_examples(str(error)))
    preview.changes = await build.row_changes()
    preview.leftovers = await build.scan.leftovers.count_keys()
    if options.reset:
        preview.forgotten = await build.rows_losing_retained()
