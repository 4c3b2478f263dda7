"""Listing the derived rows that stand in exported tables, with no scan."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import WorkContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.export.current_items import CurrentItems, InCut, current_items
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.manifest import ExportRefused
from tailrace.backfill.log_catch_up import LogCatchUp
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.keys import KeyShape
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Key
from tailrace.state.generations import store_halt
from tailrace.state.projection_state import Halt, ProjectionState

_TOO_LATE = (
    "a write to one of its rows reached the stream too late for the last backfill; if this recurs, "
    "raise TAILRACE_SETTLE_SECONDS. It will be built again"
)


class _View(NamedTuple):
    """A view's generation, and the shape of its rows' keys."""

    state: ProjectionState
    key: KeyShape


class _Listed(NamedTuple):
    """One table's listing, and the reader that stands where it ended."""

    views: list[_View]
    reader: LogCatchUp
    horizon: float


class RowListing:
    """One look for some views' rows, in each of their tables that has an export."""

    def __init__(self, context: WorkContext) -> None:
        self._context = context
        self._in_cut: dict[TablePlan, InCut] = {}
        self._listed: list[_Listed] = []

    @classmethod
    def after_cut(cls, context: WorkContext, catch_up: CatchUp, cut: Cut) -> "RowListing":
        """Returns one that goes on from a cut, at which `catch_up` must still stand."""
        listing = cls(context)
        if context.exports:
            for (table, items), reader in zip(cut.items.items(), catch_up.readers, strict=False):
                listing._in_cut[table] = InCut(items, reader.fork())
        return listing

    @asynccontextmanager
    async def rows_in(
        self, exports: Exports, table: TablePlan, stagings: Sequence[StagedProjection]
    ) -> AsyncIterator[CurrentItems]:
        """Gives the items that stand at these projections' keys now."""
        views = [
            _View(staged.state, staged.projection.key)
            for staged in stagings
            if isinstance(staged.projection, ViewPlan) and staged.projection.table == table
        ]

        def is_a_row(key: Key) -> bool:
            return any(view.key.fits(key) for view in views)

        async with current_items(
            self._context.app, exports, table, is_a_row, self._in_cut.get(table)
        ) as rows:
            self._listed.append(_Listed(views, rows.reader, rows.horizon))
            yield rows

    async def void_if_incomplete(self) -> None:
        """Call after the load. Halts each view to which a write has turned up too late for the listing.

        The lanes would not notice, since it comes after their cut.
        """
        for listed in self._listed:
            with suppress(ExportRefused):  # the load outlasted the stream, which the lanes do notice
                await listed.reader.read_until(listed.horizon, partial(self._void_for_late_rows, listed))

    async def _void_for_late_rows(self, listed: _Listed, shard: int, records: list[LogRecord]) -> None:
        table = self._context.table
        late = [record for record in records if record.created < listed.horizon]
        for view in listed.views:
            if any(view.key.fits(record.key) for record in late):
                await store_halt(table, view.state, Halt("void", _TOO_LATE, table.now()))
