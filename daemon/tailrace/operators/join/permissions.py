"""The IAM actions that a worker needs for a join."""

from tailrace.permissions import Policy
from tailrace.plan.projections import ViewPlan
from tailrace.rows.permissions import grant_view_rows


def grant_worker(policy: Policy, view: ViewPlan) -> None:
    grant_view_rows(policy, view)
    for table in (*view.tables, view.table):
        policy.allow_on_table(table.name, "GetItem")  # a redrive reads the source item or the row again
