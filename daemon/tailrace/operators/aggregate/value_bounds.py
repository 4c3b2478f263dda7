"""How many distinct values a row may rightly show, for verify. There may be millions, so they go to disk."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import anyio

from tailrace.operators.aggregate.bounds import has_applied
from tailrace.operators.aggregate.row_state import ZERO, RowState
from tailrace.operators.aggregate.shares import ValueId
from tailrace.operators.aggregate.steps import live_value_steps
from tailrace.operators.comparison import LaterChange, Row
from tailrace.plan.projections import ViewPlan
from tailrace.scratch import scratch_database

_VALUES_IN_MEMORY = 2000
_CACHE_BYTES = 2 << 20
_SCHEMA = """
    CREATE TABLE counts (
        attribute TEXT, digest TEXT, lowest INT, highest INT, PRIMARY KEY (attribute, digest)
    ) WITHOUT ROWID;
"""
_ADD = """
    INSERT INTO counts VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET lowest = lowest + excluded.lowest, highest = highest + excluded.highest
"""


async def with_live_values(
    view: ViewPlan, row: Row, right: RowState, found: RowState, directory: Path | None, *, watermarked: bool
) -> RowState:
    """Returns `right` with the live part of each distinct count that is most like the one found."""
    if not view.distincts:
        return right
    with ExitStack() as files:
        ranges = _Ranges(files, directory)
        async for share in row.expected():
            for value, items in share.values.items():
                if view.distincts[value.attribute].has_live_part:
                    ranges.add(value, items, items)
        async for change in row.later():
            for value, items, _ in live_value_steps(view.distincts, change.old, change.new):
                if not watermarked:
                    ranges.add(value, min(items, 0), max(items, 0))
                elif _has_counted(found, change, value):
                    ranges.add(value, items, items)
        surely, possibly = await ranges.values_with_items()
    sums = {
        name: min(max(found.sums.get(name, ZERO), Decimal(surely[name])), Decimal(possibly[name]))
        for name in view.distincts
    }
    return replace(right, sums=right.sums | sums)


def _has_counted(row: RowState, change: LaterChange, value: ValueId) -> bool:
    begun = row.partway.get(change.shard)
    if begun and begun.sequence == change.sequence:
        return value <= begun.last
    return has_applied(row, change)


class _Ranges:
    """The fewest and the most items that each value may have."""

    def __init__(self, files: ExitStack, directory: Path | None) -> None:
        self._files = files
        self._directory = directory
        self._recent: dict[ValueId, tuple[int, int]] = {}
        self._database: sqlite3.Connection | None = None

    def add(self, value: ValueId, lowest: int, highest: int) -> None:
        lowest_so_far, highest_so_far = self._recent.get(value, (0, 0))
        self._recent[value] = lowest_so_far + lowest, highest_so_far + highest
        if len(self._recent) == _VALUES_IN_MEMORY:
            self._move_to_disk()

    async def values_with_items(self) -> tuple[Counter[str], Counter[str]]:
        """Returns, by attribute, how many values surely have an item, and how many may."""
        surely: Counter[str] = Counter()
        possibly: Counter[str] = Counter()
        for seen, (attribute, lowest, highest) in enumerate(self._all(), 1):
            surely[attribute] += lowest > 0
            possibly[attribute] += highest > 0
            if seen % _VALUES_IN_MEMORY == 0:
                await anyio.lowlevel.checkpoint()
        return surely, possibly

    def _all(self) -> Iterator[tuple[str, int, int]]:
        if self._database is None:
            return ((value.attribute, *ends) for value, ends in self._recent.items())
        self._move_to_disk()
        return self._database.execute("SELECT attribute, lowest, highest FROM counts")

    def _move_to_disk(self) -> None:
        if self._database is None:
            self._database = self._files.enter_context(
                scratch_database(self._directory, _CACHE_BYTES, _SCHEMA)
            )
        self._database.executemany(_ADD, sorted((*value, *ends) for value, ends in self._recent.items()))
        self._recent.clear()
