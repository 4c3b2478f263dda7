"""The top index: every candidate for a top, in order, in the state table. A refill reads it."""

from collections.abc import Sequence

from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import decode_item, encode_key
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.comparison import Coverage, Difference, Row, difference_from_all
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import (
    BookkeepingLocator,
    explained_by_letter,
    found_item,
    named_key,
)
from tailrace.plan.entities import TablePlan
from tailrace.plan.members import Top
from tailrace.plan.values import Item, Key, Value, Values, digest, same
from tailrace.rows.content import SharingEncoder
from tailrace.rows.expiry import time_on
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import copy_revision, visible
from tailrace.rows.writes import RowWrite, RowWriter
from tailrace.state.fence import Fence
from tailrace.state.keys import top_index_partition, top_index_prefix

TOP_INDEX = "top index"
SPARE_ENTRIES = 2  # read beyond the top's size in each page

# A state table's sort key takes 1,024 bytes, and a character up to four.
_RANK_LENGTH = 240


def index_item(
    layout: RowLayout, top: Top, row: Key, entry: TopEntry, encoder: SharingEncoder
) -> tuple[Key, Item]:
    """The key and the whole item that list an entry of one row's top."""
    sort_key = entry.rank
    values: dict[str, Value] = {"values": entry.values}
    if len(entry.rank) > _RANK_LENGTH:
        sort_key = entry.rank[:_RANK_LENGTH] + digest(entry.rank)
        values["rank"] = entry.rank
    key = (top_index_partition(layout.view.name, top.attribute, row), sort_key)
    return key, encoder.encode_item(values) | encode_key(layout.state_table.schema, key)


async def first_entries(layout: RowLayout, top: Top, row: Key) -> list[TopEntry]:
    """Enough of the listed entries to fill the top, and perhaps more."""
    size = top.size or 1
    partition = top_index_partition(layout.view.name, top.attribute, row)
    items = layout.state_table.query(
        partition, ScanIndexForward=not top.descending, Limit=size + SPARE_ENTRIES
    )
    found: dict[str, TopEntry] = {}
    last_rank = ""
    async for item in items:
        values = decode_item(item)
        entry = TopEntry(values.get("rank") or values["SK"], values["values"])
        # Long ranks are cut short in the sort key, so those that start alike come in any order.
        if len(found) >= size and entry.rank[:_RANK_LENGTH] != last_rank:
            break
        found.setdefault(entry.identity, entry)  # a Query is no snapshot, and can meet a moving entry twice
        last_rank = entry.rank[:_RANK_LENGTH]
    return list(found.values())


class _IndexWriter(RowWriter):
    """Lists no entry for a row that has expired."""

    def __init__(self, layout: RowLayout) -> None:
        super().__init__(layout.state_table.dynamo, layout.state_table.schema)
        self._layout = layout

    async def write(
        self, writes: list[RowWrite], fence: Fence, guard: Action, commit: Action | None = None
    ) -> None:
        if self._layout.view.expiry:
            has_passed = self._layout.expiry.has_passed
            writes = [write for write in writes if write.deletes or not has_passed(time_on(write.item))]
        await super().write(writes, fence, guard, commit)


class TopIndex(BookkeepingLocator):
    """The index of one view as an output: a backfill loads it, and verify compares it."""

    def __init__(self, layout: RowLayout, context: OperatorContext) -> None:
        super().__init__(context, top_index_prefix(layout.view.name))
        self._view = layout.view
        self._expiry = layout.expiry
        self.writer = _IndexWriter(layout)

    @property
    def tables(self) -> list[TablePlan]:
        return super().tables if self._view.refilled_tops else []

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        revision = copy_revision(self._context.state.generation, version=0)
        writes = []
        for row in rows:
            wanted = await row.only_contribution()
            found = found_item(row)
            if wanted is None or self._expiry.has_passed(time_on(wanted)):
                if found:
                    writes.append(self.writer.delete(row.key, revision))
            elif not same(_shown(wanted), _shown(found)) or time_on(wanted) != time_on(found):
                writes.append(self.writer.put(row.key, wanted, revision))
        await self.writer.load(writes, fence)

    async def compare(self, row: Row) -> Difference | None:
        if not row.caught_up:
            return None  # the index is ours alone, and means nothing until the lanes have written it
        if self._view.expiry and self._expiry.is_near(await _time_of(row)):
            return None
        states = (_shown(item) async for item in row.states())
        key = named_key(self._table, row.key)
        difference = await difference_from_all(key, states, _shown(found_item(row)))
        if difference and difference.kind == "missing":
            return await explained_by_letter(self._context, row.key, difference)
        return difference

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=False)


async def _time_of(row: Row) -> int | None:
    """Returns the time at which the row of this entry expires."""
    async for item in row.states():
        if item:
            return time_on(item)
    return time_on(found_item(row))


def _shown(item: Item | None) -> Values | None:
    return visible(item) if item else None
