"""Reading the items that hold a view's lookups: whose child each is, and what it holds."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from tailrace.dynamo.images import Image, Side, image_of, images_of
from tailrace.dynamo.parsing import attribute_parser
from tailrace.errors import BadRecord
from tailrace.operators.entries.links import Link, link_of, value_at
from tailrace.operators.entries.store import Entry
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import STAMP
from tailrace.plan.joins import PARENT_KEYS, Lookup
from tailrace.plan.values import Item, Key, unpack
from tailrace.rows.layout import RowLayout
from tailrace.rows.references import lent_by, parent_key
from tailrace.rows.source_items import usable
from tailrace.rows.stamps import epoch_of


class Child(NamedTuple):
    """One item, as one of the view's lookups sees it."""

    link: Link
    copy: Item  # those of the lookup's attributes that it has
    entry: Entry | None


def lent_or_nothing(lookup: Lookup, parent: Image | None) -> Item:
    """Returns what a parent's children should hold. One that is a dead letter lends nothing."""
    try:
        return lent_by(lookup, parent)
    except BadRecord:
        return {}


class Children:
    """Gives an item as a `Child` for each lookup, in their order, or as nothing if it holds none."""

    def __init__(self, layout: RowLayout) -> None:
        self._layout = layout
        self._view = layout.view
        self._parse = attribute_parser(dict.fromkeys((STAMP, PARENT_KEYS, *layout.view.looked_up), Any))

    def in_record(self, record: LogRecord, side: Side) -> list[Child]:
        view = self._view
        if not view.storage.owns_items:
            return self._of_owner(usable(images_of(view.rows, record)[side]))
        raw = (record.old, record.new)[side]
        if not raw or record.table != view.table.declared or not view.key.fits(record.key):
            return []
        return self._of_row(record.key, self._parse(raw))

    def in_item(self, key: Key, item: Item | None) -> list[Child]:
        if item is None:
            return []
        if self._view.storage.owns_items:
            return self._of_row(key, item)
        return self._of_owner(image_of(self._view.rows, key, item))

    def _of_owner(self, owner: Image | None) -> list[Child]:
        if owner is None:
            return []
        return [
            self._child(lookup, link_of(owner, partial(parent_key, lookup.reference)), owner.item)
            for lookup in self._view.lookups
        ]

    def _of_row(self, key: Key, row: Item) -> list[Child]:
        """A view's row says whose child it is, since it need not show the fields that `via` names."""
        if not self._layout.state_table.epoch or epoch_of(row) != self._layout.state_table.epoch:
            return []
        children = []
        for lookup in self._view.lookups:
            tests = tuple((path, value_at(row, path)) for path in ((STAMP, "e"), (PARENT_KEYS, lookup.name)))
            children.append(self._child(lookup, Link(key, parent_named_on(row, lookup), tests), row))
        return children

    def _child(self, lookup: Lookup, link: Link, item: Item) -> Child:
        copy = {name: value_at(item, (name,)) for name in lookup.attributes if name in item}
        return Child(link, copy, link.entry(self._view.name, lookup.name))


def parent_named_on(row: Item, lookup: Lookup) -> Key | None:
    """Returns the key that a view's row gives for its parent. One of an earlier definition may not fit."""
    packed = row.get(PARENT_KEYS, {}).get("M", {}).get(lookup.name, {}).get("S", "")
    shape = lookup.reference.parent.key
    with suppress(msgspec.DecodeError, ValueError, TypeError, KeyError, ArithmeticError):
        key = unpack(packed.encode())
        if shape.fits(key) and shape.takes(key):
            return key
    return None
