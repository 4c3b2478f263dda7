"""Comparing copy rows with their source items, under traffic too."""

from collections.abc import Sequence

from tailrace.operators.comparison import Coverage, Difference, Row, difference_from_all
from tailrace.operators.copy.derive import copy_of
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import (
    BEYOND_THE_TABLE,
    Found,
    explained_by_letter,
    fetch_items,
    found_item,
    named_key,
    without,
)
from tailrace.plan.entities import STAMP
from tailrace.plan.joins import PARENT_KEYS
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Values
from tailrace.rows.layout import as_put
from tailrace.rows.stamps import visible


class WholeRowComparer:
    """Compares rows that are each one contribution."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self._view = view
        self._context = context

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        items = await fetch_items(self._context, self._view.table, keys)
        return [(key, Found(item)) for key, item in items.items()]

    async def compare(self, row: Row) -> Difference | None:
        difference = await self._difference(row)
        if difference and difference.kind == "missing":
            return await explained_by_letter(self._context, row.key, difference)
        return difference

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=True)

    async def _difference(self, row: Row) -> Difference | None:
        key = named_key(self._view.table, row.key)
        found = found_item(row)
        view = self._view
        state = self._context.state
        unstamped = found is not None and STAMP not in found
        in_the_way = unstamped and state.build is not None and state.phase != "new"
        if not in_the_way and any([self._table_has_no_say(one, found) async for one in row.states()]):
            return None
        not_stored: set[str] = set()
        if found and unstamped and view.streamed:
            if in_the_way:
                return _someone_elses(key, await row.only_contribution(), found)
            # An old handler need not repeat the key's fields as attributes.
            not_stored = {*view.key_attributes.values(), PARENT_KEYS}.difference(found)
        states = (self._shown(item, not_stored) async for item in row.states())
        return await difference_from_all(key, states, self._shown(found, set()))

    def _shown(self, item: Item | None, left_out: set[str]) -> Values | None:
        return without(as_put(self._view, item), left_out) if item else None

    def _table_has_no_say(self, expected: Item | None, found: Item | None) -> bool:
        """Returns whether the row may rightly differ from what its source item gives."""
        return False


class CopyComparer(WholeRowComparer):
    """Compares the copy rows of either mode. They may outlive their source item, or not follow it."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        super().__init__(view, context)
        self._copy = copy_of(view)

    @property
    def blind_spots(self) -> list[str]:
        """Nothing in the table shows that a row is missing whose source has gone."""
        if self._view.remembers:
            return [BEYOND_THE_TABLE]
        return []

    async def coverage(self, row: Row) -> Coverage:
        found = found_item(row)
        may_be_a_row = found or not self._copy.archives
        if may_be_a_row and self._table_has_no_say(await row.only_contribution(), found):
            return Coverage(counted=False, left_out=[BEYOND_THE_TABLE])
        return Coverage(counted=self._copy.has_every_item or found is not None)

    def _table_has_no_say(self, expected: Item | None, found: Item | None) -> bool:
        if expected is None:
            return self._copy.outlives_source
        if found is None:
            return not self._copy.has_every_item
        return not self._copy.is_current


def _someone_elses(key: Values, expected: Item | None, found: Item) -> Difference:
    if expected:
        return Difference("wrong", key, visible(expected), visible(found))
    return Difference("extra", key, None, visible(found))
