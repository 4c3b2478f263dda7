"""Fills the slots of a group's keys with fields: the attribute that holds a part, or else `from_key()`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from tailrace.admin.discover.attributes import Attributes, Field, stored_field
from tailrace.admin.discover.electrodb import is_electrodb
from tailrace.admin.discover.groups import Group
from tailrace.admin.discover.names import Namespace, camel_case, identifier, is_usable
from tailrace.admin.discover.patterns import Pattern, common_pattern
from tailrace.admin.discover.segments import KeyReader
from tailrace.admin.discover.words import is_generic_key, squashed, words_in
from tailrace.plan.entities import KeyAttribute, TablePlan
from tailrace.plan.values import plain

_WIDEST_PADDING = 99
_OTHER_CASE = {":lower": ":upper", ":upper": ":lower"}
_UNLIKELY_BY_CHANCE = 4  # characters of a value that an attribute and a key have in common
_NAMES_ITSELF = ("id", "email", "name", "username", "date", "day", "month", "year", "time", "status", "type")


class _Part(NamedTuple):
    """One slot of a key."""

    label: list[str]  # the words of the constant before it
    texts: list[str]  # on each item
    name: str  # what the key attribute's own name calls it, as `status#createdAt` does

    @property
    def is_long(self) -> bool:
        return all(len(text) >= _UNLIKELY_BY_CHANCE for text in self.texts)


class Templates:
    """The fields of a group's entity, and the templates that are made of them."""

    def __init__(
        self,
        table: TablePlan,
        group: Group,
        attributes: Attributes,
        tag_attribute: str | None,
        delimiter: str,
    ) -> None:
        self._table = table
        self._group = group
        self._tag_attribute = tag_attribute if group.tag is not None else None
        self._delimiter = delimiter
        self._names = Namespace(filter(is_usable, attributes.cells))
        self._stored: dict[str, Field] = {}  # by attribute
        for attribute, cells in attributes.cells.items():
            name = attribute if is_usable(attribute) else self._names.take(identifier(attribute, "field"))
            self._stored[attribute] = stored_field(name, attribute, cells, len(group.items))
        self._stored.pop(self._tag_attribute or "", None)
        self._unstored: list[tuple[Field, _Part]] = []
        self.ties: dict[tuple[str, ...], None] = {}  # fields that are as likely as each other to fill a slot
        self._slots: set[str] = set()  # those that attributes fill, such as `id:lower`
        self._in_key: dict[str, None] = {}  # the names of the primary key's fields, in order
        self._by_attribute: dict[str, str] = {}  # the template of each key attribute
        # An attribute that is put together from fields is no field, and so fills no slot.
        self._composite = {attribute.name for attribute in table.key} | {
            attribute.name
            for index in table.indexes.values()
            for attribute in index.attributes
            if is_generic_key(attribute.name) or "#" in attribute.name
        }
        keys = list(zip(table.key, group.patterns, strict=True))
        self._composite -= {key.name for key, pattern in keys if _is_field(key, pattern)}
        self.key = [self._key_template(key, pattern) for key, pattern in keys]

    @property
    def fields(self) -> list[Field]:
        """Those of the key, then the required ones, then the optional ones."""
        fields = {field.name: field for field, _ in self._unstored}
        for attribute, field in self._stored.items():
            if attribute not in self._composite or attribute not in self._by_attribute:
                fields[field.name] = field
        first = [fields.pop(name) for name in self._in_key]
        return first + sorted(fields.values(), key=lambda field: field.optional)

    def _key_template(self, key: KeyAttribute, pattern: Pattern) -> str:
        parts = self._parts(key.name, pattern) if key.type == "S" else []
        if _is_field(key, pattern) or (pattern.is_bare and not self._holder(parts[0], pattern)):
            self._composite.discard(key.name)
            slots = [self._stored[key.name].name]
        else:
            slots = []
            stored = [self._stored_holder(part, pattern) for part in parts]
            for number, part in enumerate(parts, 1):
                slots.append(self._holder(part, pattern) or self._from_key(part, key.name, number, stored))
        self._in_key.update(dict.fromkeys(slot.partition(":")[0] for slot in slots))
        self._by_attribute[key.name] = _spelled(pattern.literals, slots)
        return self._by_attribute[key.name]

    def _parts(self, attribute: str, pattern: Pattern) -> list[_Part]:
        template = pattern.template()
        rows = [template.parse(item.text(attribute) or "").values() for item in self._group.items]
        columns = zip(*rows, strict=True)
        labels = [words_in(literal.rstrip("#").rpartition("#")[2]) for literal in pattern.literals]
        names = attribute.split("#")
        if len(names) != len(template.slots):
            names = [""] * len(template.slots)
        return [
            _Part(label, list(map(str, texts)), name)
            for label, texts, name in zip(labels, columns, names, strict=False)
        ]

    def _holder(self, part: _Part, pattern: Pattern) -> str | None:
        """Returns the slot for the field that has this part's value on every item, if one does."""
        if slot := self._stored_holder(part, pattern):
            return slot
        for field, earlier in self._unstored:
            if earlier.texts == part.texts and (part.is_long or earlier.label == part.label):
                return field.name
        return None

    def _stored_holder(self, part: _Part, pattern: Pattern) -> str | None:
        """Attributes that are equal on the sample may differ on other items, so a tie has no winner."""
        slots = self._likeliest(part, pattern)
        if len(slots) == 1:
            self._slots.add(slots[0])
            return slots[0]
        if slots:
            self.ties[tuple(sorted(slot.partition(":")[0] for slot in slots))] = None
        return None

    def _likeliest(self, part: _Part, pattern: Pattern) -> list[str]:
        """Returns a slot for each attribute that holds the part, and whose name says so as well as any.

        Short values are often equal by chance, so an attribute's name must then speak for it too.
        """
        label = "".join(part.label)
        found: dict[tuple[bool, ...], list[str]] = {}
        for attribute, field in self._stored.items():
            if attribute in self._composite or field.optional or field.type not in ("str", "int", "Decimal"):
                continue
            name = squashed(attribute)
            is_named_alike = bool(label and name) and (name.startswith(label) or label.startswith(name))
            is_an_id = name.endswith("id")
            is_labelled = (is_named_alike and name == label, is_named_alike and name == f"{label}id")
            signs = (attribute == part.name, *is_labelled, is_named_alike)  # the strongest first
            is_varied = len(set(part.texts)) > 2 and (field.type == "str" or not label)
            if not (any(signs) or is_an_id or is_varied or part.is_long):
                continue
            values = [item.cells[attribute].value for item in self._group.items]
            for spec in _formats(values, part.texts, field.type, is_electrodb(pattern)):
                # A key may not hold one field in both cases.
                if spec not in _OTHER_CASE or field.name + _OTHER_CASE[spec] not in self._slots:
                    found.setdefault(signs, []).append(field.name + spec)
                    break
        return found[max(found)] if found else []

    def _from_key(self, part: _Part, attribute: str, number: int, others: Sequence[str | None]) -> str:
        """`others` are the slots of the same key that attributes fill."""
        words = part.label
        if words and not (words[-1] in _NAMES_ITSELF or words[-1].endswith("id")):
            words = [*words, "id"]
        if not words or camel_case(words) in others:
            words = [*words_in(attribute), "part", str(number)]
        wanted = identifier(camel_case(words), "key")
        field = Field(self._names.take(wanted, f"{wanted}InKey"), None, "str")
        is_tied = any(wanted in names for names in self.ties)
        if wanted in self._stored and wanted not in self._composite and not is_tied:
            field = replace(
                field, comment=f"The attribute {wanted} does not always hold this part of the key."
            )
        self._unstored.append((field, part))
        return field.name

    def indexes(self, keys: KeyReader) -> dict[str, list[str] | None]:
        """Returns the templates of each index that has some of the items, or None where they are unclear."""
        found: dict[str, list[str] | None] = {}
        for name, index in self._table.indexes.items():
            names = [attribute.name for attribute in index.attributes]
            if not any(all(name in item.cells for name in names) for item in self._group.items):
                continue
            templates = {name: self._index_template(name, keys) for name in names}
            clear = {name: template for name, template in templates.items() if template}
            found[name] = None
            if len(clear) == len(names):
                found[name] = list(clear.values())
                self._by_attribute |= clear
        return found

    def _index_template(self, attribute: str, keys: KeyReader) -> str | None:
        if attribute in self._by_attribute:
            return self._by_attribute[attribute]
        if attribute == self._tag_attribute:
            return _spelled([self._group.tag or ""], [])
        field = self._stored[attribute]
        items = self._group.items
        texts = {item.text(attribute) or "" for item in items}
        if attribute in self._composite and field.type == "str":
            if field.optional:
                return None
            pattern = common_pattern({keys.patterns(attribute)[item] for item in items}, texts)
            parts = self._parts(attribute, pattern)
            slots = [self._holder(part, pattern) for part in parts]
            if any(len(self._likeliest(part, pattern)) > 1 for part in parts):
                return None
            if not all(slots) or not all(map(pattern.template(self._delimiter).fits, texts)):
                return None
            return _spelled(pattern.literals, list(filter(None, slots)))
        if field.type == "Any" or (self._delimiter and any(self._delimiter in text for text in texts)):
            return None
        self._composite.discard(attribute)
        return f"{{{field.name}}}"


