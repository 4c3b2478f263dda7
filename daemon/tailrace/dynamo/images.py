"""An item as an entity. A field is checked when first read, so a projection checks only what it reads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from tailrace.dynamo.codec import decode_as, encode
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, EntityPlan, FieldPlan
from tailrace.plan.failures import BadRecord
from tailrace.plan.values import Item, Key, Value

NO_IMAGE = msgspec.Raw()
_NEITHER = (None, None)
_ENTITIES = 4096


class Image(dict[str, Value]):
    """Fields by name; iterating gives only those decoded so far. Test for it with `is None`."""

    __slots__ = ("_item", "entity", "fault", "key")

    def __init__(self, entity: EntityPlan, key: Key, item: Item | msgspec.Raw) -> None:
        self.entity = entity
        self.key = key
        self._item = item
        self.fault = ""  # why no projection can use it, whatever fields it reads

    @property
    def item(self) -> Item:
        """Of an item that came as JSON, only the declared attributes and the stamp."""
        if isinstance(self._item, msgspec.Raw):
            self._item = _declared_only(self.entity.attributes)(self._item)
        return self._item

    def private(self) -> "Image":
        """For a user's function, which may change the lists and maps that it reads."""
        copy = Image(self.entity, self.key, self._item)
        copy.update({name: value for name, value in self.items() if isinstance(value, (str, Decimal))})
        return copy

    def __missing__(self, name: str) -> Value:
        field = self.entity.fields[name]
        wire = self.item.get(field.attribute) if field.attribute else self._unstored(field)
        if wire is None or "NULL" in wire:
            value = field.default if field.default is None else deepcopy(field.default)
            if value is None and not field.optional:
                raise BadRecord(
                    f"{self.entity.name}.{name} is required, but is {'null' if wire else 'missing'}"
                )
        else:
            try:
                value = decode_as(field.kind, wire)
            except BadRecord as error:
                raise BadRecord(f"{self.entity.name}.{name} {error}") from None
        self[name] = value
        return value

    def _unstored(self, field: FieldPlan) -> Item:
        if field.compute is None:
            return encode(self._from_key(field))
        try:
            value = field.compute(self.private())
            wire = encode(value)
            msgspec.json.encode(wire)  # text with a lone surrogate cannot be sent
        except BadRecord:
            raise
        except Exception as error:
            raise BadRecord(f"{self.entity.name}.{field.name} raised {error!r}") from None
        return wire

    def _from_key(self, field: FieldPlan) -> Value:
        part = self.entity.key.parse(self.key).get(field.name)
        if isinstance(part, str):
            with suppress(InvalidOperation, ValueError):
                if field.kind.name in ("integer", "decimal"):
                    return Decimal(part)
                if field.kind.name == "binary":
                    return bytes.fromhex(part)
        return part


def image_of(entity: EntityPlan, key: Key, item: Item) -> Image | None:
    """None if the item is not one of this entity."""
    if not entity.key.fits(key) or (entity.tag and item.get(entity.tag[0]) != {"S": entity.tag[1]}):
        return None
    return Image(entity, key, item)


def images_of(entity: EntityPlan, record: LogRecord) -> tuple[Image | None, Image | None]:
    """The old and the new image. Records of other entities are dropped by key, undecoded."""
    images: tuple[Image | None, Image | None] | None = record.images.get(entity)
    if images is None:
        key, old, new, images = record.key, record.old, record.new, _NEITHER
        if entity.key.fits(key):
            read = _reader(entity)
            images = read(key, old) if old else None, read(key, new) if new else None
        record.images[entity] = images
    return images


def standing_row(key: Key, item: msgspec.Raw) -> LogRecord:
    """A row of the table, as the record that would have created it."""
    return LogRecord("", 0, 0, key, NO_IMAGE, item)


class _Text(msgspec.Struct, gc=False):
    value: str | None = msgspec.field(default=None, name="S")


class _Number(msgspec.Struct, gc=False):
    value: Decimal | None = msgspec.field(default=None, name="N")


_PARSED_AS = {"text": _Text, "decimal": _Number}


@lru_cache(maxsize=_ENTITIES)
def _reader(entity: EntityPlan) -> Callable[[Key, msgspec.Raw], Image | None]:
    """The parser itself decodes the texts and decimals that are as declared. The rest wait to be read."""
    tag, label = entity.tag or (None, None)
    fields = {
        field.attribute: field
        for field in entity.fields.values()
        if field.attribute and field.attribute != tag and field.kind.name in _PARSED_AS
    }
    shapes = {attribute: _PARSED_AS[field.kind.name] for attribute, field in fields.items()}
    parse = _parser(shapes | {tag: _Text} if tag else shapes)
    names = {attribute: field.name for attribute, field in fields.items()}

    def read(key: Key, raw: msgspec.Raw) -> Image | None:
        parsed = parse(raw)
        if tag and (tag not in parsed or parsed.pop(tag).value != label):
            return None
        image = Image(entity, key, raw)
        for attribute, wire in parsed.items():
            if (value := wire.value) is not None:
                image[names[attribute]] = value
        return image

    return read


@lru_cache(maxsize=_ENTITIES)
def _declared_only(attributes: tuple[str, ...]) -> Callable[[msgspec.Raw], Item]:
    return _parser(dict.fromkeys((*attributes, STAMP, REVISION), Any))


def _parser(shapes: Mapping[str, object]) -> Callable[[msgspec.Raw], Item]:
    """Skips every other attribute."""
    return msgspec.json.Decoder(TypedDict("shape", shapes, total=False)).decode  # type: ignore[operator]
