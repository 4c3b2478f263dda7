"""The IAM actions that a worker needs for lookups."""

from tailrace.permissions import Policy
from tailrace.plan.projections import ViewPlan


def grant_worker(policy: Policy, view: ViewPlan) -> None:
    for table in view.tables:
        policy.allow_on_table(table.name, "GetItem", "BatchGetItem")
    policy.allow_on_table(view.table.name, "UpdateItem")
