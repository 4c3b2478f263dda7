"""Tables, and the entities that an application keeps in them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tailrace.plan.functions import UserFunction
from tailrace.plan.keys import KEY_BYTES, KeyShape, KeyType
from tailrace.plan.values import Value, Values

BOOKKEEPING_PREFIX = "_tr"
STAMP = "_tr"
REVISION = "_trRev"
TOO_BIG = "_trTooBig"


@dataclass(frozen=True)
class KeyAttribute:
    """The name and DynamoDB type of a partition key or a sort key."""

    name: str
    type: KeyType = "S"


@dataclass(frozen=True)
class IndexKey:
    """The attributes of an index's partition key, and those of its sort key if it has one."""

    partition: tuple[KeyAttribute, ...]
    sort: tuple[KeyAttribute, ...] = ()

    @property
    def attributes(self) -> tuple[KeyAttribute, ...]:
        return self.partition + self.sort

    @property
    def limits(self) -> tuple[tuple[tuple[KeyAttribute, ...], int], ...]:
        """The attributes of each of the two keys, with the bytes that they may hold together."""
        return tuple(zip((self.partition, self.sort), KEY_BYTES, strict=True))


@dataclass(frozen=True)
class TablePlan:
    """A table's name, and the key attributes of the table and of each index."""

    name: str  # in DynamoDB
    key: tuple[KeyAttribute, ...]
    indexes: Mapping[str, IndexKey] = field(default_factory=dict)
    renamed_from: str = field(default="", compare=False)
    is_named_as_only: bool = field(default=False, compare=False)  # by TAILRACE_TABLE

    @cached_property
    def declared(self) -> str:
        """Its name in the models, which is the same in every environment. What is stored goes by this."""
        return self.renamed_from or self.name

    def __hash__(self) -> int:
        return hash(self.name)


def setting_name(table: str) -> str:
    """Returns a table's declared name as it stands in `TAILRACE_TABLES__<NAME>`."""
    return re.sub(r"[^A-Za-z0-9]", "_", table).upper()


@dataclass(frozen=True)
class Kind:
    """A declared type. Only lists, maps and sets have an element; None there means anything.

    An item is checked against `name` and `element`, and stored definitions hold those two as text. The rest
    says more of a type, for those who want it, and makes no difference to what an item may hold.
    """

    name: Literal["text", "integer", "decimal", "binary", "boolean", "list", "map", "set", "any"]
    element: "Kind | None" = None
    nullable_element: "Kind | None" = field(default=None, compare=False)  # text, for a list[str | None]
    fields: Mapping[str, "Kind"] = field(default_factory=dict, compare=False)  # of a TypedDict or dataclass

    @property
    def present_element(self) -> "Kind | None":
        """The kind of the elements that are not null."""
        return self.element or self.nullable_element

    def __str__(self) -> str:
        if self.element:
            return f"{self.name} of {self.element}"
        return self.name


ANY = Kind("any")
TEXT = Kind("text")
INTEGER = Kind("integer")
DECIMAL = Kind("decimal")
NUMBERS = ("integer", "decimal")
SCALARS = ("text", "binary", *NUMBERS)  # the kinds that have an order, and can be in a key


@dataclass(frozen=True)
class FieldPlan:
    """A field that is stored in `attribute`, or computed, or inherited, or else parsed from the key."""

    name: str
    kind: Kind
    attribute: str | None
    optional: bool = False
    default: Value = None  # stands in for an absent or null attribute
    compute: Callable[[Values], Value] | None = None
    code: str = ""  # a digest of the computing function, for the fingerprint
    derived: bool = False  # tailrace writes it, not the application
    path: tuple[str, ...] = ()  # the keys that lead from `attribute` to its value, through maps
    inherited: "FieldOf | None" = None  # of an element: the field of its item, or of an element around it

    @property
    def origin(self) -> "FieldPlan":
        """The field that it is inherited from, however far out, or else itself."""
        if self.inherited is None:
            return self
        return self.inherited.rows.fields[self.inherited.name].origin


class FieldOf(NamedTuple):
    """A field, with the entity, view or element that it belongs to."""

    rows: "EntityPlan"
    name: str


