"""Verify and repair, as library calls."""

from collections.abc import Collection, Sequence

from tailrace.admin.commands import Command, beyond_an_export, disabled_cascades
from tailrace.admin.preview.mutation_rows import client_refusals
from tailrace.admin.verify.orphans import Orphans
from tailrace.admin.verify.verdict import Verdict
from tailrace.app import App
from tailrace.backfill.build import Outcomes
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.versions import version_mismatches
from tailrace.errors import SetupError
from tailrace.state.fleet import read_fleet
from tailrace.state.leases import BuildProgress
from tailrace.state.table import NoStateTable


async def verify_projections(
    app: App,
    progress: BuildProgress | None = None,
    orphans: Orphans | None = None,
    exports: Exports | None = None,
) -> list[Verdict]:
    """Compares the selected projections with their definitions, and updates `progress` on the way."""
    command = Command(app, progress=progress or BuildProgress(()), orphans=orphans, exports=exports)
    return await command.verify(await command.chosen())


async def repair_drift(
    app: App,
    verdicts: Sequence[Verdict],
    *,
    adopt: bool = False,
    progress: BuildProgress | None = None,
    exports: Exports | None = None,
) -> Outcomes:
    """Rebuilds the projections that drifted, and those that read them."""
    command = Command(app, adopt=adopt, progress=progress or BuildProgress(()), exports=exports)
    return await command.repair(verdicts)


async def repair_obstacles(
    app: App, verdicts: Sequence[Verdict], exports: Exports | None = None
) -> list[SetupError]:
    """Returns the reasons for which a repair would be refused."""
    drifted = [app.plan.projections[verdict.projection] for verdict in verdicts if verdict.drift]
    if not drifted:
        return []
    refusals = list(beyond_an_export(drifted).values()) if exports else await client_refusals(app, drifted)
    try:
        fleet = await read_fleet(await app.state())
    except NoStateTable:
        return refusals
    return [*refusals, *version_mismatches(drifted, fleet), *disabled_cascades(drifted, fleet).values()]


def all_is_right(
    app: App, verdicts: Sequence[Verdict], *, repairs: Outcomes | None = None, named: Collection[str] = ()
) -> bool:
    """Whether there is no problem, and no drift that `repairs` did not make right.

    The `named` projections must also have been compared: whoever asks about one must not take
    "not compared" for "right".
    """
    for verdict in verdicts:
        if verdict.hung or verdict.unreadable or verdict.problem(app.settings.flood_rows):
            return False
        if verdict.skipped and verdict.projection in named:
            return False
    if repairs is None:
        return not any(verdict.drift for verdict in verdicts)
    return not any(repairs.values())
