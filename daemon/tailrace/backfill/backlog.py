"""Keeping each item's order when a consumer or a queue that has run before is sent the table's rows.

Its old lanes stopped before the cut or after it, and how far they had delivered is not stored. A row as of
the cut could then overtake an earlier change, or undo a later one, whose repeat the receiver would drop.
So the load first sends every change up to the present, and then each row as it stands by then.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import anyio
import msgspec

from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.generation_start import GenerationStart
from tailrace.backfill.multimap import Entry
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.backfill.waiting import wait_for_old_lanes
from tailrace.dynamo.images import as_created
from tailrace.engine.gaps import first_since_projection_start
from tailrace.operators.delivery.identity import change_key
from tailrace.operators.protocols import Delivery, Output
from tailrace.plan.changes import LogRecord, version_of
from tailrace.plan.values import Key
from tailrace.sources.log import Position
from tailrace.state.fence import Fence
from tailrace.state.fleet import read_fleet


class Backlog:
    """The changes to one output since the earlier of its old checkpoints and the cut."""

    def __init__(
        self, context: ScanContext, cut: Cut, staged: StagedProjection, start: GenerationStart, output: Output
    ) -> None:
        assert start.old_lanes is not None
        self._context = context
        self._cut = cut
        self._staged = staged
        self._output = output
        self._start = start.new_lanes
        self._old_lanes = start.old_lanes
        self._ordinals = {shard: position.ordinal for shard, position in self._start.positions.items()}
        self._one_page = anyio.Lock()  # so that the changes in hand fit the projector's room

    async def send(self, fence: Fence) -> None:
        """Sends them, and stages the rows that have changed since the cut as `StagedRows.past`.

        It passes over what the log has lost. The new lanes read the same stretch, and stop at that gap.
        """

        async def receive(shard: int, records: list[LogRecord]) -> None:
            assert self._output.sender is not None
            async with self._one_page:
                await self._output.sender.send(self._deliveries(shard, records), fence)
                late = [one for one in records if not self._cut.place.has_passed(shard, one.sequence)]
                await self._staged.store(self._rows_after(late))

        context = self._context
        fleet = await read_fleet(context.table)
        await wait_for_old_lanes(fleet, self._staged.name, context.app.settings.lease_seconds)
        clock = context.table.dynamo.clock
        catch_up = CatchUp(context.logs, clock, context.app.settings)
        catch_up.open_at(self._start)
        await catch_up.read_until(clock.horizon(), receive)

    def _deliveries(self, shard: int, records: list[LogRecord]) -> list[Delivery]:
        """Numbers the records as a lane does, and returns those that the old lanes had not checkpointed."""
        logs = self._context.logs
        passed = self._ordinals.get(shard, 0)
        first = first_since_projection_start(records, 0, Position(ordinal=passed), self._staged.state)
        self._ordinals[shard] = passed + len(records) - first
        deliveries = []
        for ordinal, record in enumerate(records[first:], start=passed + 1):
            if not self._old_lanes.has_passed(shard, record.sequence):
                key = change_key(self._staged.name, logs.id, logs.registry.shards[shard].id, record)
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
