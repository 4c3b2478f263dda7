"""Projections as the operators run them: views, projectors and cascades."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tailrace.plan.changes import Change, SourceName
from tailrace.plan.dependencies import WHOLE, Dependencies, Inputs, inputs_among
from tailrace.plan.entities import EntityPlan, FieldOf, Kind, TablePlan, tables_of
from tailrace.plan.functions import UserFunction
from tailrace.plan.joins import Join, Lookup, Reference
from tailrace.plan.keys import KeyShape
from tailrace.plan.members import (
    PRESENCE,
    Aggregate,
    Column,
    Copy,
    Expiry,
    Feed,
    Follows,
    Sum,
    Top,
    attributes_of,
)
from tailrace.plan.predicates import Condition
from tailrace.plan.relations import RelationPlan
from tailrace.plan.values import Value, Values

OperatorName = Literal["copy", "aggregate", "join", "lookup", "cascade", "mutation", "sink", "consumer"]
MAX_ELEMENTS = 1000
"""The most rows that one item may reach through `each`."""


class Storage(StrEnum):
    """The kind of row that a view has. The values are inside stored definitions, so they never change.

    Only the compiler and the operators ask which kind it is. Other code asks one of the properties.
    """

    COPY = "owned"  # one source item, or one pair of them, makes the whole row
    AGGREGATE = "shared"  # many source items fold into the row, which is never deleted
    EMBEDDED = "hosted"  # folded in a shadow, and published on the application's own item
    SPARSE = "vanishing"  # folded in a shadow, and published while its `PRESENCE` counts are not all 0

    @cached_property
    def owns_items(self) -> bool:
        """Whether each row is an item of its own, and not some attributes on one of the application's."""
        return self is not Storage.EMBEDDED

    @property
    def is_folded(self) -> bool:
        """Whether a row is folded from its sources, with bookkeeping, and not written whole."""
        return self is not Storage.COPY

    @property
    def holds_watermarks(self) -> bool:
        """Whether a row is folded in place, and so is never deleted."""
        return self is Storage.AGGREGATE

    @property
    def has_shadows(self) -> bool:
        """Whether a row is folded in the state table, and published from there."""
        return self in (Storage.EMBEDDED, Storage.SPARSE)


def _is_counted(total: Sum, counts: list[Sum]) -> bool:
    """Returns whether one of the counts takes in every item that adds to the total."""
    for count in counts:
        same_items = count.feed is total.feed and count.follows == total.follows
        if same_items and (count.where is None or str(count.where) == str(total.where)):
            return True
    return False


