"""How large a view's aggregate rows are, found by laying out a made-up one."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from tailrace.dynamo.codec import ITEM_BYTES, encode_item, item_size
from tailrace.operators.aggregate.layout import AggregateLayout, layout_of
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.aggregate.top_index import index_item
from tailrace.operators.samples import SAMPLE_NUMBER, SampleValues, unconnected_state_table
from tailrace.plan.members import Sum, Top
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.plan.values import Key, Values, sortable
from tailrace.rows.content import SharingEncoder

_SEQUENCE_NUMBER = 10**29  # they have 21 to 40 digits
_REVISION = 1000
_OWNER_STAMP_BYTES = 60


@dataclass(frozen=True)
class AggregateSamples:
    """Sizes in bytes."""

    view: ViewPlan
    shards: int = 1
    values: SampleValues = field(default_factory=SampleValues)
    full_lists: bool = True  # or else one entry in each

    @cached_property
    def folded(self) -> int:
        """The item that a fold writes: the view's own row, or its shadow."""
        row = self._layout.encode_row(self._key, self._fields, self._state)
        return item_size(row | self._layout.fold_key(self._key))

    @cached_property
    def shown(self) -> int:
        """The item that readers see."""
        layout = self._layout
        if not layout.shadowed:
            return self.folded
        row = layout.shown(self._fields, self._state) | layout.row_key(self._key)
        if self.view.storage is Storage.SPARSE:
            return item_size(row | layout.stamp)
        owner = encode_item(self.values.image(self.view.rows))
        return item_size(owner | row) + _OWNER_STAMP_BYTES

    def index_item(self, top: Top) -> int:
        _, item = index_item(self._layout, top, self._key, self.entry(top), SharingEncoder())
        return item_size(item)

    def entry(self, top: Top) -> TopEntry:
        entity = top.feed.entity
        image = self.values.image(entity)
        order = self.values.image(top.feed.rows)[top.by] if top.by else ""
        return TopEntry(
            sortable(order, *entity.key.render(image)), self.values.columns(top.feed.rows, top.columns)
        )

    @cached_property
    def _layout(self) -> AggregateLayout:
        return layout_of(self.view, unconnected_state_table())

    @cached_property
    def _fields(self) -> Values:
        return self.values.key_fields(self.view.feeds[0])

    @cached_property
    def _key(self) -> Key:
        return self.view.key.render(self._fields)

    @cached_property
    def _state(self) -> RowState:
        sums = {}
        tops = {}
        room = ITEM_BYTES  # no row holds more, so the lists are filled only until they pass it
        for aggregate in self.view.stream_aggregates:
            if isinstance(aggregate, Sum):
                sums[aggregate.attribute] = Decimal(SAMPLE_NUMBER)
            elif room >= 0:
                entry = self.entry(aggregate)
                size = item_size(encode_item(entry.values)) + len(entry.rank)
                count = 1
                if self.full_lists:
                    count = min(aggregate.size or 1, room // size + 1)
                tops[aggregate.attribute] = [entry] * count
                room -= count * size
        return RowState(
            revision=_REVISION,
            epoch=self._layout.state_table.epoch,
            generation=1,
            watermarks=dict.fromkeys(range(self.shards), _SEQUENCE_NUMBER),
            sums=sums,
            tops=tops,
        )
