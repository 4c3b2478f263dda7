"""A batch's puts and deletes of whole items, in the log's order."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tailrace.dynamo.actions import TRANSACTION_BYTES
from tailrace.dynamo.weights import json_weight
from tailrace.operators.view_rows import WRITE_WEIGHT
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Item, Key
from tailrace.rows.writes import RowWrite, RowWriter, order_of
from tailrace.state.lane_context import LaneContext

_WIDE_BYTES = 256 << 10  # of all the rows of one record, above which they are not encoded until sent
_UNENCODED_WEIGHT = 1500
_COPIES_IN_FLIGHT = 3  # of a transaction: its actions, its body, and the socket's buffer


class _Unencoded(NamedTuple):
    """A put whose item shares its values with the other rows of its record."""

    encode: Callable[[], RowWrite]


class BatchWrites:
    """Holds each write as JSON, unless its record would so be multiplied by its number of rows."""

    def __init__(self, writer: RowWriter) -> None:
        self._writer = writer
        self._writes: list[RowWrite | _Unencoded] = []
        self._sent_bytes = 0  # roughly what they all come to

    def add(
        self,
        record: LogRecord,
        revision: int,
        changes: Mapping[Key, Item | None],
        last_items: Mapping[Key, Item] | None = None,
    ) -> int:
        """Puts each item, and deletes for None. Returns roughly the bytes that this keeps in memory.

        `last_items` has what the rows held, where their deletion is announced.
        """
        writer = self._writer
        weight = 0
        put_bytes = 0  # of the first put. A record's rows differ in little but their keys
        keeps_image = False
        for place, (key, item) in enumerate(changes.items()):
            order = order_of(record, place)
            if item and put_bytes * len(changes) > _WIDE_BYTES:
                self._writes.append(_Unencoded(partial(writer.put, key, item, revision, order)))
                self._sent_bytes += put_bytes
                weight += _UNENCODED_WEIGHT
                keeps_image = True
                continue
            if item:
                write = writer.put(key, item, revision, order)
                put_bytes = len(write.action)
            else:
                write = writer.delete(key, revision, order)
                if last_items:
                    write = write._replace(last=last_items[key])
                    weight += _UNENCODED_WEIGHT
                    keeps_image = True
            self._writes.append(write)
            self._sent_bytes += len(write.action)
            weight += WRITE_WEIGHT + len(write.action)
        if keeps_image:
            weight += max(json_weight(record.old), json_weight(record.new))
        return weight

    async def send(self, lane: LaneContext) -> None:
        if not self._writes:
            return
        in_flight = _COPIES_IN_FLIGHT * min(self._sent_bytes, TRANSACTION_BYTES)
        async with lane.memory.reserve(in_flight, least=in_flight):
            run: list[RowWrite] = []
            encoded_bytes = 0
            for entry in self._writes:
                if isinstance(entry, RowWrite):
                    run.append(entry)
                    continue
                write = entry.encode()
                if encoded_bytes and encoded_bytes + len(write.action) > TRANSACTION_BYTES:
                    await self._writer.write_in_order(lane, run)
                    run = []
                    encoded_bytes = 0
                run.append(write)
                encoded_bytes += len(write.action)
            await self._writer.write_in_order(lane, run)
