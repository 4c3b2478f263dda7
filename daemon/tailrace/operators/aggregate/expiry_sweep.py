"""Removing the bookkeeping of rows that have expired. The rows themselves are left to TTL."""

from collections.abc import AsyncIterator
from contextlib import suppress

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action, Expression
from tailrace.dynamo.codec import decode, encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.guarded import send_each
from tailrace.operators.aggregate.expiry_marks import same_token
from tailrace.operators.aggregate.layout import AggregateLayout
from tailrace.operators.aggregate.shadows import raise_revision_floor
from tailrace.operators.aggregate.value_counts import needs_notes
from tailrace.plan.values import Item
from tailrace.state.generations import read_projection, while_ready
from tailrace.state.keys import empty_shadows_partition, shadow_key, state_key
from tailrace.state.projection_state import ProjectionState
from tailrace.state.value_keys import (
    expiry_partition,
    expiry_sort_key,
    retaining_row_key,
    row_digest_in,
    values_partition,
)
from tailrace.tasks import chunked

_MARKS_PER_PASS = 1000
_KEYS_IN_A_PAGE = 1000


async def sweep_expired(layout: AggregateLayout, state: ProjectionState) -> None:
    """Deletes the shadow, top index, value counts and mark of each row whose time has surely passed."""
    table = layout.state_table
    due = Expression(
        "#PK = :partition AND #SK < :next",
        partition=expiry_partition(state.name),
        next=expiry_sort_key(int(table.now()) + 1),
    )
    guard = while_ready(table, state)  # a new definition may keep these rows for longer
    with suppress(ConditionFailed):
        async for marks in chunked(reads.query(table.dynamo, table.name, due), _MARKS_PER_PASS):
            # A lane that decided on a write before the rows expired then fails its guard, and decides again.
            latest = await read_projection(table, state.name)
            if latest.stage != state.stage or not await raise_revision_floor(table, latest, 0):
                return
            async for deletes in chunked(_deletes(layout, marks), TRANSACTION_ACTIONS - 1):
                await send_each(table.dynamo, table.name, guard, deletes)


async def _deletes(layout: AggregateLayout, marks: list[Item]) -> AsyncIterator[Action]:
    """Yields each mark's delete after those of its row, so that an interrupted sweep can go on."""
    table = layout.state_table
    for mark in marks:
        async for address in _bookkeeping(layout, mark):
            yield actions.delete(table.name, address)
        yield actions.delete(table.name, {"PK": mark["PK"], "SK": mark["SK"]}, same_token(mark))


async def _bookkeeping(layout: AggregateLayout, mark: Item) -> AsyncIterator[Item]:
    view = layout.view
    table = layout.state_table
    row = row_digest_in(mark["SK"]["S"])
    if layout.shadowed:
        yield encode_key(table.schema, shadow_key(view.name, row))
        yield state_key(empty_shadows_partition(view.name), row)
    if needs_notes(view):
        yield encode_key(table.schema, retaining_row_key(view.name, row))
    partitions = [values_partition(view.name, name, row) for name in view.distincts]
    partitions += decode(mark["indexes"])
    for partition in partitions:
        async for address in table.query(partition, ProjectionExpression="PK, SK", Limit=_KEYS_IN_A_PAGE):
            yield address
