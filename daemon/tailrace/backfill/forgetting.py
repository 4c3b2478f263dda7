"""Forgetting what the daemon keeps for a projection, and finding the retained values that would go too."""

from tailrace.backfill.retained_rows import matching_rows, may_come_to_retain
from tailrace.backfill.waiting import wait_for_old_commits
from tailrace.dynamo import actions, reads
from tailrace.dynamo.reads import ScanPage
from tailrace.plan.definition_text import PARENT_PART
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import CascadePlan, Projection, ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rows.examples import Examples
from tailrace.rows.purging import RowFinder
from tailrace.state.checkpoints import retire_lanes
from tailrace.state.dead_letters import DeadLetterQueue
from tailrace.state.entry_keys import entries_prefix, tombstones_prefix
from tailrace.state.footprints import Footprint
from tailrace.state.generations import forget
from tailrace.state.keys import (
    empty_shadows_partition,
    intents_partition,
    receipts_prefix,
    results_key,
    shadow_prefix,
    state_key,
    top_index_prefix,
)
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import StateTable
from tailrace.state.value_keys import expiry_partition, values_prefix

_SCAN_SEGMENTS = 4


async def find_retaining_rows(finder: RowFinder, name: str, footprint: Footprint) -> Examples:
    """Returns the projection's rows under the footprint that hold what the table cannot give back."""
    if not footprint.keeps_rows:
        return await matching_rows(finder, name, footprint, list(footprint.retaining), may_come_to_retain)
    found = Examples()

    async def receive(table: TablePlan, items: list[tuple[Key, Item]]) -> None:
        for key, item in items:
            if finder.is_surely_ours(footprint, table, key, item):
                found.add(table, key)

    await finder.scan(footprint, receive)
    return found


async def forget_state(table: StateTable, name: str, settle_seconds: float) -> ProjectionState:
    """Removes a projection's lanes, dead letters, receipts and results, and its rows' bookkeeping.

    Returns the state that is left.
    """
    state = await forget(table, name)
    await retire_lanes(table, state)
    await wait_for_old_commits(settle_seconds)
    letters = DeadLetterQueue(table, name)
    async for letter in letters.letters():
        await letters.close(letter)
    await letters.tallies.remove()
    prefixes = (
        top_index_prefix(name),
        shadow_prefix(name),
        values_prefix(name),
        receipts_prefix(name),
        entries_prefix(name),
        tombstones_prefix(name),
    )
    whole = (empty_shadows_partition(name), expiry_partition(name), intents_partition(name))
    await _remove_partitions(table, prefixes, whole)
    await table.dynamo.write(actions.delete(table.name, results_key(name)))
    return state


async def forget_other_kind(table: StateTable, projection: Projection, previous: ProjectionState) -> None:
    """Removes the entries and tombstones of another kind of projection that last had this one's name."""
    if previous.rows and previous.rows.has_entries:
        is_other_kind = not isinstance(projection, ViewPlan)
    else:
        is_other_kind = PARENT_PART in previous.definition and not isinstance(projection, CascadePlan)
    if is_other_kind and previous.phase != "new":
        name = projection.name
        await _remove_partitions(table, (entries_prefix(name), tombstones_prefix(name)))


async def _remove_partitions(
    table: StateTable, prefixes: tuple[str, ...], whole: tuple[str, ...] = ()
) -> None:
    async def remove(page: ScanPage) -> None:
        keys = []
        for (partition, sort), _ in page:
            if str(partition).startswith(prefixes) or partition in whole:
                keys.append(state_key(str(partition), str(sort)))
        await table.remove(keys)

    await reads.scan(table.dynamo, table.schema, _SCAN_SEGMENTS, remove)
