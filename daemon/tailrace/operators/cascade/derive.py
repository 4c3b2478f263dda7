"""What a cut's items give to a cascade: each child its entry, and whether its parent is there."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from tailrace.dynamo.images import Side, images_of
from tailrace.operators.cascade.family import Family
from tailrace.operators.comparison import Row
from tailrace.operators.entries.links import Link
from tailrace.operators.entries.store import ENTRIES
from tailrace.operators.protocols import PARTS, Combined, Contribution, Input, Parts
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key

CHILDREN = "children"

# Each begins the key of a part.
_CHILD = "child"
_PARENT = "parent"  # its value says whether the item at that key is of the parent's entity


class Standing(NamedTuple):
    """One child as of the cut."""

    link: Link
    parent: Key
    has_parent: bool  # an item stands at that key, if only a malformed one or another entity's


class CascadeDeriver:
    """Gives each child's row its `Standing`."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._cascade = family.cascade

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        parts: dict[Key, Any] = {}
        entries = {}
        if (record.old, record.new)[side] and self._family.is_at_parents_key(record):
            parts[_PARENT, *record.key] = images_of(self._cascade.parent, record)[side] is not None
        link = self._family.link(images_of(self._cascade.child, record)[side])
        if link and (entry := link.entry(self._cascade.name)):
            parts[_CHILD, *record.key] = link
            entries[entry.key] = entry
        return Contribution({ENTRIES: entries, PARTS: parts}, self._family.fault(record, side))

    async def combine(self, parts: Parts) -> AsyncIterator[Combined]:
        async for key in parts.keys_in_order():
            if key[0] == _CHILD:
                link = parts.get(key)[-1]
                yield CHILDREN, link.child, Standing(link, link.parent, (_PARENT, *link.parent) in parts)

    def groups_of(self, key: Key, part: Any) -> list[Key]:
        """A child belongs with its parent."""
        return [part.parent if key[0] == _CHILD else key[1:]]

    async def parts_behind(self, row: Row) -> list[Input]:
        standing: Standing = await row.only_contribution()
        return [(PARTS, (_CHILD, *row.key)), (PARTS, (_PARENT, *standing.parent))]


async def has_any_parent(parts: Parts) -> bool:
    """Whether the cut holds any item of the parent's entity."""
    async for key in parts.keys_in_order():
        if key[0] == _PARENT and any(parts.get(key)):
            return True
    return False
