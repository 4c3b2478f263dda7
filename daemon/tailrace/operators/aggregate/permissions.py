"""The IAM actions that a worker needs for aggregate rows."""

from tailrace.permissions import Policy
from tailrace.plan.members import Top
from tailrace.plan.projections import ViewPlan
from tailrace.rows.permissions import grant_view_rows


def grant_worker(policy: Policy, view: ViewPlan) -> None:
    grant_view_rows(policy, view)
    if view.distincts and view.storage.holds_watermarks:
        policy.allow_on_table(view.table.name, "ConditionCheckItem")  # before it calls a value count damaged
    for table in view.tables:
        policy.allow_on_table(table.name, "GetItem")  # a redrive reads the source item again
    for top in view.stream_aggregates:
        if isinstance(top, Top) and top.refill_from == "partition":
            policy.allow_on_table(top.feed.entity.table.name, "Query")  # to refill it
