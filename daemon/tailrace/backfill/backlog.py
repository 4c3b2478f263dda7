"""Keeping each item's order when a consumer or a queue that has run before is sent the table's rows.

Its old lanes stopped before the cut or after it, and how far they had delivered is not stored. A row as of
the cut could then overtake an earlier change, or undo a later one, whose repeat the receiver would drop.
So the load first sends every change up to the present, and then each row as it stands by then.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import anyio
import msgspec

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.generation_start import GenerationStart
from tailrace.backfill.log_catch_up import OutboxMovedOn
from tailrace.backfill.multimap import Entry
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.backfill.waiting import wait_for_old_lanes
from tailrace.budget import MEGABYTE
from tailrace.dynamo.images import as_created
from tailrace.engine.gaps import first_since_projection_start
from tailrace.errors import Gap
from tailrace.operators.delivery.identity import change_key
from tailrace.operators.protocols import Delivery, Output
from tailrace.plan.changes import LogRecord, version_of
from tailrace.plan.values import Key
from tailrace.sources.log import Position
from tailrace.state import generations
from tailrace.state.fence import CONFIRMED_SECONDS, Fence
from tailrace.state.fleet import read_fleet
from tailrace.state.leases import older_workers
from tailrace.state.projection_state import Progress

_PAGE_WEIGHT = 2 * MEGABYTE  # a full reply, with its records


class Backlog:
    """The changes to one output since the earlier of its old checkpoints and the cut."""

    def __init__(
        self, context: ScanContext, cut: Cut, staged: StagedProjection, start: GenerationStart, output: Output
    ) -> None:
        self._context = context
        self._cut = cut
        self._staged = staged
        self._output = output
        self._start = start.new_lanes
        self._ordinals = {shard: position.ordinal for shard, position in self._start.positions.items()}
        self._one_page = anyio.Lock()  # so that the changes in hand fit the projector's room

    async def send(self, fence: Fence) -> None:
        """Sends them, and stages the rows that have changed since the cut as `StagedRows.past`.

        The new lanes read the same stretch. They stop at any gap in it, and send it again unless it is
        noted as sent.
        """
        context = self._context
        # A flood here would refuse every rebuild, and no mending of the table could change that.
        fence = replace(fence, may_pause=False)

        async def receive(shard: int, records: list[LogRecord]) -> None:
            assert self._output.sender is not None
            async with self._one_page:
                await self._output.sender.send(self._deliveries(shard, records), fence)
                late = [one for one in records if not self._cut.place.has_passed(shard, one.sequence)]
                await self._staged.store(self._rows_after(late))

        await self._wait_for_last_deliveries()
        clock = context.table.dynamo.clock
        # Pages get half of the projector's room, and what is made of the one in hand gets the rest.
        pages = max(1, context.spill.memory.delivery // 2 // _PAGE_WEIGHT)
        catch_up = CatchUp(context.logs, clock, context.app.settings)
        catch_up.open_at(self._start)
        try:
            await catch_up.read_until(clock.horizon(), receive, pages)
        except (Gap, OutboxMovedOn):
            return
        if self._has_reached_the_cut(catch_up.progress):
            state = self._staged.state
            await generations.update_fields(context.table, state, backlog_sent_in=state.generation)

    async def _wait_for_last_deliveries(self) -> None:
        """Waits until no old lane can deliver a change that is made from then on."""
        await anyio.sleep(CONFIRMED_SECONDS)
        fleet = await read_fleet(self._context.table)
        if older_workers(fleet.live, self._staged.name):  # these confirm nothing
            await wait_for_old_lanes(fleet, self._staged.name, self._context.app.settings.lease_seconds)

    def _has_reached_the_cut(self, read: Progress) -> bool:
        """An open shard's head is only presumed, so a long silence can end the reading early."""
        place = self._cut.place
        if read.floor < place.floor or not all(map(read.has_finished, place.finished)):
            return False
        return all(read.has_passed(shard, position.sequence) for shard, position in place.positions.items())

    def _deliveries(self, shard: int, records: list[LogRecord]) -> list[Delivery]:
        """Numbers the records as a lane does. Those past the cut are due even if an old lane has had them."""
        logs = self._context.logs
        shard_id = logs.registry.shards[shard].id
        passed = self._ordinals.get(shard, 0)
        first = first_since_projection_start(records, 0, Position(ordinal=passed), self._staged.state)
        self._ordinals[shard] = passed + len(records) - first
        deliveries = []
        for ordinal, record in enumerate(records[first:], start=passed + 1):
            key = change_key(self._staged.name, logs.id, shard_id, record)
            deliveries.append(Delivery(record, version_of(shard, ordinal), key))
        return deliveries

    def _rows_after(self, records: list[LogRecord]) -> Iterator[Entry]:
        """Yields what each change leaves of the rows that it touches: a contribution, or None."""
        past = self._staged.rows[self._output.name].past
        for record in records:
            before = self._contribution(record, record.old)
            after = self._contribution(record, record.new)
            for key in {**before, **after}:
                yield past.entry(key, after.get(key))

    def _contribution(self, record: LogRecord, image: msgspec.Raw) -> Mapping[Key, Any]:
        if not image:
            return {}
        scanned = as_created(record.table, record.key, image)
        return self._staged.operators.contribution(scanned).rows.get(self._output.name, {})
