"""A projection's entries as an output: a backfill loads them, and verify compares them."""

from collections.abc import Sequence

from tailrace.operators.comparison import Coverage, Difference, Row, difference
from tailrace.operators.entries.store import ENTRIES, Entry
from tailrace.operators.protocols import Input, OperatorContext, Output
from tailrace.operators.view_rows import BookkeepingLocator, found_item, named_key
from tailrace.plan.values import Values
from tailrace.rows.stamps import visible
from tailrace.rows.writes import RowWriter
from tailrace.state.entry_keys import entries_prefix
from tailrace.state.fence import Fence


def entries_output(context: OperatorContext) -> Output:
    """Its contributions are each an `Entry`, under that entry's key."""
    entries = _Entries(context)
    return Output(
        ENTRIES, locator=entries, loader=entries, comparer=entries, internal=True, made_from=_itself
    )


async def _itself(row: Row) -> list[Input]:
    return [(ENTRIES, row.key)]


class _Entries(BookkeepingLocator):
    """Finds, loads and compares them."""

    def __init__(self, context: OperatorContext) -> None:
        super().__init__(context, entries_prefix(context.state.name))
        self._writer = RowWriter(context.table.dynamo, self._table)

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        writes = []
        for row in rows:
            wanted: Entry | None = await row.only_contribution()
            if wanted is None:
                writes.append(self._writer.delete(row.key, revision=0))
            elif self._difference(row, wanted):
                writes.append(self._writer.put(row.key, wanted.item, revision=0))
        await self._writer.load(writes, fence)

    async def compare(self, row: Row) -> Difference | None:
        if not row.caught_up:
            return None  # they are ours alone, and mean nothing until the lanes have written them
        return self._difference(row, await row.only_contribution())

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=False)

    def _difference(self, row: Row, wanted: Entry | None) -> Difference | None:
        found = found_item(row)
        expected: Values | None = visible(wanted.item) if wanted else None
        return difference(named_key(self._table, row.key), expected, visible(found) if found else None)
