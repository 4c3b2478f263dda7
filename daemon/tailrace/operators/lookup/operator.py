"""The lookup operator, put together."""

from tailrace.operators.entries.output import entries_output
from tailrace.operators.lookup.apply import LookupApplier
from tailrace.operators.lookup.copies import Copies
from tailrace.operators.lookup.costs import describe_cost
from tailrace.operators.lookup.derive import COPIES, LookupDeriver
from tailrace.operators.lookup.output import ChildLocator, CopyChecks
from tailrace.operators.lookup.permissions import grant_worker
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.plan.projections import ViewPlan


def _open(view: ViewPlan, context: OperatorContext) -> Operator:
    copies = Copies(view, context)
    deriver = LookupDeriver(copies)
    locator = ChildLocator(copies)
    checks = CopyChecks(copies, locator)
    # Only a row that tailrace has written says whose child it is.
    are_unknown = view.storage.owns_items and context.state.rows is None
    output = Output(
        COPIES,
        locator=locator,
        loader=checks,
        comparer=checks,
        made_from=deriver.parts_behind,
        blind_spots=[f"{', '.join(view.looked_up)}, until the view is built"] if are_unknown else [],
    )
    return Operator(
        deriver, [entries_output(context), output], LookupApplier(copies), checks, combiner=deriver
    )


LOOKUP = OperatorType(_open, describe_cost, grant_worker)