@dataclass(frozen=True, eq=False)
class ViewPlan:
    """A projection that keeps rows in DynamoDB. It has a `copy`, a `join` or `aggregates`.

    A copy may have `lookups` too, and embedded rows may have nothing else.
    """

    name: str
    schema_version: int
    source: SourceName
    storage: Storage
    table: TablePlan
    key: KeyShape
    key_attributes: Mapping[str, str]  # key field -> the attribute that stores it; empty for embedded rows
    feeds: tuple[Feed, ...]  # of its copy or its aggregates
    rows: EntityPlan  # how to read this view's rows; for embedded rows, the application's entity
    copy: Copy | None = None
    aggregates: tuple[Aggregate, ...] = ()
    constants: Mapping[str, Value] = field(default_factory=dict)
    indexes: tuple[KeyShape, ...] = ()  # their slots name attributes of the row
    expiry: Expiry | None = None
    join: Join | None = None
    lookups: tuple[Lookup, ...] = ()  # in order of name

    @cached_property
    def tables(self) -> tuple[TablePlan, ...]:
        """The tables whose changes it reads. A lookup follows the rows that it writes on."""
        return tables_of([*self.entities, self.rows] if self.lookups else self.entities)

    @property
    def has_entries(self) -> bool:
        """Whether it lists items by join value in the state table, and its lanes have cursors."""
        return bool(self.join or self.lookups)

    @cached_property
    def looked_up(self) -> tuple[str, ...]:
        """The attributes that its lookups write."""
        return tuple(sorted(name for lookup in self.lookups for name in lookup.attributes))

    @property
    def columns(self) -> tuple[Column, ...]:
        """What a row that is written whole takes from its source items."""
        whole = self.copy or self.join
        return whole.columns if whole else ()

    @cached_property
    def in_other_table(self) -> bool:
        """Whether its rows are in none of the tables that it reads."""
        return self.table not in self.tables

    @cached_property
    def operators(self) -> tuple[OperatorName, ...]:
        """What keeps its rows, in the order in which a lane applies them."""
        names: list[OperatorName] = []
        if self.copy and self.copy.mode == "stream":
            names.append("copy")
        if self.stream_aggregates:
            names.append("aggregate")
        if self.join:
            names.append("join")
        if self.lookups:
            names.append("lookup")
        if self.mutation_aggregates or (self.copy and self.copy.mode == "mutation"):
            names.append("mutation")
        return tuple(names)

    @cached_property
    def has_tops(self) -> bool:
        """Whether the daemon keeps any top."""
        return any(isinstance(aggregate, Top) for aggregate in self.stream_aggregates)

    @cached_property
    def refilled_tops(self) -> tuple[Top, ...]:
        """The daemon's tops that list their candidates, so that they can be filled again."""
        tops = (top for top in self.stream_aggregates if isinstance(top, Top))
        return tuple(top for top in tops if top.refill_from != "none")

    @cached_property
    def stream_aggregates(self) -> tuple[Aggregate, ...]:
        """The aggregates that the daemon keeps, with each average's divisor. The client keeps the rest."""
        declared = [aggregate for aggregate in self.aggregates if aggregate.mode == "stream"]
        return (
            *declared,
            *(total.divisor for total in declared if isinstance(total, Sum) and total.is_average),
        )

    @cached_property
    def shown_sums(self) -> tuple[str, ...]:
        """The attributes in which the daemon keeps a sum as it is."""
        return attributes_of(
            total for total in self.stream_aggregates if isinstance(total, Sum) and total.is_shown
        )

    @cached_property
    def distincts(self) -> dict[str, Sum]:
        """The members that count distinct values, by attribute."""
        sums = [total for total in self.stream_aggregates if isinstance(total, Sum)]
        return {total.attribute: total for total in sums if total.is_distinct}

    @cached_property
    def retaining_distincts(self) -> tuple[str, ...]:
        """The attributes of those that go on counting values which have left the table."""
        return attributes_of(total for total in self.distincts.values() if total.follows.retains)

    @cached_property
    def mutation_aggregates(self) -> tuple[Aggregate, ...]:
        return tuple(aggregate for aggregate in self.aggregates if aggregate.mode == "mutation")

    @cached_property
    def mutation_part(self) -> "ViewPlan":
        """The view without what only the daemon writes."""
        members = self.mutation_aggregates
        streamed = {*attributes_of(self.stream_aggregates), *self.looked_up}
        indexes = tuple(index for index in self.indexes if streamed.isdisjoint(index.fields))
        feeds = tuple(feed for feed in self.feeds if self.copy or any(m.feed is feed for m in members))
        return replace(self, aggregates=members, indexes=indexes, feeds=feeds, lookups=())

    @cached_property
    def retaining(self) -> tuple[Aggregate, ...]:
        """The stream aggregates that hold more than the table gives."""
        return tuple(aggregate for aggregate in self.stream_aggregates if aggregate.follows.retains)

    @cached_property
    def needs_item_count(self) -> bool:
        """Whether its rows need a hidden count to tell a total of 0 from having no source items."""
        if self.storage is not Storage.AGGREGATE:
            return False
        sums = [aggregate for aggregate in self.stream_aggregates if isinstance(aggregate, Sum)]
        counts = [aggregate for aggregate in sums if aggregate.is_count]
        return not all(total.is_distinct or _is_counted(total, counts) for total in sums)

    @property
    def deletes_rows_without_sources(self) -> bool:
        if self.copy:
            return not self.copy.outlives_source
        return self.storage in (Storage.COPY, Storage.SPARSE)

    @cached_property
    def written_attributes(self) -> tuple[str, ...]:
        """What the daemon or the client sets on a row, beside its key and the bookkeeping."""
        names: set[str] = set()
        for part in (*self.aggregates, *self.indexes):
            names.update(part.attributes)
        names |= {*self.key_attributes.values(), *self.constants}
        if self.expiry:
            names.add(self.expiry.attribute)
        names |= {*(column.attribute for column in self.columns), *self.looked_up}
        return tuple(sorted(names - {*self.key.attributes, PRESENCE}))

    @cached_property
    def reads(self) -> list[FieldOf]:
        """The fields that its keys, conditions and members name, and those that elements take them from."""
        names: dict[Feed, set[str]] = {feed: set() for feed in self.feeds}
        if self.copy:
            names[self.copy.feed].update(column.field for column in self.copy.columns)
        for aggregate in self.aggregates:
            names[aggregate.feed] |= aggregate.fields_read
        fields = [field for feed in self.feeds for field in feed.fields_behind(names[feed])]
        for side in self.join.sides if self.join else ():
            fields += side.reads
        for lookup in self.lookups:
            fields += lookup.reads(*lookup.columns)
        return fields

    def fields_read(self, entity: EntityPlan) -> set[str]:
        """Returns those of `reads` that belong to one source."""
        return {name for rows, name in self.reads if rows is entity}

    @property
    def inputs(self) -> Inputs:
        """What it reads of other projections. Derived fields stand apart, since one may read another."""
        if self.storage is not Storage.EMBEDDED:
            return {WHOLE: inputs_among(self.entities, self.reads)}
        names = {field.attribute: name for name, field in self.rows.fields.items() if field.derived}
        inputs: Inputs = {name: set() for name in names.values()}
        for aggregate in self.aggregates:
            for attribute in names.keys() & aggregate.attributes:
                inputs[names[attribute]] |= aggregate.feed.inputs(aggregate.fields_read)
        for lookup in self.lookups:
            for column in lookup.columns:
                inputs[names[column.attribute]] |= lookup.inputs(column)
        return inputs

    @cached_property
    def calls_functions(self) -> bool:
        """Whether deriving its rows runs a computed field, or the function of its expiry."""
        if self.expiry:
            return True
        in_keys = any(entity.computes_any(()) for entity in self.entities)
        return in_keys or any(rows.fields[name].compute for rows, name in self.reads)

    @cached_property
    def sources(self) -> tuple[EntityPlan, ...]:
        """What its rows are made of. A lookup's parent only lends a value."""
        parts = self.join.sides if self.join else self.feeds
        return tuple(dict.fromkeys(part.entity for part in parts))

    @cached_property
    def parents(self) -> tuple[EntityPlan, ...]:
        """What its lookups read."""
        return tuple(dict.fromkeys(lookup.reference.parent for lookup in self.lookups))

    @property
    def streamed(self) -> bool:
        """Whether the daemon keeps any of it."""
        if self.copy:
            return self.copy.mode == "stream"
        return bool(self.stream_aggregates) or self.has_entries

    @property
    def entities(self) -> tuple[EntityPlan, ...]:
        """Every entity whose changes it reads."""
        if self.storage is Storage.EMBEDDED:
            return tuple(dict.fromkeys([*self.sources, self.rows, *self.parents]))
        return tuple(dict.fromkeys([*self.sources, *self.parents]))

    @property
    def remembers(self) -> bool:
        """Whether it holds anything that the table alone cannot give back."""
        if self.copy:
            return self.copy.history or not self.copy.follows.everything
        return bool(self.retaining)


