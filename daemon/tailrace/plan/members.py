"""The parts of a view as the operators run them: its feeds, sums, tops, copies and expiry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

from tailrace.plan.changes import EVENTS, Event
from tailrace.plan.dependencies import inputs_among
from tailrace.plan.entities import EntityPlan, FieldOf
from tailrace.plan.functions import UserFunction
from tailrace.plan.measures import AVERAGE, COUNT, DISTINCT, Measure
from tailrace.plan.predicates import Condition

Mode = Literal["stream", "mutation"]

PRESENCE = "_trMembers"
"""The hidden count that keeps a sparse row in existence."""

HIDDEN_COUNT = "_trCount:"
"""With a member's attribute after it, the name of a count that only the row's stamp holds for that member."""


@dataclass(frozen=True)
class Follows:
    """The changes that a member or a projection takes into account."""

    events: tuple[Event, ...] = EVENTS
    expiry: bool = True  # whether a TTL delete counts as a removal

    @cached_property
    def everything(self) -> bool:
        return self.expiry and len(self.events) == len(EVENTS)

    @cached_property
    def retains(self) -> bool:
        """Whether a sum or a top holds more than the table gives. With both ends, updates come too."""
        return not (self.expiry and "created" in self.events and "removed" in self.events)

    @cached_property
    def tallies_events(self) -> bool:
        """Whether each followed event adds its image, as it does with no creation to start from."""
        return "created" not in self.events

    @cached_property
    def as_created(self) -> bool:
        """Whether an item counts for good as it was first written."""
        return self.events == ("created",)

    def wants(self, event: Event, expired: bool) -> bool:
        return event in self.events and (self.expiry or not expired)


@dataclass(frozen=True)
class Column:
    """A source field that is copied into an attribute, whole or as its first `preview` characters."""

    attribute: str
    field: str
    preview: int | None = None


@dataclass(frozen=True, eq=False)
class Feed:
    """How one entity's images find their rows. An entity may feed a view in more than one way."""

    entity: EntityPlan
    binding: Mapping[str, str]  # the view's key field -> the source's field
    each: str | None = None  # the key field that takes each element of its source field in turn
    where: Condition | None = None
    one_to_one: bool = False  # the row's key determines the source's key
    element: EntityPlan | None = None  # each of these maps in an item is a source row, and the item is not
    ignores_case: bool = False  # the row's key holds a field in a case that the source's key does not

    @property
    def rows(self) -> EntityPlan:
        """What the fields that it and its members name belong to."""
        return self.element or self.entity

    def fields_behind(self, names: Iterable[str] = ()) -> list[FieldOf]:
        """Returns all that it reads to give these fields to a row."""
        tested = self.where.fields if self.where else ()
        return list(self.rows.fields_behind({*self.binding.values(), *tested, *names}))

    def inputs(self, names: Iterable[str]) -> set[FieldOf]:
        """Returns the views and the derived fields among what it reads to give these fields to a row."""
        return inputs_among([self.entity], self.fields_behind(names))


@dataclass(frozen=True, eq=False)
class Sum:
    """An aggregate to which each source item adds an amount: 1, or the measure of its `field`."""

    attribute: str
    feed: Feed
    field: str | None  # None counts the items
    where: Condition | None = None
    follows: Follows = Follows()
    mode: Mode = "stream"
    measure: Measure = COUNT

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return () if self.is_hidden else (self.attribute,)

    @cached_property
    def is_hidden(self) -> bool:
        """Whether it is the count that an average is divided by."""
        return self.attribute.startswith(HIDDEN_COUNT)

    @cached_property
    def is_average(self) -> bool:
        return self.measure is AVERAGE

    @cached_property
    def is_distinct(self) -> bool:
        """Whether it counts values, which takes a count of each value's items in the state table."""
        return self.measure is DISTINCT

    @cached_property
    def is_shown(self) -> bool:
        """Whether its attribute holds the sum itself. If not, the row's stamp does."""
        return not (self.is_hidden or self.is_average)

    @cached_property
    def divisor(self) -> "Sum":
        """Of an average: the count of the items that have its field."""
        return replace(self, attribute=HIDDEN_COUNT + self.attribute, measure=COUNT)

    @property
    def fields_read(self) -> set[str]:
        """The source's fields that it names, beyond those of its feed."""
        names = set(self.where.fields if self.where else ())
        if self.field:
            names.add(self.field)
        return names

    @property
    def is_count(self) -> bool:
        """Whether each item adds 1, so that the sum tells how many there are."""
        return self.field is None

    @cached_property
    def has_live_part(self) -> bool:
        """Whether the items in the table count towards it."""
        return not (self.follows.tallies_events or (self.is_distinct and self.follows.as_created))