@dataclass(eq=False)
class Neighbours:
    """All the entities and views of one table. Lowering sets them once it knows them."""

    models: Sequence["EntityPlan"] = ()


@dataclass(frozen=True, eq=False)
class EntityPlan:
    """How to recognise and read an entity's items, a view's rows, or the maps in a list of either."""

    name: str
    table: TablePlan
    key: KeyShape
    fields: Mapping[str, FieldPlan]
    instantiate: Callable[[Values], Any]  # an instance of the declared class that reads from the mapping
    tag: tuple[str, str] | None = None  # the type attribute and its value
    indexes: Mapping[str, KeyShape] = field(default_factory=dict)
    view: str | None = None  # the projection that writes these rows, if it is a view
    stamped: bool = False  # of a view: each of its rows carries the daemon's stamp
    members: tuple[str, ...] = ()  # of aggregate rows: the attributes that are 0, empty or absent if empty
    other_tags: tuple[str, ...] = ()  # further values of the type attribute that mean this entity
    neighbours: Neighbours = field(default_factory=Neighbours, repr=False)
    element_of: FieldOf | None = None  # the list, if these are its maps. They have no key

    @property
    def item(self) -> "EntityPlan":
        """The entity or view whose items hold these rows: itself, unless they are elements."""
        return self.element_of.rows.item if self.element_of else self

    @property
    def nesting(self) -> int:
        """How many lists lie around these rows."""
        return self.element_of.rows.nesting + 1 if self.element_of else 0

    def fields_behind(self, names: Iterable[str]) -> Iterator[FieldOf]:
        """Yields these fields and, for elements, the lists and the inherited fields that they come from."""
        for name in names:
            field = self.fields[name]
            yield FieldOf(self, name)
            if field.inherited:
                yield from field.inherited.rows.fields_behind([field.inherited.name])
            elif self.element_of and isinstance(field.compute, UserFunction):
                yield from self.fields_behind(
                    read for read in field.compute.reads if self.fields[read].inherited
                )
        if self.element_of:
            yield from self.element_of.rows.fields_behind([self.element_of.name])

    def derived_behind(self, names: Iterable[str]) -> set[str]:
        """Returns the derived fields among these, and those that the computed ones name."""
        found = set()
        for name in names:
            field = self.fields[name]
            if field.derived:
                found.add(name)
            elif isinstance(field.compute, UserFunction):
                found |= field.compute.derived
        return found

    def computes_any(self, names: Iterable[str]) -> bool:
        """Whether one of these fields is computed, or one that the key is made of."""
        return any(self.fields[name].compute for name in [*names, *self.key.fields] if name in self.fields)

    @cached_property
    def tag_values(self) -> tuple[str, ...]:
        """Every value of the type attribute that means this entity. The client writes the first."""
        if not self.tag:
            return ()
        return (self.tag[1], *self.other_tags)

    @cached_property
    def stored_fields(self) -> tuple[str, ...]:
        """The fields that the application writes in attributes."""
        return tuple(name for name, field in self.fields.items() if field.attribute and not field.derived)

    @cached_property
    def has_optional_attributes(self) -> bool:
        """Whether a sound item may lack one of its `attributes`."""
        stored = [field for field in self.fields.values() if field.attribute]
        return any(field.optional or field.default is not None for field in stored)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The attributes of its stored fields, and its type attribute."""
        names = [stored.attribute for stored in self.fields.values() if stored.attribute is not None]
        if self.tag:
            names.append(self.tag[0])
        return tuple(names)

    def attributes_behind(self, names: Iterable[str]) -> set[str]:
        """Returns the attributes that these fields are read from, and the type attribute."""
        fields = [self.fields[name] for name in names]
        if any(field.compute for field in fields):
            return set(self.attributes)  # a computed field may read any other
        attributes = {field.attribute for field in fields if field.attribute}
        if self.tag:
            attributes.add(self.tag[0])
        return attributes


def tables_of(entities: Iterable[EntityPlan]) -> tuple[TablePlan, ...]:
    """Returns each of their tables once, in order of declared name."""
    return tuple(sorted({entity.table for entity in entities}, key=lambda table: table.declared))
