"""Reading every file of a command's exports once, so that damage is refused before anything is written."""

from collections.abc import Sequence

from tailrace.app import App
from tailrace.backfill.cluster import open_stages
from tailrace.backfill.context import WorkContext
from tailrace.backfill.export.checks import is_too_old
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.manifest import ExportRefused
from tailrace.backfill.spill import open_spill
from tailrace.plan.projections import Projection
from tailrace.state.leases import BuildProgress


async def require_whole_files(
    app: App, exports: Exports | None, projections: Sequence[Projection], progress: BuildProgress
) -> None:
    """Raises `ExportRefused` for a damaged file. Nothing is kept, since a cut needs the state table first."""
    if exports is None or exports.are_whole or not projections:
        return
    progress.begin("scanning", total=sum(export.count for export in exports.by_table.values()))
    with open_spill(app) as spill:
        context = WorkContext(app, app.unopened_state(), spill, progress, exports=exports)
        async with open_stages(context, projections) as stages:
            for table in app.plan.tables:
                if table in exports:
                    await stages.check_export(projections, exports, table)
    for export in exports.by_table.values():
        if is_too_old(export.time, app.dynamo.clock.now()):
            raise ExportRefused(
                f"the export in {export.uri} grew too old for the stream while its files were checked; "
                "export the table again, and raise TAILRACE_SCAN_SEGMENTS or set TAILRACE_RAY_ADDRESS"
            )
    exports.are_whole = True
