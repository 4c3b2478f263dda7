"""The part of a view that the client keeps: its members, what an item gives them, and how to know a row."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TypeAlias

from tailrace.dynamo.codec import decode, encode_key
from tailrace.dynamo.edits import Edit
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord
from tailrace.operators.aggregate.shares import Share, shares
from tailrace.operators.copy.derive import copy_rows
from tailrace.plan.entities import BOOKKEEPING_PREFIX, STAMP, EntityPlan
from tailrace.plan.members import Aggregate, Follows, Sum, Top, attributes_of
from tailrace.plan.projections import Projection, Storage, ViewPlan
from tailrace.plan.values import Item, Key, same, sortable
from tailrace.rows.content import SharingEncoder

HOLD = "_trHold"
"""The attribute of a hold: a time until which a build asks clients to leave a busy row alone."""

WRITES = "_trWrites"
"""On a row with more members than a condition can compare: how often they have been written."""

_COMPARED_MEMBERS = 50  # leaves room in the condition for the fields of an owner

MutationPart: TypeAlias = Share | Item
"""One source item's part in one row: its share of an aggregate row, or the whole of a copy row."""


def client_keeps(projection: Projection) -> bool:
    """Returns whether the projection is a view of which the client writes some or all."""
    if not isinstance(projection, ViewPlan):
        return False
    return not projection.streamed or bool(projection.mutation_aggregates)


def kept_by_client(projections: Iterable[Projection]) -> list["MutationRows"]:
    """Returns the client's part of each projection that has one."""
    return [MutationRows(view) for view in projections if isinstance(view, ViewPlan) and client_keeps(view)]


def tracks_current_items(follows: Follows) -> bool:
    """Returns whether each item in the table counts as it is at present."""
    return "created" in follows.events and not follows.as_created


def is_live(member: Aggregate) -> bool:
    """Returns whether the table alone gives the member's value. Any other member's is retained."""
    return not member.follows.retains


def is_count(member: Aggregate) -> bool:
    return isinstance(member, Sum) and member.is_count


def counts_removals(member: Aggregate) -> bool:
    return is_count(member) and member.follows.events == ("removed",)


def order_attribute(member: Aggregate) -> str | None:
    """Returns the attribute that a write must compare with, for a `latest` that many items feed."""
    if not isinstance(member, Top) or member.is_list or member.feed.one_to_one:
        return None
    return next(c.attribute for c in member.columns if c.field == member.by and c.preview is None)


def outranks(value: Item | None, other: Item) -> bool:
    """Returns whether the value is present, of the other's type, and sorts after it."""
    if value is None or value.keys() != other.keys():
        return False
    return sortable(decode(value)) > sortable(decode(other))


def same_value(one: Item | None, other: Item | None) -> bool:
    """Returns whether two encoded values are equal, however their numbers and sets are spelled."""
    if one is None or other is None:
        return one is other
    return same(decode(one), decode(other))


def same_item(one: Item, other: Item) -> bool:
    return same_value({"M": one}, {"M": other})


