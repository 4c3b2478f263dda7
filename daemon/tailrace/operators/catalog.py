"""The operators by name, and a projection as the list of its operators."""

from collections.abc import Mapping
from typing import Any

from tailrace.dynamo.images import Side
from tailrace.operators.aggregate.operator import AGGREGATE
from tailrace.operators.cascade.operator import CASCADE
from tailrace.operators.copy.operator import COPY
from tailrace.operators.delivery.operator import CONSUMER, SINK
from tailrace.operators.join.operator import JOIN
from tailrace.operators.lookup.operator import LOOKUP
from tailrace.operators.mutation.operator import MUTATION
from tailrace.operators.protocols import Contribution, OperatorContext, OperatorType, Output
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import OperatorName, Projection
from tailrace.plan.values import Key

_TYPES: dict[OperatorName, OperatorType[Any]] = {
    "copy": COPY,
    "aggregate": AGGREGATE,
    "join": JOIN,
    "lookup": LOOKUP,
    "cascade": CASCADE,
    "mutation": MUTATION,
    "sink": SINK,
    "consumer": CONSUMER,
}


def operator_types(projection: Projection) -> list[OperatorType[Any]]:
    return [_TYPES[name] for name in projection.operators]


class Operators:
    """The open operators of one generation of a projection."""

    def __init__(self, projection: Projection, context: OperatorContext) -> None:
        operators = [kind.open(projection, context) for kind in operator_types(projection)]
        self.appliers = [operator.applier for operator in operators if operator.applier]
        self.redrivers = [operator.redriver for operator in operators if operator.redriver]
        self.combiners = [operator.combiner for operator in operators if operator.combiner]
        self.outputs: list[Output] = []
        for operator in operators:
            self.outputs += operator.outputs
        self.thread = context.thread  # on which to ask for a `contribution`
        self._derivers = [operator.deriver for operator in operators]

    @property
    def verifiable(self) -> bool:
        return all(output.comparer for output in self.outputs)

    def contribution(self, record: LogRecord, side: Side = Side.NEW) -> Contribution:
        """What one image of the record gives to all of the projection's rows, with the first fault."""
        rows: dict[str, Mapping[Key, Any]] = {}
        fault = None
        for deriver in self._derivers:
            contribution = deriver.contribution(record, side)
            rows |= contribution.rows
            fault = fault or contribution.fault
        return Contribution(rows, fault)
