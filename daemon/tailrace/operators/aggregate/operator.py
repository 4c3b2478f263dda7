"""The aggregate operator, put together."""

from collections.abc import Callable
from functools import partial

from tailrace.operators.aggregate.apply import AggregateApplier
from tailrace.operators.aggregate.compare import AggregateComparer, blind_spots
from tailrace.operators.aggregate.costs import describe_cost
from tailrace.operators.aggregate.derive import AGGREGATE_ROWS
from tailrace.operators.aggregate.embedded import EmbeddedRows
from tailrace.operators.aggregate.folding import shares_held
from tailrace.operators.aggregate.in_place import InPlaceRows
from tailrace.operators.aggregate.load import AggregateLoader
from tailrace.operators.aggregate.past import AggregatePast
from tailrace.operators.aggregate.permissions import grant_worker
from tailrace.operators.aggregate.redrive import AggregateRedriver
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.sparse import SparseRows
from tailrace.operators.aggregate.subtotals import RowSubtotals
from tailrace.operators.aggregate.top_index import TOP_INDEX
from tailrace.operators.aggregate.value_counts import VALUE_COUNTS, ValueCounts
from tailrace.operators.expiring import with_expiry
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.plan.projections import Storage, ViewPlan

_ROWS: dict[Storage, Callable[[ViewPlan, OperatorContext], AggregateRows]] = {
    Storage.AGGREGATE: InPlaceRows,
    Storage.EMBEDDED: EmbeddedRows,
    Storage.SPARSE: SparseRows,
}


def _open(view: ViewPlan, context: OperatorContext) -> Operator:
    rows = _ROWS[view.storage](view, context)
    index = rows.top_index
    past_reader = AggregatePast(rows) if view.remembers else None
    bookkeeping = [Output(TOP_INDEX, locator=index, loader=index, comparer=index, internal=True)]
    if view.distincts:
        counts = ValueCounts(rows.layout, context)
        bookkeeping.append(
            Output(VALUE_COUNTS, locator=counts, loader=counts, comparer=counts, internal=True)
        )
    outputs = [
        *bookkeeping,  # first, since a row's distinct counts are loaded from it
        Output(
            AGGREGATE_ROWS,
            locator=rows.locator(),
            loader=AggregateLoader(rows),
            contributions_held=shares_held(view.stream_aggregates),
            subtotals=None if view.retaining else partial(RowSubtotals, rows.layout),
            past_reader=past_reader,
            comparer=AggregateComparer(rows),
            blind_spots=blind_spots(rows),
        ),
    ]
    operator = Operator(rows.deriver, outputs, AggregateApplier(rows), AggregateRedriver(rows))
    return with_expiry(operator, rows.layout, rows.store.marks.before_load)


AGGREGATE = OperatorType(_open, describe_cost, grant_worker)
