"""Sending a projector's records to its sink: from a lane, from a backfill, and from a dead letter."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from tailrace.dynamo.images import NO_IMAGE, images_of, undecoded
from tailrace.dynamo.weights import value_weight
from tailrace.operators.comparison import Row
from tailrace.operators.delivery.following import require_no_later_change, was_sent_by_load
from tailrace.operators.delivery.handover import Handover, correction
from tailrace.operators.delivery.identity import (
    backfill_event_id,
    backfill_key,
    change_key_in,
    for_the_public,
)
from tailrace.operators.delivery.mapping import DocumentMapper
from tailrace.operators.delivery.records import MappedChange, change_records, state_records
from tailrace.operators.delivery.retrying import with_retries
from tailrace.operators.delivery.source_items import source_record
from tailrace.operators.protocols import Delivery, LetterStays, OperatorContext
from tailrace.plan.changes import LogRecord, ordinal_of, version_of
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import same
from tailrace.sinks.protocol import Batch, Checkpoint, Generation, Record, Sink
from tailrace.sources.log import Position
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import BatchFailures, LetterKind, detached
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext
from tailrace.state.secret import read_secret

T = TypeVar("T")

_RECORD_WEIGHT = 1000  # roughly the bytes that Python spends on a record, beside its images
_DOCUMENT_COPIES = 2  # as it was mapped, and as the sink encodes it
_EVENTS_AT_ONCE = 250
_REJECTED = "the sink rejected it"


def is_public(sink: Sink) -> bool:
    return bool(getattr(sink, "public", False))


class SinkWriter:
    """One generation of a projector, with its open sink."""

    def __init__(self, projector: ProjectorPlan, context: OperatorContext, sink: Sink) -> None:
        self.mapper = DocumentMapper(projector)
        self.sink = sink
        self.generation = Generation(context.table.epoch, context.state.generation)
        self._name = projector.name
        self._context = context
        self._secret = b""
        self._handover = Handover(projector, context)

    @property
    def flush_seconds(self) -> float:
        return max(self._context.settings.flush_seconds, self.sink.flush_seconds)

    @property
    def every_change(self) -> bool:
        return self.sink.keeps == "changes"

    def records(self, change: LogRecord, version: int, idempotency_key: str) -> MappedChange:
        records_of = change_records if self.every_change else state_records
        return records_of(self.mapper, change, version, idempotency_key)

    def batch(self, lane: LaneContext) -> "SinkBatch":
        return SinkBatch(self, lane)

    async def create(self) -> None:
        await self.call(lambda: self.sink.create(self.generation))

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        scanned: deque[Delivery] = deque()
        for row in rows:
            if record := await source_record(row):
                scanned.append(Delivery(record, 0, ""))  # it gets its key as it is mapped
        await self._send(scanned, fence)

    async def send(self, deliveries: Sequence[Delivery], fence: Fence) -> None:
        await self._send(deque(one for one in deliveries if self.concerns(one.record)), fence)

    def concerns(self, record: LogRecord) -> bool:
        return images_of(self.mapper.projector.entity, record) != (None, None)

    async def _send(self, deliveries: deque[Delivery], fence: Fence) -> None:
        while deliveries:
            outgoing = await self._context.derive(lambda: self._mapped(deliveries))
            await outgoing.send(fence, checkpoint=None)

    def _mapped(self, deliveries: deque[Delivery]) -> "OutgoingRecords":
        """Takes and maps them until a batch is full, since a document may outweigh its item."""
        outgoing = OutgoingRecords(self)
        while deliveries and outgoing.weight < self._context.budget.builds // 2 and not outgoing.is_full:
            record, version, idempotency_key = deliveries.popleft()
            outgoing.add(record, version, idempotency_key or self._key_of_scanned(record))
        return outgoing

    def _key_of_scanned(self, record: LogRecord) -> str:
        if self.mapper.projector.relays:
            return backfill_event_id(self._context.state, self.generation.epoch, record)
        return backfill_key(self._name, record)

    async def publish(self) -> None:
        await self.call(lambda: self.sink.publish(self.generation))

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        version = letter.version + 1  # just above the failed version, and so below any later change
        change = self._change_to_redrive(letter, failed, current, force)
        idempotency_key = letter.idempotency_key or backfill_key(self._name, failed)
        records, fault, _ = self.records(change, version, idempotency_key)
        rejected: dict[int, str] = {}
        # If the document has changed since, the log brings that change.
        if self.every_change or same(
            self.mapper.documents(failed).by_id, self.mapper.documents(current).by_id
        ):
            rejected = await self.write(records, checkpoint=None)
        if fault:
            raise LetterStays(str(fault))
        if rejected:
            raise LetterStays(next(iter(rejected.values())))

    def _change_to_redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> LogRecord:
        projector = self.mapper.projector
        if not self.every_change:
            return current
        if letter.kind == "late":
            return correction(projector, failed, current, self._is_followed, force)
        # A version orders changes only within a log, and a later log begins with rows of version 0.
        is_unordered = projector.relays or letter.generation < self.generation.number
        if is_unordered and not force:
            require_no_later_change(projector, failed, current, self._is_followed)
        if projector.element and not letter.reason.startswith(_REJECTED):
            # The item was at fault, so all its elements were removed, even those that it had left alone.
            return msgspec.structs.replace(undecoded(failed), old=NO_IMAGE)
        return failed

    def _is_followed(self, change: LogRecord) -> bool:
        records, fault, _ = self.records(change, 0, "")
        return bool(records or fault)

    def delivering(self, outgoing: Sequence["_Outgoing"], fence: Fence) -> AbstractAsyncContextManager[None]:
        if not self.mapper.projector.relays:
            return nullcontext()  # any other sink keeps generations apart
        if fence.lane:
            return self._handover.delivering((), fence)  # only a load's rows can come too late
        changes = {one.idempotency_key: one for one in outgoing}.values()  # each change once
        deliveries = [Delivery(one.change, one.record.version, one.idempotency_key) for one in changes]
        return self._handover.delivering(deliveries, fence)

    async def write(
        self,
        records: list[Record],
        checkpoint: Checkpoint | None,
        around_attempt: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> dict[int, str]:
        """Returns the reason for each record that the sink rejects, by its index."""
        if not records:
            return {}
        if is_public(self.sink):
            self._secret = self._secret or await read_secret(self._context.table)
            records = [for_the_public(record, self._name, self._secret) for record in records]
        batch = Batch(self.generation, records, checkpoint)

        async def write_once() -> Mapping[int, str]:
            async with around_attempt():
                return await self.sink.write(batch)

        return dict(await self.call(write_once))

    async def call(self, call: Callable[[], Awaitable[T]]) -> T:
        return await with_retries(call, self._context.table.dynamo)


class _Outgoing(NamedTuple):
    """A record, with the change that it came from."""

    record: Record
    # For its dead letter, should the sink reject it:
    change: LogRecord
    idempotency_key: str


class OutgoingRecords:
    """Records on their way to a sink. For one that keeps state, only the last of each id."""

    def __init__(self, writer: SinkWriter) -> None:
        self._writer = writer
        self._every_change = writer.every_change
        self._letter_kind: LetterKind = "change" if writer.every_change else "row"
        self._outgoing: dict[object, _Outgoing] = {}
        self._failures = BatchFailures()
        self.weight = 0

    @property
    def is_full(self) -> bool:
        """Each event takes a call or a part of one, so a restart should not have to repeat many."""
        return self._writer.mapper.projector.relays and len(self._outgoing) >= _EVENTS_AT_ONCE

    def add(self, change: LogRecord, version: int, idempotency_key: str) -> None:
        mapped = self._writer.records(change, version, idempotency_key)
        if mapped.fault:
            reason = str(mapped.fault)
            self.weight += self._failures.add(self._letter_kind, reason, change, version, idempotency_key)
        else:
            self._failures.good_records += 1
        if mapped.clears_failure:
            # Unless the sink goes on to reject it.
            self.weight += self._failures.add_resolved(change, version)
        if mapped.records:
            change = detached(change)
            self.weight += len(change.old) + len(change.new)
        for record in mapped.records:
            slot = (record.id, version) if self._every_change else record.id
            self._outgoing.pop(slot, None)  # so that records stay in the order of their versions
            self._outgoing[slot] = _Outgoing(record, change, idempotency_key)
            documents = value_weight(record.document) + (value_weight(record.old) if record.old else 0)
            self.weight += _RECORD_WEIGHT + _DOCUMENT_COPIES * documents

    async def send(self, fence: Fence, checkpoint: Checkpoint | None) -> None:
        outgoing = list(self._outgoing.values())
        delivering = partial(self._writer.delivering, outgoing, fence)
        rejected = await self._writer.write([one.record for one in outgoing], checkpoint, delivering)
        failed_changes = {outgoing[index].idempotency_key: index for index in rejected}  # each change once
        for index in failed_changes.values():
            record, change, idempotency_key = outgoing[index]
            reason = f"{_REJECTED}: {rejected[index]}"
            self._failures.add(self._letter_kind, reason, change, record.version, idempotency_key)
        self._failures.good_records -= len(failed_changes)
        # The letter comes first: once the deletion stands, a replay is refused as old, not as invalid.
        await fence.report(self._failures)
        if not self._every_change:
            deletions = [replace(outgoing[index].record, document=None) for index in rejected]
            await self._writer.write(deletions, checkpoint)


class SinkBatch:
    """The records of one stretch of a shard, in parts that are written one after the other."""

    def __init__(self, writer: SinkWriter, lane: LaneContext) -> None:
        self._writer = writer
        self._lane = lane
        self._full: list[tuple[OutgoingRecords, Position]] = []  # each with its last record's place
        self._full_weight = 0
        self._outgoing = OutgoingRecords(writer)

    @property
    def weight(self) -> int:
        return self._full_weight + self._outgoing.weight

    def add(self, record: LogRecord, version: int) -> None:
        writer = self._writer
        if not writer.concerns(record) or was_sent_by_load(self._lane, record):
            return
        self._outgoing.add(record, version, change_key_in(self._lane, record))
        if self._outgoing.is_full:
            self._full.append((self._outgoing, Position(record.token, ordinal_of(version), record.created)))
            self._full_weight += self._outgoing.weight
            self._outgoing = OutgoingRecords(self._writer)

    async def apply(self, after: Position, last: Position) -> None:
        for outgoing, end in self._full:
            await outgoing.send(self._lane.fence, self._stretch(after, end))
            after = msgspec.structs.replace(end, complete_to=after.complete_to)
            if self._lane.on_progress:
                await self._lane.on_progress(after)
        await self._outgoing.send(self._lane.fence, self._stretch(after, last))

    def _stretch(self, after: Position, last: Position) -> Checkpoint:
        shard = self._lane.item.shard
        return Checkpoint(
            shard=shard,
            after=version_of(shard, after.ordinal),
            last=version_of(shard, last.ordinal),
            log_position=last.token,
        )