@dataclass(frozen=True, eq=False)
class ProjectorPlan:
    """A projection that gives records to a sink (`sink`, `mapper`), or changes to a `consumer`."""

    name: str
    schema_version: int
    source: SourceName
    entity: EntityPlan
    where: Condition | None = None
    key: tuple[str, ...] = ()  # the source's key fields, in the id's order; empty means the primary key
    sink: str | None = None
    relays: bool = False  # the sink passes changes on as events. The settings say so, and not the definition
    mapper: Callable[[Values], dict[str, Value] | None] | None = None
    code: str = ""  # a digest of the mapper, for the fingerprint
    columns: Mapping[str, Kind] = field(default_factory=dict)  # from the mapper's return type
    options: Mapping[str, Value] = field(default_factory=dict)
    consumer: Callable[[Change[Any]], Awaitable[None]] | None = None
    follows: Follows = field(default_factory=Follows)
    watched: tuple[str, ...] = ()  # an update is delivered only if one of these changed
    backfill: bool = True
    reads_raw: bool = False  # undeclared attributes too, so its letters and outbox rows keep all
    element: EntityPlan | None = None  # it is given each of these maps in an item, and not the item

    streamed = True
    has_entries = False

    @property
    def operators(self) -> tuple[OperatorName, ...]:
        if self.consumer:
            return ("consumer",)
        return ("sink",)

    @property
    def rows(self) -> EntityPlan:
        """What it is given, and what the fields that it names belong to."""
        return self.element or self.entity

    @property
    def entities(self) -> tuple[EntityPlan, ...]:
        return (self.entity,)

    @property
    def tables(self) -> tuple[TablePlan, ...]:
        return (self.entity.table,)

    @property
    def is_whole(self) -> bool:
        """Whether each document is an item with all its attributes, so that it has no mapper."""
        return self.sink is not None and self.reads_raw

    @property
    def chooses_changes(self) -> bool:
        """Whether what it delivers need not add up to the table."""
        return bool(self.watched) or not self.follows.everything or not self.backfill

    @property
    def hands_over(self) -> bool:
        """Whether what it has delivered is out of its hands, so that no rebuild can replace it."""
        return self.consumer is not None or self.relays

    @cached_property
    def _named(self) -> list[FieldOf]:
        """The fields in `where` and `fields`, and those that elements take them from."""
        return list(self.rows.fields_behind([*(self.where.fields if self.where else ()), *self.watched]))

    @cached_property
    def derived_read(self) -> set[str]:
        """The derived fields that it names. A change to any other is tailrace's own business."""
        read = list(self._named)
        names: set[str] = set()
        if self.is_whole:
            names.update(name for name, declared in self.entity.fields.items() if declared.derived)
        if isinstance(self.mapper, UserFunction):
            names |= self.mapper.derived
            read += self.rows.fields_behind(self.mapper.reads) if self.element else []
        return names | self.entity.derived_behind(name for rows, name in read if rows is self.entity)

    @property
    def inputs(self) -> Inputs:
        """What it reads of other projections."""
        return {
            WHOLE: inputs_among(self.entities, [FieldOf(self.entity, name) for name in self.derived_read])
        }

    @property
    def calls_functions(self) -> bool:
        """Whether it takes a mapper or a computed field to tell what a change leads to."""
        computes = any(rows.fields[name].compute for rows, name in self._named)
        return self.mapper is not None or computes or self.entity.computes_any(())

    @property
    def remembers(self) -> bool:
        return self.hands_over or self.chooses_changes


