"""Calling a consumer function: with each change at least once, and in order for each item."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import msgspec

from tailrace.dynamo.codec import decode_item
from tailrace.dynamo.images import Side
from tailrace.errors import BadRecord, TailraceError
from tailrace.operators.comparison import Row
from tailrace.operators.delivery.consumer_changes import as_change, followed_changes, is_followed
from tailrace.operators.delivery.element_changes import RowChange
from tailrace.operators.delivery.following import require_no_later_change, was_sent_by_load
from tailrace.operators.delivery.handover import Handover, correction
from tailrace.operators.delivery.identity import backfill_key, change_key_in
from tailrace.operators.delivery.retrying import with_retries
from tailrace.operators.delivery.source_items import SourceItem, source_record
from tailrace.operators.delivery.window import CallWindow, weight_of_call
from tailrace.operators.protocols import Contribution, Delivery, LetterStays, OperatorContext
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Key
from tailrace.sources.log import Position
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import BatchFailures, detached
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext
from tailrace.tasks import for_each
from tailrace.user_code.calls import call_async
from tailrace.user_code.failures import as_bad_record
from tailrace.user_code.guarded_tasks import Raised
from tailrace.user_code.judgement import judge

CALLS = "calls"

_SUBJECT = "the function"


class ConsumerCaller:
    """Calls one consumer function: from a lane, from a backfill, and from a dead letter."""

    def __init__(self, projector: ProjectorPlan, context: OperatorContext) -> None:
        self.projector = projector
        self._concurrency = context.settings.write_concurrency
        self.flush_seconds = context.settings.flush_seconds
        self._context = context
        self._dynamo = context.table.dynamo
        self._handover = Handover(projector, context)

    def batch(self, lane: LaneContext) -> "ConsumerBatch":
        return ConsumerBatch(self, lane)

    def window(self, lane: LaneContext) -> CallWindow:
        if CallWindow not in lane.kept:
            call = partial(self._call, fence=lane.fence)
            lane.kept[CallWindow] = CallWindow(call, lane.fence, self._concurrency)
        window: CallWindow = lane.kept[CallWindow]
        return window

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        if not is_followed(self.projector, record):
            return Contribution({})
        return Contribution({CALLS: {record.key: SourceItem.of(record, side)}})

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        calls = []
        for row in rows:
            if record := await source_record(row):
                calls.append(Delivery(record, 0, backfill_key(self.projector.name, record)))
        await self._deliver(calls, fence)

    async def send(self, deliveries: Sequence[Delivery], fence: Fence) -> None:
        def followed() -> list[Delivery]:
            return [one for one in deliveries if is_followed(self.projector, one.record)]

        await self._deliver(await self._context.derive(followed), fence)

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        follows = partial(is_followed, self.projector)
        change, key = failed, letter.idempotency_key
        if letter.kind == "late":
            change = correction(self.projector, failed, current, follows, force)
            if change is current:
                key = backfill_key(self.projector.name, current)
        elif not force:
            require_no_later_change(self.projector, failed, current, follows)
        try:
            await self._call(Delivery(change, letter.version, key))
        except BadRecord as fault:
            raise LetterStays(str(fault)) from None

    async def _deliver(self, calls: Sequence[Delivery], fence: Fence) -> None:
        """Makes a load's calls. Those for different items run side by side."""
        failures = BatchFailures()
        by_item: dict[Key, list[Delivery]] = {}
        for call in calls:
            by_item.setdefault(call.record.key, []).append(call)

        async def call_in_order(calls: list[Delivery]) -> None:
            for call in calls:
                try:
                    await self._call(call, fence)
                except BadRecord as fault:
                    failures.add("change", str(fault), call.record, call.version, call.idempotency_key)
                else:
                    failures.good_records += 1

        await for_each(by_item.values(), call_in_order, self._concurrency)
        await fence.report(failures)

    async def _call(self, call: Delivery, fence: Fence | None = None) -> None:
        """Raises `BadRecord` if the change is a dead letter, once each of its elements has had its call."""
        record = call.record
        derive = partial(self._context.derive, lambda: followed_changes(self.projector, record))
        changes, fault = await with_retries(derive, self._dynamo)
        record.images.clear()  # or each would stay decoded until its whole batch is done
        for rows in changes:
            try:
                await with_retries(partial(self._call_once, call, rows, fence), self._dynamo)
            except BadRecord as error:
                fault = fault or error
        if fault:
            raise BadRecord(*fault.args)

    async def _call_once(self, call: Delivery, rows: RowChange, fence: Fence | None) -> None:
        function = self.projector.consumer
        assert function is not None
        async with self._handover.delivering([call], fence) if fence else nullcontext():
            change = as_change(self.projector, call.record, rows, call.idempotency_key)
            try:
                await call_async(self.projector.name, lambda: function(change))
            except Raised as raised:
                raise _failure(raised, call.record) from None


def _failure(raised: Raised, record: LogRecord) -> TailraceError:
    judgement = judge(raised)
    if hold_up := judgement.as_hold_up(_SUBJECT, _values_in(record)):
        return hold_up
    return as_bad_record(_SUBJECT, judgement.error)


def _values_in(record: LogRecord) -> Iterator[object]:
    """Yields what the function may have read of the item, which includes the fields within its key."""
    for part in record.key:
        yield part
        yield str(part).split("#")
    for image in (record.old, record.new):
        if image:
            yield decode_item(msgspec.json.decode(image))


class ConsumerBatch:
    """The calls for a run of records."""

    def __init__(self, caller: ConsumerCaller, lane: LaneContext) -> None:
        self._caller = caller
        self._lane = lane
        self._calls: list[Delivery] = []
        self.weight = 0

    def add(self, record: LogRecord, version: int) -> None:
        projector = self._caller.projector
        if not was_sent_by_load(self._lane, record) and is_followed(projector, record):
            self._calls.append(Delivery(detached(record), version, change_key_in(self._lane, record)))
            self.weight += weight_of_call(record)

    async def apply(self, after: Position, last: Position) -> None:
        """Only hands the calls to the lane's window, which tells the lane when they have been made."""
        self._caller.window(self._lane).add(self._calls, last)
