"""Which tables some projections read, write, and need a stream on."""

from collections.abc import Sequence

from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Plan, Projection, ViewPlan


def tables_read(plan: Plan, projections: Sequence[Projection]) -> list[TablePlan]:
    """Returns the tables that these projections read, and those of entities that no projection does."""
    by_these = {table for projection in projections for table in projection.tables}
    by_any = {table for projection in plan.projections.values() for table in projection.tables}
    return [table for table in plan.source_tables if table in by_these or table not in by_any]


def tables_used(plan: Plan, projections: Sequence[Projection]) -> list[TablePlan]:
    """Returns the `tables_read`, and then any other that holds their rows."""
    written = [view.table for view in projections if isinstance(view, ViewPlan)]
    return list(dict.fromkeys([*tables_read(plan, projections), *written]))


def streamed_tables(projections: Sequence[Projection]) -> list[TablePlan]:
    on_streams = [projection for projection in projections if projection.source == "streams"]
    return list(dict.fromkeys(table for projection in on_streams for table in projection.tables))


def tables_of_read_views(plan: Plan, projections: Sequence[Projection]) -> list[TablePlan]:
    """Returns the tables whose stream they need because a view stands there, apart from its sources."""
    views = [plan.projections[rows.view] for one in projections for rows in one.entities if rows.view]
    apart = {view.table for view in views if isinstance(view, ViewPlan) and view.in_other_table}
    return [table for table in streamed_tables(projections) if table in apart]
