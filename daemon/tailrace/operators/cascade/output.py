"""The children as an output. One whose parent was seen to be removed should be gone. Any other stays."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.dynamo.images import image_of
from tailrace.operators.cascade.derive import Standing
from tailrace.operators.cascade.family import Family
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.entries.families import WHOLE_ITEMS_AT_ONCE
from tailrace.operators.view_rows import fetch_items, named_key
from tailrace.plan.values import Key
from tailrace.state.fence import Fence
from tailrace.tasks import batched


class _Seen(NamedTuple):
    """A child at the second look."""

    parent: Key | None  # None if it has gone, or is no child now
    has_tombstone: bool


class ChildChecks:
    """Loads and compares them."""

    def __init__(self, family: Family) -> None:
        self._family = family

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        """Does for each child of the cut what its own record would have, which the new lanes skip."""
        family = self._family
        children: list[Standing] = [await row.only_contribution() for row in rows]
        bereft = [child for child in children if not child.has_parent]
        removed = await family.tombstones.among(child.parent for child in bereft)
        await family.purge.of_all([child.link for child in bereft if child.parent in removed], fence.guard)

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, _Seen]]:
        """Reads the children again, and their parents' tombstones, a chunk at a time."""
        family = self._family
        parents: dict[Key, Key] = {}
        for few in batched(keys, WHOLE_ITEMS_AT_ONCE):
            parents |= await self._parents_of(few)
        removed = await family.tombstones.among(parents.values())
        return [(key, _Seen(parents.get(key), parents.get(key) in removed)) for key in keys]

    async def _parents_of(self, keys: list[Key]) -> dict[Key, Key]:
        family = self._family
        child = family.cascade.child
        items = await fetch_items(family.context, child.table, keys)
        links = await family.context.derive(
            lambda: [family.link(image_of(child, *one)) for one in items.items()]
        )
        return {link.child: link.parent for link in links if link and link.parent}

    async def compare(self, row: Row) -> Difference | None:
        cascade = self._family.cascade
        child: Standing = await row.only_contribution()
        seen: _Seen | None = row.found[0] if row.found else None
        if child.has_parent or (seen and seen.parent != child.parent):
            return None
        was_removed = seen is not None and seen.has_tombstone  # the first look only finds the suspects
        return Difference(
            "extra" if was_removed else "orphan",
            named_key(cascade.child.table, row.key),
            expected=None,
            found={"parent": named_key(cascade.parent.table, child.parent)},
        )

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=True)
