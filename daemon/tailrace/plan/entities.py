"""Tables, and the entities that an application keeps in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tailrace.plan.keys import KeyShape, KeyType
from tailrace.plan.values import Value, Values

BOOKKEEPING_PREFIX = "_tr"
STAMP = "_tr"
REVISION = "_trRev"
TOO_BIG = "_trTooBig"


@dataclass(frozen=True)
class KeyAttribute:
    name: str
    type: KeyType = "S"


@dataclass(frozen=True)
class TablePlan:
    name: str
    key: tuple[KeyAttribute, ...]
    indexes: Mapping[str, tuple[KeyAttribute, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Kind:
    """A declared type. Only lists, maps and sets have an element; None there means anything."""

    name: Literal["text", "integer", "decimal", "binary", "boolean", "list", "map", "set", "any"]
    element: "Kind | None" = None

    def __str__(self) -> str:
        return f"{self.name} of {self.element}" if self.element else self.name


@dataclass(frozen=True)
class FieldPlan:
    """A field is stored in `attribute`, or computed, or else parsed from the key."""

    name: str
    kind: Kind
    attribute: str | None
    optional: bool = False
    default: Value = None  # stands in for an absent or null attribute
    compute: Callable[[Values], Value] | None = None
    code: str = ""  # a digest of the computing function, for the fingerprint
    derived: bool = False  # tailrace writes it, not the application


@dataclass(frozen=True, eq=False)
class EntityPlan:
    """What an application writes. A view that feeds another is described as one too."""

    name: str
    key: KeyShape
    fields: Mapping[str, FieldPlan]
    instantiate: Callable[[Values], Any]  # an instance of the declared class that reads from the mapping
    tag: tuple[str, str] | None = None  # the type attribute and its value
    indexes: Mapping[str, KeyShape] = field(default_factory=dict)
    view: str | None = None  # the projection that writes these rows, if it is a view
    stamped: bool = False  # of a view: each of its rows carries the daemon's stamp
    members: tuple[
        str, ...
    ] = ()  # of a shared view: the attributes that are 0, empty or absent in an empty row
    other_tags: tuple[str, ...] = ()  # further values of the type attribute that mean this entity
    # The other entities and views of its table, which lowering adds once it knows them all.
    neighbours: list["EntityPlan"] = field(default_factory=list, repr=False)

    @cached_property
    def tag_values(self) -> tuple[str, ...]:
        return (self.tag[1], *self.other_tags) if self.tag else ()

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        stored = [f.attribute for f in self.fields.values() if f.attribute is not None]
        return (*stored, self.tag[0]) if self.tag else tuple(stored)
