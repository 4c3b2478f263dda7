"""Loading copy rows from a cut."""

from collections.abc import Sequence

from tailrace.dynamo.codec import encode
from tailrace.operators.comparison import Row, last_of
from tailrace.operators.copy.rows import CopyRows
from tailrace.operators.copy.writer import CopyWriter
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import found_item, may_replace, without
from tailrace.plan.values import Item, same
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import NO_STAMP, copy_revision, read_stamp, visible
from tailrace.rows.writes import RowWrite
from tailrace.state.fence import Fence
from tailrace.state.projection_state import EVERYTHING


class WholeRowLoader:
    """Puts the rows that differ from the cut, and deletes those that it lacks."""

    def __init__(self, layout: RowLayout, context: OperatorContext, writer: CopyWriter) -> None:
        self._layout = layout
        self._context = context
        self._writer = writer

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        writes = [await self._write(row) for row in rows]
        await self._writer.load([write for write in writes if write], fence)

    async def _write(self, row: Row) -> RowWrite | None:
        revision = copy_revision(self._context.state.generation, version=0)
        found = found_item(row)
        wanted = await self._right_row(row, found)
        adopt = may_replace(self._context, found)
        if wanted is None and found is not None:
            return self._writer.delete(row.key, revision, adopt=adopt)
        if wanted is not None and not self._is_loaded(wanted, found):
            return self._writer.put(row.key, wanted, revision, adopt=adopt)
        return None

    async def _right_row(self, row: Row, found: Item | None) -> Item | None:
        item: Item | None = await row.only_contribution()
        return item

    def _is_loaded(self, wanted: Item, found: Item | None) -> bool:
        if found is None:
            return False
        if wanted is found:
            return True
        stamp = read_stamp(found) or NO_STAMP
        if stamp.deleting:
            return False  # it is marked for a deletion that this generation does not make
        right = read_stamp(wanted) or NO_STAMP
        return (right.epoch, right.pair) == (stamp.epoch, stamp.pair) and self._layout.same_put(wanted, found)


class CopyLoader(WholeRowLoader):
    """Keeps the rows that outlive their item."""

    def __init__(self, rows: CopyRows) -> None:
        super().__init__(rows.layout, rows.context, rows.writer)
        self._rows = rows
        self._view = rows.view
        self._copy = rows.copy

    async def _right_row(self, row: Row, found: Item | None) -> Item | None:
        if not self._view.remembers:
            return await super()._right_row(row, found)
        return await self._with_time(row, await self._wanted(row, found))

    async def _with_time(self, row: Row, item: Item | None) -> Item | None:
        """A row that has outlived its source still expires as the present definition says."""
        time = await self._rows.layout.expiry.time(row.key)
        if item is None or time is None or self._view.expiry is None:
            return item
        attribute = self._view.expiry.attribute
        return item if item.get(attribute) == encode(time) else item | {attribute: encode(time)}

    async def _wanted(self, row: Row, found: Item | None) -> Item | None:
        """What a row should hold that may rightly differ from its source, or outlive it."""
        copy = self._copy
        state = self._rows.state
        from_source: Item | None = await row.only_contribution()
        expected = None if copy.follows.tallies_events else from_source
        if state.last_build.forgets(EVERYTHING, state.generation - 1):
            return expected
        if found is None:
            lanes_missed_it = state.last_build.continuous_from > state.last_ready
            if expected and (copy.has_every_item or lanes_missed_it):
                return expected
            return await _last_in_log(row)
        if expected and copy.is_current:
            return expected
        if not copy.outlives_source and from_source is None:
            return None
        if from_source and self._differs_only_by_definition(from_source, found):
            return from_source
        if not may_replace(self._rows.context, found):
            return found
        layout = self._rows.layout
        if found.keys().isdisjoint(self._view.written_attributes) and layout.others_attributes(found):
            # It is no version of the row, but may have replaced one.
            return await _last_in_log(row) or expected or found | layout.stamp
        return found | layout.stamp

    def _differs_only_by_definition(self, from_source: Item, found: Item) -> bool:
        """Whether the row is as its source gives it, but for attributes that this build adds or drops."""
        written = set(self._view.written_attributes)
        redefined: set[str] = set()
        for former in self._rows.state.former:
            redefined |= written.symmetric_difference(former.attributes)
        if not redefined or self._copy.archives:
            return False
        return same(without(visible(from_source), redefined), without(visible(found), redefined))


async def _last_in_log(row: Row) -> Item | None:
    item: Item | None = await last_of(row.past())
    return item