@dataclass(frozen=True, eq=False)
class MutationRows:
    """The client's part of one view: its copy rows, or its aggregates in mutation mode."""

    view: ViewPlan

    @cached_property
    def is_embedded(self) -> bool:
        """Whether the members are derived fields on the application's own items, their owners."""
        return self.view.storage is Storage.EMBEDDED

    @cached_property
    def members(self) -> tuple[Aggregate, ...]:
        return tuple(member for member in self.view.aggregates if member.mode == "mutation")

    @cached_property
    def sums(self) -> tuple[str, ...]:
        """The attributes of its counts and totals."""
        return tuple(member.attribute for member in self.members if isinstance(member, Sum))

    @cached_property
    def counts(self) -> tuple[str, ...]:
        """The attributes of its counts."""
        return tuple(member.attribute for member in self.members if is_count(member))

    @cached_property
    def event_sums(self) -> tuple[str, ...]:
        """The sums that the first release added up otherwise, with nothing in the value to show it.

        A count of removals does show it, by its sign.
        """
        sums = [m for m in self.members if isinstance(m, Sum) and m.follows.tallies_events]
        return tuple(m.attribute for m in sums if not counts_removals(m))

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The attributes of its members, or the columns of a copy row."""
        if self.view.copy:
            return tuple(column.attribute for column in self.view.copy.columns)
        return attributes_of(self.members)

    @cached_property
    def declared(self) -> frozenset[str]:
        """Every attribute that the view gives its rows, in either mode."""
        names = {*self.view.key.attributes, *self.view.rows.attributes}
        for index in self.view.indexes:
            names.update(index.attributes)
        return frozenset(names)

    @cached_property
    def definition(self) -> ViewPlan:
        """The view without what only the daemon writes, which may change without the client knowing."""
        return self.view.mutation_part

    @cached_property
    def accumulates(self) -> bool:
        """Whether a write goes on from what a row holds, so that the loss of a row would mislead it."""
        return any(isinstance(m, Sum) or m.is_list or not m.feed.one_to_one for m in self.members)

    @cached_property
    def deletes_rows(self) -> bool:
        """Whether it has copy rows that go when their item leaves their key."""
        copy = self.view.copy
        if copy is None or copy.history:
            return False
        return copy.follows.events not in (("created",), ("removed",))

    @cached_property
    def rows_outlive_items(self) -> bool:
        """Whether it has copy rows that may stay after their item has gone."""
        copy = self.view.copy
        if copy is None:
            return False
        return not (self.deletes_rows and copy.follows.wants("removed", expired=True))

    @cached_property
    def tag_attributes(self) -> tuple[str, ...]:
        """The type attribute of its rows, if they have one."""
        tag = self.view.rows.tag
        return tag[:1] if tag else ()

    def new_edit(self, key: Key) -> Edit:
        """Returns an edit of one row, with no change or condition yet."""
        return Edit(table=self.view.table, key=key, name=self.view.rows.name)

    def note_write(self, edit: Edit) -> None:
        """Makes an edit that changes members fail the condition of `expect_members`."""
        if self._counts_writes:
            edit.amounts[WRITES] = Decimal(1)

    def expect_members(self, edit: Edit, found: Item | None, names: Iterable[str]) -> None:
        """Adds the condition that these members are still as they were found."""
        if self._counts_writes:
            edit.expect(found, [WRITES])
            edit.expect_if_room(found, names)
        else:
            edit.expect(found, names)

    @cached_property
    def _counts_writes(self) -> bool:
        return self.view.copy is None and len(self.attributes) > _COMPARED_MEMBERS

    def derive(self, image: Image) -> dict[Key, MutationPart]:
        """Returns what a source image gives each row. Raises `BadRecord` if a field that is read is bad."""
        view = self.view
        image.require_usable()
        if view.copy is None:
            return dict(shares(view, self.members, image))
        rows = copy_rows(view, view.copy, image.key, image)
        encoder = SharingEncoder()
        return {key: encoder.encode_item(row) | encode_key(view.table, key) for key, row in rows.items()}

    def sources_in(self, table: str) -> list[EntityPlan]:
        """Returns the sources in a table, by its declared name. Other tables may hold the same shapes."""
        return [entity for entity in self.definition.sources if entity.table.declared == table]

    def contributions(self, table: str, key: Key, item: Item | None) -> dict[Key, MutationPart]:
        """Returns what any item of a table gives each row. One that does not fit the models gives nothing."""
        if not item:
            return {}
        for entity in self.sources_in(table):
            image = image_of(entity, key, item)
            if image is None:
                continue
            try:
                return self.derive(image)
            except BadRecord:
                return {}
        return {}

    def is_row(self, key: Key, item: Item, former: Collection[str] = ()) -> bool:
        """Returns whether the item is an owner of these derived fields, or a row that tailrace wrote.

        The client stamps nothing, so its rows are known by their shape: their key fields spell their key,
        and they hold no attribute that the view does not write, at present or in a `former` definition.
        An aggregate row may hold other attributes too, beside one of its members.
        """
        if self.is_embedded:
            return image_of(self.view.rows, key, item) is not None
        if STAMP in item:
            return True
        if not self._spells_key(key, item):
            return False
        if self.view.copy is None and any(name in item for name in self.attributes):
            return True
        return all(
            name in self.declared or name in former or name.startswith(BOOKKEEPING_PREFIX) for name in item
        )

    def is_bare(self, item: Item) -> bool:
        """Returns whether the item holds only its key and that key's fields, as any at that key might."""
        key = self.view.key
        fields = self.view.rows.fields
        key_fields = [fields[slot.field].attribute for slot in key.slots]
        return item.keys() <= {*key.attributes, *key_fields}

    def _spells_key(self, key: Key, item: Item) -> bool:
        try:
            return self.view.key.render(Image(self.view.rows, key, item)) == key
        except BadRecord:
            return False

    def member_values(self, item: Item | None) -> Item:
        """Returns those of the item's attributes that belong to the members."""
        if not item:
            return {}
        return {name: item[name] for name in self.attributes if name in item}

    def lacks_members(self, values: Item) -> bool:
        """Returns whether these are not the values of a row in use. A row starts with all of its sums."""
        return not values or any(name not in values for name in self.sums)

    def are_all_zero(self, values: Item) -> bool:
        """Returns whether the values hold nothing but sums of 0."""
        return all(name in self.sums and not decode(wire) for name, wire in values.items())

    def show_no_sources(self, values: Item) -> bool:
        """Returns whether the values show that no item counts towards them. A total of 0 alone does not."""
        if not self.are_all_zero(values):
            return False
        counted = [m.feed for m in self.members if is_count(m) and is_live(m) and m.where is None]
        totals = [m for m in self.members if isinstance(m, Sum) and m.field and m.attribute in values]
        return all(total.feed in counted for total in totals)
