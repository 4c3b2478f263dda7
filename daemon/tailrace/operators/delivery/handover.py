"""Guarding a delivery to a consumer or a queue, which no condition can stop.

A load that is frozen or slow can deliver rows after a later rebuild has taken over, and they may undo later
changes at the receiver. So it looks afterwards. Each row that is out of date becomes a dead letter, whose
redrive corrects it.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec
import structlog

from tailrace.dynamo.images import undecoded
from tailrace.errors import Superseded, Transient
from tailrace.operators.delivery.following import has_changed_between
from tailrace.operators.delivery.source_items import read_source_item
from tailrace.operators.protocols import Delivery, LetterStays, OperatorContext
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import digest
from tailrace.state import generations
from tailrace.state.dead_letters import GuardFailed
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence
from tailrace.tasks import for_each

log = structlog.get_logger()

_SENT_LATE = "a replaced backfill sent an older state of this row late; a redrive corrects that"
_COULD_NOT_LOOK = (
    "could not tell whether a backfill's last rows came too late; if another backfill ran meanwhile, "
    "rebuild again, and check the receiver for rows that were deleted"
)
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
            try:
                yield
            except Exception:  # an attempt that fails may have arrived too
                await self._look_back(deliveries, fence)
                raise
            await self._look_back(deliveries, fence)
        except anyio.get_cancelled_exc_class():
            # The worker is stopping, or has woken to find that it has lost the build.
            with anyio.move_on_after(self._context.settings.shutdown_seconds / 4, shield=True) as scope:
                await self._look_back(deliveries, fence)
            if scope.cancelled_caught:
                log.error(_COULD_NOT_LOOK)
            raise

    async def _look_back(self, deliveries: Sequence[Delivery], fence: Fence) -> None:
        # A late change needs no look: it is a repeat, and the receiver drops it.
        rows = [one for one in deliveries if one.version == 0]
        while rows and not fence.is_confirmed:
            with suppress(GuardFailed, Transient):
                try:
                    await fence.confirm()  # which also serves the next delivery, and those beside this one
                except Superseded:
                    await self._file_corrections(rows, fence)
                return

    async def _file_corrections(self, rows: Sequence[Delivery], fence: Fence) -> None:
        table = self._context.table
        latest = await generations.read_projection(table, self._projector.name)
        if latest.generation == fence.generation or latest.phase == "new":
            return
        is_redefined = latest.built_from != self._context.state.built_from
        corrections: list[RecordFailure] = []

        async def compare(row: Delivery) -> None:
            current = await read_source_item(table.dynamo, self._projector.entity.table, row.record.key)
            sent = msgspec.structs.replace(row.record, partial=not self._projector.reads_raw)
            if has_changed_between(self._projector, sent, current.new):
                current = msgspec.structs.replace(undecoded(current), old=row.record.new)
            elif not is_redefined:
                return
            change = msgspec.structs.replace(current, token=_CORRECTION_TOKEN, created=table.now())
            key = digest(row.idempotency_key, "correction", str(fence.generation))
            corrections.append(RecordFailure("late", _SENT_LATE, change, _CORRECTION_VERSION, key))

        await for_each(rows, compare, self._context.settings.write_concurrency)
        await fence.letters.file(corrections, latest.generation, generations.while_latest(table, latest))


def correction(
    projector: ProjectorPlan,
    filed: LogRecord,
    current: LogRecord,
    is_followed: Callable[[LogRecord], bool],
    force: bool,
) -> LogRecord:
    """Returns what to send for a letter of a late row. It ends at the present, and so undoes nothing."""
    if not current.new and not projector.follows.expiry and not force:
        raise LetterStays(
            "the row is gone, maybe by TTL, which this projection ignores; "
            "discard it, or redrive with --force to send a removal"
        )
    change = msgspec.structs.replace(undecoded(filed), new=current.new)
    if not current.new or (filed.old and is_followed(change)):
        return change
    return current  # as a backfill would send it
