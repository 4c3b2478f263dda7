"""Halves: what one item gives to the rows of its pairs, as its entry holds that."""

from typing import NamedTuple

import msgspec

from tailrace.dynamo.codec import decode, encode, encode_item
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.operators.entries.store import Entry
from tailrace.plan.entities import NUMBERS
from tailrace.plan.joins import JoinSide, SideName, qualified
from tailrace.plan.values import Item, Scalar, Value, digest
from tailrace.rows.content import projected
from tailrace.rows.keys import require_own_key
from tailrace.rows.layout import RowLayout
from tailrace.rows.source_items import as_source
from tailrace.state.entry_keys import entries_partition

DIGEST = "digest"
"""The attribute of an entry that changes whenever the rest does."""

_LEAVING = {"S": "leaving"}  # in place of the digest
_EMPTY_SET = {"NULL": True}  # which a computed field may give, and DynamoDB has no form for


class Content(NamedTuple):
    """What a half gives to a row beside its key. It is decoded only for a write, since many halves wait."""

    columns: dict[str, Value]  # by attribute
    compared: dict[str, Value]  # by `qualified` name


class Half(NamedTuple):
    """One side of a pair."""

    side: SideName
    entry: Entry
    key_fields: dict[str, Scalar]  # of the view

    @property
    def join_value(self) -> str:
        """A digest of it."""
        return self.entry.partition.split("#")[-2]

    @property
    def is_leaving(self) -> bool:
        return bool(self.entry.content[DIGEST] == _LEAVING)

    @property
    def leaving(self) -> Entry:
        """Its entry for as long as its rows are being deleted."""
        return self.entry._replace(content=self.entry.content | {DIGEST: _LEAVING})

    def has_rows_of(self, other: "Half") -> bool:
        """Whether another image of its item makes the same pairs, with the same keys."""
        return self.entry.key == other.entry.key and self.key_fields == other.key_fields


class Halves:
    """Makes and reads the entries of one side. Attributes are named by place, which no rename changes."""

    def __init__(self, layout: RowLayout, side: JoinSide) -> None:
        view = layout.view
        self.side = side
        self._layout = layout
        self._key_fields = {
            f"k{place}": name for place, name in enumerate(view.key.fields) if name in side.binding
        }
        self._columns = {f"c{place}": column.attribute for place, column in enumerate(side.columns)}
        self._compared = {f"w{place}": name for place, name in enumerate(side.compared)}
        self._harmless = {name: _harmless(view.rows.fields[name].kind.name) for name in view.key.fields}

    def partition(self, join_value: str) -> str:
        return entries_partition(self._layout.view.name, join_value, self.side.name)

    def of_image(self, image: Image | None) -> Half | None:
        """Returns None if the image is in no pair. Raises `BadRecord` if a field that is read fails."""
        side = self.side
        image = as_source(image)
        if image is None:
            return None
        image.require_usable()
        if side.where and not side.where.holds(image):
            return None
        join_value = [image[name] for name in side.on]
        key_fields = {name: image[source] for name, source in side.binding.items()}
        if None in join_value or None in key_fields.values():
            return None
        require_own_key(side.entity, image.key, image)
        view = self._layout.view
        view.key.render_checked(self._harmless | key_fields)  # so that it is one dead letter, not one a pair
        columns = projected(side.columns, image)
        self._layout.require_indexable(columns)
        content = encode_item(
            {attribute: key_fields[name] for attribute, name in self._key_fields.items()}
            | {attribute: columns[name] for attribute, name in self._columns.items() if name in columns}
        )
        for attribute, name in self._compared.items():
            if (value := image[name]) is not None:
                content[attribute] = _EMPTY_SET if value == set() else encode(value)
        content[DIGEST] = encode(digest(msgspec.json.encode(content, order="sorted").decode()))
        entry = Entry(self.partition(digest(*join_value)), digest(*image.key), content)
        entry.require_storable()
        return self.of_entry(entry)

    def try_image(self, image: Image | None) -> tuple[Half | None, BadRecord | None]:
        try:
            return self.of_image(image), None
        except BadRecord as fault:
            return None, fault.with_traceback(None)

    def of_entry(self, entry: Entry) -> Half:
        key_fields = {name: decode(entry.content[attribute]) for attribute, name in self._key_fields.items()}
        return Half(self.side.name, entry, key_fields)

    def content(self, half: Half) -> Content:
        held = half.entry.content
        return Content(
            columns={
                name: decode(held[attribute])
                for attribute, name in self._columns.items()
                if attribute in held
            },
            compared={
                qualified(self.side.name, name): _compared_value(held.get(attribute))
                for attribute, name in self._compared.items()
            },
        )


def _compared_value(wire: Item | None) -> Value:
    if wire == _EMPTY_SET:
        return set()
    return decode(wire) if wire else None


def _harmless(kind: str) -> Scalar:
    """Returns a key field's shortest value, which is no delimiter either."""
    if kind in NUMBERS:
        return 0
    return b"\x01" if kind == "binary" else "\x01"
