"""Sweeping empty shadows away, and what lanes must know so that they can be made again safely.

A shadow's watermarks stop replays, and its revision stops late writes. So one goes only once the
checkpoints have passed its watermarks, and only after the projection's revision floor has risen above its
revision. A lane that learns of a higher floor reads its checkpoint again, and skips what that has passed.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from tailrace import backoff
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import encode, encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.images import image_of
from tailrace.dynamo.reads import ScanPage
from tailrace.errors import Superseded
from tailrace.operators.aggregate.expiry_marks import same_token
from tailrace.operators.aggregate.layout import AggregateLayout, shadow_of
from tailrace.operators.aggregate.lost_values import applied_to_retained
from tailrace.operators.aggregate.row_state import RowState
from tailrace.plan.entities import REVISION
from tailrace.plan.projections import Storage
from tailrace.plan.values import Item, Key, digest
from tailrace.state.checkpoints import LaneItem, read_checkpoints
from tailrace.state.generations import raise_to, read_projection, update_fields
from tailrace.state.keys import empty_shadows_partition, shadow_key, shadow_prefix, state_key
from tailrace.state.projection_state import Progress, ProjectionState
from tailrace.state.table import StateTable
from tailrace.tasks import chunked, for_each

_WRITES_AT_ONCE = 8
_SHADOWS_PER_PASS = 5000


class KnownFloor(NamedTuple):
    """The projection's revision floor, as one lane last read it."""

    revision: int
    checkpoint: int  # the lane's, read after the floor


async def learn_floor(lane: LaneItem) -> KnownFloor:
    state = await read_projection(lane.table, lane.state.name)
    checkpoint = await lane.read()
    if checkpoint is None:
        raise Superseded("the lane item is gone")
    return KnownFloor(state.revision_floor, checkpoint.position.sequence)


async def mark_empty(layout: AggregateLayout, keys: Iterable[Key], at_once: int = _WRITES_AT_ONCE) -> None:
    """Lists these rows' shadows for the next sweep. A mark's token tells it of one that is listed anew."""
    table = layout.state_table
    partition = empty_shadows_partition(layout.view.name)
    puts = []
    for key in keys:
        mark = state_key(partition, digest(*key)) | {"token": encode(backoff.token())}
        puts.append(actions.put(table.name, mark))
    await for_each(puts, table.dynamo.write, at_once)


async def sweep(layout: AggregateLayout, state: ProjectionState) -> None:
    """Deletes the marked shadows that are still empty, and that no replay can reach."""
    table = layout.state_table
    if state.build is None and not state.shadows_marked:
        await _mark_by_scan(layout)
        await update_fields(table, state, shadows_marked=True)
    async for marks in chunked(table.query(empty_shadows_partition(state.name)), _SHADOWS_PER_PASS):
        await _sweep_marked(layout, marks)


async def _mark_by_scan(layout: AggregateLayout) -> None:
    """Marks the empty shadows of the first release, which kept no list of them."""
    table = layout.state_table
    prefix = shadow_prefix(layout.view.name)

    async def mark(page: ScanPage) -> None:
        shadows = [msgspec.json.decode(raw) for key, raw in page if str(key[0]).startswith(prefix)]
        await mark_empty(layout, [shadow_of(item) for item in shadows if layout.decode_row(item).blank])

    await reads.scan(table.dynamo, table.schema, 1, mark)


async def _sweep_marked(layout: AggregateLayout, listed: list[Item]) -> None:
    """Sweeps one page of marks. All the mappings here are by a shadow's key in the state table."""
    table = layout.state_table
    marks = {shadow_key(layout.view.name, mark["SK"]["S"]): mark for mark in listed}
    addresses = [encode_key(table.schema, address) for address in marks]
    shadows = await reads.get_many(table.dynamo, table.schema, addresses)
    rows = {address: layout.decode_row(item) for address, item in shadows.items()}
    blank = {address: shadow_of(shadows[address]) for address, row in rows.items() if row.blank}
    unneeded = await _without_owner(layout, blank)

    state = await read_projection(table, layout.view.name)
    if state.phase != "ready":
        return
    progress = await _stored_progress(table, state)
    due = [address for address in unneeded if _is_beyond_replay(rows[address], state, progress)]
    if due:
        highest_revision = max(rows[address].revision for address in due)
        if not await raise_revision_floor(table, state, highest_revision):
            return

    async def remove(address: Key) -> None:
        unchanged = Expression("#revision = :was", {"revision": REVISION}, was=rows[address].revision)
        with suppress(ConditionFailed):
            await table.dynamo.write(actions.delete(table.name, encode_key(table.schema, address), unchanged))
            await _unmark(table, marks[address])

    await for_each(due, remove, _WRITES_AT_ONCE)
    stale_marks = [mark for address, mark in marks.items() if address not in unneeded]
    await for_each(stale_marks, lambda mark: _unmark(table, mark), _WRITES_AT_ONCE)


async def _unmark(table: StateTable, mark: Item) -> None:
    with suppress(ConditionFailed):
        await table.dynamo.write(
            actions.delete(table.name, {"PK": mark["PK"], "SK": mark["SK"]}, same_token(mark))
        )


async def _without_owner(layout: AggregateLayout, row_keys: dict[Key, Key]) -> dict[Key, Key]:
    """Returns those of the shadows, each with its row's key, that no owner needs."""
    view = layout.view
    if view.storage is not Storage.EMBEDDED:
        return row_keys
    addresses = [layout.row_key(key) for key in row_keys.values()]
    items = await reads.get_many(layout.state_table.dynamo, view.table, addresses)
    owners = {key for key, item in items.items() if image_of(view.rows, key, item) is not None}
    return {address: key for address, key in row_keys.items() if key not in owners}


async def _stored_progress(table: StateTable, state: ProjectionState) -> Progress:
    checkpoints = await read_checkpoints(table, state)
    positions = {shard: checkpoint.position for shard, checkpoint in checkpoints.items()}
    return Progress(state.floor, state.finished, positions)


def _is_beyond_replay(row: RowState, state: ProjectionState, progress: Progress) -> bool:
    """Returns whether the checkpoints have passed every record that the row has applied."""
    floor, watermarks = applied_to_retained(row)
    if row.generation != state.generation or floor > progress.floor:
        return False
    return all(progress.has_passed(shard, sequence) for shard, sequence in watermarks.items())


async def raise_revision_floor(table: StateTable, state: ProjectionState, highest_revision: int) -> bool:
    """Raises the revision floor and tells each lane. Returns whether shadows below it may be deleted."""
    floor = max(highest_revision, state.revision_floor + 1)
    if not await raise_to(table, state, "revision_floor", floor):
        return False
    # Listed after that write, since a lane that opens later reads the floor by itself.
    lanes = [LaneItem(table, state, shard, "") for shard in await read_checkpoints(table, state)]
    await for_each(lanes, lambda lane: lane.announce_floor(floor), _WRITES_AT_ONCE)
    return await raise_to(table, state, "swept_revision", floor)
