"""The steps of a build or a verify that go through every item or row, as this process takes them.

`cluster/` has the same steps for Ray. All else, from the log to the fences, is the same in both.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from tailrace.backfill.context import WorkContext
from tailrace.backfill.cut import Cut, ReceivePage
from tailrace.backfill.derive import Derivation
from tailrace.backfill.export.current_items import CurrentItems
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.files import count_items
from tailrace.backfill.export.row_listing import RowListing
from tailrace.backfill.row_loading import RowLoading
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo import reads
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection
from tailrace.state.fence import Fence
from tailrace.state.projection_state import ProjectionState


@dataclass
class Stages:
    """Keeps the items and the rows in the context's scratch database."""

    context: WorkContext

    def staged(
        self, projection: Projection, state: ProjectionState, *, to_load: bool = False
    ) -> StagedProjection:
        context = self.context
        operators = context.app.operators(projection, state, context.table)
        return StagedProjection(projection, state, operators, context.spill, to_load=to_load)

    async def scan(self, projections: Sequence[Projection], table: TablePlan, receive: ReceivePage) -> None:
        """Reads one table of these projections' cut, or its export."""
        context = self.context
        if context.exports:
            await context.exports.read(table, receive)
        else:
            await reads.scan(context.table.dynamo, table, context.app.settings.scan_segments, receive)

    async def check_export(
        self, projections: Sequence[Projection], exports: Exports, table: TablePlan
    ) -> None:
        """Reads a table's export to its end, and keeps nothing."""
        await exports.read(table, partial(count_items, self.context.progress))

    def derivation(self, cut: Cut, stagings: Sequence[StagedProjection]) -> Derivation:
        return Derivation(self.context, cut, stagings)

    async def find_rows(
        self,
        stagings: Sequence[StagedProjection],
        skip: Collection[str] = (),
        listing: RowListing | None = None,
    ) -> None:
        """Reads, once each, the tables that these projections' rows stand in, or else their exports."""
        exports = self.context.exports
        listing = listing or RowListing(self.context)
        tables = {table.name: table for staged in stagings for table in staged.tables}
        for name, table in tables.items():
            if name in skip:
                continue
            if exports and table in exports:
                async with listing.rows_in(exports, table, stagings) as rows:
                    await self._find_exported_rows(rows, stagings)
            else:
                await self._find_rows_in(table, stagings)

    async def _find_exported_rows(self, rows: CurrentItems, stagings: Sequence[StagedProjection]) -> None:
        await rows.read(partial(Stagings(stagings).add_found, rows.table))

    async def _find_rows_in(self, table: TablePlan, stagings: Sequence[StagedProjection]) -> None:
        context = self.context
        everyone = Stagings(stagings)
        add = everyone.add_bookkeeping if table.name == context.table.name else everyone.add_found
        await reads.scan(context.table.dynamo, table, context.app.settings.scan_segments, partial(add, table))

    def loading(self, staged: StagedProjection, fence: Fence) -> RowLoading:
        return RowLoading(self.context, staged, fence)
