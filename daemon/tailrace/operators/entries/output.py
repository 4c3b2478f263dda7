"""A projection's entries as an output: a backfill loads them, and verify compares them."""

from collections.abc import Sequence

import msgspec

from tailrace.operators.comparison import Coverage, Difference, Row, difference
from tailrace.operators.entries.store import ENTRIES, Entry
from tailrace.operators.protocols import Input, OperatorContext, Output
from tailrace.operators.view_rows import Found, fetch_items, found_item, named_key
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key, Values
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


class BookkeepingLocator:
    """Finds the items of the state table whose partitions begin with a prefix."""

    def __init__(self, context: OperatorContext, prefix: str) -> None:
        self._context = context
        self._table = context.table.schema
        self._prefix = prefix

    @property
    def tables(self) -> list[TablePlan]:
        return [self._table] if self._context.table.epoch else []

    def locate(self, table: str, key: Key, raw: msgspec.Raw) -> tuple[Key, Found] | None:
        if table == self._table.name and str(key[0]).startswith(self._prefix):
            return key, Found(msgspec.json.decode(raw))
        return None

    def origin(self, row: Row) -> None:
        return None

    def disturbed_by(self, record: LogRecord) -> list[Key]:
        return []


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

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        items = await fetch_items(self._context, self._table, keys)
        return [(key, Found(item)) for key, item in items.items()]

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
