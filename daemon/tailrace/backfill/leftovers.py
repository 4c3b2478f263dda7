"""Removing, before a load, what a view's earlier definitions left behind."""

from tailrace.backfill.staged_rows import StagedProjection
from tailrace.dynamo import actions
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ServiceError
from tailrace.operators.aggregate.derive import AGGREGATE_ROWS
from tailrace.operators.aggregate.layout import shadow_of
from tailrace.operators.aggregate.top_index import TOP_INDEX
from tailrace.operators.aggregate.value_counts import needs_notes
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rows.purging import Purge
from tailrace.state.entry_keys import entries_prefix
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.projection_state import ProjectionState
from tailrace.state.real_tables import tables_built_on
from tailrace.state.value_keys import (
    expiry_partition,
    member_values_prefix,
    retaining_rows_prefix,
    values_prefix,
)


def moved_from(view: ViewPlan, former: tuple[Footprint, ...]) -> list[Footprint]:
    """Returns the earlier definitions whose rows stand elsewhere."""
    footprint = footprint_of(view)
    return [one for one in former if not one.same_rows(footprint)]


def leaves_lookups(view: ViewPlan, former: tuple[Footprint, ...]) -> bool:
    """Whether an earlier definition looked up a field where the view's own lookups will not check it."""
    is_dropped = any(name not in view.looked_up for one in former for name in one.looked_up)
    return is_dropped or any(one.looked_up for one in moved_from(view, former))


async def remove_old_rows(
    purge: Purge, staged: StagedProjection, view: ViewPlan, former: tuple[Footprint, ...]
) -> list[str]:
    """Deletes the rows under the view's earlier keys. Returns a note on each kind that it had to leave."""
    moved = moved_from(view, former)
    if not moved:
        return []
    copy_rows = await staged.expected_keys(COPY_ROWS)

    def still_wanted(table: str, key: Key) -> bool:
        # A copy row is replaced whole, so it can stay until then.
        return table == view.table.name and key in copy_rows

    notes = []
    for footprint in moved:
        try:
            await purge.remove(footprint, still_wanted)
        except ServiceError as error:
            table = purge.finder.table_of(footprint)
            if error.code != "AccessDeniedException" or table == view.table.name:
                raise
            notes.append(f"its earlier rows stay in table {table}, which it may no longer write")
    if purge.unknown.count:
        notes.append(
            purge.unknown.sentence("under its earlier key it could not tell whose they are, and left")
        )
    return notes


def rows_in_former_home(view: ViewPlan, before: Footprint | None, plan: Plan) -> list[str]:
    """Returns a note if the view has gone with its sources to another table, which counts as no move."""
    if before is None or not before.same_rows(footprint_of(view)):
        return []
    left = [table for table in plan.tables if table.declared == before.home and table != view.table]
    return [f"its earlier rows stay in table {table.name}, where its sources were" for table in left]


def rows_in_replaced_table(view: ViewPlan, previous: ProjectionState) -> list[str]:
    """Returns a note if its table has another real name than at the last build."""
    former = tables_built_on(view, previous).get(view.table.declared, view.table.name)
    return [] if former == view.table.name else [f"its earlier rows stay in table {former}"]


async def remove_old_bookkeeping(purge: Purge, staged: StagedProjection, view: ViewPlan) -> None:
    """Deletes the bookkeeping in the state table that the load would not come across."""
    former = staged.state.former
    if not any(footprint.storage.is_folded or footprint.has_entries for footprint in former):
        return
    moved = bool(moved_from(view, former))
    top_index = await staged.expected_keys(TOP_INDEX)
    rows = await staged.expected_keys(AGGREGATE_ROWS) if moved else None
    kept_values = tuple(member_values_prefix(view.name, name) for name in view.distincts)
    if needs_notes(view) and not moved:
        kept_values += (retaining_rows_prefix(view.name),)

    def is_wanted(key: Key, item: Item) -> bool:
        partition = str(key[0])
        if partition == expiry_partition(view.name):
            return False  # its time may be an earlier function's. The load marks each row anew
        if partition.startswith(entries_prefix(view.name)):
            return view.has_entries
        if partition.startswith(values_prefix(view.name)):
            return partition.startswith(kept_values)
        if "of" not in item:
            return key in top_index
        has_shadows = view.storage.has_shadows and bool(view.stream_aggregates)
        return has_shadows and (rows is None or shadow_of(item) in rows)

    async def receive(table: TablePlan, items: list[tuple[Key, Item]]) -> None:
        unwanted = [key for key, item in items if not is_wanted(key, item)]
        await purge.send([actions.delete(table.name, encode_key(table, key)) for key in unwanted])

    await purge.finder.scan_bookkeeping(view.name, receive)
