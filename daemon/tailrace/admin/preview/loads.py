"""How many rows a rebuild writes for a projection, and at what cost, scaled up from a sample."""

from dataclasses import dataclass, field, replace

import msgspec

from tailrace.admin.preview.results import Load
from tailrace.admin.preview.sample import Sample, Samples
from tailrace.budget import MemoryBudget
from tailrace.dynamo.codec import item_size
from tailrace.dynamo.images import as_created, image_of
from tailrace.dynamo.weights import json_weight
from tailrace.operators.aggregate.costs import publishing_units
from tailrace.operators.aggregate.derive import AggregateDeriver
from tailrace.operators.aggregate.folding import Tally
from tailrace.operators.aggregate.layout import AggregateLayout, layout_of
from tailrace.operators.aggregate.samples import AggregateSamples
from tailrace.operators.copy.derive import CopyDeriver
from tailrace.operators.costs import TRANSACTION_FACTOR, WRITES_IN_A_TRANSACTION, write_units
from tailrace.operators.delivery.mapping import DocumentMapper
from tailrace.operators.samples import unconnected_state_table
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection, ProjectorPlan, ViewPlan
from tailrace.plan.values import Item, Key, Scalar
from tailrace.rows.layout import RowLayout

_ROW_WEIGHT = 2000  # roughly the bytes of a tally, beside the values that it shares with its items


def estimate_load(projection: Projection, samples: Samples, budget: MemoryBudget) -> Load:
    if isinstance(projection, ProjectorPlan):
        return _delivery_load(projection, samples[projection.entity.table])
    if projection.copy:
        return _copy_load(projection, samples[projection.copy.feed.entity.table])
    # A rebuild also repairs what the client keeps, so every aggregate counts.
    all_streamed = tuple(replace(aggregate, mode="stream") for aggregate in projection.aggregates)
    return _aggregate_load(replace(projection, aggregates=all_streamed), samples, budget.builds)


def _delivery_load(projector: ProjectorPlan, sample: Sample) -> Load:
    if not projector.backfill:
        return Load(rows=0)
    delivered = 0
    if projector.consumer:
        for key, item in sample:
            if image_of(projector.entity, key, item) is not None:
                delivered += 1
    else:
        mapper = DocumentMapper(projector)
        for key, json in sample.json_items:
            if mapper.of(as_created(projector.entity.table.declared, key, json))[0] is not None:
                delivered += 1
    return Load(rows=sample.scale * delivered)


def _copy_load(view: ViewPlan, sample: Sample) -> Load:
    assert view.copy
    entity = view.copy.feed.entity
    deriver = CopyDeriver(RowLayout(view, unconnected_state_table()))
    rows = 0
    units = 0.0
    for key, item in sample:
        for row in deriver.derive(image_of(entity, key, item)).items.values():
            rows += 1
            units += _transactional_units(row, indexes=len(view.indexes))
    return Load(rows=sample.scale * rows, write_units=sample.scale * units)


def _aggregate_load(view: ViewPlan, samples: Samples, room: int) -> Load:
    layout = layout_of(view, unconnected_state_table())
    tallied = _Tallied(layout)
    for table in view.tables:
        tallied.add(table, samples[table], room // len(view.tables))

    rows = 0.0
    units = tallied.index_units
    publishing = publishing_units(AggregateSamples(view))
    for row, tally in tallied.tallies.items():
        stands_for = tallied.stands_for[row]
        item = layout.encode_row(row, tally.fields or {}, tally.row) | layout.fold_key(row)
        rows += stands_for
        units += stands_for * (_transactional_units(item, indexes=len(view.indexes)) + publishing)
    return Load(rows=rows, write_units=units)


@dataclass
class _Tallied:
    """The rows that the sampled items give to an aggregate view."""

    layout: AggregateLayout
    tallies: dict[Key, Tally] = field(default_factory=dict)
    stands_for: dict[Key, float] = field(default_factory=dict)  # how many rows of the whole view each does
    index_units: float = 0  # for the whole tables

    def add(self, table: TablePlan, sample: Sample, room: int) -> None:
        """Goes by as many of the sample's items as there is room to tally."""
        view = self.layout.view
        deriver = AggregateDeriver(self.layout)
        sources = [entity for entity in view.sources if entity.table == table]
        source_partitions: dict[Key, set[Scalar]] = {}
        index_units = 0.0
        items = 0
        weight = 0
        for key, json in sample.json_items:
            item = msgspec.json.decode(json)
            for entity in sources:
                derived = deriver.derive(image_of(entity, key, item))
                index_units += sum(_transactional_units(one, 0) for one in derived.index_items.values())
                for row, share in derived.shares.items():
                    self.tallies.setdefault(row, Tally(view.stream_aggregates)).add(share)
                    partitions = source_partitions.setdefault(row, set())
                    if len(partitions) < 2:
                        partitions.add(key[0])
                if derived.shares:
                    weight += json_weight(json)
            items += 1
            if weight + len(source_partitions) * _ROW_WEIGHT > room:
                break

        scale = sample.table_items / max(1, items)
        self.index_units += scale * index_units
        for row, partitions in source_partitions.items():
            # A row that several partitions feed would have been met by any sample. One that a single
            # partition feeds stands for as many as went unseen, which errs on the high side.
            stands_for = scale if len(partitions) == 1 else 1.0
            self.stands_for[row] = min(stands_for, self.stands_for.get(row, stands_for))


def _transactional_units(item: Item, indexes: int) -> float:
    """Returns the write units of putting the item in a full transaction, with its part of the guard."""
    guard = TRANSACTION_FACTOR / WRITES_IN_A_TRANSACTION
    return (TRANSACTION_FACTOR + indexes) * write_units(item_size(item)) + guard
