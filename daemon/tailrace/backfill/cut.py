"""Stage 1, the cut. A scan is not a snapshot, but a scan joined with the log around it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio

from tailrace.backfill.context import ScanContext
from tailrace.backfill.log_catch_up import LogCatchUp, Receive
from tailrace.backfill.snapshot import TableSnapshot
from tailrace.dynamo import reads
from tailrace.dynamo.images import as_created
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.tables import describe_table
from tailrace.engine.routing import Router
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import Projection
from tailrace.state.projection_state import Progress


@dataclass(frozen=True)
class Cut:
    """The application's table as of one place in the log."""

    items: TableSnapshot
    place: Progress
    horizon: float  # it holds every record that was written before this time
    void_before: float  # a record from before this time that turns up later voids it
    scanned_before: float  # the scan saw every write from before this time
    exact: bool  # no record beyond `place` is older than the cut

    @property
    def skip_before(self) -> float:
        """The time before which the lanes skip records, since a shard may still hold some beyond `place`."""
        return 0 if self.exact else self.scanned_before

    def for_start_without_scan(self) -> "Cut":
        """Returns it as a start from now on: all that is older is skipped, and no late record voids it."""
        return replace(self, void_before=0, scanned_before=self.horizon)


async def take_cut(
    context: ScanContext,
    catch_up: LogCatchUp,
    projections: Sequence[Projection],
    watch: Receive | None = None,
) -> Cut:
    """Scans, and then reads the log until it has settled. `catch_up` must have been opened before.

    `watch` gets the records that were written meanwhile.
    """
    source = context.app.plan.table
    dynamo = context.table.dynamo
    progress = context.progress
    router = Router(projections)
    items = context.spill.snapshot()

    async def scanned(page: ScanPage) -> None:
        wanted = [
            (key, bytes(item))
            for key, item in page
            if router.concerned(as_created(projections[0].tables[0].declared, key, item))
        ]
        items.add_scanned(wanted)
        progress.done += len(page)
        progress.total = max(progress.total, progress.done)

    async def changed(shard: int, records: list[LogRecord]) -> None:
        wanted = [record for record in records if router.concerned(record)]
        items.add_changed([(record.key, bytes(record.new)) for record in wanted])
        if watch:
            await watch(shard, records)

    description = await describe_table(dynamo, source.name) or {}
    progress.begin("scanning", total=description.get("ItemCount", 0))
    await reads.scan(dynamo, source, context.app.settings.scan_segments, scanned)
    horizon = dynamo.clock.horizon()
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


async def empty_cut(context: ScanContext, catch_up: LogCatchUp) -> Cut:
    """Returns the present place in the log with no items, for projections that start from now on."""
    horizon = context.table.dynamo.clock.horizon()
    if not catch_up.exact:
        # Records are dated to the second, so "from now on" starts with the next one.
        await anyio.sleep(max(0, horizon - context.table.now()))
    no_items = context.spill.snapshot()
    return Cut(
        no_items, catch_up.progress, horizon, void_before=0, scanned_before=horizon, exact=catch_up.exact
    )
