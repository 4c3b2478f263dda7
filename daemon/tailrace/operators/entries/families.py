"""A fan-out from a parent to its children."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.operators.entries.links import Link, child_in, link_in, tests_length
from tailrace.operators.entries.steps import FanOut
from tailrace.operators.entries.store import Entry
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import fetch_items
from tailrace.plan.values import Item, Key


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

    async def links(self, entries: Sequence[Entry]) -> list[Link]:
        """Returns the links of these entries. A child with long tests is read, and may have moved."""
        stored = {child_in(entry): link_in(entry, self.parent) for entry in entries}
        links = [link for link in stored.values() if link]
        if unknown := [key for key, link in stored.items() if link is None]:
            items = await fetch_items(self.context, self.table, unknown)
            present = await self.context.derive(lambda: [self.link_of_item(*one) for one in items.items()])
            links += [link for link in present if link and link.parent == self.parent]
        return links