def _is_field(key: KeyAttribute, pattern: Pattern) -> bool:
    """Returns whether a key attribute is a field in its own right."""
    return key.type != "S" or (pattern.is_bare and not is_generic_key(key.name))


def _formats(
    values: Sequence[str | Decimal | None], texts: list[str], kind: str, prefers_lower: bool
) -> Iterator[str]:
    """Yields each format, such as `:lower`, that makes these texts of these values, likeliest first."""
    if kind == "str":
        cases: dict[str, Callable[[str], str]] = {"": str, ":lower": str.lower, ":upper": str.upper}
        for spec in (":lower", "", ":upper") if prefers_lower else cases:
            pairs = zip(values, texts, strict=True)
            if all(isinstance(value, str) and cases[spec](value) == text for value, text in pairs):
                yield spec
        return
    numbers = [plain(value) for value in values if isinstance(value, Decimal)]
    width = min(map(len, texts))
    if numbers == texts:
        yield ""
    elif kind == "int" and width <= _WIDEST_PADDING and [text.zfill(width) for text in numbers] == texts:
        yield f":0{width}d"


def _spelled(literals: Sequence[str], slots: Sequence[str]) -> str:
    escaped = [literal.replace("{", "{{").replace("}", "}}") for literal in literals]
    return escaped[0] + "".join(f"{{{slot}}}{after}" for slot, after in zip(slots, escaped[1:], strict=True))
