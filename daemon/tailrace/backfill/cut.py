"""Stage 1, the cut. A scan is not a snapshot, but a scan joined with the log around it is."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import anyio

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.files import ReceivePage as ReceivePage
from tailrace.backfill.log_catch_up import Receive
from tailrace.backfill.snapshot import TableSnapshot
from tailrace.dynamo.images import as_created
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.tables import describe_table
from tailrace.engine.routing import Router
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection
from tailrace.state.projection_state import Progress


@dataclass(frozen=True)
class Cut:
    """Some tables, each as of one place in its log."""

    items: Mapping[TablePlan, TableSnapshot]
    place: Progress
    horizon: float  # it holds every record that was written before this time
    void_before: float  # a record from before this time that turns up later voids it
    scanned_before: float  # the scan saw every write from before this time
    exact: bool  # no record beyond `place` is older than the cut

    @property
    def skip_before(self) -> float:
        """The time before which the lanes skip records, since a shard may still hold some beyond `place`."""
        return 0 if self.exact else self.scanned_before

    async def pages(self, room: int) -> AsyncIterator[tuple[TablePlan, ScanPage]]:
        """Yields the items, a table after another."""
        for table, snapshot in self.items.items():
            async for page in snapshot.pages(room):
                yield table, page

    def for_start_without_scan(self) -> "Cut":
        """Returns it as a start from now on: all that is older is skipped, and no late record voids it."""
        return replace(self, void_before=0, scanned_before=self.horizon)


async def take_cut(
    context: ScanContext,
    catch_up: CatchUp,
    projections: Sequence[Projection],
    scan: Callable[[Sequence[Projection], TablePlan, ReceivePage], Awaitable[None]],
    watch: Receive | None = None,
) -> Cut:
    """Scans, and then reads the log until it has settled. `catch_up` must have been opened before.

    `watch` gets the records that were written meanwhile. With exports, `scan` reads those.
    """
    if context.exports:
        return await _cut_from_exports(
            context, context.exports, catch_up, projections, partial(scan, projections), watch
        )
    dynamo = context.table.dynamo
    descriptions = [await describe_table(dynamo, table.name) or {} for table in projections[0].tables]
    item_count = sum(description.get("ItemCount", 0) for description in descriptions)
    context.progress.begin("scanning", total=item_count)
    return await cut_by_reading(context, catch_up, projections, partial(scan, projections), watch)


async def _cut_from_exports(
    context: ScanContext,
    exports: Exports,
    catch_up: CatchUp,
    projections: Sequence[Projection],
    read_export: Callable[[TablePlan, ReceivePage], Awaitable[None]],
    watch: Receive | None,
) -> Cut:
    tables = projections[0].tables
    context.progress.begin("scanning", total=sum(exports.of(table).count for table in tables))
    began = catch_up.scanned_before
    for table, reader in zip(tables, catch_up.readers, strict=True):
        await exports.rewind(reader, table)

    async def watch_the_present(shard: int, records: list[LogRecord]) -> None:
        if watch:
            await watch(shard, [record for record in records if record.created >= began])

    return await cut_by_reading(context, catch_up, projections, read_export, watch_the_present)


async def cut_by_reading(
    context: ScanContext,
    catch_up: CatchUp,
    projections: Sequence[Projection],
    read: Callable[[TablePlan, ReceivePage], Awaitable[None]],
    watch: Receive | None,
) -> Cut:
    """Joins the items that `read` gives of each table with what the log holds of the time that it took."""
    progress = context.progress
    router = Router(projections)
    items = {table: context.spill.snapshot() for table in projections[0].tables}

    async def scanned(table: TablePlan, page: ScanPage) -> None:
        wanted = [
            (key, bytes(item))
            for key, item in page
            if router.concerned(as_created(table.declared, key, item))
        ]
        items[table].add_scanned(wanted)
        progress.done += len(page)
        progress.total = max(progress.total, progress.done)

    async def changed(shard: int, records: list[LogRecord]) -> None:
        wanted = [record for record in records if router.concerned(record)]
        for table, snapshot in items.items():
            snapshot.add_changed([(one.key, bytes(one.new)) for one in wanted if one.table == table.declared])
        if watch:
            await watch(shard, records)

    async with catch_up.keeping_up(changed):
        for table in items:
            await read(table, partial(scanned, table))
    horizon = context.table.dynamo.clock.horizon()
    progress.phase = "settling"
    progress.total = progress.done
    await catch_up.read_until(horizon, changed)
    return Cut(
        items,
        catch_up.progress,
        horizon,
        void_before=catch_up.void_before(horizon),
        scanned_before=catch_up.scanned_before,
        exact=catch_up.exact,
    )


async def empty_cut(context: ScanContext, catch_up: CatchUp) -> Cut:
    """Returns the present place in the log with no items, for projections that start from now on."""
    horizon = context.table.dynamo.clock.horizon()
    if not catch_up.exact:
        # Records are dated to the second, so "from now on" starts with the next one.
        await anyio.sleep(max(0, horizon - context.table.now()))
    return Cut({}, catch_up.progress, horizon, void_before=0, scanned_before=horizon, exact=catch_up.exact)
