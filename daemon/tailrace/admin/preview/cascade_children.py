"""Which children the rebuild of a cascade would take. It reads, and never opens a way to write."""

from functools import partial

import msgspec

from tailrace.admin.preview.results import ChildrenPreview
from tailrace.app import App
from tailrace.backfill.spill import open_spill
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo import reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.tables import require_table
from tailrace.plan.projections import CascadePlan
from tailrace.sources.log_ids import joint_id
from tailrace.state.entry_keys import tombstone_partitions
from tailrace.state.fleet import Fleet
from tailrace.state.table import StateTable


async def preview_children(app: App, fleet: Fleet, cascade: CascadePlan, is_small: bool) -> ChildrenPreview:
    """Scans its tables whole if they are small, or if it has seen a removal and so could take a child."""
    table = app.rate_limited(app.unopened_state(fleet.epoch))
    preview = ChildrenPreview(cascade)
    if not (is_small or await _has_tombstones(table, cascade)):
        return preview

    # Tombstones count only for the streams that the new generation would follow.
    streams = [(await require_table(table.dynamo, one)).get("LatestStreamArn", "") for one in cascade.tables]
    state = msgspec.structs.replace(fleet.state(cascade.name), log=joint_id(streams))
    with open_spill(app) as spill:
        staged = StagedProjection(cascade, state, app.operators(cascade, state, table), spill)
        for scanned in cascade.tables:
            add = partial(Stagings([staged]).add_sources, scanned)
            await reads.scan(table.dynamo, scanned, app.settings.scan_segments, add)
        await staged.combine()
        for output, rows in staged.visible_outputs:
            async for row in rows.all_rows():
                if output.comparer and (difference := await output.comparer.compare(row)):
                    children = preview.orphans if difference.kind == "orphan" else preview.taken
                    children.add(cascade.child.table, row.key)
    return preview


async def _has_tombstones(table: StateTable, cascade: CascadePlan) -> bool:
    for partition in tombstone_partitions(cascade.name) if table.epoch else ():
        keys = Expression("#PK = :partition", partition=partition)
        if (await reads.query_page(table.dynamo, table.name, keys, Limit=1))["Items"]:
            return True
    return False
