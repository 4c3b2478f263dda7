"""Whether a new definition would lose what the table cannot give back."""

from tailrace.backfill.multimap import DiskMultimap, keys_of
from tailrace.backfill.redefinition import Redefinition, redefinition
from tailrace.backfill.refusals.refusal import Refusal
from tailrace.backfill.retained_rows import retained_values
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import EXPECTED, FOUND, StagedProjection
from tailrace.operators.aggregate.encoding import read_row
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.operators.view_rows import found_item
from tailrace.plan.entities import BOOKKEEPING_PREFIX, TablePlan
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rows.examples import Examples
from tailrace.rows.keys import fields_of_row
from tailrace.rows.purging import RowFinder
from tailrace.rows.stamps import read_stamp
from tailrace.state.footprints import Footprint
from tailrace.text import FOR_EXAMPLE


async def retained_refusal(
    staged: StagedProjection, view: ViewPlan, finder: RowFinder, spill: Spill
) -> Refusal | None:
    """Returns the refusal of a build that would lose retained values, or None."""
    change = redefinition(view, staged.state)
    retained = await at_risk(staged, change, finder, spill)
    if not retained.count:
        return None
    what = "rows that outlived their source" if change.reinterprets_rows else "what has left the table"
    if change.discarded:
        members = [name for name in change.discarded if not name.startswith(BOOKKEEPING_PREFIX)]
        what += f" in {', '.join(members)}"
    reason = loses_retained(view.name, f"{what} ({retained.rows})")
    if staged.state.phase == "ready" and change.before and change.rebuild_cause is None:
        reason += f" If every item still gives what it gave, run `tailrace run --accept-change {view.name}`."
    return Refusal(reason + FOR_EXAMPLE + ", ".join(retained.keys))


def loses_retained(name: str, what: str) -> str:
    """Returns the text of a refusal to lose `what`."""
    return (
        f"its new definition would lose or reinterpret {what}, which the table cannot give back. Nothing was "
        "changed. To rename a member, keep its attribute with `stored_as=`, or else undo the change. To "
        f"start again from the table, run `tailrace rebuild {name} --reset`."
    )


async def at_risk(
    staged: StagedProjection, change: Redefinition, finder: RowFinder, spill: Spill
) -> Examples:
    """Returns the rows whose retained values the new definition does not continue."""
    view = change.view
    if change.before is None:
        return Examples.together(await staged.over_slices(_retained_under_other_names, (FOUND,)))
    if not change.reinterprets_rows:
        return await retained_values(finder, view.name, change.before, change.discarded)
    if change.moved:
        return await _outliving_rows_elsewhere(finder, staged, view, change.before, spill.multimap())
    return Examples.together(await staged.over_slices(_outliving_rows, (EXPECTED, FOUND)))


async def _retained_under_other_names(staged: StagedProjection) -> Examples:
    """Returns the rows that retain what the view does not. With no stored definition, only they can tell."""
    view = staged.view
    found = Examples()
    names = {aggregate.attribute for aggregate in view.retaining}
    async for _, row in staged.found_rows():
        retained = read_row((), found_item(row) or {}).retained
        if retained.holding - names:
            found.add(view.table, row.key)
    return found


async def _outliving_rows(staged: StagedProjection) -> Examples:
    """Returns the copy rows at the view's keys that the table does not give as they are."""
    view = staged.view
    found = Examples()
    frozen = view.copy is not None and view.remembers and not view.copy.is_current
    async for output, row in staged.found_rows():
        if not read_stamp(found_item(row) or {}):
            continue
        if frozen or row.key not in staged.rows[output.name].expected:
            found.add(view.table, row.key)
    return found


async def _outliving_rows_elsewhere(
    finder: RowFinder, staged: StagedProjection, view: ViewPlan, before: Footprint, derivable: DiskMultimap
) -> Examples:
    """Returns the rows under the old key that no row under the new one stands for."""
    found = Examples()
    old_key = before.shape(view.table)
    mirrors_table = view.copy is not None and view.copy.is_current
    if old_key and mirrors_table and set(old_key.fields) <= set(view.key.fields):
        async for key in keys_of(await staged.expected_keys(COPY_ROWS)):
            fields = fields_of_row(view, key)
            if fields is not None:
                derivable.add([(old_key.render(fields), None)])

    async def see(table: TablePlan, items: list[tuple[Key, Item]]) -> None:
        for key, item in items:
            if finder.is_surely_ours(before, table, key, item) and key not in derivable:
                found.add(table, key)

    await finder.scan(before, see)
    return found
