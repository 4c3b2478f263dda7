"""The item that an aggregate row is folded in: the view's own row, or a shadow in the state table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from tailrace.dynamo.codec import decode, encode, encode_item, encode_key
from tailrace.operators.aggregate.encoding import read_row, stamp_of
from tailrace.operators.aggregate.row_state import RowState, content
from tailrace.operators.comparison import Row
from tailrace.operators.view_rows import found_item
from tailrace.plan.entities import REVISION, TOO_BIG, TablePlan
from tailrace.plan.members import Top
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Values, digest, pack, unpack
from tailrace.rows.content import framed
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import bookkeeping
from tailrace.state.keys import shadow_key
from tailrace.state.table import StateTable


@dataclass(frozen=True)
class AggregateLayout(RowLayout):
    """Rows that are folded where readers see them."""

    dropped: tuple[str, ...] = ()  # attributes of earlier definitions, which a write takes off the row
    shadowed: ClassVar[bool] = False

    @property
    def fold_table(self) -> TablePlan:
        return self.view.table

    def fold_address(self, key: Key) -> Key:
        return key

    def fold_key(self, key: Key) -> Item:
        return encode_key(self.fold_table, self.fold_address(key))

    def fold_item(self, row: Row) -> Item | None:
        """Of the items that were found for a row, the one that it is folded in."""
        return found_item(row, shadow=self.shadowed)

    @cached_property
    def removable(self) -> tuple[str, ...]:
        """The attributes of ours that a row may lack."""
        view = self.view
        kept = {*view.key.attributes, *view.key_attributes.values()}
        for aggregate in view.mutation_aggregates:
            kept.update(aggregate.attributes)
        names: list[str] = []
        for aggregate in view.stream_aggregates:
            if isinstance(aggregate, Top) or aggregate.is_average:
                names += aggregate.attributes
        for index in view.indexes:
            names += [name for name in index.attributes if name not in kept]
        return tuple(dict.fromkeys([*names, *self.dropped, TOO_BIG]))

    def shown(self, fields: Values, row: RowState) -> Item:
        """The attributes that readers see, beside the key."""
        item = encode_item(framed(self.view, fields, content(self.view.stream_aggregates, row)))
        for attribute in self.view.key.attributes:
            item.pop(attribute, None)
        if row.too_big:
            item[TOO_BIG] = encode(True)
        return item

    def encode_row(self, key: Key, fields: Values, row: RowState) -> Item:
        """Every attribute that a fold sets."""
        return self.shown(fields, row) | bookkeeping(stamp_of(self.view.stream_aggregates, row), row.revision)

    def decode_row(self, item: Item | None) -> RowState:
        row = read_row(self.view.stream_aggregates, item or {})
        if item and not row.epoch and self.would_overwrite(item):
            return replace(row, foreign=True)
        return row

    def would_overwrite(self, item: Item) -> bool:
        """Whether writing the row would replace anything of an item that carries no stamp."""
        if not self.view.mutation_aggregates:
            return True
        # The client starts rows with no stamp, and with only its own members.
        return any(not item.keys().isdisjoint(member.attributes) for member in self.view.stream_aggregates)


@dataclass(frozen=True)
class ShadowLayout(AggregateLayout):
    """Rows that cannot hold watermarks themselves, and so are folded in the state table."""

    shadowed: ClassVar[bool] = True

    @property
    def fold_table(self) -> TablePlan:
        return self.state_table.schema

    def fold_address(self, key: Key) -> Key:
        return shadow_key(self.view.name, digest(*key))

    def encode_row(self, key: Key, fields: Values, row: RowState) -> Item:
        item = super().encode_row(key, fields, row)
        # A view's attributes could be named like the state table's keys, so a shadow nests them.
        return {REVISION: item.pop(REVISION), "row": {"M": item}, "of": encode(pack(key))}

    def decode_row(self, item: Item | None) -> RowState:
        nested = {}
        if item:
            nested = item.get("row", {}).get("M", {}) | {REVISION: item.get(REVISION, {})}
        return read_row(self.view.stream_aggregates, nested)


def layout_of(view: ViewPlan, state_table: StateTable, dropped: tuple[str, ...] = ()) -> AggregateLayout:
    if view.storage.has_shadows:
        return ShadowLayout(view, state_table, dropped)
    return AggregateLayout(view, state_table, dropped)


def shadow_of(item: Item) -> Key:
    """The key of the row that this shadow stands for."""
    return unpack(decode(item["of"]))
