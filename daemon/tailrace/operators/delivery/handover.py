"""Guarding a delivery to a consumer or a queue, which no condition can stop.

A load that is frozen or slow can deliver rows after a later rebuild has taken over, and they may undo later
changes at the receiver. So it looks afterwards. Each row that is out of date becomes a dead letter, which
holds the change that corrects it.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec
import structlog

from tailrace.dynamo.images import undecoded
from tailrace.errors import Transient
from tailrace.operators.delivery.following import has_changed_between
from tailrace.operators.delivery.source_items import read_source_item
from tailrace.operators.protocols import Delivery, OperatorContext
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import digest
from tailrace.state import generations
from tailrace.state.dead_letters import GuardFailed
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence
from tailrace.tasks import for_each

log = structlog.get_logger()

SENT_LATE = "a replaced backfill sent an older state of this row late; a redrive corrects that"

_LOOK_SECONDS = 20
_CORRECTION_VERSION = 1  # a rebuild closes the letters of rows, at 0, but it would not send a removal
_CORRECTION_TOKEN = "0"  # a record with none would be told as a backfill


class Handover:
    """Guards what one generation of a consumer or a queue delivers."""

    def __init__(self, projector: ProjectorPlan, context: OperatorContext) -> None:
        self._projector = projector
        self._context = context

    @asynccontextmanager
    async def delivering(self, deliveries: Sequence[Delivery], fence: Fence) -> AsyncIterator[None]:
        """Wraps one attempt. Raises `Superseded` before it begins."""
        await fence.confirm()
        try:
            yield
        finally:  # an attempt that fails or is cancelled may have arrived too
            # A late change needs no look: it is a repeat, and the receiver drops it.
            if not fence.is_confirmed and (rows := [one for one in deliveries if one.version == 0]):
                await self._look_back(rows, fence)

    async def _look_back(self, rows: Sequence[Delivery], fence: Fence) -> None:
        # A worker that wakes finds that it has lost the build, and cancels it.
        with anyio.move_on_after(_LOOK_SECONDS, shield=True):
            while True:
                with suppress(GuardFailed, Transient):
                    await self._file_corrections(rows, fence)
                    return
        log.error("could not tell whether rows were sent late; if a rebuild ran meanwhile, run it again")

    async def _file_corrections(self, rows: Sequence[Delivery], fence: Fence) -> None:
        table = self._context.table
        latest = await generations.read_projection(table, self._projector.name)
        if latest.generation == fence.generation or latest.phase == "new":
            return
        is_redefined = latest.built_from != self._context.state.built_from
        corrections: list[RecordFailure] = []

        async def compare(row: Delivery) -> None:
            current = await read_source_item(table.dynamo, self._projector.entity.table, row.record.key)
            if has_changed_between(self._projector, row.record, current.new):
                current = msgspec.structs.replace(undecoded(current), old=row.record.new)
            elif not is_redefined:
                return
            change = msgspec.structs.replace(current, token=_CORRECTION_TOKEN, created=table.now())
            key = digest(row.idempotency_key, "correction", str(fence.generation))
            corrections.append(RecordFailure("change", SENT_LATE, change, _CORRECTION_VERSION, key))

        await for_each(rows, compare, self._context.settings.write_concurrency)
        await fence.letters.file(corrections, latest.generation, generations.while_latest(table, latest))
