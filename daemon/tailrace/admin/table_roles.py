"""Which tables some projections read, write, and need a stream on."""

from collections.abc import Collection, Sequence

from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Plan, Projection, ViewPlan


def tables_read(plan: Plan, projections: Sequence[Projection]) -> list[TablePlan]:
    read = {table for projection in projections for table in projection.tables}
    return [table for table in plan.source_tables if table in read]


def tables_sampled(plan: Plan, projections: Sequence[Projection], only: Collection[str]) -> list[TablePlan]:
    """Returns the `tables_read` and, unless there is an `--only`, those that no projection reads."""
    by_these = tables_read(plan, projections)
    by_any = tables_read(plan, list(plan.projections.values()))
    return [table for table in plan.source_tables if table in by_these or not (only or table in by_any)]


def tables_used(plan: Plan, projections: Sequence[Projection], only: Collection[str]) -> list[TablePlan]:
    """Returns the `tables_sampled`, and then any other that holds their rows."""
    return list(dict.fromkeys([*tables_sampled(plan, projections, only), *_tables_written(projections)]))


def tables_needed(plan: Plan, projections: Sequence[Projection]) -> set[TablePlan]:
    """Returns the tables without which they cannot run."""
    return {*tables_read(plan, projections), *_tables_written(projections)}


def _tables_written(projections: Sequence[Projection]) -> list[TablePlan]:
    return [view.table for view in projections if isinstance(view, ViewPlan)]


def streamed_tables(projections: Sequence[Projection]) -> list[TablePlan]:
    on_streams = [projection for projection in projections if projection.source == "streams"]
    return list(dict.fromkeys(table for projection in on_streams for table in projection.tables))


def stands_apart(view: ViewPlan) -> bool:
    """Returns whether its table holds none of its sources, and no parent of its lookups."""
    return all(entity.table != view.table for entity in view.entities)


def tables_of_read_views(plan: Plan, projections: Sequence[Projection]) -> list[TablePlan]:
    """Returns the tables whose stream they need because a view stands there, apart from its sources.

    A view with lookups reads its own rows.
    """
    views = [plan.projections[rows.view] for one in projections for rows in one.entities if rows.view]
    views += [view for view in projections if isinstance(view, ViewPlan) and view.lookups]
    apart = {view.table for view in views if isinstance(view, ViewPlan) and stands_apart(view)}
    return [table for table in streamed_tables(projections) if table in apart]


def why_read(projections: Sequence[Projection], table: TablePlan) -> str:
    """Returns what follows "a view in it", for one of the `tables_of_read_views`."""
    if any(isinstance(view, ViewPlan) and view.lookups and view.table == table for view in projections):
        return "has lookups, which follow its own rows"
    return "is read"
