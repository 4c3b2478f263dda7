"""The join operator, put together."""

from tailrace.operators.copy.compare import WholeRowComparer
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.operators.copy.load import WholeRowLoader
from tailrace.operators.entries.output import entries_output
from tailrace.operators.expiring import with_expiry
from tailrace.operators.join.apply import JoinApplier
from tailrace.operators.join.costs import describe_cost
from tailrace.operators.join.derive import UNWRITABLE_PAIRS, JoinDeriver
from tailrace.operators.join.load import JoinWriter, UnwritablePairs
from tailrace.operators.join.pairs import JoinRows
from tailrace.operators.join.permissions import grant_worker
from tailrace.operators.join.repair import JoinRedriver
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.operators.view_rows import StampedLocator
from tailrace.plan.projections import ViewPlan


def _open(view: ViewPlan, context: OperatorContext) -> Operator:
    rows = JoinRows(view, context)
    deriver = JoinDeriver(rows)
    unwritable = UnwritablePairs(rows)
    outputs = [
        entries_output(context),
        Output(
            COPY_ROWS,
            locator=StampedLocator(view, context),
            loader=WholeRowLoader(rows.layout, context, JoinWriter(rows)),
            comparer=WholeRowComparer(view, context),
            made_from=deriver.entries_behind,
        ),
        Output(UNWRITABLE_PAIRS, loader=unwritable, comparer=unwritable, made_from=deriver.entries_behind),
    ]
    operator = Operator(deriver, outputs, JoinApplier(rows), JoinRedriver(rows), combiner=deriver)
    return with_expiry(operator, rows.layout)


JOIN = OperatorType(_open, describe_cost, grant_worker)
