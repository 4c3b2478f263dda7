"""Taking the daemon's members off a view that has moved wholly to mutation mode."""

import msgspec

from tailrace.app import App
from tailrace.backfill.forgetting import find_retaining_rows, forget_state
from tailrace.backfill.refusals.ownership import finder_for
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import encode_key
from tailrace.plan.definitions import alike_but_for_mode
from tailrace.plan.entities import REVISION, STAMP, TOO_BIG, TablePlan
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rows.layout import RowLayout
from tailrace.rows.purging import Purge, holds_lookups, without_lookups
from tailrace.state.fleet import Fleet
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.generations import update_fields, while_latest
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import StateTable


async def retire_stream_members(
    app: App, table: StateTable, fleet: Fleet, view: ViewPlan, reset: bool
) -> None:
    """Removes the daemon's part of the view, unless that would lose retained values without `reset`."""
    state = fleet.state(view.name)
    old = state.rows
    if old:
        finder = finder_for(app, table, fleet, view.name)
        if not reset:
            lost = await find_retaining_rows(finder, view.name, _not_continued(view, state, old))
            if lost.count:
                return
        purge = Purge(finder, while_latest(table, state))
        stay_copy_rows = view.copy is not None and not old.storage.is_folded
        if not old.same_rows(footprint_of(view)):
            await purge.remove(old)
        elif not stay_copy_rows:
            await _strip_stream_members(purge, view, old)
    forgotten = await forget_state(table, view.name, app.settings.settle_seconds)
    await update_fields(table, forgotten, footprint=None)


def _not_continued(view: ViewPlan, state: ProjectionState, old: Footprint) -> Footprint:
    """Returns the old footprint without the retained values that the client goes on with.

    It goes on with a member that changes only its mode, if its whole value is on the row.
    """
    if not old.same_rows(footprint_of(view)) or old.storage.has_shadows:
        return old
    continued = alike_but_for_mode(state.built_from, view)
    return msgspec.structs.replace(
        old,
        retaining=tuple(name for name in old.retaining if name not in continued),
        keeps_rows=old.keeps_rows and "rows" not in continued,
    )


async def _strip_stream_members(purge: Purge, view: ViewPlan, old: Footprint) -> None:
    """Removes the attributes that the view has lost. A bare stamp stays, by which the client knows a row."""
    finder = purge.finder
    table = finder.state
    kept = {*view.written_attributes, *view.key.attributes}
    gone = [name for name in old.attributes if name not in kept]
    change = actions.assignment(RowLayout(view, table).stamp, [*gone, REVISION, TOO_BIG])
    stamped = Expression("#stamp.#e = :epoch", {"stamp": STAMP}, epoch=table.epoch)

    async def receive(layout: TablePlan, items: list[tuple[Key, Item]]) -> None:
        ours = [key for key, item in items if finder.is_surely_ours(old, layout, key, item)]
        writes = [actions.update(layout.name, encode_key(layout, key), change, stamped) for key in ours]
        await purge.send(writes)
        await purge.send(
            [without_lookups(old, layout, key) for key, item in items if holds_lookups(old, item)]
        )

    await finder.scan(old, receive)
