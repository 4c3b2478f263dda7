"""The IAM actions that building and keeping mutation members take."""

from tailrace.permissions import Policy
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.rows.permissions import ITEM_READS, ITEM_WRITES, grant_view_rows


def grant_worker(policy: Policy, view: ViewPlan) -> None:
    grant_view_rows(policy, view)
    if view.storage is Storage.EMBEDDED:
        policy.allow_on_table(view.table.name, "ConditionCheckItem")  # that an owner is still absent


def grant_client(policy: Policy, view: ViewPlan, state_table: str) -> None:
    if view.copy is None:
        policy.allow_on_table(view.table.name, "UpdateItem")
    elif view.copy.history:
        policy.allow_on_table(view.table.name, "PutItem")
    else:
        policy.allow_on_table(view.table.name, "PutItem", "DeleteItem")
    for table in view.tables:
        policy.allow_on_table(table.name, "Scan")  # to check members that no build has vouched for
    policy.allow_on_table(state_table, *ITEM_READS, *ITEM_WRITES)
