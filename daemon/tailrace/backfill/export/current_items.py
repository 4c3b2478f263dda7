"""An export joined with the stream since: what a scan of its table would give now."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import anyio

from tailrace.app import App
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.files import ReceivePage
from tailrace.backfill.log_catch_up import LogCatchUp
from tailrace.backfill.snapshot import TableSnapshot
from tailrace.backfill.spill import open_spill
from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.reads import ScanPage
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key
from tailrace.state.registry import ShardRegistry

Wanted: TypeAlias = Callable[[Key], bool]


class InCut(NamedTuple):
    """A table that a cut has taken from its export, and a reader of its stream that stands at that cut."""

    items: TableSnapshot
    reader: LogCatchUp


@dataclass(frozen=True)
class CurrentItems:
    """The wanted items of an exported table, as of the horizon."""

    exports: Exports
    table: TablePlan
    wanted: Wanted
    changed: TableSnapshot  # the last image of each that has changed since the export
    reader: LogCatchUp  # it has read those
    horizon: float
    in_cut: InCut | None  # if so, the export need not be read again
    room: int

    async def read(self, receive: ReceivePage) -> None:
        """Hands them over, once the export is seen to be whole. Call it once."""

        async def keep(page: ScanPage) -> None:
            self.changed.add_scanned([(key, bytes(item)) for key, item in page if self.wanted(key)])

        if self.in_cut:
            async for page in self.in_cut.items.pages(self.room):
                await keep(page)
        else:
            await self.exports.read(self.table, keep)
        async for page in self.changed.pages(self.room):
            await receive(page)


@asynccontextmanager
async def current_items(
    app: App, exports: Exports, table: TablePlan, wanted: Wanted, in_cut: InCut | None = None
) -> AsyncIterator[CurrentItems]:
    """Reads the stream until it has settled after every write that a reply has shown so far."""
    horizon = app.dynamo.clock.horizon()
    reader = in_cut.reader if in_cut else await _reader_since_export(app, exports, table)
    with open_spill(app) as spill:
        changed = spill.snapshot()
        room = spill.memory.page

        async def note(shard: int, records: list[LogRecord]) -> None:
            changed.add_changed([(one.key, bytes(one.new)) for one in records if wanted(one.key)])

        for page in in_cut.items.changed_pages(room) if in_cut else ():
            changed.add_changed([(key, item) for key, item in page if wanted(key)])
            await anyio.lowlevel.checkpoint()
        await reader.read_until(horizon, note)
        yield CurrentItems(exports, table, wanted, changed, reader, horizon, in_cut, room)


async def scan_or_export(
    app: App,
    dynamo: Dynamo,
    exports: Exports | None,
    table: TablePlan,
    receive: ReceivePage,
    wanted: Wanted = lambda key: True,
) -> None:
    """Scans the table, unless it has an export. Items whose key is not `wanted` may be left out."""
    if exports is None or table not in exports:
        await reads.scan(dynamo, table, app.settings.scan_segments, receive)
        return
    async with current_items(app, exports, table, wanted) as items:
        await items.read(receive)


async def _reader_since_export(app: App, exports: Exports, table: TablePlan) -> LogCatchUp:
    """Its shard numbers are its own, so it writes nothing."""
    log = await app.log("streams", table)
    reader = LogCatchUp(log, ShardRegistry(app.unopened_state(), log.id), app.dynamo.clock, app.settings)
    await exports.rewind(reader, table)
    return reader
