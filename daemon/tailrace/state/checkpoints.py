"""The lane item: one projection's checkpoint record in one shard, and its row cursor.

Deleting it both tidies up and fences old workers, since their transactions need it.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import Superseded
from tailrace.plan.values import Item
from tailrace.sources.log import Position
from tailrace.state.entry_keys import cursor_key
from tailrace.state.generations import halt_update, read_projection, while_unfinished
from tailrace.state.keys import lane_key, lanes_partition, lanes_prefix, lanes_start, projection_key
from tailrace.state.projection_state import Halt, ProjectionState
from tailrace.state.table import ABSENT, PRESENT, StateTable, from_item, to_item
from tailrace.tasks import for_each

WHOLE_SHARD = "9" * 40
"""A cut that lies after every sequence number."""

_LANES_AT_ONCE = 8
_NO_CURSORS = Expression("attribute_not_exists(#cursors)")


class CheckpointRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a lane item."""

    schema: str = "projection/checkpoint"
    projection_name: str
    projection_schema_version: int
    log_position: str
    builder_id: str
    created_at: str
    shard: int
    position: Position
    order: str  # sorts as the position does, for the condition that it only moves forward
    cursor: str = "0"  # copy rows are written up to here
    cut: str = ""  # the load already holds what can be derived from the records up to here


def padded(sequence: int) -> str:
    """Returns a sequence number as text that sorts as the number does."""
    return f"{sequence:040}"


def timestamp(seconds: float) -> str:
    """Returns epoch seconds in ISO 8601 form."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


async def read_checkpoints(table: StateTable, state: ProjectionState) -> dict[int, CheckpointRecord]:
    """Returns the checkpoints of this generation's open lanes, by shard number."""
    items = table.query(lanes_partition(state.name), lanes_prefix(state.generation, table.epoch))
    checkpoints = [from_item(item, CheckpointRecord) async for item in items]
    return {checkpoint.shard: checkpoint for checkpoint in checkpoints}


async def retire_lanes(table: StateTable, state: ProjectionState) -> None:
    """Deletes the lane items of every older generation."""
    current = lanes_start(state.generation)
    items = table.query(lanes_partition(state.name))
    older = [{"PK": item["PK"], "SK": item["SK"]} async for item in items if item["SK"]["S"] < current]

    async def retire(lane: Item) -> None:
        while True:
            try:
                return await table.dynamo.write(actions.delete(table.name, lane, _NO_CURSORS))
            except ConditionFailed:
                await _remove_cursors(table, lane)

    await for_each(older, retire, _LANES_AT_ONCE)


async def _remove_cursors(table: StateTable, lane: Item) -> None:
    """Seals a lane item, so that it gets no more cursors, and deletes those that it lists."""
    if not await table.try_update(lane, Expression("SET #sealed = :sealed", sealed=True), PRESENT):
        return
    item = await reads.get(table.dynamo, table.name, lane) or {}
    numbers = sorted(map(int, item.get("cursors", {}).get("NS", ())))
    await table.remove([cursor_key(lane, number) for number in numbers])
    await table.try_update(lane, Expression("REMOVE #cursors"), PRESENT)


