"""Creating the outbox, and having it take the attributes and the tables that a set of models reads."""

from contextlib import suppress

from tailrace import backoff
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.errors import ConditionFailed
from tailrace.plan.projections import Plan
from tailrace.sources import outbox_rows as rows
from tailrace.sources.outbox import ID_PREFIX, Outbox, find_outbox
from tailrace.sources.outbox_attributes import carried_attributes
from tailrace.state.fleet import read_fleet
from tailrace.state.stored_tables import first_table
from tailrace.state.table import ABSENT, StateTable
from tailrace.tasks import for_each

_WRITES_AT_ONCE = 16


async def open_outbox(table: StateTable, plan: Plan, buckets: int, as_client: bool = False) -> Outbox:
    """Creates the outbox if there is none, and has every head ask for what these models read.

    Writers carry what the head asks for, so one with older models leaves out nothing that newer ones need.
    """
    attributes = carried_attributes(plan)
    tables = frozenset(source.name for source in plan.source_tables)
    # A client that knows one table may have only a part of the models.
    may_know_first_table = len(tables) > 1 or not as_client
    while True:
        outbox = await find_outbox(table.dynamo, table.name, plan)
        with suppress(ConditionFailed):
            if outbox is None:
                await _create(table, buckets)
            elif not attributes <= outbox.carry:
                await _add(outbox, "carry", attributes)
            elif not tables <= outbox.named_tables:
                await _add(outbox, "tables", tables)
            elif may_know_first_table and not outbox.first_table_is_stored:
                may_know_first_table = await _store_first_table(table, plan, outbox)
            else:
                return outbox


async def _create(table: StateTable, buckets: int) -> None:
    meta = encode_item({"v": rows.FORMAT, "id": ID_PREFIX + backoff.token(), "buckets": buckets})
    await table.dynamo.write(actions.put(table.name, rows.META_KEY | meta, ABSENT))


async def _store_first_table(table: StateTable, plan: Plan, outbox: Outbox) -> bool:
    """Stores, once, which table is meant by the rows that name none. Returns False if it cannot tell."""
    fleet = await read_fleet(table)
    followers = {state.name: state.log for state in fleet.projections.values() if state.log == outbox.id}
    if len(plan.source_tables) == 1 and followers and followers.keys().isdisjoint(plan.projections):
        return False
    first = first_table(plan, table.name, fleet.first_release_logs | followers)
    change = Expression("SET #first_table = if_not_exists(#first_table, :n)", n=first.name if first else "")
    await _update_description(outbox, change)
    return True


async def _add(outbox: Outbox, attribute: str, names: frozenset[str]) -> None:
    """Adds names to a set in each head, and creates the heads that are missing."""
    change = Expression(
        "SET #head = if_not_exists(#head, :zero), #outbox = :id ADD #set :names",
        {"set": attribute},
        zero=0,
        id=outbox.id,
        names=names,
    )
    heads = [rows.head_key(bucket) for bucket in range(outbox.buckets)]
    updates = [actions.update(outbox.state_table, head, change) for head in heads]
    await for_each(updates, outbox.dynamo.write, _WRITES_AT_ONCE)
    # Last, since it tells everyone that the heads are done.
    await _update_description(outbox, Expression("ADD #set :names", {"set": attribute}, names=names))


async def _update_description(outbox: Outbox, change: Expression) -> None:
    same_outbox = Expression("#id = :id", id=outbox.id)
    await outbox.dynamo.write(actions.update(outbox.state_table, rows.META_KEY, change, same_outbox))
