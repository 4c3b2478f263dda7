"""Which children the rebuild of a cascade would take. It reads, and never opens a way to write."""

from collections.abc import AsyncIterator
from functools import partial

import msgspec

from tailrace.admin.preview.results import ChildrenPreview
from tailrace.app import App
from tailrace.backfill.export.current_items import scan_or_export
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.spill import open_spill
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo import reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.tables import require_table
from tailrace.operators.cascade.derive import CHILDREN, Standing
from tailrace.operators.cascade.family import Family
from tailrace.plan.projections import CascadePlan
from tailrace.sources.log_ids import joint_id
from tailrace.state.entry_keys import tombstone_partitions
from tailrace.state.fleet import Fleet
from tailrace.state.table import StateTable
from tailrace.tasks import chunked

_CHILDREN_AT_ONCE = 100


async def preview_children(
    app: App, fleet: Fleet, cascade: CascadePlan, is_small: bool, exports: Exports | None
) -> ChildrenPreview:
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
            add = partial(Stagings([staged]).add_items, scanned)
            await scan_or_export(app, table.dynamo, exports, scanned, add)
        await staged.combine()
        tombstones = Family(cascade, app.operator_context(cascade, state, table)).tombstones
        async for children in chunked(_without_parent(staged), _CHILDREN_AT_ONCE):
            removed = await tombstones.among(child.parent for child in children)
            for child in children:
                listed = preview.taken if child.parent in removed else preview.orphans
                listed.add(cascade.child.table, child.link.child)
    return preview


async def _without_parent(staged: StagedProjection) -> AsyncIterator[Standing]:
    async for row in staged.rows[CHILDREN].all_rows():
        child: Standing = await row.only_contribution()
        if not child.has_parent:
            yield child


async def _has_tombstones(table: StateTable, cascade: CascadePlan) -> bool:
    for partition in tombstone_partitions(cascade.name) if table.epoch else ():
        keys = Expression("#PK = :partition", partition=partition)
        if (await reads.query_page(table.dynamo, table.name, keys, Limit=1))["Items"]:
            return True
    return False
