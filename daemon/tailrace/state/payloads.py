"""What a dead letter keeps of its change, and how that is stored: compressed, in numbered parts."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import decode, decode_item, encode, encode_key
from tailrace.dynamo.images import NO_IMAGE, Side, images_of
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, EntityPlan, TablePlan
from tailrace.plan.values import Item, same
from tailrace.state.keys import payload_key
from tailrace.state.table import StateTable

_PART_BYTES = 350_000
MOST_PARTS = 12  # more would not fit the one transaction that writes them

_OUTBOX_ENVELOPE = ("PK", "SK", "v", "at", "table")


class Images(msgspec.Struct, omit_defaults=True):
    """A change's two images in DynamoDB's JSON. Each is empty where there is no image."""

    old: str
    new: str
    whole: bool = False  # they have every attribute that the item had
    created: float = 0  # when the change was made, if the letter is its only copy


@dataclass(frozen=True)
class AttributesRead:
    """The attributes that one projection reads. Its letters hold no others."""

    tables: Mapping[str, TablePlan]  # by declared name
    attributes: Mapping[EntityPlan, Collection[str]]
    raw: bool = False  # it reads all of them

    def change(self, record: LogRecord) -> Images:
        """Returns what to keep of a failed change: both images."""
        if self.raw:
            return msgspec.structs.replace(whole(record), created=record.created)
        old = _only(self._names_in(record, Side.OLD), record.old)
        return Images(old=_text(old), new=self.row(record).new, created=record.created)

    def row(self, record: LogRecord) -> Images:
        """Returns what to keep of a failed row: the new image."""
        if self.raw:
            return msgspec.structs.replace(whole(record), old="")
        new = _only(self._names_in(record, Side.NEW), record.new)
        return Images(old="", new=_text(new))

    def outbox_row(self, record: LogRecord) -> Images:
        """Returns what to keep of a malformed outbox row, which may be of any entity."""
        names = self._names(self.attributes)
        row = msgspec.json.decode(record.new)
        kept = {name: row[name] for name in _OUTBOX_ENVELOPE if name in row}
        for side in ("old", "new"):
            wire = row.get(side)
            # An image that is no map cannot be trimmed, so it goes.
            if isinstance(wire, dict) and isinstance(wire.get("M"), dict):
                kept[side] = {"M": {name: value for name, value in wire["M"].items() if name in names}}
        return Images(old="", new=_text(kept))

    async def is_unchanged(self, table: StateTable, record: LogRecord) -> bool:
        """Whether the source row is now as the record left it, in all that the projection reads."""
        source = self.tables[record.table]
        item = await reads.get(table.dynamo, source.name, encode_key(source, record.key))
        if item is None:
            return False
        names = self._names_in(record, Side.NEW)
        if self.raw and not record.partial:
            names = {*item, *msgspec.json.decode(record.new)} - {STAMP, REVISION}
        current = {name: wire for name, wire in item.items() if name in names}
        return same(decode_item(current), decode_item(_only(names, record.new)))

    def _names_in(self, record: LogRecord, side: Side) -> set[str]:
        """Returns the attributes to keep of one image. None of another entity's, as on a change of tag."""
        entities = [entity for entity in self.attributes if images_of(entity, record)[side] is not None]
        if not entities:
            return set()
        return self._names(entities)

    def _names(self, entities: Collection[EntityPlan]) -> set[str]:
        names: set[str] = set()
        for entity in entities:
            names.update(attribute.name for attribute in entity.table.key)
            names.update(self.attributes[entity])
        return names


def whole(record: LogRecord) -> Images:
    """Returns both images with all of their attributes."""
    return Images(bytes(record.old).decode(), bytes(record.new).decode(), whole=not record.partial)


def _only(names: Collection[str], image: msgspec.Raw) -> Item:
    if not image:
        return {}
    return {name: wire for name, wire in msgspec.json.decode(image).items() if name in names}


def _text(item: Item) -> str:
    if not item:
        return ""
    return msgspec.json.encode(item).decode()


def as_image(text: str) -> msgspec.Raw:
    """Returns a stored image as a `LogRecord` holds it."""
    if not text:
        return NO_IMAGE
    return msgspec.Raw(text.encode())


def part_puts(table: StateTable, letter_id: str, images: Images) -> list[Action]:
    data = zlib.compress(msgspec.json.encode(images))
    chunks = [data[start : start + _PART_BYTES] for start in range(0, len(data), _PART_BYTES)]
    return [
        actions.put(table.name, payload_key(letter_id, number) | {"data": encode(chunk)})
        for number, chunk in enumerate(chunks)
    ]


def part_deletes(table: StateTable, letter_id: str, numbers: range) -> list[Action]:
    return [actions.delete(table.name, payload_key(letter_id, number)) for number in numbers]


async def read_parts(table: StateTable, letter_id: str) -> Images | None:
    """Returns a letter's payload, or None if its parts went or changed meanwhile.

    They are read one by one. Unlike a Query, GetItem never sees half a transaction.
    """
    stream = zlib.decompressobj()
    data = b""
    for number in range(MOST_PARTS):
        part = await reads.get(table.dynamo, table.name, payload_key(letter_id, number))
        if part is None:
            return None
        try:
            data += stream.decompress(decode(part["data"]))
        except zlib.error:
            return None
        if stream.eof:
            return msgspec.json.decode(data, type=Images)
    return None
