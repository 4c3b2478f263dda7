"""Reading rows that clients are writing, at a moment that the log can place.

A busy row always has a change too close to that moment. So the build sets a *hold* on it: a time until which
clients leave the row alone.
"""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import anyio

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.multimap import keys_of
from tailrace.backfill.mutation.corrections import StoredRow
from tailrace.backfill.mutation.view_scan import Moment, ViewScan
from tailrace.backfill.spill import Spill
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.operators.mutation.rows import HOLD, MutationRows
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key
from tailrace.state.anchors import read_anchors
from tailrace.state.keys import anchor_partition
from tailrace.state.table import StateTable
from tailrace.tasks import chunked, for_each

# In seconds.
_ROUNDING = 1  # a stream dates a record to the second, rounded down
_SKEW = 1  # replies and records are dated by different hosts
_CLOCK_LAG = 1  # our clock may be this slow
_IN_FLIGHT_SECONDS = 0.5  # for a write that was prepared before its row was held
_HOLD_SECONDS = 15  # if the rebuild dies, clients go on after this long
_RELEASE_SECONDS = 3

_WRITES_AT_ONCE = 32


class DueRows:
    """The keys of rows that are to be read, each with or without a hold. It is kept on disk."""

    def __init__(self, spill: Spill) -> None:
        self._holds = spill.multimap()

    def __bool__(self) -> bool:
        return bool(self._holds)

    async def count(self) -> int:
        return await self._holds.count_keys()

    def add(self, key: Key, *, hold: bool = False) -> None:
        self._holds.add([(key, hold)])

    async def keys(self, *, hold: bool) -> AsyncIterator[Key]:
        async for key in keys_of(self._holds):
            if any(self._holds.get(key)) == hold:
                yield key


@dataclass
class Timeline:
    """Places reads among the log's records: on Streams by their dates, and on the outbox by its heads."""

    catch_up: CatchUp
    table: StateTable
    spill: Spill
    scans: list[ViewScan] = field(default_factory=list)  # those that get the log's changes
    _readings: int = 0  # of the outbox, each of which goes as far as its heads

    async def read_changes(self) -> None:
        """Gives the scans every change that could be too close to a moment so far, or before it."""
        self._readings += 1
        clock = self.table.dynamo.clock
        await self.catch_up.read_until(clock.horizon() + _SKEW, self._receive)

    async def _receive(self, shard: int, records: list[LogRecord]) -> None:
        dated = [(record, self._readings if self.catch_up.exact else record.created) for record in records]
        for scan in self.scans:
            await scan.add_changes(dated)

    async def read_rows(self, scan: ViewScan, due: DueRows) -> AsyncIterator[tuple[Key, Moment, StoredRow]]:
        """Reads all the rows and then the log past them. Yields each row with the moment of its read."""
        rows = scan.rows
        results = self.spill.multimap()
        for hold in (False, True):
            async for keys in chunked(due.keys(hold=hold), scan.rows_per_read):
                if hold:
                    moment, stored = await self._read_on_hold(rows, keys)
                else:
                    moment, stored = await self._read(rows, keys)
                results.add((key, (moment, row)) for key, row in stored.items())
        await self.read_changes()
        async for key in keys_of(results):
            ((moment, row),) = results.get(key)
            yield key, moment, row

    async def _read_on_hold(
        self, rows: MutationRows, keys: Sequence[Key]
    ) -> tuple[Moment, dict[Key, StoredRow]]:
        """Reads while clients wait, so that even a busy row has no change close to the moment."""
        async with _holding(self.table, rows, keys):
            if self.catch_up.exact:
                await anyio.sleep(_IN_FLIGHT_SECONDS)
                return await self._read(rows, keys)
            await anyio.sleep(_IN_FLIGHT_SECONDS + _ROUNDING + _SKEW + _CLOCK_LAG)
            moment, stored = await self._read(rows, keys)
            clock = self.table.dynamo.clock
            await anyio.sleep(max(0, math.ceil(moment.latest) - clock.now()))
            return moment, stored

    async def _read(self, rows: MutationRows, keys: Sequence[Key]) -> tuple[Moment, dict[Key, StoredRow]]:
        if self.catch_up.exact:
            await self.read_changes()
            stored = await read_stored_rows(self.table, rows, keys)
            await self.read_changes()
            return Moment(self._readings, self._readings), stored
        clock = self.table.dynamo.clock
        earliest = math.floor(clock.now()) - _SKEW
        stored = await read_stored_rows(self.table, rows, keys)
        latest = clock.horizon() + _SKEW - _ROUNDING / 2
        return Moment(earliest, latest), stored


async def read_stored_rows(
    table: StateTable, rows: MutationRows, keys: Sequence[Key]
) -> dict[Key, StoredRow]:
    """Returns the item and the anchor at each key."""
    view = rows.view
    items = await reads.get_many(table.dynamo, view.table, [encode_key(view.table, key) for key in keys])
    partitions = {key: anchor_partition(view.name, key) for key in keys}
    anchors = await read_anchors(table, partitions.values())
    return {key: StoredRow(items.get(key), anchors[partition]) for key, partition in partitions.items()}


@asynccontextmanager
async def _holding(table: StateTable, rows: MutationRows, keys: Sequence[Key]) -> AsyncIterator[None]:
    """Holds those rows that are in use. That only spares them from change: the log says if it did."""
    layout = rows.view.table
    dynamo = table.dynamo
    until = math.ceil(dynamo.clock.now()) + _HOLD_SECONDS
    members = {f"m{i}": name for i, name in enumerate(rows.attributes[:1] + rows.sums[:1])}
    names = {"hold": HOLD} | members
    in_use = Expression(" OR ".join(f"attribute_exists(#{member})" for member in members), names)

    async def update(key: Key, change: Expression, condition: Expression) -> None:
        with suppress(ConditionFailed):
            await dynamo.write(actions.update(layout.name, encode_key(layout, key), change, condition))

    async def hold(key: Key) -> None:
        await update(key, Expression("SET #hold = :until", names, until=until), in_use)

    async def release(key: Key) -> None:
        not_extended = Expression("#hold <= :until", names, until=until)
        await update(key, Expression("REMOVE #hold", names), not_extended)

    await for_each(keys, hold, _WRITES_AT_ONCE)
    try:
        yield
    finally:
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
            await for_each(keys, release, _WRITES_AT_ONCE)
