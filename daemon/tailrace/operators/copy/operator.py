"""The copy operator, put together."""

from tailrace.operators.copy.apply import CopyApplier
from tailrace.operators.copy.compare import CopyComparer
from tailrace.operators.copy.costs import describe_cost
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.operators.copy.load import CopyLoader
from tailrace.operators.copy.past import CopyPast
from tailrace.operators.copy.permissions import grant_worker
from tailrace.operators.copy.redrive import CopyRedriver
from tailrace.operators.copy.rows import CopyRows
from tailrace.operators.expiring import with_expiry
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.operators.view_rows import StampedLocator
from tailrace.plan.projections import ViewPlan


def _open(view: ViewPlan, context: OperatorContext) -> Operator:
    rows = CopyRows(view, context)
    comparer = CopyComparer(view, context)
    past_reader = CopyPast(rows) if view.remembers else None
    output = Output(
        COPY_ROWS,
        locator=StampedLocator(view, context),
        loader=CopyLoader(rows),
        past_reader=past_reader,
        comparer=comparer,
        blind_spots=comparer.blind_spots,
    )
    return with_expiry(Operator(rows.deriver, [output], CopyApplier(rows), CopyRedriver(rows)), rows.layout)


COPY = OperatorType(_open, describe_cost, grant_worker)
