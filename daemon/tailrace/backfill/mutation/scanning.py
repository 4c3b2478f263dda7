"""Filling the `ViewScan`s of several views, from one scan of each table."""

from collections.abc import Sequence
from functools import partial

import anyio

from tailrace.app import App
from tailrace.backfill.mutation.view_scan import ViewScan
from tailrace.dynamo import reads
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.tables import describe_table
from tailrace.plan.entities import TablePlan
from tailrace.state.leases import BuildProgress
from tailrace.state.mutation_records import MutationFootprint
from tailrace.state.stored_tables import table_of_rows
from tailrace.state.table import StateTable


async def find_tables(app: App, scans: Sequence[ViewScan]) -> dict[str, TablePlan]:
    """Returns the tables that may hold the views' sources or rows, by their real names."""
    tables: dict[str, TablePlan] = {}
    for scan in scans:
        view = scan.rows.definition
        tables |= {table.name: table for table in (*view.tables, view.table)}
    for scan in scans:
        for former in scan.former:
            name = _table_of(app, scan, former)
            if name not in tables and await describe_table(app.dynamo, name):
                tables[name] = former.key.layout(name)
    return tables


def _table_of(app: App, scan: ViewScan, former: MutationFootprint) -> str:
    view = scan.rows.view
    return table_of_rows(former, app.plan, view.name, app.settings.tables) or view.table.name


async def scan_anchors(table: StateTable, scans: Sequence[ViewScan], segments: int) -> None:
    """Scans the state table. Call it before `scan_rows`, so that each anchor's row is older than that."""

    async def receive(page: ScanPage) -> None:
        for scan in scans:
            scan.add_anchors(table.name, page)

    await reads.scan(table.dynamo, table.schema, segments, receive)


async def scan_rows(
    app: App,
    table: StateTable,
    scans: Sequence[ViewScan],
    tables: dict[str, TablePlan],
    progress: BuildProgress,
) -> None:
    """Scans the `tables` for the views' sources and rows, and for what earlier definitions left."""

    async def receive(layout: TablePlan, page: ScanPage) -> None:
        for scan in scans:
            await scan.add_sources(layout, page)
            scan.add_rows(layout, page)
            for former in scan.former:
                if _table_of(app, scan, former) == layout.name:
                    scan.add_leftovers(former, layout, page)
            await anyio.lowlevel.checkpoint()
        progress.done += len(page)
        progress.total = max(progress.total, progress.done)

    for layout in tables.values():
        await reads.scan(table.dynamo, layout, app.settings.scan_segments, partial(receive, layout))
