"""The copies as an output: a backfill checks them, verify compares them, and a redrive tries one again."""

from collections.abc import Sequence

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.operators.comparison import Coverage, Difference, Row, difference
from tailrace.operators.expiring import write_each
from tailrace.operators.lookup.copies import Copies
from tailrace.operators.lookup.derive import expected_of
from tailrace.operators.protocols import LetterStays
from tailrace.operators.view_rows import Found, ViewLocator, explained_by_letter, found_item, named_key
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, TOO_BIG
from tailrace.plan.values import Item, Key
from tailrace.rows.stamps import epoch_of, visible
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.fence import Fence
from tailrace.state.footprints import footprint_of
from tailrace.state.projection_state import Origin


class ChildLocator(ViewLocator):
    """Finds the children. A copy has no stamp, so it is another's unless the view has written it before."""

    def __init__(self, copies: Copies) -> None:
        view = copies.view
        super().__init__(view, copies.context)
        state = copies.context.state
        self._new_attributes = set() if view.storage.owns_items else set(view.looked_up)
        if state.rows and state.rows.same_rows(footprint_of(view)):
            self._new_attributes -= {*state.rows.attributes, *state.attributes, *state.dropped}

    def origin(self, row: Row) -> Origin | None:
        item = found_item(row) or {}
        if self._new_attributes.isdisjoint(item):
            return None
        return "lost" if epoch_of(item) not in (None, self._context.table.epoch) else "foreign"


class CopyChecks:
    """Loads, compares and redrives."""

    def __init__(self, copies: Copies, locator: ChildLocator) -> None:
        view = copies.view
        self._copies = copies
        self._view = view
        self._locator = locator
        self._is_alone = view.operators == ("lookup",)

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        """A copy that agreed with its parent at the cut is kept right by the records that follow."""
        children = [one for row in rows if (one := await expected_of(row))]
        await self._remove_dropped(rows, fence)
        for place, lookup in enumerate(self._view.lookups):
            differing = [child for child, lent in (one[place] for one in children) if child.copy != lent]
            if differing:
                await fence.write()  # nothing fences a copy, so this is where a superseded load stops
                await fence.file(await self._copies.check(lookup, differing))

    async def _remove_dropped(self, rows: Sequence[Row], fence: Fence) -> None:
        """Takes an earlier definition's fields off the owners, where no publishing of aggregates does."""
        view = self._view
        if view.storage.owns_items or view.stream_aggregates:
            return
        exists = Expression("attribute_exists(#key)", {"key": view.key.attributes[0]})
        stale = (*self._copies.context.state.dropped, STAMP, REVISION, TOO_BIG)
        writes = []
        for row in rows:
            if names := [name for name in stale if name in (found_item(row) or {})]:
                address = self._copies.layout.row_key(row.key)
                writes.append(actions.update(view.table.name, address, actions.assignment({}, names), exists))
        await write_each(fence, writes)

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        return await self._locator.fetch(keys)

    async def compare(self, row: Row) -> Difference | None:
        expected = await expected_of(row)
        found = found_item(row)
        expiry = self._copies.layout.expiry
        if not expected or found is None or expiry.is_near(await expiry.time(row.key)):
            return None
        lent: Item = {name: wire for one in expected for name, wire in one.lent.items()}
        copy = {name: found[name] for name in self._view.looked_up if name in found}
        wrong = difference(named_key(self._view.table, row.key), visible(lent), visible(copy))
        if wrong and not wrong.found:
            return await explained_by_letter(self._copies.context, row.key, wrong)
        return wrong

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=self._is_alone and found_item(row) is not None)

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        copies = self._copies
        if letter.kind != "too_big":
            return
        item = await reads.get(
            copies.context.table.dynamo, self._view.table.name, copies.layout.row_key(failed.key)
        )
        children = await copies.context.derive(lambda: copies.children.in_item(failed.key, item))
        for lookup, child in zip(self._view.lookups, children, strict=False):
            if letters := await copies.check(lookup, [child]):
                raise LetterStays(letters[0].reason)
