"""Repairing by key what joins, lookups and cascades keep: a pair's row, and a child's entry.

Another lane may be about to change what such a row is made of. So each write checks that too.
"""

from tailrace.admin.verify.by_key.backlog import needs_whole_repair
from tailrace.admin.verify.by_key.staging import StagedSelection
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import encode_key
from tailrace.operators.entries.links import link_in
from tailrace.operators.entries.store import ENTRIES, Entry
from tailrace.operators.join.pairs import JoinRows, pair_named_on
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.plan.values import Item


def pair_unchanged(staged: StagedSelection, view: ViewPlan, row: Item) -> list[Action]:
    """Returns the checks that both entries of a row's pair are as the cut gives them."""
    rows = JoinRows(view, staged.context)
    checks = []
    for side, key in zip(rows.halves.values(), rows.entry_keys(pair_named_on(row)), strict=True):
        (entry,) = staged.rows[ENTRIES].expected.get(key)
        checks.append(rows.unchanged(side.of_entry(entry)))
    return checks


def child_unchanged(projection: ViewPlan | CascadePlan, entry: Entry) -> Action:
    """Returns the check that an entry's child still points there. A join's entry has no such check."""
    if isinstance(projection, ViewPlan) and projection.join:
        raise needs_whole_repair(projection.name, "an entry differs, which rows with other keys share")
    table = projection.table if isinstance(projection, ViewPlan) else projection.child.table
    link = link_in(entry)
    if link is None:
        raise needs_whole_repair(
            projection.name, "an entry differs, and its child is too large to be checked"
        )
    return actions.check(table.name, encode_key(table, link.child), link.unchanged(table))
