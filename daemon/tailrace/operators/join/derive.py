"""What a cut's items give to a join: each its entries, and every two with one join value a row."""

from collections.abc import AsyncIterator

from anyio.lowlevel import checkpoint

from tailrace.dynamo.images import Side, images_of
from tailrace.operators.comparison import Row
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.operators.entries.store import ENTRIES, Entry
from tailrace.operators.join.pairs import JoinRows, Pair, pair_named_on
from tailrace.operators.protocols import PARTS, Combined, Contribution, Input, Parts
from tailrace.operators.view_rows import found_item
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key

UNWRITABLE_PAIRS = "pairs that can have no row"


class JoinDeriver:
    """Stages each entry a second time, under its join value and side, so that the pairs can be listed."""

    def __init__(self, rows: JoinRows) -> None:
        self._rows = rows

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        entries: dict[Key, Entry] = {}
        parts: dict[Key, Entry] = {}
        first_fault = None
        for halves in self._rows.halves.values():
            half, fault = halves.try_image(images_of(halves.side.entity, record)[side])
            first_fault = first_fault or fault
            if half:
                entries[half.entry.key] = half.entry
                parts[half.side, half.join_value] = half.entry
        return Contribution({ENTRIES: entries, PARTS: parts}, first_fault)

    async def combine(self, parts: Parts) -> AsyncIterator[Combined]:
        rows = self._rows
        async for side, join_value in parts.keys_in_order():
            if side != "left" or ("right", join_value) not in parts:
                continue
            async for left_entry in parts.stream(("left", join_value)):
                left = rows.halves["left"].of_entry(left_entry)
                async for right_entry in parts.stream(("right", join_value)):
                    (pair,) = await rows.pairs(left, [rows.halves["right"].of_entry(right_entry)])
                    if pair.row:
                        yield COPY_ROWS, pair.key, pair.row
                    elif pair.fault:
                        yield UNWRITABLE_PAIRS, pair.key, pair
                await checkpoint()

    def groups_of(self, key: Key, part: Entry) -> list[Key]:
        return [key[1:]]  # its join value

    async def entries_behind(self, row: Row) -> list[Input]:
        """Returns the entries of the pair that should have this row, and of the one that has it."""
        names = [pair_named_on(found_item(row) or {})]
        async for expected in row.expected():
            names.append(expected.name if isinstance(expected, Pair) else pair_named_on(expected))
        return [(ENTRIES, key) for name in names for key in self._rows.entry_keys(name)]
