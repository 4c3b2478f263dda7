"""Dropping a projection: forgetting its state, and removing its rows if the user asks."""

from dataclasses import dataclass

import msgspec

from tailrace.app import App
from tailrace.backfill.forgetting import find_retaining_rows, forget_state
from tailrace.backfill.mutation.dropping import ClientPart, find_client_part
from tailrace.backfill.refusals.ownership import finder_for
from tailrace.backfill.spill import open_spill
from tailrace.backfill.waiting import wait_for_old_lanes
from tailrace.errors import SetupError, UsageError
from tailrace.plan.definition_text import PARENT_PART
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.rows.examples import Examples
from tailrace.rows.purging import Purge, RowFinder
from tailrace.state.fleet import read_fleet
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.generations import update_fields, while_latest
from tailrace.state.mutation_records import read_record
from tailrace.state.projection_state import ProjectionState


@dataclass(frozen=True, kw_only=True)
class DroppedRows:
    """What a drop did to rows, or in a dry run would do."""

    dry_run: bool
    forgotten: Examples  # rows whose history or lifetime values went
    purge: Purge | None  # the rows that were `deleted`, `stripped`, or left as `unknown`

    def lines(self) -> list[str]:
        """Returns the result in words."""
        lines = []
        if self.forgotten.count:
            verb = "would forget" if self.dry_run else "forgot"
            lines.append(self.forgotten.sentence(f"{verb} the history or lifetime values of"))
        if self.purge is not None:
            lines += self.purge.lines(self.dry_run)
        return lines


async def drop(
    app: App, name: str, purge: bool = False, reset: bool = False, dry_run: bool = False
) -> DroppedRows:
    """Forgets a projection's state, and with `purge` removes its rows.

    Without `reset`, it refuses to lose history or lifetime values.
    """
    table = await app.state()
    fleet = await read_fleet(table)
    state = fleet.state(name)
    if purge:
        record = await read_record(table, name)
        _require_same_tables(app, name, state.real_tables | (record.real_tables if record else {}))
    finder = finder_for(app, table, fleet, name)
    client_part = await find_client_part(app, finder, name)
    to_purge = []
    if purge:
        to_purge = _stream_footprints(app, state)
        if not to_purge and not client_part.exists:
            if PARENT_PART in state.definition or isinstance(app.plan.projections.get(name), CascadePlan):
                raise UsageError(
                    f"{name} is a cascade, which has no rows of its own. Drop it without --purge"
                )
            raise UsageError(
                f"no rows in DynamoDB are recorded for {name}, so there is nothing to purge; what a sink "
                "holds must be removed there. Drop it without --purge"
            )

    by_daemon = await _retained_by_daemon(finder, state, to_purge)
    by_client = await client_part.retained(purge)
    retained = _most_rows([by_daemon, by_client])  # one row may hold members of both modes
    if retained.count and not reset:
        raise SetupError(
            f"{name} keeps history or lifetime values in {retained.rows}, which the table may not give "
            "back and this would remove. Nothing was changed. Add --reset to remove them too"
        )

    guard = None  # without which a purge only counts
    if not dry_run:
        state = await forget_state(table, name, app.settings.settle_seconds)
        await client_part.forget()
        guard = while_latest(table, state)
        if any(footprint.looked_up for footprint in to_purge):
            await wait_for_old_lanes(fleet, name, app.settings.lease_seconds)
    removal = None
    if purge:
        removal = Purge(finder, guard)
        await _remove_rows(app, removal, client_part, to_purge)
        if not dry_run:
            await update_fields(table, state, footprint=None, former=[], abandoned=[])
    return DroppedRows(dry_run=dry_run, forgotten=retained, purge=removal)


def _require_same_tables(app: App, name: str, built_on: dict[str, str]) -> None:
    """Refuses a purge that would look for the rows in another table than they were written to."""
    for table in app.plan.tables:
        if built_on.get(table.declared, table.name) != table.name:
            raise UsageError(
                f"{name} was built on table {built_on[table.declared]}, and the settings now give "
                f"{table.name} in its place; give the former for this command. Nothing was changed"
            )


def _stream_footprints(app: App, state: ProjectionState) -> list[Footprint]:
    """Returns where the daemon has kept the projection's rows, with one footprint for each place."""
    declared = app.plan.projections.get(state.name)
    footprints = []
    if state.rows is not None:
        footprints.append(state.rows)
    elif isinstance(declared, ViewPlan) and declared.streamed:
        # One that the first release dropped has only this. Its lookups have no stamp, and no build vouches
        # for what stands in their attributes.
        footprints.append(msgspec.structs.replace(footprint_of(declared), looked_up=()))
    for former in (*state.former, *state.abandoned):
        for index, known in enumerate(footprints):
            if known.same_rows(former):
                attributes = (*known.attributes, *former.attributes)
                looked_up = tuple({*known.looked_up, *former.looked_up})
                footprints[index] = msgspec.structs.replace(known, attributes=attributes, looked_up=looked_up)
                break
        else:
            footprints.append(former)
    return footprints


async def _retained_by_daemon(
    finder: RowFinder, state: ProjectionState, to_purge: list[Footprint]
) -> Examples:
    """Returns the rows whose retained stream members would be lost."""
    at_stake = to_purge
    if not to_purge and state.rows and state.rows.storage.has_shadows:
        at_stake = [state.rows]  # shadows go with the projection's state, even where its rows stay
    elif not to_purge and state.rows and state.phase != "new":
        at_stake = [
            msgspec.structs.replace(state.rows, retaining=state.rows.retaining_apart, keeps_rows=False)
        ]
    return _most_rows([await find_retaining_rows(finder, state.name, footprint) for footprint in at_stake])


def _most_rows(findings: list[Examples]) -> Examples:
    return max(findings, key=lambda examples: examples.count, default=Examples())


async def _remove_rows(app: App, removal: Purge, client_part: ClientPart, streamed: list[Footprint]) -> None:
    """Removes the client's rows and then the daemon's. One that has members of both counts once."""
    with open_spill(app) as spill:
        counted = spill.multimap()
        await client_part.remove(removal, streamed, counted)
        for footprint in streamed:
            await removal.remove(footprint, spare=lambda table_name, key: (table_name, *key) in counted)
