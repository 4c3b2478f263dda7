"""Models as plain data. They are rendered to a models file, and the oracle reads them as they are."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, cached_property
from string import Formatter
from typing import NamedTuple

EVENTS = ("created", "updated", "removed")
SCALARS = ("str", "int", "Decimal", "bytes")
NUMBERS = ("int", "Decimal")
COLLECTIONS = {"set[str]": "str", "list[str]": "str", "set[int]": "int"}
LISTS_OF_MAPS = ("list[dict[str, Any]]", "list[Any]")
SUMS = ("count", "total")
CASES = ("lower", "upper")
SERIAL = "serial"
"""A field of every entity, which holds the number of the write."""
ALIAS = "Again"
"""The end of a source's name that makes it an alias, as OrderAgain is one of Order."""
START = 1_800_000_000
"""The time at which a run begins."""
EXPIRY_TIMES = tuple(START + hours * 3600 for hours in (-1, 2, 4, 9000))
"""A row that expires has one of these: past from the start, passed during some runs, or never reached."""


class Storage(Enum):
    """The kinds of row that a view can have."""

    COPY = auto()  # one for each source item
    AGGREGATE = auto()  # fed by many items, and never deleted
    SPARSE = auto()  # fed by many items, and there only while it has one
    EMBEDDED = auto()  # derived fields on the application's item


@dataclass(frozen=True)
class Table:
    """A table, with at most one index."""

    name: str
    key: tuple[tuple[str, str], ...]  # each attribute with its type
    index: tuple[tuple[str, str], ...] = ()
    delimiter: str = ""


@dataclass(frozen=True)
class Field:
    """A field of a source."""

    name: str
    type: str
    stored_as: str | None = None
    optional: bool = False
    default: object = None
    from_key: bool = False
    path: tuple[str, ...] = ()  # the steps inside its attribute
    inherits: str | None = None  # the field of the item that gives an element's field
    derived: bool = False
    # A computed field applies a formula to another field and to a constant of the module.
    formula: str | None = None
    reads: str | None = None
    constant: int = 0

    @property
    def attribute(self):
        return self.stored_as or self.name


@dataclass(frozen=True)
class Entity:
    """An entity. With `holder` it is an element, and with `is_view` a view as its readers see it."""

    name: str
    table: Table | None  # an element has neither this nor a key
    key: tuple[str, ...]  # templates
    fields: tuple[Field, ...]
    tag: tuple[str, ...] | None = None  # the attribute, and then its values
    index: tuple[str, ...] = ()
    is_view: bool = False
    holder: str | None = None  # the entity whose items hold the list
    listed_in: str | None = None  # and the field that is the list

    @property
    def tag_attribute(self):
        return self.tag[0]

    @property
    def tag_values(self):
        return self.tag[1:]


@dataclass(frozen=True)
class Other:
    """An operand that is another field of the row."""

    field: str


@dataclass(frozen=True)
class Predicate:
    """A predicate: an operator on a field, or `&`, `|` or `~` on other predicates."""

    operator: str
    field: str | None = None
    operands: tuple = ()
    parts: tuple["Predicate", ...] = ()

    @property
    def fields(self):
        """The fields that it reads."""
        if self.field:
            return [self.field, *(operand.field for operand in self.operands if isinstance(operand, Other))]
        read = []
        for part in self.parts:
            read += part.fields
        return read


@dataclass(frozen=True)
class Follow:
    """The options `on`, `lifetime` and `ignore_ttl`. None leaves one out."""

    on: tuple[str, ...] | None = None
    lifetime: bool | None = None
    ignore_ttl: bool | None = None

    def under(self, outer):
        """Returns these options, with whatever they leave out taken from the view's."""
        merged = self
        if not self.on and self.lifetime is None:
            merged = replace(merged, on=outer.on, lifetime=outer.lifetime)
        if self.ignore_ttl is None:
            merged = replace(merged, ignore_ttl=outer.ignore_ttl)
        return merged

    @property
    def events(self):
        if self.lifetime:
            return ("created", "updated")
        return self.on or EVENTS

    @property
    def everything(self):
        return self.events == EVENTS and not self.ignore_ttl

    @property
    def mirrors_table(self):
        """Whether an aggregate is a function of the table. It follows updates too, then."""
        return {"created", "removed"} <= set(self.events) and not self.ignore_ttl

    @property
    def tracks_table(self):
        """Whether an aggregate counts each item of the table as it stands."""
        return "created" in self.events and len(self.events) > 1


@dataclass(frozen=True)
class Binding:
    """The field of one source that gives a key field."""

    source: str
    field: str
    each: bool = False


@dataclass(frozen=True)
class KeyField:
    """A field of a view's key, with a binding for each source."""

    name: str
    bindings: tuple[Binding, ...]
    stored_as: str | None = None

    @property
    def attribute(self):
        return self.stored_as or self.name


@dataclass(frozen=True)
class Column:
    """A field of a top-n list's entry."""

    field: str
    preview: int | None = None
    stored_as: str | None = None


