"""Removing the bookkeeping of rows that have expired. The rows themselves are left to TTL."""

from collections.abc import AsyncIterator
from contextlib import suppress

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.guarded import send_each
from tailrace.operators.aggregate.expiry_marks import same_token
from tailrace.operators.aggregate.layout import AggregateLayout, shadow_of
from tailrace.operators.aggregate.shadows import raise_revision_floor
from tailrace.operators.aggregate.value_counts import needs_notes
from tailrace.plan.projections import Top
from tailrace.plan.values import Item, Key, digest
from tailrace.state.generations import read_projection, while_ready
from tailrace.state.keys import empty_shadows_partition, state_key, top_index_partition
from tailrace.state.projection_state import ProjectionState
from tailrace.state.value_keys import expiry_partition, expiry_sort_key, retaining_row_key, values_partition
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
        async for address in _bookkeeping(layout, shadow_of(mark)):
            yield actions.delete(table.name, address)
        yield actions.delete(table.name, {"PK": mark["PK"], "SK": mark["SK"]}, same_token(mark))


async def _bookkeeping(layout: AggregateLayout, row: Key) -> AsyncIterator[Item]:
    view = layout.view
    table = layout.state_table
    if layout.shadowed:
        yield layout.fold_key(row)
        yield state_key(empty_shadows_partition(view.name), digest(*row))
    if needs_notes(view):
        yield encode_key(table.schema, retaining_row_key(view.name, row))
    partitions = [values_partition(view.name, name, row) for name in view.distincts]
    for top in view.stream_aggregates:
        if isinstance(top, Top) and top.refill_from != "none":
            partitions.append(top_index_partition(view.name, top.attribute, row))
    for partition in partitions:
        async for address in table.query(partition, ProjectionExpression="PK, SK", Limit=_KEYS_IN_A_PAGE):
            yield address