@dataclass(frozen=True, eq=False)
class CascadePlan:
    """A projection that deletes the children of a removed parent, or takes their foreign key off them."""

    name: str
    schema_version: int
    reference: Reference
    where: Condition | None = None  # of the children
    # What a child loses, each as an attribute and the keys through its maps. With none, it is deleted.
    cleared: tuple[tuple[str, ...], ...] = ()
    ignore_ttl: bool = False
    source: SourceName = "streams"  # only a stream shows every removal, and the cascade's own

    streamed = True
    has_entries = True
    remembers = True  # no scan shows a removal

    @property
    def operators(self) -> tuple[OperatorName, ...]:
        return ("cascade",)

    @property
    def child(self) -> EntityPlan:
        return self.reference.child

    @property
    def parent(self) -> EntityPlan:
        return self.reference.parent

    @property
    def entities(self) -> tuple[EntityPlan, ...]:
        return tuple(dict.fromkeys([self.parent, self.child]))

    @cached_property
    def tables(self) -> tuple[TablePlan, ...]:
        return tables_of(self.entities)

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The attributes that a child must have, where its key alone cannot tell it from a longer one."""
        child = self.child
        is_open = any(
            slot.kind == "text" and not slot.excludes and slot.field in child.key.unstored
            for slot in child.key.slots
        )
        if child.tag or not is_open:
            return ()
        fields = [child.fields[name] for name in child.stored_fields]
        return tuple(
            sorted(
                {
                    one.attribute
                    for one in fields
                    if one.attribute and not one.optional and one.default is None
                }
            )
        )

    @cached_property
    def reads(self) -> list[FieldOf]:
        """The child's fields that it names."""
        return list(
            self.child.fields_behind([*self.reference.via, *(self.where.fields if self.where else ())])
        )

    def fields_read(self, entity: EntityPlan) -> set[str]:
        """Returns those of `reads` that belong to an entity. Of the parent it checks every stored field."""
        names = {name for rows, name in self.reads if rows is entity}
        is_checked = entity is self.parent or self.required
        return names.union(entity.stored_fields) if is_checked else names

    @property
    def inputs(self) -> Inputs:
        """What it reads of other projections."""
        return {WHOLE: inputs_among((), self.reads)}

    @cached_property
    def calls_functions(self) -> bool:
        """Whether it takes a computed field to tell whose child an item is."""
        return self.parent.computes_any(()) or self.child.computes_any(self.fields_read(self.child))


