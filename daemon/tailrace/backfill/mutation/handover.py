"""Handing a view that changes mode between the daemon and the client, so that no change counts twice."""

from tailrace.app import App
from tailrace.backfill.mutation.definitions import mutation_footprint
from tailrace.backfill.mutation.dropping import find_client_part
from tailrace.backfill.mutation.stream_retirement import retire_stream_members
from tailrace.backfill.refusals.ownership import finder_for
from tailrace.backfill.refusals.retained import loses_retained
from tailrace.errors import Superseded
from tailrace.operators.mutation.rows import MutationRows, client_keeps
from tailrace.plan.definitions import alike_but_for_mode
from tailrace.plan.projections import ViewPlan
from tailrace.state.anchors import remove_anchors
from tailrace.state.fleet import Fleet, read_fleet
from tailrace.state.generations import read_projection
from tailrace.state.mutation_records import (
    BUILT,
    MutationRecord,
    read_record,
    read_records,
    store_record,
)
from tailrace.state.notices import wait_for_clients
from tailrace.state.table import StateTable


class HandoverPending(Superseded):
    """The daemon may still be writing what the client is to keep."""


async def hand_over(app: App, reset: bool = False) -> None:
    """Retires the daemon's or the client's part of each view whose newer definition has no use for it."""
    views = [view for view in app.projections if isinstance(view, ViewPlan)]
    if not views:
        return
    table = await app.state()
    records = await read_records(table)
    for view in views:
        record = records.get(view.name)
        if record and _has_left_client(view, record) and view.schema_version > record.schema_version:
            await _retire_client_part(app, table, view, record, reset)
    if all(view.streamed for view in views):
        return
    fleet = await read_fleet(table)
    for view in views:
        if awaits_retirement(view, fleet):
            await retire_stream_members(app, table, fleet, view, reset)


def _has_left_client(view: ViewPlan, record: MutationRecord) -> bool:
    """Returns whether the record has members for the client, and the view has none."""
    return bool(record.sources) and not client_keeps(view)


async def _retire_client_part(
    app: App, table: StateTable, view: ViewPlan, record: MutationRecord, reset: bool
) -> None:
    """Stops clients from keeping the view, unless that would lose retained values without `reset`."""
    state = await read_projection(table, view.name)
    built_by_daemon = state.schema_version >= view.schema_version
    if not reset and not built_by_daemon and await lost_by_handover(app, table, view):
        return
    # A record of no members stays, which stops clients that still have the old models.
    await store_record(table, MutationRecord(view.name, BUILT, view.schema_version), record)
    await wait_for_clients(table)
    await remove_anchors(table, view.name)


async def lost_by_handover(app: App, table: StateTable, view: ViewPlan) -> bool:
    """Returns whether the client has retained values of the view that the daemon cannot adopt."""
    record = await read_record(table, view.name)
    if record is None or not _has_left_client(view, record):
        return False
    old = record.footprint
    same_place = old.same_place(mutation_footprint(MutationRows(view)))
    continued = alike_but_for_mode(record.built_from, view)
    history_continues = not old.keeps_history or "rows" in continued
    adoptable = same_place and continued.issuperset(old.retained) and history_continues
    finder = finder_for(app, table, Fleet(), view.name)
    client_part = await find_client_part(app, finder, view.name)
    lost = await client_part.retained(purge=not adoptable)
    return lost.count > 0


def handover_obstacle(view: ViewPlan, fleet: Fleet) -> HandoverPending | None:
    """Returns why the client's part of a view cannot be built yet, or None if it can."""
    state = fleet.state(view.name)
    if not view.streamed and _is_declared_by_a_worker(view, fleet):
        return HandoverPending("workers with other models still keep it in stream mode; stop them first")
    if awaits_retirement(view, fleet):
        return HandoverPending(loses_retained(view.name, "what the daemon has kept beyond the table"))
    if view.streamed and state.phase != "new" and state.schema_version < view.schema_version:
        return HandoverPending("its mutation members wait for the rebuild of its stream members")
    return None


def awaits_retirement(view: ViewPlan, fleet: Fleet) -> bool:
    """Returns whether the daemon's members are left over. After `hand_over`, those hold retained values."""
    state = fleet.state(view.name)
    outdated = state.phase != "new" and view.schema_version >= state.schema_version
    return outdated and not view.streamed and not _is_declared_by_a_worker(view, fleet)


def _is_declared_by_a_worker(view: ViewPlan, fleet: Fleet) -> bool:
    return any(view.name in beat.projection_health for beat in fleet.live)
