"""An item as an entity. A field is checked when first read, so a projection checks only what it reads."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal, InvalidOperation
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgspec

from tailrace.dynamo.codec import MOST_DIGITS, decode_as, encode
from tailrace.dynamo.parsing import attribute_parser
from tailrace.errors import BadRecord
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, EntityPlan, FieldPlan
from tailrace.plan.recognition import is_own, misfit
from tailrace.plan.values import Item, Key, Scalar, Value, Values
from tailrace.user_code.failures import call_pure

NO_IMAGE = msgspec.Raw()
_NEITHER = (None, None)
_CACHED_ENTITIES = 4096


class Side(IntEnum):
    """One of a record's two images, as an index into what `images_of` returns."""

    OLD = 0
    NEW = 1


class Image(dict[str, Value]):
    """One item's fields by name, each decoded when it is first read.

    Iterating gives only those decoded so far, and so it may be empty. Test for it with `is None`.
    """

    __slots__ = ("_item", "entity", "fault", "key")

    def __init__(
        self, entity: EntityPlan, key: Key, item: Item | msgspec.Raw, fault: BadRecord | None = None
    ) -> None:
        self.entity = entity
        self.key = key
        self._item = item
        self.fault = fault  # why no projection can use it, whatever fields it reads

    @property
    def item(self) -> Item:
        """The item's attributes. One that came as JSON has only the declared ones and the stamp."""
        if isinstance(self._item, msgspec.Raw):
            self._item = _declared_only(self.entity.attributes)(self._item)
        return self._item

    def require_usable(self) -> None:
        if self.fault:
            raise BadRecord(*self.fault.args)  # a new one, since each raise would lengthen the traceback

    def private_copy(self) -> "Image":
        """Returns a copy for a user's function, which may change the lists and maps that it reads."""
        copy = Image(self.entity, self.key, self._item, self.fault)
        copy.update({name: value for name, value in self.items() if isinstance(value, (str, int, Decimal))})
        return copy

    def __missing__(self, name: str) -> Value:
        self.require_usable()
        field = self.entity.fields[name]
        if field.attribute:
            value = self._decoded(
                field, self._at_path(field) if field.path else self.item.get(field.attribute)
            )
        elif field.compute:
            value = self._computed(field, field.compute)
        else:
            value = self._decoded(field, self._from_key(field))
        self[name] = value
        return value

    def _at_path(self, field: FieldPlan) -> Item | None:
        wire = self.item.get(field.attribute or "")
        for step in field.path:
            if wire is None or "NULL" in wire:
                return None
            if "M" not in wire:
                raise BadRecord(f"{self.entity.name}.{field.name} has something other than a map on its path")
            wire = wire["M"].get(step)
        return wire

    def _decoded(self, field: FieldPlan, wire: Item | None) -> Value:
        if wire is not None and "NULL" not in wire:
            try:
                return decode_as(field.kind, wire)
            except BadRecord as error:
                raise BadRecord(f"{self.entity.name}.{field.name} {error}") from None
        if field.default is not None:
            return deepcopy(field.default)
        if not field.optional:
            found = "null" if wire else "missing"
            raise BadRecord(f"{self.entity.name}.{field.name} is required, but is {found}")
        return None

    def _computed(self, field: FieldPlan, compute: Callable[[Values], Value]) -> Value:
        """Calls a user's function, and returns its value as it would read back from DynamoDB."""
        place = f"{self.entity.name}.{field.name}"
        value = call_pure(place, compute, self.private_copy())
        if isinstance(value, set | frozenset) and not value and field.kind.name in ("set", "any"):
            return set()  # DynamoDB has no form for it
        try:
            wire = encode(value)
            msgspec.json.encode(wire)  # text with a lone surrogate cannot be sent
        except BadRecord as error:
            raise BadRecord(f"{place} returned an unusable value: {error}") from None
        except Exception as error:
            raise BadRecord(
                f"{place} returned a value that cannot be encoded ({type(error).__name__}); "
                "return valid Unicode, in maps whose keys are text"
            ) from None
        try:
            return self._decoded(field, wire)
        except BadRecord as error:
            raise BadRecord(f"{error}; return what its annotation says, or change the annotation") from None

    def _from_key(self, field: FieldPlan) -> Item:
        """Returns a field that is stored only in the key, in DynamoDB's form."""
        entity = self.entity
        parts = entity.key.fields_in(self.key)
        if parts is not None and field.name not in parts:
            parts = entity.key.fields_in(self.key, self._stored_key_fields()) or {}
        elif parts is None:  # only its tag makes this item the entity's
            parts = entity.key.untyped.fields_in(self.key) or {}
        if field.name not in parts:
            raise BadRecord(
                f"{entity.name}.{field.name} is stored only in the key {entity.key}, and this key does not "
                "give it one value: a field may hold the delimiter; store the key's fields in attributes"
            )
        part = parts[field.name]
        if isinstance(part, str):
            with suppress(InvalidOperation, ValueError):
                if field.kind.name in ("integer", "decimal"):
                    part = Decimal(part)
                elif field.kind.name == "binary":
                    part = bytes.fromhex(part)
        try:
            return encode(part)
        except BadRecord as error:
            raise BadRecord(f"{entity.name}.{field.name} cannot be read from the key: {error}") from None

    def _stored_key_fields(self) -> dict[str, Scalar]:
        """Returns the key's fields that attributes hold too, which help to split an ambiguous key."""
        stored = {}
        for name in self.entity.key.fields:
            if self.entity.fields[name].attribute in self.item:
                with suppress(BadRecord):
                    stored[name] = self[name]
        return stored


