"""Forgetting a projection, and removing its rows if the user asks."""

import msgspec

from tailrace.dynamo import actions, reads
from tailrace.lanes.deployment import Deployment
from tailrace.plan.comparison import Examples
from tailrace.plan.entities import TablePlan
from tailrace.plan.failures import SetupError, UsageError
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rebuild.objections import finder_for
from tailrace.rebuild.redefinition import retained_values
from tailrace.state.anchors import remove_anchors
from tailrace.state.checkpoints import retire_lanes
from tailrace.state.fleet import read_fleet, results_key
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.generations import ProjectionState, amend, forget, while_dropped
from tailrace.state.letters import LetterBox
from tailrace.state.mutation_records import forget_records
from tailrace.state.table import StateTable, state_key
from tailrace.views.purging import Purge, RowFinder
from tailrace.views.shadows import empty_partition


async def drop(
    deployment: Deployment, name: str, purge: bool = False, reset: bool = False, dry_run: bool = False
) -> list[str]:
    """Returns what it did beyond forgetting the projection's state, or would do, in words."""
    table = await deployment.state()
    fleet = await read_fleet(table)
    state = fleet.state(name)
    finder = finder_for(deployment, table, fleet, name)
    footprints = _footprints(deployment, state) if purge else []
    retained = await _retained(finder, state, footprints)
    lines = []
    if retained.count:
        if not reset:
            raise SetupError(
                f"{name} keeps history or lifetime values in {retained.rows}, which the table cannot give "
                f"back and this would remove. Nothing was changed. Add --reset to remove them too"
            )
        lines.append(
            retained.sentence(f"{'would forget' if dry_run else 'forgot'} the history or lifetime values of")
        )
    removal = Purge(finder)
    if not dry_run:
        state = await _forget(table, name)
        removal.guard = while_dropped(table, state)
    for footprint in footprints:
        await removal.remove(footprint)
    if purge and not dry_run:
        await amend(table, state, footprint=None, former=[])
    return lines + removal.lines(dry_run) if purge else lines


def _footprints(deployment: Deployment, state: ProjectionState) -> list[Footprint]:
    """Where it has kept rows. A projection that the first release dropped has only its declaration."""
    declared = deployment.plan.projections.get(state.name)
    current = state.rows or (footprint_of(declared) if isinstance(declared, ViewPlan) else None)
    if current is None:
        raise UsageError(
            f"no rows in DynamoDB are recorded for {state.name}, so there is nothing to purge; what a sink "
            "holds must be removed there. Drop it without --purge"
        )
    footprints = [current]
    for former in state.former:
        same = next((one for one in footprints if one.same_rows(former)), None)
        if same is None:
            footprints.append(former)
        else:
            attributes = (*same.attributes, *former.attributes)
            footprints[footprints.index(same)] = msgspec.structs.replace(same, attributes=attributes)
    return footprints


async def _retained(finder: RowFinder, state: ProjectionState, purged: list[Footprint]) -> Examples:
    """What would be lost. Shadows go with the projection's state, even where its rows stay."""
    footprint = purged[0] if purged else state.rows
    found = Examples()
    if footprint is None or (not purged and footprint.storage not in ("hosted", "vanishing")):
        return found
    if not footprint.keeps_rows:
        return await retained_values(finder, state.name, footprint, list(footprint.retaining))

    async def see(table: TablePlan, items: list[tuple[Key, Item]]) -> None:
        for key, item in items:
            if finder.is_surely_ours(footprint, table, key, item):
                found.add(table, key)

    await finder.scan(footprint, see)
    return found


async def _forget(table: StateTable, name: str) -> ProjectionState:
    state = await forget(table, name)
    await retire_lanes(table, state)
    # Clients whose models lack the view may then write its sources.
    await forget_records(table, [name])
    await remove_anchors(table, name)
    letters = LetterBox(table, name)
    async for letter in letters.letters():
        await letters.close(letter)
    prefixes = tuple(f"{kind}#{name}#" for kind in ("MEMBER", "SHADOW", "RECEIPT"))

    async def remove(items: list[tuple[Key, msgspec.Raw]]) -> None:
        keys = [(str(partition), str(sort)) for (partition, sort), _ in items]
        own = [key for key in keys if key[0].startswith(prefixes) or key[0] == empty_partition(name)]
        await table.remove([state_key(*key) for key in own])

    await reads.scan(table.dynamo, table.layout, 4, remove)
    await table.dynamo.write(actions.delete(table.name, results_key(name)))
    return state
