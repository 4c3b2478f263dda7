"""The check that needs no credentials and no network: valid settings, and what the models will do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tailrace.admin.check.explanation import Explanation, explain
from tailrace.admin.check.mermaid import maintenance_graph
from tailrace.admin.costs import describe_idle, running_projections
from tailrace.admin.sink_settings import require_valid_sink_settings
from tailrace.app import select_projections, state_table_of
from tailrace.dynamo.codec import ITEM_BYTES
from tailrace.operators.aggregate.samples import AggregateSamples
from tailrace.operators.samples import TEXT_BYTES
from tailrace.plan.projections import CascadePlan, Plan, Projection, ProjectorPlan, ViewPlan
from tailrace.settings import Settings


@dataclass(frozen=True)
class ModelReport:
    """What the selected projections will write, and what that will cost."""

    tables: list[str]  # those that the models read
    state_table: str
    views_by_table: dict[str, list[ViewPlan]]
    cascades: list[CascadePlan]  # each writes to its child's table
    explanations: list[Explanation]  # one for each projection
    idle_cost: list[str]  # of the whole deployment, in words
    graph: str  # the maintenance graph, as Mermaid
    warnings: list[str]


async def check_models(plan: Plan, settings: Settings, only: Collection[str] = ()) -> ModelReport:
    """Explains the projections named in `only`, or all. Raises `UsageError` for a sink's wrong settings."""
    await require_valid_sink_settings(plan, settings, only)
    projections = select_projections(plan, only)
    running = running_projections(plan, settings)
    return ModelReport(
        tables=[table.name for table in plan.source_tables],
        state_table=state_table_of(plan, settings),
        views_by_table=_views_by_table(projections),
        cascades=[cascade for cascade in projections if isinstance(cascade, CascadePlan)],
        explanations=[explain(plan, projection, settings, running) for projection in projections],
        idle_cost=describe_idle(plan, settings),
        graph=maintenance_graph(plan, projections),
        warnings=_row_size_warnings(projections) + _unused_sink_warnings(plan, settings),
    )


def _views_by_table(projections: Sequence[Projection]) -> dict[str, list[ViewPlan]]:
    views: dict[str, list[ViewPlan]] = {}
    for projection in projections:
        if isinstance(projection, ViewPlan):
            views.setdefault(projection.table.name, []).append(projection)
    return views


def _row_size_warnings(projections: Sequence[Projection]) -> list[str]:
    """Warns of lists that fit their row only while they are short. Such a view runs until one fills."""
    warnings = []
    for view in projections:
        if not (isinstance(view, ViewPlan) and view.stream_aggregates):
            continue
        if AggregateSamples(view).folded > ITEM_BYTES:
            warnings.append(
                f"a row of {view.name} would pass DynamoDB's 400 KB with its lists and previews full and "
                f"{TEXT_BYTES}-byte texts, and would then keep only its sums; shorten them, or split the view"
            )
    return warnings


def _unused_sink_warnings(plan: Plan, settings: Settings) -> list[str]:
    used = set()
    for projection in plan.projections.values():
        if isinstance(projection, ProjectorPlan) and projection.sink:
            used.add(projection.sink.lower())
    if used:
        instead = f"the projectors use {', '.join(sorted(used))}"
    else:
        instead = "the models have no sinks"
    return [f"sink {name} has settings, but {instead}" for name in settings.sinks if name.lower() not in used]
