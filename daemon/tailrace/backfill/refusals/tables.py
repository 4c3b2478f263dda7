"""The tables that take transactions, which a global table with strong consistency does not."""

from collections.abc import Iterable
from typing import Any

from tailrace.app import App
from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.tables import describe_table
from tailrace.errors import UsageError
from tailrace.plan.projections import CascadePlan, Projection, ViewPlan

_NAMED_PROJECTIONS = 3


def is_strongly_consistent(description: dict[str, Any]) -> bool:
    return description.get("MultiRegionConsistency") == "STRONG"


def transaction_refusals(app: App) -> dict[str, str]:
    """Returns, for each table that takes transactions, why it cannot be strongly consistent and global."""
    with_rows: dict[str, list[Projection]] = {}
    through_client: dict[str, list[Projection]] = {}
    for projection in app.projections:
        if projection.source == "outbox" or "mutation" in projection.operators:
            for source in projection.tables:
                through_client.setdefault(source.name, []).append(projection)
        # The daemon sets derived fields with plain updates.
        if isinstance(projection, ViewPlan) and projection.storage.owns_items:
            with_rows.setdefault(projection.table.name, []).append(projection)

    causes: dict[str, list[str]] = {}
    for table, views in with_rows.items():
        causes[table] = [f"the rows of {_named(views)} need them, so give each a `table=` of one Region"]
    for cascade in app.projections:
        for end in cascade.tables if isinstance(cascade, CascadePlan) else ():
            causes.setdefault(end.name, []).append(
                f"the cascade {cascade.name} needs them, so keep its parent and child in tables of one Region"
            )
    for table, readers in through_client.items():
        causes.setdefault(table, []).append(
            f"the client needs them for {_named(readers)}, so use stream mode and Streams"
        )
    causes[app.state_table_name] = ["the state table needs them, so name another in TAILRACE_STATE_TABLE"]
    return {
        table: f"table {table} is a global table with strong consistency, which takes no transactions; "
        + "; ".join(reasons)
        for table, reasons in causes.items()
    }


def _named(projections: Iterable[Projection]) -> str:
    names = [projection.name for projection in projections]
    text = ", ".join(names[:_NAMED_PROJECTIONS])
    if len(names) > _NAMED_PROJECTIONS:
        text += f" and {len(names) - _NAMED_PROJECTIONS:,} more"
    return text


async def require_transactions(app: App) -> None:
    """Raises `UsageError` if a table that is to take transactions cannot."""
    refusals = []
    for table, refusal in transaction_refusals(app).items():
        try:
            description = await describe_table(app.dynamo, table)
        except ServiceError:
            continue  # whatever needs the table reports that, and holds up nothing else
        if description and is_strongly_consistent(description):
            refusals.append(refusal)
    if refusals:
        raise UsageError("\n".join(refusals))
