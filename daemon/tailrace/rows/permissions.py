"""The IAM actions that keeping any view's rows takes."""

from tailrace.permissions import Policy
from tailrace.plan.projections import ViewPlan

ITEM_READS = ("GetItem", "BatchGetItem", "Query")
ITEM_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem")


def grant_view_rows(policy: Policy, view: ViewPlan) -> None:
    for table in view.tables:
        policy.allow_on_table(table.name, "BatchGetItem")
    rows_table = view.table.name
    policy.allow_on_table(rows_table, "DescribeTable", "DescribeTimeToLive", "Scan", "Query", "BatchGetItem")
    policy.allow_on_table(rows_table, "PutItem", "UpdateItem")
    if view.storage.owns_items:
        policy.allow_on_table(rows_table, "DeleteItem")
