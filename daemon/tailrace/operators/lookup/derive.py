"""What a cut's items give to a view's lookups: each child its entries, and each parent what it lends."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from tailrace.dynamo.images import Side, images_of
from tailrace.operators.comparison import Row
from tailrace.operators.entries.store import ENTRIES
from tailrace.operators.lookup.children import Child, lent_or_nothing
from tailrace.operators.lookup.copies import Copies
from tailrace.operators.protocols import PARTS, Combined, Contribution, Input, Parts
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Item, Key
from tailrace.rows.references import lookup_faults

COPIES = "looked-up fields"

_CHILD = "child"  # begins the key of a part. A parent's begins with the place of its lookup


class Expected(NamedTuple):
    """One child as of the cut, beside what its parent lent then."""

    child: Child
    lent: Item


class LookupDeriver:
    """Gives each child's row a list with an `Expected` for each lookup."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._view = copies.view

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        parts: dict[Key, Any] = {}
        children = self._copies.children.in_record(record, side)
        if children:
            parts[_CHILD, *record.key] = children
        for place, lookup in enumerate(self._view.lookups):
            if lent := lent_or_nothing(lookup, images_of(lookup.reference.parent, record)[side]):
                parts[place, *record.key] = lent
        entries = {child.entry.key: child.entry for child in children if child.entry}
        return Contribution({ENTRIES: entries, PARTS: parts}, lookup_faults(self._view, record)[side])

    async def combine(self, parts: Parts) -> AsyncIterator[Combined]:
        async for key in parts.keys_in_order():
            if key[0] != _CHILD:
                continue
            expected = []
            for place, child in enumerate(parts.get(key)[-1]):
                lent = parts.get((place, *child.link.parent)) if child.link.parent else []
                expected.append(Expected(child, lent[-1] if lent else {}))
            yield COPIES, key[1:], expected

    def groups_of(self, key: Key, part: Any) -> list[Key]:
        """A child belongs with each of its parents."""
        if key[0] != _CHILD:
            return [key[1:]]
        return [child.link.parent or key[1:] for child in part]

    async def parts_behind(self, row: Row) -> list[Input]:
        expected = await expected_of(row)
        parents = [
            (place, *one.child.link.parent) for place, one in enumerate(expected) if one.child.link.parent
        ]
        return [(PARTS, key) for key in [(_CHILD, *row.key), *parents]]


async def expected_of(row: Row) -> list[Expected]:
    """Returns one for each lookup, if the row is a child. On Ray, each parent's group gives a list."""
    lists: list[list[Expected]] = [one async for one in row.expected()]
    return [max(of_lookup, key=lambda one: bool(one.lent)) for of_lookup in zip(*lists, strict=True)]
