"""From a source image to its shares of the mutation members, for verify."""

from contextlib import suppress

from tailrace.dynamo.images import Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.aggregate.shares import Share, shares
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Key
from tailrace.rows.owners import owner_faults
from tailrace.rows.source_items import as_source

MUTATION_MEMBERS = "mutation members"


class MutationDeriver:
    """An item with a bad field gives nothing, and is no dead letter: the client refuses to write it."""

    def __init__(self, view: ViewPlan) -> None:
        self._view = view

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        view = self._view
        found: dict[Key, Share] = {}
        fault = None
        for entity in view.sources:
            image = as_source(images_of(entity, record)[side])
            if image is None:
                continue
            if image.fault:
                fault = fault or image.fault
                continue
            with suppress(BadRecord):
                found |= shares(view, view.mutation_aggregates, image)
        return Contribution({MUTATION_MEMBERS: found}, fault or owner_faults(view, record)[side])
