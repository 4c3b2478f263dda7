"""Whether a build may replace the rows that stand where its own belong, and what that would do."""

from dataclasses import dataclass, field
from functools import cache, partial

from msgspec.structs import replace

from tailrace.app import App
from tailrace.backfill.export.current_items import scan_or_export
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.staged_rows import EXPECTED, FOUND, StagedProjection
from tailrace.errors import SetupError
from tailrace.plan.projections import Plan, Projection, ViewPlan
from tailrace.rows.examples import Examples
from tailrace.rows.purging import RowFinder
from tailrace.state.fleet import Fleet
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.projection_state import Origin, ProjectionState
from tailrace.state.stored_tables import InTable, first_table, table_of_rows
from tailrace.state.table import StateTable
from tailrace.text import FOR_EXAMPLE


def takes_new_ground(projection: Projection, state: ProjectionState) -> bool:
    """Whether it would write rows or attributes that it has not written before."""
    if state.phase == "new":
        return True
    if not isinstance(projection, ViewPlan):
        return False
    before = state.rows
    if before is None or not before.same_rows(footprint_of(projection)):
        return True
    return projection.storage.is_folded and not set(projection.written_attributes) <= set(before.attributes)


def others_footprints(plan: Plan, fleet: Fleet, name: str) -> list[Footprint]:
    """Returns where the rows stand that no purge of this projection may take."""
    footprints = []
    for other in fleet.projections.values():
        rows = other.rows
        if other.name == name or rows is None:
            continue
        view = plan.projections.get(other.name)
        if isinstance(view, ViewPlan) and not rows.table and not rows.home and len(view.tables) == 1:
            rows = replace(rows, home=view.tables[0].declared)
        if other.phase != "new" or rows.remembers:  # a dropped one still keeps its history
            footprints.append(rows)
    return footprints


def predecessor(projection: Projection, fleet: Fleet) -> ProjectionState | None:
    """Returns the dropped projection whose rows a new one takes over, as when a class is renamed."""
    state = fleet.state(projection.name)
    if not isinstance(projection, ViewPlan) or state.phase != "new" or state.rows:
        return None
    wanted = footprint_of(projection)
    for other in fleet.projections.values():
        if other.phase == "new" and other.rows and other.rows.may_be_rows_of(wanted):
            return other
    return None


def require_unclaimed_rows(projection: Projection, plan: Plan, fleet: Fleet) -> None:
    """Raises `SetupError` if its rows are those of a stored projection that the models lack.

    Two projections on one row would take each other's watermarks for their own.
    """
    if not isinstance(projection, ViewPlan):
        return
    wanted = footprint_of(projection)
    for other in fleet.projections.values():
        is_undeclared = other.phase != "new" and other.name not in plan.projections
        if is_undeclared and other.rows and other.rows.may_be_rows_of(wanted):
            raise SetupError(rows_belong_to(other.name))


def rows_belong_to(other: str) -> str:
    """Returns the text of a refusal to take another projection's rows."""
    return (
        f"its rows belong to {other}, which these models lack. If it was only renamed, give it "
        f'name="{other}". To replace {other}, run `tailrace disable {other}` and `tailrace drop {other}`'
    )


@dataclass
class RowChanges:
    """What a load would do to the rows that readers see."""

    create: Examples = field(default_factory=Examples)
    change: Examples = field(default_factory=Examples)
    delete: Examples = field(default_factory=Examples)

    @property
    def by_verb(self) -> dict[str, Examples]:
        return {"create": self.create, "change": self.change, "delete": self.delete}

    @property
    def if_adopted(self) -> str:
        """The counts, as a sentence."""
        return (
            f"Adopting would create {self.create.count:,}, change {self.change.count:,} "
            f"and delete {self.delete.count:,} rows"
        )

    @property
    def examples(self) -> list[str]:
        """A phrase for each verb that has rows, with some of their keys."""
        return [f"to {verb}: {', '.join(one.keys)}" for verb, one in self.by_verb.items() if one.keys]


async def row_changes(staged: StagedProjection) -> RowChanges:
    """Compares the staged rows with those that were found."""
    slices = await staged.over_slices(_row_changes, (EXPECTED, FOUND))
    return RowChanges(
        create=Examples.together(one.create for one in slices),
        change=Examples.together(one.change for one in slices),
        delete=Examples.together(one.delete for one in slices),
    )


async def _row_changes(staged: StagedProjection) -> RowChanges:
    view = staged.view
    changes = RowChanges()
    for output, rows in staged.visible_outputs:
        assert output.comparer
        async for row in rows.all_rows():
            difference = await output.comparer.compare(row)
            if difference is None:
                continue
            if not row.found:
                changes.create.add(view.table, row.key)
            elif difference.kind == "extra" and view.deletes_rows_without_sources:
                changes.delete.add(view.table, row.key)
            else:
                changes.change.add(view.table, row.key)
    return changes


async def others_rows(staged: StagedProjection) -> dict[Origin, Examples]:
    """Returns the rows that were found and that this deployment did not write, by their origin.

    One at an expired key is in nobody's way.
    """
    slices = await staged.over_slices(_others_rows, (FOUND,))
    origins = dict.fromkeys(origin for found in slices for origin in found)
    return {
        origin: Examples.together(found[origin] for found in slices if origin in found) for origin in origins
    }


async def _others_rows(staged: StagedProjection) -> dict[Origin, Examples]:
    found: dict[Origin, Examples] = {}
    async for output, row in staged.found_rows():
        assert output.locator
        origin = output.locator.origin(row)
        if origin and not (output.has_expired and await output.has_expired(row)):
            found.setdefault(origin, Examples()).add(staged.view.table, row.key)
    return found


def lost_rows_refusal(name: str, lost: Examples) -> str:
    """Returns the text of a refusal to take rows that another state table has stamped."""
    return (
        f"another state table's stamp is on {lost.rows}, so another deployment may own them. Nothing was "
        "changed. If one does, stop it or give it other keys. If the state table was lost, or the table "
        f"restored or cloned, `tailrace rebuild {name}` takes them over"
    )


def foreign_rows_refusal(name: str, foreign: Examples, changes: RowChanges) -> str:
    """Returns the text of a refusal to take rows that tailrace did not write."""
    examples = [f"not tailrace's: {', '.join(foreign.keys)}", *changes.examples]
    return (
        f"its keys fit {foreign.rows} that tailrace did not write. Nothing was changed. "
        f"{changes.if_adopted}. If they are the application's own, move them or "
        f"change the view's key. If they are derived, compare them with `tailrace verify {name}`, stop their "
        f"writer, and take them over with `tailrace run --adopt` or `tailrace rebuild {name} --adopt`."
        f"{FOR_EXAMPLE}{'; '.join(examples)}"
    )


def finder_for(
    app: App, table: StateTable, fleet: Fleet, name: str, exports: Exports | None = None
) -> RowFinder:
    """Returns a finder of one projection's rows, which leaves those of all others alone."""

    def table_of(footprint: InTable) -> str:
        if found := table_of_rows(footprint, app.plan, name, app.settings.tables):
            return found
        if first := first_table(app.plan, table.name, fleet.first_release_logs):
            return first.name
        raise SetupError(
            f"tailrace 0.1.0 did not record which table has the rows of {name}, and these models have "
            "several; run this with models that have only that table"
        )

    others = cache(partial(others_footprints, app.plan, fleet, name))
    read_table = partial(scan_or_export, app, table.dynamo, exports)
    return RowFinder(table, table_of, app.settings.scan_segments, read_table, others)
