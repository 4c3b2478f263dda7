"""Where a view's rows stand, and what marks them as this deployment's."""

from dataclasses import dataclass
from functools import cached_property

from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import decode, encode, encode_key, too_big
from tailrace.errors import BadRecord
from tailrace.plan.entities import BOOKKEEPING_PREFIX, STAMP
from tailrace.plan.joins import PARENT_KEYS
from tailrace.plan.keys import fits_key
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Value, Values, same
from tailrace.rows.expiry import RowExpiry
from tailrace.rows.stamps import ROW_FORMAT, visible
from tailrace.state.table import StateTable


@dataclass(frozen=True)
class RowLayout:
    """The rows of one view under one state table."""

    view: ViewPlan
    state_table: StateTable

    @cached_property
    def watched(self) -> bool:
        """Whether the lanes read the log of the table that the view's own rows stand in."""
        view = self.view
        return view.source == "streams" and not view.in_other_table and view.storage.owns_items

    @cached_property
    def stamp(self) -> Item:
        """The stamp of a row that holds no watermarks."""
        return {STAMP: encode({"v": ROW_FORMAT, "e": self.state_table.epoch})}

    @cached_property
    def ours_or_absent(self) -> Expression:
        """The condition that keeps a write off an item that is someone else's."""
        names = {"key": self.view.key.attributes[0], "stamp": STAMP}
        return Expression("attribute_not_exists(#key) OR #stamp.#e = :e", names, e=self.state_table.epoch)

    @cached_property
    def still_there(self) -> Expression:
        """The condition that keeps a late write from bringing back a row that TTL has deleted."""
        return Expression("#stamp.#e = :e", {"stamp": STAMP}, e=self.state_table.epoch)

    @cached_property
    def expiry(self) -> RowExpiry:
        return RowExpiry(self.view, self.state_table)

    @cached_property
    def index_keys(self) -> dict[str, int]:
        """The view's members that are themselves keys of an index, with the bytes that each may hold."""
        view = self.view
        members = set(view.key_attributes.values())
        for aggregate in view.stream_aggregates:
            members.update(aggregate.attributes)
        members.update((column.attribute for column in view.columns), view.looked_up)
        limits: dict[str, int] = {}
        for index in view.table.indexes.values():
            for attributes, limit in index.limits:
                for name in members.intersection(attribute.name for attribute in attributes):
                    limits[name] = min(limit, limits.get(name, limit))
        return dict(sorted(limits.items()))

    def row_key(self, key: Key) -> Item:
        return encode_key(self.view.table, key)

    def others_attributes(self, item: Item) -> Item:
        """The attributes of the item that the view does not write."""
        ours = {*self.view.key.attributes, *self.view.written_attributes}
        return {
            name: wire
            for name, wire in item.items()
            if name not in ours and not name.startswith(BOOKKEEPING_PREFIX)
        }

    def same_put(self, one: Item, other: Item) -> bool:
        """Whether two rows that are put whole agree. What lookups write on them afterwards does not count."""
        return same(as_put(self.view, one), as_put(self.view, other))

    def require_indexable(self, values: Values) -> None:
        """Raises `BadRecord` for a value that an index does not take. DynamoDB would refuse the whole row."""
        for name, limit in self.index_keys.items():
            if name in values and not fits_key(values[name], limit):
                raise BadRecord(f"{name} is a key of an index, so it must hold 1 to {limit:,} bytes")


def as_put(view: ViewPlan, row: Item) -> dict[str, Value]:
    """Returns what a put gives a row: all that readers see but for lookups, and the keys of their parents."""
    values = visible(row)
    for name in view.looked_up:
        values.pop(name, None)
    if PARENT_KEYS in row:
        values[PARENT_KEYS] = decode(row[PARENT_KEYS])
    return values


def require_storable(item: Item) -> None:
    if too_big(item):
        raise BadRecord("the derived row would pass DynamoDB's 400 KB; copy less, or use a preview")
