"""Writing whole items in transactions, in the log's order, behind a lane's cursor."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from tailrace.dynamo import actions
from tailrace.dynamo.actions import TRANSACTION_BYTES, Action, Expression
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.dynamo.sizing import SendFewer
from tailrace.errors import Superseded
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key
from tailrace.rows import obstacles
from tailrace.state.checkpoints import padded
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext


class RowWrite(NamedTuple):
    """A put or a delete of one item. The action is kept as JSON, which takes far less memory."""

    key: Key
    action: msgspec.Raw
    revision: int
    deletes: bool
    order: str = ""  # its place behind the cursor, from `order_of`
    last: Item | None = None  # what a row to be deleted should hold, where its deletion is announced

    @property
    def item(self) -> Item:
        item: Item = msgspec.json.decode(self.action)["Put"]["Item"]
        return item

    def with_item(self, item: Item) -> "RowWrite":
        """Returns this put with another item."""
        put = msgspec.json.decode(self.action)["Put"]
        return self._replace(action=_as_json({"Put": put | {"Item": item}}))

    def on_condition(self, table: TablePlan, condition: Expression) -> "RowWrite":
        """Returns this put with another condition."""
        return self._replace(action=_as_json(actions.put(table.name, self.item, condition)))


def order_of(record: LogRecord, place: int) -> str:
    """The record and then the write's place within it, since one record may need several transactions."""
    return f"{padded(record.sequence)}:{place:06}"


class RowWriter:
    """Writes the items of one table. A subclass may add a condition, and says what its failure means."""

    def __init__(self, dynamo: Dynamo, table: TablePlan, condition: Expression | None = None) -> None:
        self.table = table
        self._dynamo = dynamo
        self._condition = condition

    def put(self, key: Key, item: Item, revision: int, order: str = "", adopt: bool = False) -> RowWrite:
        """With `adopt`, it replaces whatever stands at the key."""
        action = actions.put(self.table.name, item, self._condition_unless(adopt))
        return RowWrite(key, _as_json(action), revision, deletes=False, order=order)

    def delete(self, key: Key, revision: int, order: str = "", adopt: bool = False) -> RowWrite:
        action = actions.delete(self.table.name, encode_key(self.table, key), self._condition_unless(adopt))
        return RowWrite(key, _as_json(action), revision, deletes=True, order=order)

    async def write_in_order(self, lane: LaneContext, writes: Sequence[RowWrite]) -> None:
        """Writes those beyond the cursor. Each transaction moves it, so no replay revives a deleted row."""
        while True:
            first = bisect_right(writes, lane.cursor, key=lambda write: write.order)
            if first == len(writes):
                return
            transaction, cursor = _next_transaction(writes, first, self._dynamo.room(self.table.name))
            guard = lane.item.guard_at_cursor(lane.cursor)
            try:
                await self.write(transaction, lane.fence, guard, lane.item.cursor_move(lane.cursor, cursor))
            except SendFewer:
                continue
            except ConditionFailed as failed:
                lane_item = failed.items[0]
                if lane_item is None:
                    raise Superseded("the lane item is gone") from None
                cursor = lane_item["cursor"]["S"]
            lane.cursor = cursor

    async def load(self, writes: list[RowWrite], fence: Fence) -> None:
        """Writes a backfill's items, each of another key, in as few transactions as hold them."""
        done = 0
        while done < len(writes):
            transaction = _first_writes(writes[done : done + self._dynamo.room(self.table.name)])
            try:
                await self.write(transaction, fence, fence.guard)
                done += len(transaction)
            except SendFewer:
                continue
            except ConditionFailed:
                raise Superseded("a later rebuild took over") from None

    async def write(
        self, writes: list[RowWrite], fence: Fence, guard: Action, commit: Action | None = None
    ) -> None:
        """Sends one transaction, with `commit` in the guard's place if it is given.

        Raises `ConditionFailed` only for those two. Any other write that fails becomes a dead letter.
        Raises `SendFewer` if there are several writes, and they are throttled.
        """
        while writes or commit:
            sent: list[Any] = [commit or guard, *(write.action for write in writes)]
            try:
                await self._dynamo.transact_rows(self.table.name, len(writes), sent)
                return
            except ConditionFailed as failed:
                if 0 in failed.items:
                    raise
                blocked = [(writes[index - 1], item) for index, item in failed.items.items()]
                await self._on_blocked(blocked, fence, guard)
                writes = [write for index, write in enumerate(writes, 1) if index not in failed.items]
            except ServiceError as error:
                if not error.refuses_item or all(write.deletes for write in writes):
                    raise
                await self._isolate(writes, error, fence, guard)
                writes = []

    async def _isolate(
        self, writes: list[RowWrite], error: ServiceError, fence: Fence, guard: Action
    ) -> None:
        """Halves the writes until one is left, since DynamoDB does not always say which item it refuses."""
        if len(writes) == 1:
            await self._on_refused(writes[0], error, fence, guard)
            return
        middle = len(writes) // 2
        await self.write(writes[:middle], fence, guard)
        await self.write(writes[middle:], fence, guard)

    async def _on_blocked(
        self, blocked: list[tuple[RowWrite, Item | None]], fence: Fence, guard: Action
    ) -> None:
        """Called with each write whose condition failed, and the item that stood there."""

    async def _on_refused(self, write: RowWrite, error: ServiceError, fence: Fence, guard: Action) -> None:
        """Called with a write whose item DynamoDB does not take."""
        await fence.file([obstacles.blocked(write.key, obstacles.refused(error), write.revision)])

    def _condition_unless(self, adopt: bool) -> Expression | None:
        if adopt:
            return None
        return self._condition


def _as_json(action: Action) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(action))


def _next_transaction(writes: Sequence[RowWrite], first: int, room: int) -> tuple[list[RowWrite], str]:
    """As many writes as fit, with only the last of each key, and the cursor that they reach."""
    last_writes: dict[Key, RowWrite] = {}
    size = 0
    cursor = ""
    for index in range(first, len(writes)):
        write = writes[index]
        earlier = last_writes.get(write.key)
        size += len(write.action)
        if earlier:
            size -= len(earlier.action)
        no_room = not earlier and len(last_writes) == room
        if last_writes and (no_room or size > TRANSACTION_BYTES):
            break
        last_writes[write.key] = write
        cursor = write.order
    return list(last_writes.values()), cursor


def _first_writes(writes: list[RowWrite]) -> list[RowWrite]:
    """As many of the first writes as one transaction has the bytes for."""
    size = 0
    for index, write in enumerate(writes):
        size += len(write.action)
        if index and size > TRANSACTION_BYTES:
            return writes[:index]
    return writes
