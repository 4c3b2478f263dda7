"""`tailrace status`: read from the state table, so it needs no running worker."""

import sys
from contextlib import suppress

import click
import msgspec

from tailrace.admin.status.fan_outs import describe_fan_outs
from tailrace.admin.status.reading import read_status, watch_status
from tailrace.admin.status.report import ProjectionStatus, Status
from tailrace.admin.wording import counted, describe_progress, short_duration
from tailrace.cli.invocation import Interrupted, Invocation, run_to_end, with_invocation
from tailrace.cli.terminal import columns, say

_WATCH_SECONDS = 2
_PROJECTION_HEADINGS = ("PROJECTION", "STATE", "SOURCE", "GENERATION", "LAG", "DEAD LETTERS", "DRIFT")
_LANE_HEADINGS = ("PROJECTION", "TABLE", "SHARD", "OWNER", "CHECKPOINT", "LAG", "RECORDS BEHIND")


@click.command()
@click.option("--json", "json", is_flag=True, help="Print one JSON object; with --watch, one a line.")
@click.option("--watch", is_flag=True, help=f"Show it again every {_WATCH_SECONDS} seconds, until Ctrl-C.")
@with_invocation
def status(invocation: Invocation, json: bool, watch: bool) -> None:
    """Show owners, checkpoints, lag and dead letters."""
    if watch:
        with suppress(Interrupted):
            run_to_end(_watch(invocation, json))
    else:
        run_to_end(_show_once(invocation, json))


async def _show_once(invocation: Invocation, json: bool) -> None:
    async with invocation.opened() as app:
        _show(await read_status(app), json)


async def _watch(invocation: Invocation, json: bool) -> None:
    async with invocation.opened() as app:
        async for report in watch_status(app, _WATCH_SECONDS):
            if sys.stdout.isatty() and not json:
                click.clear()
            _show(report, json)


def _show(report: Status, json: bool) -> None:
    if json:
        say(msgspec.json.encode(report).decode())
        return
    several = len(report.tables) > 1
    workers = counted(len(report.workers), "worker")
    lines = [f"{'tables' if several else 'table'} {report.table}, state in {report.state_table}, {workers}"]
    if report.problem:
        lines.append(report.problem)
    projections = report.projections
    for section in (_projection_table(projections), _notes(projections), _lane_table(projections, several)):
        if section:
            lines += ["", *section]
    say(*lines)


def _projection_table(projections: list[ProjectionStatus]) -> list[str]:
    headings: list[object] = list(_PROJECTION_HEADINGS)
    rows = [_projection_row(projection) for projection in projections]
    if any(projection.mutation_members for projection in projections):
        headings.append("MUTATION MEMBERS")
        for row, projection in zip(rows, projections, strict=True):
            row.append(projection.mutation_members or "-")
    return columns([headings, *rows])


def _projection_row(projection: ProjectionStatus) -> list[object]:
    state: str = projection.state
    if projection.build:
        state += f" ({describe_progress(projection.build)})"
    if projection.slow:
        state += ", slow"
    lag = "-"
    if projection.shards:
        lag = short_duration(projection.lag_seconds)
    return [
        projection.name,
        state,
        projection.source,
        projection.generation or "-",
        lag,
        projection.dead_letters,
        _number_or_dash(projection.drift_rows),
    ]


def _notes(projections: list[ProjectionStatus]) -> list[str]:
    reasons = []
    notes = []
    holders = []
    for projection in projections:
        if projection.reason:
            reasons.append(f"{projection.name}: {projection.reason}")
        if projection.slow:
            reasons.append(f"{projection.name} is slow: {projection.slow}")
        if projection.fan_outs_under_way:
            notes.append(f"{projection.name}: {describe_fan_outs(projection)}")
        if projection.note:
            notes.append(f"{projection.name}: {projection.note}")
        if projection.holds_outbox:
            holders.append(f"{projection.name}: it keeps drained outbox rows from being deleted")
    return reasons + notes + holders


def _lane_table(projections: list[ProjectionStatus], with_tables: bool) -> list[str]:
    rows: list[list[object]] = []
    for projection in projections:
        for lane in projection.shards:
            lag = short_duration(lane.lag_seconds)
            behind = _number_or_dash(lane.lag_records)
            rows.append(
                [projection.name, lane.table, lane.shard, lane.owner or "-", lane.checkpoint, lag, behind]
            )
    if not rows:
        return []
    rows.insert(0, list(_LANE_HEADINGS))
    return columns(rows if with_tables else [[name, *rest] for name, _, *rest in rows])


def _number_or_dash(number: int | None) -> str:
    if number is None:
        return "-"
    return f"{number:,}"
