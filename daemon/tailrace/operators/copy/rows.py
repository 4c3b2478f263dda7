"""One generation of a view's copy rows."""

from tailrace.operators.copy.derive import CopyDeriver, copy_of
from tailrace.operators.copy.writer import CopyWriter
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.projections import ViewPlan
from tailrace.rows.layout import RowLayout


class CopyRows:
    """What the parts of the copy operator share."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self.view = view
        self.copy = copy_of(view)
        self.context = context
        self.state = context.state
        self.layout = RowLayout(view, context.table)
        self.deriver = CopyDeriver(self.layout)
        self.writer = CopyWriter(self.layout, context)
