"""`--from-export`: which tables a command needs an export of, and which projections cannot use one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from tailrace.admin.commands import Command
from tailrace.admin.table_roles import tables_needed, tables_read
from tailrace.admin.wording import counted
from tailrace.app import App
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.export.finding import ExportFinder
from tailrace.backfill.export.s3 import S3, open_s3
from tailrace.backfill.export.uri import Folder
from tailrace.errors import UsageError
from tailrace.operators.mutation.rows import client_keeps
from tailrace.plan.projections import Projection
from tailrace.state.checkpoints import timestamp
from tailrace.state.fleet import Fleet, read_fleet
from tailrace.state.table import NoStateTable

Purpose = Literal["rebuild", "verify"]


@asynccontextmanager
async def opened_exports(
    app: App, folders: Sequence[Folder], purpose: Purpose
) -> AsyncIterator[Exports | None]:
    """Gives the exports for the length of the block, or None if no folder is given."""
    if not folders:
        yield None
        return
    async with open_s3() as s3:
        yield await choose_exports(app, s3, folders, purpose)


async def choose_exports(app: App, s3: S3, folders: Sequence[Folder], purpose: Purpose) -> Exports:
    """Returns an export of every table that the selected projections read, or raises. It writes nothing."""
    readers = await _those_that_read_items(app, purpose)
    if not readers:
        raise UsageError(f"this {purpose} reads no table's items; leave out --from-export")
    obstacles = {one.name: why for one in readers if (why := _obstacle(one, purpose))}
    if obstacles:
        causes = "; ".join(f"{name} {why}" for name, why in obstacles.items())
        fix = f"run `tailrace {purpose} {' '.join(obstacles)}` without --from-export"
        raise UsageError(f"{causes}. So {fix}{_or_name_others(readers, list(obstacles), 'and', purpose)}")

    needed = tables_read(app.plan, readers)
    touched = tables_needed(app.plan, readers)
    found = await ExportFinder(app, s3, needed, useful=touched).find(folders)
    if lacking := [table.name for table in needed if table.name not in found]:
        held_up = [one.name for one in readers if any(table.name in lacking for table in one.tables)]
        raise UsageError(
            f"no export was given of table {' or '.join(lacking)}, which {', '.join(held_up)} must read; add "
            f"a --from-export for each table{_or_name_others(readers, held_up, 'or', purpose)}"
        )
    return Exports(s3, found, app.settings.scan_segments)


def describe_exports(exports: Exports | None) -> list[str]:
    """Returns a line for each export that is used."""
    return [
        f"{export.table}: from the export in {export.uri}, as of {timestamp(export.time)}: "
        f"{counted(export.count, 'item')} in {counted(len(export.files), 'file')}"
        for export in (exports.by_table.values() if exports else ())
    ]


async def _those_that_read_items(app: App, purpose: Purpose) -> list[Projection]:
    command = Command(app)
    projections = await command.chosen()
    if purpose == "verify":
        return [projection for projection in projections if app.can_verify(projection)]
    try:
        fleet = await read_fleet(app.unopened_state())
    except NoStateTable:
        fleet = Fleet()
    return [one for one in projections if command.options.scans(one, fleet.state(one.name))]


def _obstacle(projection: Projection, purpose: Purpose) -> str:
    if projection.source == "outbox":
        return "follows the outbox, which does not keep the changes since an export"
    if purpose == "rebuild" and client_keeps(projection):
        return "has mutation members, which only a scan can rebuild"
    return ""


def _or_name_others(readers: list[Projection], left_out: list[str], joint: str, purpose: Purpose) -> str:
    """Returns the end of a refusal, which shows the command for the projections that can go ahead."""
    others = [projection.name for projection in readers if projection.name not in left_out]
    if not others:
        return ""
    return f", {joint} name the others: `tailrace {purpose} {' '.join(others)} --from-export S3_URI`"