def image_of(entity: EntityPlan, key: Key, item: Item) -> Image | None:
    """Returns a decoded item as an image, or None if it is not one of this entity."""
    tag = None
    if entity.tag:
        tag = item.get(entity.tag[0], {}).get("S")
    if entity.key.fits(key) and is_own(entity, key, tag):
        return Image(entity, key, item)
    return None


def images_of(entity: EntityPlan, record: LogRecord) -> tuple[Image | None, Image | None]:
    """Returns the old and the new image, and keeps them on the record for the next caller.

    One that only resembles the entity's has a `fault`.
    """
    if record.table != entity.table.declared:
        return _NEITHER
    images: tuple[Image | None, Image | None] | None = record.images.get(entity)
    if images is not None:
        return images
    key = record.key
    images = _NEITHER
    if entity.key.fits(key):
        read = _reader(entity)
        old = read(key, record.old) if record.old else None
        new = read(key, record.new) if record.new else None
        images = (old, new)
    elif entity.tag:
        old_tag, new_tag = tags_of(entity.tag[0], record)
        if old_tag in entity.tag_values or new_tag in entity.tag_values:
            old = _faulty_image(entity, key, record.old, old_tag)
            new = _faulty_image(entity, key, record.new, new_tag)
            images = (old, new)
    record.images[entity] = images
    return images


def _faulty_image(entity: EntityPlan, key: Key, item: msgspec.Raw, tag: str | None) -> Image | None:
    """Returns an image with a `fault` for an item that resembles the entity's, and None for any other."""
    fault = misfit(entity, key, tag)
    if not fault:
        return None
    return Image(entity, key, item, fault)


def tags_of(attribute: str, record: LogRecord) -> tuple[str | None, str | None]:
    """Returns the old and the new text of a type attribute, parsed once for all the entities that use it."""
    tags: tuple[str | None, str | None] | None = record.images.get(attribute)
    if tags is None:
        parse = _tag_parser(attribute)
        old = parse(record.old).get(attribute, _NO_TEXT) if record.old else _NO_TEXT
        new = parse(record.new).get(attribute, _NO_TEXT) if record.new else _NO_TEXT
        tags = (old.value, new.value)
        record.images[attribute] = tags
    return tags


def as_created(table: str, key: Key, item: msgspec.Raw) -> LogRecord:
    """Returns a row of the table of this declared name as the record that would have created it."""
    return LogRecord(token="", sequence=0, created=0, table=table, key=key, old=NO_IMAGE, new=item)


def undecoded(record: LogRecord) -> LogRecord:
    """Returns a copy with no decoded image, so that whatever is decoded from it is freed with it."""
    return msgspec.structs.replace(record, images={})


class _Text(msgspec.Struct, gc=False):
    """An attribute that should be text. `value` is None if it is of another type."""

    value: str | None = msgspec.field(default=None, name="S")


class _Number(msgspec.Struct, gc=False):
    """An attribute that should be a number. `value` is None if it is of another type."""

    value: Decimal | None = msgspec.field(default=None, name="N")


class _Integer(msgspec.Struct, gc=False):
    """An attribute that should be a whole number. `value` is None unless it is spelled in digits alone."""

    digits: str = msgspec.field(default="", name="N")

    @property
    def value(self) -> int | None:
        return int(self.digits) if self.digits.isdecimal() and len(self.digits) <= MOST_DIGITS else None


_NO_TEXT = _Text()
_PARSED_AS = {"text": _Text, "decimal": _Number, "integer": _Integer}


@lru_cache(maxsize=_CACHED_ENTITIES)
def _reader(entity: EntityPlan) -> Callable[[Key, msgspec.Raw], Image | None]:
    """Returns the function that makes an image from the JSON of an item whose key fits the entity.

    The parser itself decodes the texts and numbers that are as declared. The rest wait to be read.
    """
    tag_attribute = entity.tag[0] if entity.tag else None
    may_be_foreign = bool(tag_attribute) or entity.key.selective  # although its key fits
    shapes: dict[str, type] = {}
    field_names: dict[str, str] = {}
    for field in entity.fields.values():
        if (
            field.attribute
            and not field.path
            and field.attribute != tag_attribute
            and field.kind.name in _PARSED_AS
        ):
            shapes[field.attribute] = _PARSED_AS[field.kind.name]
            field_names[field.attribute] = field.name
    if tag_attribute:
        shapes[tag_attribute] = _Text
    parse = attribute_parser(shapes)

    def read(key: Key, raw: msgspec.Raw) -> Image | None:
        parsed = parse(raw)
        if may_be_foreign:
            tag = None
            if tag_attribute in parsed:
                tag = parsed.pop(tag_attribute).value
            if not is_own(entity, key, tag):
                return _faulty_image(entity, key, raw, tag)
        image = Image(entity, key, raw)
        for attribute, wire in parsed.items():
            value = wire.value
            if value is not None:
                image[field_names[attribute]] = value
        return image

    return read


@lru_cache(maxsize=_CACHED_ENTITIES)
def _declared_only(attributes: tuple[str, ...]) -> Callable[[msgspec.Raw], Item]:
    return attribute_parser(dict.fromkeys((*attributes, STAMP, REVISION), Any))


@lru_cache(maxsize=_CACHED_ENTITIES)
def _tag_parser(attribute: str) -> Callable[[msgspec.Raw], Item]:
    return attribute_parser({attribute: _Text})