@dataclass(frozen=True)
class Member:
    """A declared field of a view."""

    name: str
    verb: str  # the function of tailrace that declares it, such as "count"
    source: str | None = None
    field: str | None = None  # of the source; for `expires`, the key field that its function takes
    by: str | None = None
    size: int | None = None  # of a list, or of a preview
    descending: bool = True
    columns: tuple[Column, ...] = ()
    value: object = None  # of a constant; for `expires`, a number in its function
    where: Predicate | None = None
    follow: Follow = Follow()
    mutation: bool = False
    stored_as: str | None = None
    finds: tuple[KeyField, ...] = ()  # how the source of a derived field finds its owner

    @property
    def attribute(self):
        return self.stored_as or self.name

    @property
    def fields(self):
        """The fields of its source that it reads."""
        named = [self.field, self.by, *(column.field for column in self.columns)]
        read = [name for name in named if name]
        if self.where:
            read += self.where.fields
        return read


@dataclass(frozen=True)
class View:
    """A view, or with `embedded` the derived fields of the entity of the same name."""

    name: str
    key: tuple[str, ...] = ()
    key_fields: tuple[KeyField, ...] = ()
    members: tuple[Member, ...] = ()
    where: tuple[tuple[str, Predicate], ...] = ()  # by source
    follow: Follow = Follow()
    history: bool = False
    sparse: bool = False
    mutation: bool = False
    index: tuple[str, ...] = ()
    table: Table | None = None
    embedded: bool = False
    log: str | None = None  # its `source=`
    renamed: bool = False  # its class has another name, and `name=` keeps the projection's

    @cached_property
    def maintained(self):
        """The members that depend on the sources."""
        return [member for member in self.members if member.source]

    @cached_property
    def expiry(self):
        """The member that says when a row expires, or None."""
        return next((member for member in self.members if member.verb == "expires"), None)

    @cached_property
    def sources(self):
        sources = {member.source for member in self.maintained}
        for field in self.key_fields:
            sources.update(binding.source for binding in field.bindings)
        return sorted(sources)

    def follow_of(self, member):
        return member.follow.under(self.follow)

    def reads(self, member=None):
        """Returns the fields that the view reads, or that one member needs, as (source, field)."""
        members = [member] if member else self.maintained
        sources = [member.source] if member else self.sources
        read = []
        for each in members:
            read += [(each.source, name) for name in each.fields]
        for field in (*self.key_fields, *(field for each in members for field in each.finds)):
            read += [(binding.source, binding.field) for binding in field.bindings]
        for source, predicate in self.where:
            read += [(source, name) for name in predicate.fields]
        return [(source, name) for source, name in read if source in sources]

    def bindings(self, source, member=None):
        """Returns a source's bindings, by key field. Each derived field has its own."""
        key_fields = member.finds if self.embedded else self.key_fields
        found = {}
        for field in key_fields:
            for binding in field.bindings:
                if binding.source == source:
                    found[field.name] = binding
        return found


@dataclass(frozen=True)
class Function:
    """A projector, or else a consumer."""

    name: str
    source: str
    projector: bool
    fields: tuple[str, ...] = ()  # what a mapper returns, or a consumer's `fields=`
    where: Predicate | None = None
    follow: Follow = Follow()
    backfill: bool = True
    keyed: bool = False  # it gives `key=`
    constant: int = 0  # of the module; a mapper returns it too
    form: str = "dict"  # or "dataclass", "helper" or "closure"
    raw: bool = False  # a consumer reads the raw images
    log: str | None = None

    @property
    def sources(self):
        return [self.source]

    def reads(self):
        """Returns the fields that it names, as (source, field)."""
        return [(self.source, name) for name in (*self.fields, *(self.where.fields if self.where else ()))]


def original(source):
    """Returns the name of what an alias stands for, and any other name as it is."""
    return source.removesuffix(ALIAS)


def swapped(specs, new):
    """Returns the specs with `new` in place of the one of its name."""
    by_name = {spec.name: spec for spec in specs}
    if new.name in by_name:
        by_name[new.name] = new
    return tuple(by_name.values())


def is_consumer(projection):
    return isinstance(projection, Function) and not projection.projector


def has_mutations(projection):
    """Whether the client writes any of the projection."""
    if not isinstance(projection, View):
        return False
    return projection.mutation or any(member.mutation for member in projection.maintained)


def is_streamed(projection):
    """Whether the daemon writes any of the projection."""
    if isinstance(projection, Function):
        return True
    members = projection.maintained
    only_mutations = bool(members) and all(member.mutation for member in members)
    return not projection.mutation and not only_mutations


class Piece(NamedTuple):
    """A literal text of a key template, and the field that follows it."""

    text: str
    name: str | None
    width: int = 0  # to which a number is padded
    case: str | None = None


@cache
def parse_template(template):
    pieces = []
    for text, name, spec, _ in Formatter().parse(template):
        if spec in CASES:
            pieces.append(Piece(text, name, case=spec))
        else:
            pieces.append(Piece(text, name, width=int(spec.removesuffix("d")) if spec else 0))
    return pieces


def cases_in(templates):
    """Returns the case of each field that some key templates hold in one case."""
    return {piece.name: piece.case for text in templates for piece in parse_template(text) if piece.case}


def placeholders(templates):
    """Returns the names of the fields in some key templates, each once."""
    names = []
    for template in templates:
        names += [piece.name for piece in parse_template(template) if piece.name]
    return list(dict.fromkeys(names))
