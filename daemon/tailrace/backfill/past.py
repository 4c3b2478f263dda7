"""Reading back in the log, for rows that were last written by an old handler or an earlier release.

Their values are as of some moment before or after the cut, and the changes in between decide how much of
each has left the table.
"""

from collections.abc import Iterator
from functools import partial

import anyio

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.generation_start import GenerationStart
from tailrace.backfill.multimap import Entry
from tailrace.backfill.staged_rows import FOUND, StagedProjection
from tailrace.dynamo.images import undecoded
from tailrace.operators.protocols import LogPlaces, Output, PastNeeded
from tailrace.plan.changes import LogRecord
from tailrace.state.projection_state import Progress


async def read_past(
    context: ScanContext, cut: Cut, staged: StagedProjection, start: GenerationStart, turn: anyio.Lock
) -> None:
    """Fills `StagedRows.past`. Call once the rows are listed, to read beyond their watermarks.

    It holds the `turn` while it reads the log, if it needs to.
    """
    places = LogPlaces(cut=cut.place, new_lanes=start.new_lanes, old_lanes=start.old_lanes)
    for output, _ in staged.outputs:
        if output.past_reader:
            await _read(context, staged, places, output, turn)


async def _read(
    context: ScanContext, staged: StagedProjection, places: LogPlaces, output: Output, turn: anyio.Lock
) -> None:
    rows = staged.rows[output.name]
    reader = output.past_reader
    assert reader
    needed = max(
        await staged.over_slices(partial(_needed, output.name), (FOUND,)), default=PastNeeded.NOTHING
    )
    read_from = places.old_lanes
    if needed is PastNeeded.WHOLE_LOG and context.logs.source == "streams":
        read_from = Progress()  # the outbox keeps nothing that the old lanes had passed
    if needed is PastNeeded.NOTHING or read_from is None:
        return

    only_in = rows.found if reader.only_found_rows else None

    def entries(shard: int, records: list[LogRecord]) -> Iterator[Entry]:
        for record in records:
            for key, value in reader.entries(shard, undecoded(record), places):
                yield rows.past.entry(key, value, only_in)

    async def receive(shard: int, records: list[LogRecord]) -> None:
        await staged.store(entries(shard, records))

    clock = context.table.dynamo.clock
    catch_up = CatchUp(context.logs, clock, context.app.settings)
    async with turn:
        catch_up.open_at(read_from)
        await catch_up.read_until(clock.horizon(), receive)


async def _needed(output: str, staged: StagedProjection) -> PastNeeded:
    reader = staged.output(output).past_reader
    assert reader
    needed = PastNeeded.NOTHING
    async for row in staged.rows[output].found_rows():
        needed = max(needed, reader.needs(row))
        if needed is PastNeeded.WHOLE_LOG:
            break
    return needed
