"""Comparing mutation members with their definition. They have no watermarks to go by."""

from collections.abc import Sequence

from tailrace.operators.aggregate.compare import compare_without_watermarks, parts_left_out, should_exist
from tailrace.operators.aggregate.encoding import read_row
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import Found, ViewLocator, explained_by_letter, found_item, without
from tailrace.plan.entities import STAMP
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Key


class MutationComparer:
    """Compares the aggregates that the client keeps on a view's rows."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self._view = view
        self._members = view.mutation_aggregates
        self._context = context

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        return await ViewLocator(self._view, self._context).fetch(keys)

    async def compare(self, row: Row) -> Difference | None:
        # A stamp says nothing of these members, even if the daemon once kept them.
        shown = read_row(self._members, without(found_item(row) or {}, [STAMP]))
        difference = await compare_without_watermarks(self._view, self._context, self._members, row, shown)
        if difference is None or difference.kind == "absent":
            return None
        if difference.kind == "missing":
            return await explained_by_letter(self._context, row.key, difference)
        return difference

    async def coverage(self, row: Row) -> Coverage:
        found = found_item(row)
        counted_by_lanes = bool(self._view.stream_aggregates)  # a row with members of both modes counts once
        if found is not None:
            return Coverage(not counted_by_lanes, parts_left_out(self._members, found, RowState()))
        return Coverage(not counted_by_lanes and await should_exist(self._view, self._members, row))
