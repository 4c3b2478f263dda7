"""Where a view's rows are and what tailrace writes on them, so that it can find them without the models."""

import re
from string import Formatter
from typing import TypeAlias

import msgspec

from tailrace.plan.definitions import StoredDefinition
from tailrace.plan.entities import TablePlan
from tailrace.plan.keys import Case, KeyShape, Slot, Template
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.state.stored_tables import in_same_table, may_share_table, stored_table_names

# For the text of the first release's definitions.
_PLACE = re.compile(
    r"(?P<key>.*?)(?: with (?P<tag>[^=]+)=(?P<value>.*))?(?: in (?P<table>[\w.-]{3,}))?", re.S
)
_SELECTIVE = re.compile(r" when (created|removed|updated)\b")
_KEY_ATTRIBUTE = re.compile(r": '([^']*)'")


class StoredSlot(msgspec.Struct, frozen=True, omit_defaults=True):
    """The stored form of a `Slot`: one field in a key's template."""

    field: str
    width: int = 0
    excludes: str = ""
    kind: str = "text"
    case: Case = ""


StoredTemplate: TypeAlias = tuple[str | StoredSlot, ...]


class Footprint(msgspec.Struct, frozen=True, omit_defaults=True):
    """The table, the key and the attributes of the rows that one definition of a view writes."""

    storage: Storage
    key: tuple[StoredTemplate, ...]
    table: str = ""  # `InTable` explains these two
    home: str = ""
    tag: tuple[str, ...] = ()  # of an owner: the type attribute, then its values
    attributes: tuple[str, ...] = ()
    lingering: tuple[str, ...] = ()  # those of earlier definitions, on rows that outlived their source
    retaining: tuple[str, ...] = ()  # the attributes that hold more than the table gives
    retaining_apart: tuple[str, ...] = ()  # those of them that hold it in the state table's value counts
    keeps_rows: bool = False  # its copy rows hold more than the table gives
    looked_up: tuple[str, ...] = ()  # the attributes that lookups write, with no stamp of their own
    has_entries: bool = False
    built_from: StoredDefinition | None = None  # kept here once the projection is dropped

    @property
    def remembers(self) -> bool:
        """Whether the rows retain anything."""
        return self.keeps_rows or bool(self.retaining)

    def same_rows(self, other: "Footprint") -> bool:
        """Whether two definitions of one view describe the same items, whatever they write on them."""
        return in_same_table(self, other) and self._identity() == other._identity()

    def may_be_rows_of(self, other: "Footprint") -> bool:
        """The same for the footprints of two views, which may have one key in two tables."""
        return may_share_table(self, other) and self.same_rows(other)

    def shape(self, table: TablePlan) -> KeyShape | None:
        """Returns the shape of the rows' keys, or None if the table no longer has such a key."""
        if len(table.key) != len(self.key):
            return None
        templates = [
            Template(attribute.name, attribute.type, tuple(map(_loaded_part, parts)))
            for attribute, parts in zip(table.key, self.key, strict=True)
        ]
        return KeyShape(tuple(templates))

    def _identity(self) -> tuple[object, ...]:
        tag_attribute = self.tag[:1]
        tag_values = set(self.tag[1:])
        return self.storage.owns_items, _without_field_names(self.key), tag_attribute, tag_values


def _without_field_names(key: tuple[StoredTemplate, ...]) -> list[list[object]]:
    """Returns a key with its fields numbered in order, so that a new name for one changes nothing."""
    numbers: dict[str, int] = {}

    def numbered(part: str | StoredSlot) -> object:
        if isinstance(part, str):
            return part
        return numbers.setdefault(part.field, len(numbers)), part.width, part.case

    return [list(map(numbered, template)) for template in key]


def _loaded_part(part: str | StoredSlot) -> str | Slot:
    if isinstance(part, str):
        return part
    return Slot(part.field, part.width, part.excludes, part.kind, part.case)


def _stored_part(part: str | Slot) -> str | StoredSlot:
    if isinstance(part, str):
        return part
    return StoredSlot(part.field, part.width, part.excludes, part.kind, part.case)


def footprint_of(view: ViewPlan) -> Footprint:
    table, home = stored_table_names(view)
    tag: tuple[str, ...] = ()
    if view.rows.tag:
        tag = (view.rows.tag[0], *view.rows.tag_values)
    retaining: set[str] = set()
    for aggregate in view.retaining:
        retaining.update(aggregate.attributes)
    return Footprint(
        storage=view.storage,
        key=tuple(tuple(map(_stored_part, template.parts)) for template in view.key.templates),
        table=table,
        home=home,
        tag=tag,
        attributes=view.written_attributes,
        retaining=tuple(sorted(retaining)),
        retaining_apart=tuple(sorted(view.retaining_distincts)),
        keeps_rows=view.copy is not None and view.remembers,
        looked_up=view.looked_up,
        has_entries=view.has_entries,
    )


def footprint_in(definition: dict[str, str]) -> Footprint | None:
    """Returns the footprint that the text of a view's definition holds. The first release stored no other."""
    storage_text = definition.get("storage", "")
    storage = next((kind for kind in Storage if storage_text.startswith(kind)), None)
    place = _PLACE.fullmatch(definition.get("key", ""))
    if storage is None or place is None:
        return None
    attributes = set(_KEY_ATTRIBUTE.findall(storage_text))
    retaining: set[str] = set()
    for part, text in definition.items():
        kind, _, names = part.partition(" ")
        if kind in ("attribute", "index"):
            attributes.update(names.split(", "))
            if _SELECTIVE.search(text) and text.endswith(" by stream"):
                retaining.update(names.split(", "))
    tag: tuple[str, ...] = ()
    if place["tag"]:
        tag = (place["tag"], place["value"])
    rows = definition.get("rows", "")
    return Footprint(
        storage=storage,
        key=tuple(_parse_template(text) for text in place["key"].split(" / ", 1)),
        table=place["table"] or "",
        tag=tag,
        attributes=tuple(sorted(attributes)),
        retaining=tuple(sorted(retaining)),
        keeps_rows=bool(_SELECTIVE.search(rows)) or " history by " in rows,
    )


def _parse_template(template: str) -> StoredTemplate:
    parts: list[str | StoredSlot] = []
    try:
        for literal, field, format_spec, _ in Formatter().parse(template):
            if literal:
                parts.append(literal)
            if field is not None and format_spec in ("lower", "upper"):
                parts.append(StoredSlot(field, case="lower" if format_spec == "lower" else "upper"))
            elif field is not None:
                width = (format_spec or "0").removesuffix("d")
                parts.append(StoredSlot(field, int(width)))
    except ValueError:
        return (template,)  # its text holds a brace, and so matches no row
    return tuple(parts)
