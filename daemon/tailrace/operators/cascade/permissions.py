"""The IAM actions that a worker needs for a cascade. It may write to the children's table alone."""

from tailrace.permissions import Policy
from tailrace.plan.projections import CascadePlan


def grant_worker(policy: Policy, cascade: CascadePlan) -> None:
    policy.allow_on_table(cascade.parent.table.name, "GetItem", "ConditionCheckItem")
    policy.allow_on_table(
        cascade.child.table.name, "GetItem", "BatchGetItem", "UpdateItem" if cascade.cleared else "DeleteItem"
    )
