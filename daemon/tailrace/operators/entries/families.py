"""A fan-out from a parent to its children."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.operators.entries.links import Link, child_in, link_in, tests_length
from tailrace.operators.entries.steps import FanOut, StepInHand
from tailrace.operators.entries.store import Entry
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import fetch_items
from tailrace.plan.values import Item, Key
from tailrace.tasks import batched

WHOLE_ITEMS_AT_ONCE = 8
"""Of children that are read again, and may each have 400 KB."""


@dataclass(frozen=True, kw_only=True)
class FamilyFanOut(FanOut):
    """Its table is the children's."""

    context: OperatorContext
    parent: Key

    @abstractmethod
    def link_of_item(self, key: Key, item: Item) -> Link | None:
        """Returns the link of a child as it is now."""

    def bytes_for(self, entry: Entry) -> int:
        return super().bytes_for(entry) + tests_length(entry)

    async def links(self, hand: StepInHand, entries: Sequence[Entry]) -> list[Link]:
        """Returns the links of these entries. A child with long tests is read, and may have moved."""
        stored = {child_in(entry): link_in(entry, self.parent) for entry in entries}
        links = [link for link in stored.values() if link]
        for keys in batched((key for key, link in stored.items() if link is None), WHOLE_ITEMS_AT_ONCE):
            async with hand.store.turn_at("whole items"):  # no memory is claimed for them
                links += [link for link in await self._read(keys) if link and link.parent == self.parent]
        return links

    async def _read(self, keys: list[Key]) -> list[Link | None]:
        items = await fetch_items(self.context, self.table, keys)
        return await self.context.derive(lambda: [self.link_of_item(*one) for one in items.items()])
