"""Which table a stored record means, where it names none or names it as the models once did."""

from collections.abc import Mapping
from typing import Protocol

from tailrace.plan.entities import TablePlan, setting_name
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.sources.log_ids import table_in


class InTable(Protocol):
    """A footprint, of the daemon's rows or of the client's. Both names are declared ones."""

    @property
    def table(self) -> str:
        """Empty, as in its definition, if the view stands in the one table that it reads."""

    @property
    def home(self) -> str:
        """That one table. The first release knew no other, and did not record it."""


def stored_table_names(view: ViewPlan) -> tuple[str, str]:
    """Returns the `table` and the `home` of a view's footprint."""
    if view.tables == (view.table,):
        return "", view.table.declared
    return view.table.declared, ""


def in_same_table(one: InTable, other: InTable) -> bool:
    """Whether two definitions of one view have the same table. A new name for its home changes nothing."""
    if not one.table and not other.table:
        return True
    return (one.table or one.home) == (other.table or other.home)


def may_share_table(one: InTable, other: InTable) -> bool:
    """Whether the rows of two views may stand in one table."""
    names = {one.table or one.home, other.table or other.home}
    return len(names) == 1 or "" in names


def table_of_rows(footprint: InTable, plan: Plan, view: str, real_names: Mapping[str, str]) -> str | None:
    """Returns the real name of the table with a view's rows, or None if only `first_table` can tell.

    `real_names` are those of the settings, which may name a table that has left the models.
    """
    declared = footprint.table or footprint.home
    for table in plan.tables:
        if table.declared == declared:
            return table.name
    if real := real_names.get(setting_name(declared)):
        return real
    current = plan.projections.get(view)
    if not footprint.table and isinstance(current, ViewPlan) and len(current.tables) == 1:
        renamed = current.tables[0]
        if declared or len(plan.source_tables) == 1:
            return renamed.name
    return declared or None


def first_table(plan: Plan, state_table: str, followed: dict[str, str]) -> TablePlan | None:
    """Returns the table that the deployment had while it had only one, or None if nothing shows which.

    `followed` has the id of the log of each projection that was built in that time, by its name.
    """
    tables = plan.source_tables
    if len(tables) == 1:
        return tables[0]
    streamed = {table_in(log_id) for log_id in followed.values()}
    still_declared = [plan.projections[name] for name in followed if name in plan.projections]
    clues = (
        {table for table in tables if table.name in streamed},
        {table for table in tables if state_table == f"{table.name}-tailrace"},
        {projection.tables[0] for projection in still_declared if len(projection.tables) == 1},
    )
    return next((found.pop() for found in clues if len(found) == 1), None)
