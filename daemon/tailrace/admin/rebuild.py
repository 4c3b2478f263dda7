"""Rebuilding projections from the table, and the dry run of it."""

from dataclasses import dataclass

from tailrace.admin.commands import Command
from tailrace.admin.preview.estimate import preview_rebuild, preview_reset
from tailrace.admin.preview.results import Forgotten, RebuildEstimate
from tailrace.admin.table_roles import streamed_tables
from tailrace.app import App
from tailrace.backfill.build import Outcomes
from tailrace.backfill.export.exports import Exports
from tailrace.errors import SetupError
from tailrace.plan.projections import Projection
from tailrace.state.fleet import read_fleet
from tailrace.state.leases import BuildProgress
from tailrace.state.mutation_records import read_records


@dataclass(frozen=True)
class PreparedRebuild:
    """A rebuild that has not begun, so that what it forgets can be shown first."""

    projections: list[Projection]
    adopt: bool
    reset: bool
    forgets: list[Forgotten]
    exports: Exports | None = None


@dataclass(frozen=True)
class RebuildResult:
    """How a rebuild went, by projection."""

    outcomes: Outcomes  # the error, or None if it was rebuilt
    notes: dict[str, list[str]]  # what a rebuilt one may lack, or has left behind

    @property
    def succeeded(self) -> bool:
        return not any(self.outcomes.values())


async def dry_run_rebuild(
    app: App, *, adopt: bool = False, reset: bool = False, exports: Exports | None = None
) -> RebuildEstimate:
    """Returns what rebuilding the selected projections would do and cost."""
    command = Command(app, adopt=adopt, reset=reset, exports=exports)
    return await preview_rebuild(app, await command.chosen(), command.options)


async def prepare_rebuild(
    app: App, *, adopt: bool = False, reset: bool = False, exports: Exports | None = None
) -> PreparedRebuild:
    """Chooses the projections for `run_rebuild`, and finds what `reset` would make them forget."""
    projections = await Command(app).chosen()
    await _require_some_stream(app, projections)
    forgets = []
    if reset:
        forgets = await preview_reset(app, projections, exports)
    return PreparedRebuild(projections, adopt=adopt, reset=reset, forgets=forgets, exports=exports)


async def run_rebuild(
    app: App, prepared: PreparedRebuild, progress: BuildProgress | None = None
) -> RebuildResult:
    """Rebuilds beside live traffic, and updates `progress` on the way. It creates a missing state table."""
    command = Command(
        app,
        adopt=prepared.adopt,
        reset=prepared.reset,
        progress=progress or BuildProgress(()),
        exports=prepared.exports,
    )
    outcomes = await command.rebuild(prepared.projections)
    rebuilt = [name for name, error in outcomes.items() if not error]
    return RebuildResult(outcomes, await _read_notes(app, rebuilt))


async def _require_some_stream(app: App, projections: list[Projection]) -> None:
    """With a mistyped table, this stops before a state table is made for it. One of several fails alone."""
    problems = []
    for table in streamed_tables([projection for projection in projections if projection.streamed]):
        try:
            await app.log("streams", table)
            return
        except SetupError as error:
            problems.append(error)
    if problems:
        raise problems[0]


async def _read_notes(app: App, names: list[str]) -> dict[str, list[str]]:
    table = await app.state()
    fleet = await read_fleet(table)
    records = await read_records(table)
    notes = {}
    for name in names:
        state = fleet.state(name)
        stored = [state.loss, state.leftovers]
        if name in records:
            stored.append(records[name].loss)
        notes[name] = [note for note in stored if note]
    return notes
