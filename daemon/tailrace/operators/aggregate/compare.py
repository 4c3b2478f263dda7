"""Comparing aggregate rows with their definition, under traffic too."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.operators.aggregate.bounds import moving_items, nearest_right
from tailrace.operators.aggregate.encoding import read_row
from tailrace.operators.aggregate.folding import tally_of
from tailrace.operators.aggregate.row_comparison import RowComparison, comparable, derivable
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.value_bounds import with_live_values
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import BEYOND_THE_TABLE, Found, explained_by_letter, found_item
from tailrace.plan.entities import TOO_BIG
from tailrace.plan.members import PRESENCE, Aggregate, Sum, Top
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.plan.values import Item, Key


class AggregateComparer:
    """Compares a row at its own watermarks where it has them, and else within what the log allows."""

    def __init__(self, rows: AggregateRows) -> None:
        self._rows = rows
        self._view = rows.view
        self._aggregates = rows.view.stream_aggregates
        self._locator = rows.locator()

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        return await self._locator.fetch(keys)

    async def compare(self, row: Row) -> Difference | None:
        difference = await self._difference(row)
        if difference is None:
            return None
        if difference.kind == "absent":
            if self._rows.state.phase == "new":
                return difference  # an old handler's row that lacks its zeros, which verify counts apart
            return None
        bare_owner = self._view.storage is Storage.EMBEDDED and not difference.found
        if difference.kind == "missing" or bare_owner:
            return await explained_by_letter(self._rows.context, row.key, difference)
        return difference

    async def coverage(self, row: Row) -> Coverage:
        found = found_item(row)
        if found is None:
            return Coverage(await should_exist(self._view, self._aggregates, row))
        return Coverage(True, parts_left_out(self._aggregates, found, self._stored(row)))

    async def _difference(self, row: Row) -> Difference | None:
        rows = self._rows
        shadowed = rows.layout.shadowed
        published = found_item(row)
        stored = self._stored(row)
        expires = await rows.layout.expiry.time(row.key)
        only_shadow_is_quiet = shadowed and published is None and not row.changed_later
        if not row.caught_up and not only_shadow_is_quiet:
            shown = replace(read_row(self._aggregates, published or {}), retained=stored.retained)
            return await compare_without_watermarks(
                self._view, rows.context, self._aggregates, row, shown, expires
            )
        moving = await moving_items(row.later())
        tally = await tally_of(self._aggregates, row.expected(), ignoring=moving)
        watermarked = bool(stored.revision)
        right = await nearest_right(
            self._aggregates, tally.live, stored, row.later(), watermarked=watermarked
        )
        directory = rows.context.settings.spill_directory
        right = await with_live_values(self._view, row, right, stored, directory, watermarked=watermarked)
        comparison = RowComparison(
            self._view, rows.state, self._aggregates, row.key, right, tally.proves_row, expires
        )
        if not shadowed:
            return comparison.with_item(published)
        if row.caught_up:
            shadow = found_item(row, shadow=True)
            if wrong := comparison.with_item(shadow and shadow["row"]["M"]):
                return wrong
        if row.changed_later:
            return None  # under traffic what is published trails its shadow, and is written again anyway
        return comparison.with_published(published)

    def _stored(self, row: Row) -> RowState:
        """The row or its shadow. Where a built view has neither, it has retained nothing."""
        layout = self._rows.layout
        stored = layout.decode_row(layout.fold_item(row))
        if stored.revision or stored.foreign or self._rows.state.phase == "new":
            return stored
        return replace(stored, retained=self._rows.new_row().retained)


async def compare_without_watermarks(
    view: ViewPlan,
    context: OperatorContext,
    aggregates: Sequence[Aggregate],
    row: Row,
    shown: RowState,
    expires: int | None = None,
) -> Difference | None:
    """For the client's rows, an old handler's, or ours while the lanes are behind."""
    if row.changed_later and view.storage is not Storage.AGGREGATE:
        return None
    tally = await tally_of(aggregates, row.expected())
    right = await nearest_right(aggregates, tally.live, shown, row.later(), watermarked=False)
    if any(aggregate.attribute in view.distincts for aggregate in aggregates):
        directory = context.settings.spill_directory
        right = await with_live_values(view, row, right, shown, directory, watermarked=False)
    if row.changed_later:
        aggregates = [total for total in aggregates if isinstance(total, Sum) and total.is_shown]
    comparison = RowComparison(view, context.state, aggregates, row.key, right, tally.proves_row, expires)
    return comparison.with_published(found_item(row))


async def should_exist(view: ViewPlan, aggregates: Sequence[Aggregate], row: Row) -> bool:
    """Whether readers should see a row that was not found. An owner is the application's to create."""
    if view.storage is Storage.EMBEDDED:
        return False
    tally = await tally_of(aggregates, row.expected())
    return tally.fields is not None


def parts_left_out(aggregates: Sequence[Aggregate], found: Item, stored: RowState) -> list[str]:
    """The members of a row that cannot be compared, each with the reason."""
    parts = []
    for aggregate in aggregates:
        if aggregate.attribute == PRESENCE or not aggregate.attributes:
            continue
        names = ", ".join(aggregate.attributes)
        if isinstance(aggregate, Top) and TOO_BIG in found:
            parts.append(f"{names}, which DynamoDB refuses")
        elif not aggregate.has_live_part or (aggregate.mode == "mutation" and not derivable(aggregate)):
            parts.append(f"{names}, which the table does not give")
        elif not comparable(aggregate, stored):
            parts.append(f"{names}, whose retained part is not known until its next build")
    return parts


def blind_spots(rows: AggregateRows) -> list[str]:
    """With no shadow and no sight of its log, nothing shows that a row of retained values was deleted."""
    layout = rows.layout
    if rows.view.remembers and not layout.shadowed and not layout.watched:
        return [BEYOND_THE_TABLE]
    return []
