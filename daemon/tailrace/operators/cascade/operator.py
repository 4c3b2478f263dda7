"""The cascade operator, put together."""

from tailrace.operators.cascade.apply import CascadeApplier
from tailrace.operators.cascade.costs import describe_cost
from tailrace.operators.cascade.derive import CHILDREN, CascadeDeriver
from tailrace.operators.cascade.family import Family
from tailrace.operators.cascade.output import ChildChecks
from tailrace.operators.cascade.permissions import grant_worker
from tailrace.operators.cascade.returns import tombstones_output
from tailrace.operators.entries.output import entries_output
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.plan.projections import CascadePlan


def _open(cascade: CascadePlan, context: OperatorContext) -> Operator:
    family = Family(cascade, context)
    deriver = CascadeDeriver(family)
    checks = ChildChecks(family)
    children = Output(CHILDREN, loader=checks, comparer=checks, made_from=deriver.parts_behind)
    return Operator(
        deriver,
        [entries_output(context), tombstones_output(family), children],
        CascadeApplier(family),
        combiner=deriver,
    )


CASCADE = OperatorType(_open, describe_cost, grant_worker)