@dataclass(frozen=True)
class LaneItem:
    """The reads, writes and guards of one lane's item, in one generation."""

    table: StateTable
    state: ProjectionState
    shard: int
    builder: str  # the name of the worker that writes

    @property
    def key(self) -> Item:
        return lane_key(self.state.name, self.state.generation, self.table.epoch, self.shard)

    # Parts of other transactions.

    @property
    def guard(self) -> Action:
        """A check that fails once the lane is finished or superseded."""
        return self.check(PRESENT)

    def guard_before(self, sequence: int) -> Action:
        """Returns a check that fails once the checkpoint has passed this record, to stop a late writer."""
        return self.check(Expression("#order < :at", at=padded(sequence)))

    def guard_at_cursor(self, cursor: str) -> Action:
        return self.check(Expression("#cursor = :cursor", cursor=cursor))

    def guard_knowing(self, revision_floor: int) -> Action:
        """Returns a check that fails if shadows may have been removed since the lane learned this floor."""
        condition = Expression("attribute_exists(#PK) AND NOT #revision_floor > :known", known=revision_floor)
        return self.check(condition)

    def check(self, condition: Expression) -> Action:
        return actions.check(self.table.name, self.key, condition)

    def creation(self, position: Position, cut: str = "") -> Action:
        """Returns the write that creates the item, unless it exists."""
        return actions.put(self.table.name, to_item(self.key, self._record(position, cut)), ABSENT)

    def cursor_move(self, previous: str, cursor: str) -> Action:
        """Returns the write that moves the cursor, if it is still at `previous`."""
        change = Expression("SET #cursor = :cursor", cursor=cursor)
        unmoved = Expression("#cursor = :previous", previous=previous)
        return actions.update(self.table.name, self.key, change, unmoved)

    def listing_of(self, cursors: Collection[int]) -> Action:
        """Returns the write that lists some cursors of `state/cursors.py`, unless the item is sealed."""
        change = Expression("ADD #cursors :numbers", numbers=set(cursors))
        is_open = Expression("attribute_exists(#PK) AND attribute_not_exists(#sealed)")
        return actions.update(self.table.name, self.key, change, is_open)

    # Calls of its own.

    async def read(self) -> CheckpointRecord | None:
        return await self.table.get(self.key, CheckpointRecord)

    async def is_current(self) -> bool:
        """Whether the lane is still open, in the projection's latest generation."""
        latest = await read_projection(self.table, self.state.name)
        unfinished = latest.generation == self.state.generation and not latest.has_finished(self.shard)
        return unfinished and await self.read() is not None

    async def open(self) -> CheckpointRecord:
        """Returns the checkpoint, and creates one at the shard's start if there is none."""
        while True:
            checkpoint = await self.read()
            if checkpoint is not None:
                return checkpoint
            unfinished = while_unfinished(self.state, self.shard)
            guard = actions.check(self.table.name, projection_key(self.state.name), unfinished)
            try:
                await self.table.dynamo.transact([guard, self.creation(Position())])
            except ConditionFailed as failed:
                if 0 in failed.items:  # the guard; or else another worker has just created the item
                    raise Superseded("the lane is finished, or its generation is") from None
            else:
                return self._record(Position())

    async def advance(self, position: Position) -> None:
        """Stores a checkpoint, unless another worker has stored a later one."""
        item = to_item({}, self._record(position))
        del item["cursor"], item["cut"]
        forward = Expression("#order <= :order", order=item["order"]["S"])
        update = actions.update(self.table.name, self.key, actions.assignment(item), forward)
        try:
            await self.table.dynamo.write(update)
        except ConditionFailed as failed:
            if failed.items[0] is None:
                raise Superseded("the lane item is gone") from None

    async def announce_floor(self, revision_floor: int) -> None:
        """Raises the floor that `guard_knowing` checks."""
        change = Expression("SET #revision_floor = :floor", floor=revision_floor)
        rises = Expression("attribute_exists(#PK) AND NOT #revision_floor > :floor")
        await self.table.try_update(self.key, change, rises)

    async def finish(self) -> None:
        """Marks the shard as finished in the projection's item, and deletes this one."""
        change = Expression("ADD #finished :shards", shards={self.shard})
        unfinished = while_unfinished(self.state, self.shard)
        marking = actions.update(self.table.name, projection_key(self.state.name), change, unfinished)
        deletion = actions.delete(self.table.name, self.key, _NO_CURSORS)
        while True:
            try:
                return await self.table.dynamo.transact([marking, deletion])
            except ConditionFailed as failed:
                if 0 in failed.items:
                    return None
            await _remove_cursors(self.table, self.key)  # before a child shard can start

    async def halt(self, halt: Halt, seen_from: Position) -> None:
        """Halts the projection, unless another worker has taken this lane further than we came."""
        no_further = self.check(Expression("#order <= :order", order=_order(seen_from)))
        with suppress(ConditionFailed):
            await self.table.dynamo.transact([no_further, halt_update(self.table, self.state, halt)])

    def _record(self, position: Position, cut: str = "") -> CheckpointRecord:
        return CheckpointRecord(
            projection_name=self.state.name,
            projection_schema_version=self.state.schema_version,
            log_position=position.token,
            builder_id=self.builder,
            created_at=timestamp(self.table.now()),
            shard=self.shard,
            position=position,
            order=_order(position),
            cut=cut,
        )


def _order(position: Position) -> str:
    return f"{padded(position.sequence)}:{int(position.complete_to):012}"