Projection: TypeAlias = ViewPlan | ProjectorPlan | CascadePlan


@dataclass(frozen=True, eq=False)
class Plan:
    """All that one set of models declares, by name."""

    entities: Mapping[str, EntityPlan]
    projections: Mapping[str, Projection]
    relations: Mapping[str, RelationPlan] = field(default_factory=dict)
    # By the class or object that declared it; read through `tailrace.model.lookup`.
    declared: Mapping[object, EntityPlan | Projection | RelationPlan] = field(default_factory=dict)

    @cached_property
    def source_tables(self) -> tuple[TablePlan, ...]:
        """The tables of the entities, and of the views that are read."""
        read = {table for projection in self.projections.values() for table in projection.tables}
        return tuple(sorted(read.union(tables_of(self.entities.values())), key=lambda table: table.declared))

    @cached_property
    def tables(self) -> tuple[TablePlan, ...]:
        """Every table that the models name."""
        return tables_of(self.models)

    @property
    def models(self) -> list[EntityPlan]:
        """Every entity, and the rows of every view."""
        views = [view for view in self.projections.values() if isinstance(view, ViewPlan)]
        return [*self.entities.values(), *(view.rows for view in views if view.storage.owns_items)]

    @property
    def cascades(self) -> list[CascadePlan]:
        return [cascade for cascade in self.projections.values() if isinstance(cascade, CascadePlan)]

    @cached_property
    def dependencies(self) -> Dependencies:
        return Dependencies(
            {name: projection.inputs for name, projection in self.projections.items()}, self._writers
        )

    @property
    def _writers(self) -> dict[EntityPlan, str]:
        views = [view for view in self.projections.values() if isinstance(view, ViewPlan)]
        return {view.rows: view.name for view in views}

    def depth(self, projection: Projection) -> int:
        """Returns how many builds come before this one's. Sorting by it gives an order to build in."""
        return self.dependencies.depth(projection.name)