@dataclass(frozen=True, eq=False)
class Top:
    """An aggregate that holds the first `size` source items by `by`, then by source key.

    A list keeps maps of `columns` under `attribute`. Otherwise the size is 1 and the columns stand on
    the row itself, as for max, min, latest and snapshots; `attribute` then only names the top.

    `refill_from` says where a refill looks:
    - partition: the row's key gives the source's partition, whose sort key starts with `by`. Entries that
      the sort key would misplace are kept in the index as well.
    - index: the top index in the state table.
    - none: nowhere, since the feed is one to one, it has no live part, or the client keeps it.
    """

    attribute: str
    feed: Feed
    size: int | None  # None only for a mutation collection, which is append-only
    by: str | None
    descending: bool
    columns: tuple[Column, ...]
    is_list: bool
    refill_from: Literal["partition", "index", "none"]
    where: Condition | None = None
    follows: Follows = Follows()
    mode: Mode = "stream"

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        if self.is_list:
            return (self.attribute,)
        return tuple(column.attribute for column in self.columns)

    @property
    def fields_read(self) -> set[str]:
        """The source's fields that it names, beyond those of its feed."""
        names = set(self.where.fields if self.where else ())
        names.update(column.field for column in self.columns)
        if self.by:
            names.add(self.by)
        return names

    @cached_property
    def has_live_part(self) -> bool:
        """Whether the items in the table count towards it, as they are now."""
        return not (self.follows.tallies_events or self.follows.as_created)


Aggregate: TypeAlias = Sum | Top


def attributes_of(aggregates: Iterable[Aggregate]) -> tuple[str, ...]:
    """Returns the attributes of all the aggregates, in order."""
    names: list[str] = []
    for aggregate in aggregates:
        names += aggregate.attributes
    return tuple(names)


def member_of(name: str) -> str:
    """Returns the attribute of the declared member that a sum or a top of this name belongs to."""
    return name.removeprefix(HIDDEN_COUNT)


@dataclass(frozen=True, eq=False)
class Copy:
    """The content of a copy row. History is a copy that never withdraws."""

    feed: Feed
    columns: tuple[Column, ...]
    history: bool = False
    follows: Follows = Follows()
    mode: Mode = "stream"

    @cached_property
    def archives(self) -> bool:
        """Whether a removal is what writes the row."""
        return self.follows.events == ("removed",)

    @cached_property
    def deletes(self) -> bool:
        """Whether it ever deletes a row."""
        return not (self.history or self.archives or self.follows.as_created)

    @cached_property
    def outlives_source(self) -> bool:
        """Whether a row may rightly stand with no item behind it."""
        return not (self.deletes and self.follows.wants("removed", expired=True))

    @cached_property
    def has_every_item(self) -> bool:
        """Whether each item in the table has its row."""
        return not (self.follows.tallies_events or self.follows.as_created)

    @cached_property
    def is_current(self) -> bool:
        """Whether the row of an item in the table shows the item as it is now."""
        return self.has_every_item and "updated" in self.follows.events


@dataclass(frozen=True, eq=False)
class Expiry:
    """When a view's rows cease to be kept."""

    name: str  # of the member
    attribute: str
    fields: tuple[str, ...]  # the key fields that the function takes
    function: UserFunction  # from those, by name, to epoch seconds
